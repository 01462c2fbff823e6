"""Where tools hide the tissue."""
