"""A lens or a stereo rig, from a recording of a calibration board."""
