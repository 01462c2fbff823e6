"""Estimates how far a keyframe's nodes may have drifted while no keyframe confirmed their motion, for error bars.

One patch can match by chance, or along an edge. So a node is confirmed only as far as the tissue around it matches too.
Each of the tracker's keyframes has one `Drift`.
"""

import numpy as np
from jaxtyping import Bool

from endo4d.estimate.tracks.keyframe import KeyframeMatch
from endo4d.estimate.tracks.options import TRACKING
from endo4d.estimate.tracks.texture import squared_length
from endo4d.imaging.blurring import gaussian_blur
from endo4d.imaging.optical_flow import Flow
from endo4d.imaging.sampling import Plane


class Drift:
    """The unconfirmed motion of each node of one keyframe."""

    def __init__(self, shape: tuple[int, int], side: int) -> None:
        """`shape` is that of the grid of nodes, and `side` is the frame's longer side in pixels."""
        self.confirmed: Plane = np.ones(shape, np.float32)
        """How far each node is confirmed, from 0 to 1, according to the last frame that could judge it."""
        self._side, self._unconfirmed = side, np.zeros((*shape, 2), np.float32)
        self._visible = np.ones(shape, bool)
        self._max_unconfirmed, self._unverified_std, self._std_when_hidden = np.zeros((3, *shape), np.float32)

    @property
    def deviation(self) -> Plane:
        """The standard deviation along each axis, in pixels.

        A hidden node keeps what it had when it was last visible. The tracker's own variance accounts for the rest.
        """
        return np.where(self._visible, self._visible_std, self._std_when_hidden) + self._unverified_std

    @property
    def _visible_std(self) -> Plane:
        return TRACKING.drift.std_fraction * self._max_unconfirmed * (1 - self.confirmed)

    def move(
        self, steps: Flow, confirmed_by_others: Plane, unverified: Plane, visible: Bool[np.ndarray, "row col"]
    ) -> None:
        """Accumulate one frame's `steps`.

        Newer keyframes have confirmed the fraction `confirmed_by_others` of each. `unverified`, from 0 to 1, marks
        nodes that match neither their keyframe nor the previous frame.
        """
        self._std_when_hidden = np.where(self._visible, self._visible_std, self._std_when_hidden)
        self._visible, self.confirmed = visible, self.confirmed * visible
        self._unconfirmed += steps * (1 - np.maximum(self.confirmed, confirmed_by_others))[..., None]
        self._max_unconfirmed = np.maximum(self._max_unconfirmed, np.sqrt(squared_length(self._unconfirmed)))
        self._unverified_std = self._unverified_std + TRACKING.drift.unverified_step_fraction * self._side * unverified

    def compute_correction_weight(self, match: KeyframeMatch, confidence: Plane) -> Plane:
        """Return how far `match` may move each node, from 0 to 1. Call it after `confirm`."""
        options = TRACKING.drift
        confident = confidence * np.maximum(
            self.confirmed, (match.correlation > options.confident_correlation) & (match.overlap > 0.5)
        )
        return (gaussian_blur(confident, options.neighbourhood_sigma_nodes) / options.min_confirmed_fraction).clip(0, 1)

    def confirm(self, match: KeyframeMatch, confidence: Plane, visible: Bool[np.ndarray, "row col"]) -> None:
        """Update `confirmed` from a match with the keyframe, and reset the drift of fully confirmed nodes."""
        options = TRACKING.drift
        self._visible, is_comparable = visible, visible & (match.overlap > 0.5)
        by_agreement = (match.agreement - options.min_agreement) / (options.confident_agreement - options.min_agreement)
        by_precision = (match.precision - options.min_precision) / (options.confident_precision - options.min_precision)
        self.confirmed = np.where(is_comparable, np.minimum(by_agreement, by_precision).clip(0, 1), self.confirmed)
        kept = self.confirmed < 1
        self._unconfirmed *= kept[..., None]
        self._max_unconfirmed *= kept
        self._unverified_std *= 1 - confidence
