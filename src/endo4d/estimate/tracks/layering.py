"""Uses measured depth to tell which of a keyframe's nodes are connected, and which have gone behind other tissue.

The tracker has one `Layering` for each keyframe. It matches no covered node, and does not smooth motion across a cut,
which is a severed link between adjacent nodes.
"""

import cv2
import numpy as np
from jaxtyping import Bool

from endo4d.estimate.tracks.cuts import Cuts, keep_long_cuts
from endo4d.estimate.tracks.depth_edges import Relief
from endo4d.estimate.tracks.options import TRACKING
from endo4d.imaging.optical_flow import Flow
from endo4d.imaging.points import rescale_pixels, sample_nearest
from endo4d.imaging.robust import median
from endo4d.imaging.sampling import Plane, grow_mask, make_disc


class Layering:
    """The depth of each node of a keyframe. A node is covered where the frame shows another layer in its place."""

    def __init__(self, shape: tuple[int, int], size: tuple[int, int], cell: int, tears: Cuts) -> None:
        """`shape` is that of the grid of nodes, `size` the frame's width and height, and `cell` the nodes' spacing."""
        self._size, self._cell, self._min_step = size, cell, np.inf
        self._node_log_depth: Plane | None = None
        self.covered = np.zeros(shape, bool)
        self.at_edge = np.zeros(shape, bool)
        """The nodes near a depth edge, where flow blends the motion of both sides."""
        self.at_tear = grow_mask(tears.beside(), TRACKING.layers.tear_radius_px / cell)
        self._layer_cuts, self.tears = Cuts.none(shape), tears

    @property
    def log_depth(self) -> Plane:
        """Each node's log depth, covered or not. It is NaN without measured depth."""
        return np.full(self.covered.shape, np.nan, np.float32) if self._node_log_depth is None else self._node_log_depth

    def update_from_depth(self, positions: Flow, relief: Relief | None, cuts: Cuts) -> None:
        """Update the nodes' depths, and which are covered, from a new frame's depth at their `positions`."""
        if relief is None or not np.isfinite(relief.step):
            return
        on_grid = rescale_pixels(positions.reshape(-1, 2), self._size, relief.depth.shape[::-1])
        visible_log_depth, known, self.at_edge = (
            sample_nearest(each, on_grid).reshape(self.covered.shape)
            for each in (relief.logs, relief.known, grow_mask(relief.edges, TRACKING.layers.edge_radius_samples))
        )
        self._min_step = relief.step
        if self._node_log_depth is None:
            self._node_log_depth = visible_log_depth
        if not (self.at_edge.any() or self.covered.any()):
            self._node_log_depth = visible_log_depth
            return
        change = visible_log_depth - self._node_log_depth
        exposed = known & ~self.covered
        median_change = np.float32(median(change[exposed]) if exposed.any() else 0)
        weights = (exposed & ~self.at_edge) + 0.05 * (exposed & (np.abs(change - median_change) < self._min_step))
        expected = (
            median_change
            + cuts.weighted_blur(
                (change - median_change)[..., None], weights.astype(np.float32), TRACKING.layers.inpainting_sigma_nodes
            )[..., 0]
        )
        candidates = self.at_edge | grow_mask(self.covered, 1)
        # A node in front of the visible surface has only slipped over an edge; away from one, its depth was wrong.
        off_surface = (expected - change > self._min_step) | (self.at_edge & (change - expected > self._min_step))
        covered = np.where(known, candidates & off_surface, self.covered)
        broad = cv2.morphologyEx(covered.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3))) > 0
        self.covered = covered & (self.at_edge | grow_mask(broad, 1))
        self._node_log_depth = np.where(
            self.covered | (~known & candidates), self._node_log_depth + expected, visible_log_depth
        )

    def cuts(self) -> Cuts:
        """Update and return the cuts between nodes: those between layers, and the tears."""
        if self._node_log_depth is not None:
            candidates = self.at_edge | self.covered | self._layer_cuts.beside()
            # Beside a tear, a node that slips into the wound still belongs to its lip.
            steps = Cuts.at_steps(self._node_log_depth, self._min_step).touching(~self.at_tear)
            self._layer_cuts = keep_long_cuts(steps, TRACKING.layers.min_cut_length_nodes, candidates)
        return self._layer_cuts | self.tears

    def find_layer_boundaries(self) -> Bool[np.ndarray, "row col"]:
        """Return the nodes near an edge between two broad surfaces, which depth has already cut.

        A wound is too narrow to count.
        """
        if self._node_log_depth is None or not self._layer_cuts.exist:
            return np.zeros(self.covered.shape, bool)
        broad = cv2.morphologyEx(
            self._node_log_depth, cv2.MORPH_OPEN, make_disc(TRACKING.layers.tear_radius_px / self._cell)
        )
        return grow_mask(Cuts.at_steps(broad, self._min_step).beside(), 3 * TRACKING.layers.tear_radius_px / self._cell)
