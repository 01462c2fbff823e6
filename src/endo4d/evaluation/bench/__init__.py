"""The scoreboard: a folder of clips and their truth, and each score beside its baseline."""
