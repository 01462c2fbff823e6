"""The scores of `endo4d bench`: find clips and their ground truth, and compute each score beside its baseline."""
