"""Instruments as cylinders in 3D, and the metric scale that their known width gives the tissue.

`instruments.py` runs the steps: `outlines.py` finds a shaft's edges, `cylinders.py` lifts them to 3D, `contacts.py`
finds where a tip touches tissue, and `scaling.py` fits the scale. The port is the point where a shaft enters the body.
"""
