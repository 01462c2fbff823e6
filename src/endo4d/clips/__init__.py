"""The `Clip` type, its readers and the phantom."""
