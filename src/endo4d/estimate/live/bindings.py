"""Binds arbitrary points to nearby nodes of the 2D tracker, and rebinds them as its keyframes come and go.

The tracker follows a grid of nodes from each keyframe (an anchor). In a live run, the user's points, the model's nodes
and the points for the camera's pose all move with those.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from itertools import count
from typing import Self

import cv2
import numpy as np
from jaxtyping import Bool, Float32, Int
from scipy.spatial import KDTree

from endo4d.estimate.live.options import LIVE_ESTIMATION
from endo4d.estimate.masks.shapes import Mask
from endo4d.estimate.tracks.anchor import KeyframeTracks
from endo4d.estimate.tracks.anchored import AnchoredTracker
from endo4d.estimate.tracks.depth_edges import Relief
from endo4d.estimate.tracks.options import TRACKING
from endo4d.geometry.nearest import build_tree
from endo4d.imaging.optical_flow import Flow
from endo4d.imaging.points import is_on_mask, rescale_pixels, sample_bilinear
from endo4d.imaging.sampling import Plane

Pixels = Float32[np.ndarray, "n 2"]
"""The (x, y) of each point, in the images that the tracker is given."""
PointValues = Float32[np.ndarray, " n"]
"""One value for each point."""

UNBOUND = -1
"""The node id of a point that is bound to no node."""
_IDS_PER_KEYFRAME = 1 << 24


@dataclass(frozen=True, eq=False)
class TrackerNodes:
    """The tracker's state after one frame, with the nodes that its keyframes own in one flat list."""

    ids: Int[np.ndarray, " node"]
    """Each node's id, in rising order. A node keeps its id for as long as its keyframe lasts."""
    positions: Pixels
    gradients: Float32[np.ndarray, "node 4"]
    """The derivatives of the displacement since the node's keyframe: by x, and then by y."""
    variance: PointValues
    """The variance of the position along each axis, in pixels squared."""
    drift: PointValues
    """A further standard deviation, in pixels, from motion that no keyframe confirmed."""
    health: PointValues
    """The mean match confidence over the last few frames that showed the node."""
    covered: Bool[np.ndarray, " node"]
    """Whether another layer of tissue hides the node."""
    log_depth: PointValues
    cell: int
    """The spacing of a keyframe's nodes, in pixels."""
    step: Flow | None
    """The tissue's flow from the previous frame, if there is one."""
    tissue: Mask
    relief: Relief
    """The frame's filtered depth, on a coarse grid."""
    deviation: Plane
    """The standard deviation of that depth, as a fraction of it."""

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of the tracker's images."""
        return self.tissue.shape[1], self.tissue.shape[0]

    def on_grid(self, pixels: Pixels) -> Pixels:
        """Convert pixels of the tracker's images to the coarse depth grid."""
        return rescale_pixels(pixels, self.size, self.relief.depth.shape[::-1])

    @cached_property
    def visible_tree(self) -> tuple[KDTree, Int[np.ndarray, " some"]]:
        """A k-d tree of the nodes that are not covered, and their indices."""
        which = np.flatnonzero(~self.covered)
        return build_tree(self.positions[which]), which


class TrackerNodeCollector:
    """Flattens a tracker's keyframes into `TrackerNodes`, with ids that last from frame to frame."""

    def __init__(self, tracker: AnchoredTracker) -> None:
        self._tracker, self._keyframe_numbers = tracker, count()
        self._owned: dict[KeyframeTracks, tuple[int, Int[np.ndarray, " node"]]] = {}

    def collect(self, tissue: Mask, relief: Relief, deviation: Plane) -> TrackerNodes:
        """Return the tracker's current nodes, together with this frame's mask and depth."""
        anchors = self._tracker.anchors
        self._owned = {
            a: self._owned.get(a) or (next(self._keyframe_numbers), np.flatnonzero(a.owned)) for a in anchors
        }
        parts = []
        for anchor, (number, which) in self._owned.items():
            layering = anchor.layering
            drift = np.minimum(anchor.drift.deviation, TRACKING.drift.max_std_fraction * max(tissue.shape))
            maps = (
                anchor.keyframe.positions,
                cv2.merge(anchor.keyframe.gradients),
                anchor.variance,
                drift,
                anchor.health,
            )
            flat = (each.reshape(-1, *each.shape[2:]) for each in (*maps, layering.covered, layering.log_depth))
            parts.append([number * _IDS_PER_KEYFRAME + which, *(each.take(which, 0) for each in flat)])
        ids, positions, gradients, variance, drift, health, covered, log_depth = map(
            np.concatenate, zip(*parts, strict=True)
        )
        frame_state = (
            anchors[0].keyframe.cell,
            step.flow if (step := self._tracker.last_step) else None,
            tissue,
            relief,
            deviation,
        )
        return TrackerNodes(ids, positions, gradients, variance, drift, health, covered, log_depth, *frame_state)


@dataclass(eq=False)
class PerPoint:
    """The base of dataclasses whose fields are all arrays with a row for each point."""

    def taken(self, which: np.ndarray) -> Self:
        """Return the points that a mask or an array of indices selects."""
        return type(self)(*(getattr(self, part.name)[which] for part in fields(self)))

    def joined(self, other: Self) -> Self:
        """Return these points followed by those of `other`."""
        return type(self)(*(np.concatenate([getattr(each, f.name) for each in (self, other)]) for f in fields(self)))


@dataclass(eq=False)
class NodeBindings(PerPoint):
    """2D points that each follow a node of the tracker. One with no node nearby follows the flow until there is one."""

    pixels: Pixels
    node: Int[np.ndarray, " n"]
    """The id of each point's node, or `UNBOUND`."""
    offset: Pixels
    """The point's offset from its node, in the keyframe's pixels."""
    inherited_variance: PointValues
    """The variance that the point had accumulated when it was bound to this node, in pixels squared."""
    variance: PointValues
    drift: PointValues
    """A further standard deviation, in pixels, from motion that no keyframe confirmed."""
    covered: Bool[np.ndarray, " n"]
    log_depth: PointValues
    """The node's log depth, which is the point's while it is `covered`."""

    @classmethod
    def at(cls, pixels: Pixels, nodes: TrackerNodes, *, at_once: bool = True) -> "NodeBindings":
        """Create points at these pixels.

        Unless `at_once`, they stay unbound for a few frames, which saves time when points are added in every frame.
        """
        count = len(pixels)
        inherited, variance, drift, log_depth = np.zeros((4, count), np.float32)
        pixels, node, covered = pixels.astype(np.float32), np.full(count, UNBOUND), np.zeros(count, bool)
        points = cls(pixels, node, np.zeros_like(pixels), inherited, variance, drift, covered, log_depth)
        points._bind(np.arange(count * at_once), nodes)
        return points

    def advance(self, nodes: TrackerNodes, frame: int) -> None:
        """Move the points into the next frame, and periodically rebind those that are unbound or on a failing node."""
        options = LIVE_ESTIMATION.binding
        index = nodes.ids.searchsorted(self.node).clip(max=len(nodes.ids) - 1)
        bound = nodes.ids[index] == self.node
        self.node, before = np.where(bound, self.node, UNBOUND), self.pixels
        (xx, yx, xy, yy), (x, y) = nodes.gradients.take(index, 0).T, self.offset.T
        self.pixels = nodes.positions.take(index, 0) + self.offset + np.column_stack([xx * x + xy * y, yx * x + yy * y])
        self.covered, self.log_depth = nodes.covered[index] & bound, nodes.log_depth[index]
        self.variance = np.where(bound, self.inherited_variance + nodes.variance[index], self.variance)
        self.drift = np.where(bound, nodes.drift[index], self.drift)
        if len(unbound := np.flatnonzero(~bound)) and nodes.step is not None:
            steps = sample_bilinear(nodes.step, rescale_pixels(before[unbound], nodes.size, nodes.step.shape[1::-1]))
            self.pixels[unbound] = before[unbound] + steps
            self.variance[unbound] += (
                options.unbound_step_std_px + options.unbound_step_std_fraction * np.hypot(*steps.T)
            ) ** 2
        if frame % options.rebind_interval_frames == 3:  # periodic jobs have different phases, to spread the load
            failing = (
                (nodes.health[index] < options.min_health)
                & (nodes.variance[index] > options.max_variance)
                & ~self.covered
            )
            self._bind(np.flatnonzero((~bound | failing) & is_on_mask(nodes.tissue, self.pixels)), nodes)

    def _bind(self, which: Int[np.ndarray, " some"], nodes: TrackerNodes) -> None:
        """Bind these points to the best nearby node: close, on the same layer, certain, and still matching."""
        options = LIVE_ESTIMATION.binding
        if not len(which) or nodes.covered.all():
            return
        (tree, visible), pixels = nodes.visible_tree, self.pixels[which]
        distance, near = tree.query(
            pixels,
            list(range(1, options.candidate_nodes + 1)),
            distance_upper_bound=options.search_radius_cells * nodes.cell,
        )
        near = visible.take(near, mode="clip")
        surface_log_depth = np.log(nodes.relief.depth_at(nodes.on_grid(pixels)))[:, None]
        other_layer = np.abs(nodes.log_depth[near] - surface_log_depth) > nodes.relief.step
        variance = nodes.variance[near] + nodes.drift[near] ** 2
        best = (
            distance / nodes.cell
            + 2 * other_layer
            + np.minimum(variance, 4)
            + (nodes.health[near] < options.min_health)
        ).argmin(1)
        in_range, near, variance = (
            each[np.arange(len(best)), best] for each in (np.isfinite(distance), near, variance)
        )
        better = in_range & ((self.node[which] == UNBOUND) | (variance < options.max_variance / 2))
        which, near = which[better], near[better]
        # From here on the node's error counts twice: as it is at binding, and as it is in each later frame.
        self.inherited_variance[which] = (
            self.variance[which] + self.drift[which] ** 2 + np.minimum(nodes.variance[near], options.max_variance)
        )
        jacobian = np.eye(2, dtype=np.float32) + nodes.gradients[near].reshape(-1, 2, 2).mT
        jacobian[np.linalg.det(jacobian) < 0.05] = np.eye(2)
        self.offset[which] = np.linalg.solve(jacobian, (self.pixels[which] - nodes.positions[near])[..., None])[..., 0]
        self.node[which] = nodes.ids[near]
