"""Checks a stereo calibration against the footage, before any length is measured with it.

A reading is a hypothesis of how the frames relate to the calibration: as given, swapped, rectified, resized or cropped.
`matching.py` matches the eyes in sampled frames, `readings.py` lists the readings, `evidence.py` scores each, and
`check.py` chooses. `watch.py` repeats the check during a live run.
"""
