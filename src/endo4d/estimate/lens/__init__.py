"""Calibration of a lens or a stereo rig from a recording of a board, for `endo4d calibrate`."""
