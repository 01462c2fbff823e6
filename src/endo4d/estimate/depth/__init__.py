"""Depth from stereo, or a prior for monocular video."""
