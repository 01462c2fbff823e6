"""Optical flow between a clip's frames: built-in DIS flow, or flow from the caller's function or tracks."""
