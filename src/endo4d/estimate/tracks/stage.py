"""The trackers that a fit can choose by name."""

from endo4d.estimate.tracks.chained import track_chained
from endo4d.estimate.tracks.lifting import track_anchored
from endo4d.estimate.tracks.protocol import Tracker

TRACKERS: dict[str, Tracker] = {"anchored": track_anchored, "chained": track_chained}
"""The tracker by `flow.tracker`: "anchored" corrects its tracks against keyframes, and "chained" only follows flow."""
