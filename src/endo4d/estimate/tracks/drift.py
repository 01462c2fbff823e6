"""How far a key frame's nodes may have drifted while no key frame confirmed their motion.

One patch can match by chance, or along an edge. So a node is confirmed only as far as the tissue round it matches too.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool

from endo4d.estimate.tracks.key_frame import Match
from endo4d.estimate.tracks.texture import Plane, blurred, squared_length
from endo4d.imaging.optical_flow import Flow


@dataclass(frozen=True)
class DriftOptions:
    least_agreement: float = 0.6
    """The mean trust round a node below which a match confirms nothing. Blank walls reach this by chance."""
    sure_agreement: float = 0.8
    """With this much, the node is where its key frame says, and its drift is forgotten."""
    least_precision: float = 0.02
    """In 1 / pixels squared, in the direction where the pattern says least. Along streaks, a match can slide."""
    sure_precision: float = 0.06
    """A match with this much fixes both directions."""
    sure_correlation: float = 0.9
    """A patch that matches so well does not do so by chance, even if a cover leaves it few neighbours."""
    around_nodes: float = 12.0
    """The standard deviation of a node's surroundings, which is wider than a tool."""
    least_confirmed_share: float = 0.1
    """Where less of those is confirmed, the key frame has less say, and nodes follow the step from frame to frame."""
    share: float = 0.5
    """The standard deviation, as a share of the furthest unconfirmed motion. `benchmarks/bars.py` fits it."""
    blind_step: float = 0.011
    """As a share of the longer side. It is added for each frame that matches neither a key frame nor the last."""
    max_deviation: float = 0.25
    """As a share of the longer side. A point with this standard deviation could be anywhere in the view."""


DRIFT = DriftOptions()


class Drift:
    """The drift of each node of one key frame."""

    def __init__(self, shape: tuple[int, int], side: int) -> None:
        """`side` is the frame's longer one, in pixels."""
        self.confirmed: Plane = np.ones(shape, np.float32)
        """From 0 to 1, by the last frame that could judge it."""
        self._side, self._unconfirmed = side, np.zeros((*shape, 2), np.float32)
        self._visible = np.ones(shape, bool)
        self._furthest, self._blind = np.zeros((2, *shape), np.float32)

    @property
    def deviation(self) -> Plane:
        """The standard deviation along each axis, in pixels. The tracker's variance speaks for hidden nodes."""
        return DRIFT.share * self._furthest * (1 - self.confirmed) * self._visible + self._blind

    def move(self, steps: Flow, by_others: Plane, blind: Plane, visible: Bool[np.ndarray, "row col"]) -> None:
        """Add a step. Newer key frames have confirmed the share `by_others`, and nothing bears out the `blind` one."""
        self._visible, self.confirmed = visible, self.confirmed * visible
        self._unconfirmed += steps * (1 - np.maximum(self.confirmed, by_others))[..., None]
        self._furthest = np.maximum(self._furthest, np.sqrt(squared_length(self._unconfirmed)))
        self._blind = self._blind + DRIFT.blind_step * self._side * blind

    def find_say(self, match: Match, trust: Plane) -> Plane:
        """Return from 0 to 1 how far a match that has just been taken in may move each node."""
        sure = trust * np.maximum(self.confirmed, (match.likeness > DRIFT.sure_correlation) & (match.overlap > 0.5))
        return (blurred(sure, DRIFT.around_nodes) / DRIFT.least_confirmed_share).clip(0, 1)

    def confirm(self, match: Match, trust: Plane, visible: Bool[np.ndarray, "row col"]) -> None:
        """Take in a match with the key frame."""
        self._visible, judged = visible, visible & (match.overlap > 0.5)
        agreed = (match.agreement - DRIFT.least_agreement) / (DRIFT.sure_agreement - DRIFT.least_agreement)
        fixed = (match.precision - DRIFT.least_precision) / (DRIFT.sure_precision - DRIFT.least_precision)
        self.confirmed = np.where(judged, np.minimum(agreed, fixed).clip(0, 1), self.confirmed)
        kept = self.confirmed < 1
        self._unconfirmed *= kept[..., None]
        self._furthest *= kept
        self._blind *= 1 - trust
