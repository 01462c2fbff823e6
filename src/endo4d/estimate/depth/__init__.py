"""Depth for clips that lack it: measured by stereo, or guessed as a prior for monocular video."""
