"""Checking a stereo calibration against the footage: match the eyes, weigh each way to read the rig, and choose."""
