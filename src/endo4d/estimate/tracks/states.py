"""The states that a tracked point can have in a frame, and the conventions of its error bars."""

import numpy as np

from endo4d.estimate.tracks.options import TRACKING

SEEN, HIDDEN, OUTSIDE, LOST, UNMATCHED, BENEATH = range(6)
STATES = np.array(["seen", "hidden", "outside", "outside", "lost", "beneath"])
"""The word that users see for each state.

`LOST` is a point beyond a shot change, and is shown as "outside". `UNMATCHED`, shown as "lost", is in sight but has too
wide an error. `BENEATH` is a point inside the tissue, under its surface.
"""

STDS_PER_INTERVAL = 1.645
"""The half-width of a 90% interval, in standard deviations."""


def max_error_px(side: int) -> float:
    """Return the 90% interval beyond which a track is lost, in pixels of an image with this longer side."""
    return max(TRACKING.max_error_fraction * side, 2)
