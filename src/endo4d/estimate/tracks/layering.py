"""Which nodes of a key frame are joined to each other, and which have gone behind other tissue."""

import cv2
import numpy as np
from jaxtyping import Bool

from endo4d.estimate.tracks.cuts import Cuts, long_cuts
from endo4d.estimate.tracks.depth_edges import Relief
from endo4d.estimate.tracks.texture import Plane
from endo4d.imaging.optical_flow import Flow
from endo4d.imaging.robust import median
from endo4d.imaging.sampling import disc, grow_mask, nearest, rescaled

_TEAR_REACH = 10.0  # pixels
_LEAST_LENGTH = 10  # nodes
_EDGE_REACH = 3  # samples of depth: only this near an edge can tissue pass behind a layer
_BESIDE = 2  # nodes: over which covered tissue takes its neighbours' change in depth


class Layering:
    """Each node has a depth of its own. Where the frame shows another, the node is covered."""

    def __init__(self, shape: tuple[int, int], size: tuple[int, int], cell: int, tears: Cuts) -> None:
        """`shape` is that of the nodes, and `size` the frames'."""
        self._size, self._cell, self._step = size, cell, np.inf
        self._own: Plane | None = None
        self.covered = np.zeros(shape, bool)
        self.at_edge = np.zeros(shape, bool)
        """Near a step in depth, where flow is a blend of both sides'."""
        self.at_tear = grow_mask(tears.beside(), _TEAR_REACH / cell)
        self._steps, self.tears = Cuts.none(shape), tears

    @property
    def log_depth(self) -> Plane:
        """Of each node, covered or not; NaN without measured depth."""
        return np.full(self.covered.shape, np.nan, np.float32) if self._own is None else self._own

    def look(self, places: Flow, relief: Relief | None, cuts: Cuts) -> None:
        """At a new frame's depth, with the nodes at these places."""
        if relief is None or not np.isfinite(relief.step):
            return
        on_grid = rescaled(places.reshape(-1, 2), self._size, relief.depth.shape[::-1])
        self._shown, known, self.at_edge = (
            nearest(each, on_grid).reshape(self.covered.shape)
            for each in (relief.logs, relief.known, grow_mask(relief.edges, _EDGE_REACH))
        )
        self._step = relief.step
        if self._own is None:
            self._own = self._shown
        if not (self.at_edge.any() or self.covered.any()):
            self._own = self._shown
            return
        change = self._shown - self._own
        plain = known & ~self.covered
        usual = np.float32(median(change[plain]) if plain.any() else 0)
        steady = (plain & ~self.at_edge) + 0.05 * (plain & (np.abs(change - usual) < self._step))
        expected = usual + cuts.spread((change - usual)[..., None], steady.astype(np.float32), _BESIDE)[..., 0]
        may_be = self.at_edge | grow_mask(self.covered, 1)
        # A node in front of what is shown has only slipped over an edge; away from one, its depth was wrong.
        apart = (expected - change > self._step) | (self.at_edge & (change - expected > self._step))
        covered = np.where(known, may_be & apart, self.covered)
        broad = cv2.morphologyEx(covered.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3))) > 0
        self.covered = covered & (self.at_edge | grow_mask(broad, 1))
        self._own = np.where(self.covered | (~known & may_be), self._own + expected, self._shown)

    def uncover(self, which: Bool[np.ndarray, "row col"]) -> None:
        """These show their own pattern after all, so it was their depth that was wrong."""
        assert self._own is not None
        self._own = np.where(which & self.covered, self._shown, self._own)
        self.covered = self.covered & ~which

    def cuts(self) -> Cuts:
        """Between layers, and at tears."""
        if self._own is not None:
            may_be = self.at_edge | self.covered | self._steps.beside()
            # Beside a tear, a node that slips into the wound still belongs to its lip.
            steps = Cuts.at_steps(self._own, self._step).among(~self.at_tear)
            self._steps = long_cuts(steps, _LEAST_LENGTH, may_be)
        return self._steps | self.tears

    def near_layers(self) -> Bool[np.ndarray, "row col"]:
        """Near a step between two broad surfaces, which depth has already cut. A wound is too narrow to count."""
        if self._own is None or not self._steps.exist:
            return np.zeros(self.covered.shape, bool)
        broad = cv2.morphologyEx(self._own, cv2.MORPH_OPEN, disc(_TEAR_REACH / self._cell))
        return grow_mask(Cuts.at_steps(broad, self._step).beside(), 3 * _TEAR_REACH / self._cell)
