"""Thresholds of the causal pass (`causal.py`, `clip_pass.py`). Each stage's folder has its own `options.py`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CausalPassOptions:
    """Noise levels and limits of the causal pass."""

    disparity_std_px: float = 0.1
    """The noise of one confident stereo match."""
    given_depth_std_fraction: float = 0.004
    """The noise of the source's own depth, as a fraction of it. Stereo depth has half of this on top of its own."""
    min_known_fraction: float = 0.1
    """The depth filter starts once more than this fraction of the tissue has confident depth."""
    prefetch_frames: int = 4
    """How far flow and depth run ahead of the tracker.

    It matches the interval between full stereo searches, one of which takes as long as the other three frames.
    """


CAUSAL_PASS = CausalPassOptions()
