"""The trackers that a fit can name."""

from endo4d.estimate.tracks.chained import chained_tracks
from endo4d.estimate.tracks.lifting import anchored_tracks
from endo4d.estimate.tracks.protocol import Tracker

TRACKERS: dict[str, Tracker] = {
    "anchored": anchored_tracks,
    "chained": chained_tracks,
}
"""By the value of the setting `flow.tracker`."""
