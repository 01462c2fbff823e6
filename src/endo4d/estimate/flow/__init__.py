"""Optical flow between a clip's frames."""
