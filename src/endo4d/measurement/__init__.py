"""Measurements on a fitted run: tracks, lengths, areas and strain, with their evidence and error bars.

`tracking.py` follows a user's points, and `quantities.py` measures them. `maps.py`, `mesh.py` and `coverage.py`
describe the whole surface. All read the run's table of motion, which holds the tracked nodes' positions over time.
"""
