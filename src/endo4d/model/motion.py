"""The table of motion: where some thousand nodes of tissue are at each key time, and how well that is known.

Any other point is bound to the nearest few nodes on its own side of a cut, so layers can slide and incisions can open.
Playback, measurements and exports all read this table.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Float32, Int, Int32
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from endo4d.geometry.nearest import build_tree
from endo4d.geometry.similarity import Similarity
from endo4d.geometry.timeline import KeyTimes, bracket_time
from endo4d.model.options import MODEL

Points = Float[np.ndarray, "n 3"]
Times = np.ndarray | Sequence[float]
MotionFunction = Callable[[Points, Times], Float32[np.ndarray, "time n 3"]]
"""A function that returns the positions of canonical points at the given times."""

NODES_PER_GAUSSIAN = 4
WEIGHT_STEPS = 128
"""A Gaussian's weights are stored as whole multiples of 1 / `WEIGHT_STEPS`."""


@dataclass(frozen=True, eq=False)
class Deviations:
    """The standard deviations of a subset of the nodes, in pixels of the working size."""

    nodes: Int[np.ndarray, " few"]
    """The indices of those nodes in the table."""
    values: Float32[np.ndarray, "key few 3"]
    """Three per key time and node: across the ray, along it, and the drift across it since a keyframe confirmed it."""
    pixel: float
    """The length of a pixel at the tissue's median depth, in the clip's unit."""


class PointBinding(NamedTuple):
    """The nodes of a table that some points follow, with their weights."""

    canonical: Points
    """The points' canonical positions."""
    corners: Int32[np.ndarray, "n tap"]
    """The indices of each point's nodes. The first has the most influence."""
    weights: Float32[np.ndarray, "n tap"]
    """The weight of each of those nodes. A point's weights add up to 1, and may be negative."""
    gaps: Float32[np.ndarray, " n"]
    """Each point's distance from the nearest node."""

    def blend(self, nodes: int) -> csr_array:
        """Return the sparse matrix that interpolates values from a table with this many nodes to the points."""
        return build_blend_matrix(self.corners, self.weights, nodes)

    def as_stored(self) -> tuple[Int32[np.ndarray, "n tap"], Float32[np.ndarray, "n tap"]]:
        """Return the nodes' indices in rising order, and their rounded weights, as a run stores them."""
        rising = np.arange(len(self.corners))[:, None], self.corners.argsort(1)
        return self.corners[rising], round_weights(self.weights[rising])


@dataclass(frozen=True, eq=False)
class MotionTable:
    """The nodes' displacements at each key time. Lengths are in the clip's unit, and times are the model's."""

    timeline: KeyTimes
    places: Float32[np.ndarray, "node 3"]
    """The nodes' canonical positions."""
    offsets: Float32[np.ndarray, "key node 3"]
    """The nodes' displacements from those positions."""
    deviations: Deviations | None = None
    """The nodes' uncertainty; None unless the motion was fitted to the anchored tracker's tracks."""
    taps: int = MODEL.binding.asked
    """The number of nodes that a measured point follows."""

    @classmethod
    def still(cls) -> "MotionTable":
        """Return the table of a scene in which nothing moves."""
        return cls(KeyTimes((0.0,)), np.zeros((1, 3), np.float32), np.zeros((1, 1, 3), np.float32))

    def transform(self, by: Similarity) -> "MotionTable":
        """Return the same motion in another frame of reference."""
        if by.is_identity:
            return self
        positions = by.transform_points(self.places).astype(np.float32)
        offsets = self.offsets @ (by.scale * by.rotation.T).astype(np.float32)
        deviations = self.deviations and replace(self.deviations, pixel=self.deviations.pixel * by.scale)
        return replace(self, places=positions, offsets=offsets, deviations=deviations)

    def offsets_at(self, time: float) -> Float32[np.ndarray, "node 3"]:
        """Return the nodes' displacements at any time, interpolated between key times."""
        weights = self.timeline.matrix([time])[0]
        active = weights.nonzero()[0]
        return self.offsets[active[0]] if len(active) == 1 else np.tensordot(weights[active], self.offsets[active], 1)

    def deviations_at(self, time: float) -> Float32[np.ndarray, "few 3"]:
        """Return `deviations.values` at any time, linearly interpolated."""
        assert self.deviations
        before, after, fraction = bracket_time(self.timeline.times, time)
        first, second = self.deviations.values[[before, after]]
        return first + np.float32(fraction) * (second - first)

    @cached_property
    def gauges(self) -> tuple[Float[np.ndarray, " node"], Int[np.ndarray, " node"]]:
        """For each node, the distance to the node that lends it a deviation, and that one's index in `deviations`.

        The lender is the nearest in both position and motion.
        """
        assert self.deviations
        with_deviations, descriptors = self.deviations.nodes, np.nan_to_num(np.hstack([self.places, self.courses]))
        nearest = build_tree(descriptors[with_deviations]).query(descriptors)[1]
        return np.linalg.norm(self.places - self.places[with_deviations[nearest]], axis=1), nearest

    def carry(self, canonical: Points, times: Times, blend: csr_array | None = None) -> Float32[np.ndarray, "time n 3"]:
        """Return the positions of canonical points at these times. Without a `blend`, they follow nearby nodes."""
        blend = self.bind(canonical).blend(len(self.places)) if blend is None else blend
        paths = np.repeat(canonical[None].astype(np.float32), len(times), 0)
        for path, time in zip(paths, times, strict=True):
            path += blend @ self.offsets_at(time)
        return paths

    def bind(self, positions: Points, time: float | None = None, taps: int | None = None) -> PointBinding:
        """Bind points to the nodes that lie beside them at this time, or in canonical space if no time is given.

        Nodes of different tissue can share a canonical position, but not a position in a frame that shows them. The
        weights are those of moving least squares, which reproduces rotation and stretch.
        """
        options = MODEL.binding
        offsets = None if time is None else self.offsets_at(time)
        nodes = self.places if offsets is None else np.nan_to_num(self.places + offsets)
        points, spacing = np.nan_to_num(positions).astype(np.float32), np.float32(self.spacing)
        tree = self._tree if offsets is None else build_tree(nodes)
        distance, near = tree.query(points, range(1, min(options.asked, len(nodes)) + 1))
        distance, node_offsets = distance.astype(np.float32) / spacing, (nodes[near] - points[:, None]) / spacing
        affinities = np.exp(-(distance**2 - distance[:, :1] ** 2) / (1 + distance[:, :1]) ** 2)
        if time is not None and self.deviations:
            across, _, drift = self.deviations_at(time).T
            affinities /= (1 + (across**2 + drift**2) / np.float32(options.doubtful_px**2))[self.gauges[1][near]]
        # A node that moves unlike the point's best node lies across a cut, and loses its weight.
        leader = np.arange(len(near))[:, None], affinities.argmax(1)[:, None]
        separation = np.sqrt(_squared_norm(node_offsets - node_offsets[leader])) + np.float32(0.5)
        motion_mismatch = (
            _squared_norm(self.courses[near] - self.courses[near[leader]])
            / (options.parted * spacing * separation) ** 2
        )
        affinities *= np.exp(-(motion_mismatch.clip(max=8) ** 2))
        best = leader[0], np.argsort(-affinities, axis=1)[:, : taps or self.taps]
        corners, weights = near[best].astype(np.int32), _weigh_by_least_squares(affinities[best], node_offsets[best])
        canonical = (
            positions if offsets is None else positions - build_blend_matrix(corners, weights, len(nodes)) @ offsets
        )
        return PointBinding(canonical, corners, weights, distance[:, 0] * spacing)

    @cached_property
    def spacing(self) -> float:
        """The typical distance between neighbouring nodes."""
        distances = self._tree.query(self.places[::8], [3])[0]
        usable = distances[np.isfinite(distances) & (distances > 0)]
        return float(np.median(usable)) if len(usable) else 1.0

    @cached_property
    def courses(self) -> Float32[np.ndarray, "node course"]:
        """Each node's displacements at a few key times as one vector, scaled so that distances are RMS differences."""
        offsets = self.offsets[np.linspace(0, len(self.offsets) - 1, MODEL.binding.course_keys).round().astype(int)]
        return offsets.swapaxes(0, 1).reshape(len(self.places), -1) / np.float32(MODEL.binding.course_keys**0.5)

    @cached_property
    def _tree(self) -> KDTree:
        return build_tree(self.places)


def _weigh_by_least_squares(
    affinities: Float32[np.ndarray, "n tap"], node_offsets: Float32[np.ndarray, "n tap 3"]
) -> Float32[np.ndarray, "n tap"]:
    """Return the weights that evaluate a weighted linear fit to the nodes at each point (moving least squares).

    `node_offsets` lead from the point to its nodes, in node spacings.
    """
    affinities = affinities / affinities.sum(1, keepdims=True)
    centre = np.einsum("nk,nki->ni", affinities, node_offsets)
    node_offsets = node_offsets - centre[:, None]
    to_point = -centre / np.maximum(np.sqrt(_squared_norm(centre)) / np.float32(MODEL.binding.lever), 1)[:, None]
    moments = (node_offsets * affinities[..., None]).mT @ node_offsets + np.float32(MODEL.binding.levelling) * np.eye(
        3, dtype=np.float32
    )
    return affinities * (
        1 + np.einsum("nki,ni->nk", node_offsets, np.linalg.solve(moments, to_point[..., None])[..., 0])
    )


def build_blend_matrix(corners: Int[np.ndarray, "n tap"], weights: Float[np.ndarray, "n tap"], nodes: int) -> csr_array:
    """Return the sparse (point, node) matrix that has each point's `weights` in the columns that `corners` names."""
    starts = np.arange(len(corners) + 1, dtype=np.int32) * corners.shape[1]
    return csr_array((weights.ravel(), corners.ravel(), starts), (len(corners), nodes))


def round_weights(weights: Float[np.ndarray, "n tap"]) -> Float32[np.ndarray, "n tap"]:
    """Round each point's weights to multiples of 1 / `WEIGHT_STEPS` that add up to exactly 1."""
    ends = np.rint(weights.cumsum(1) * WEIGHT_STEPS)
    ends[:, -1] = WEIGHT_STEPS
    return (np.diff(ends, axis=1, prepend=0) / WEIGHT_STEPS).astype(np.float32)


def order_by_locality(points: Points) -> Int[np.ndarray, " n"]:
    """Return the order of a k-d tree's leaves. It keeps neighbours together, so that their values compress well."""
    return build_tree(np.nan_to_num(points), leaf_size=1).indices if len(points) else np.empty(0, int)


def _squared_norm(vectors: Float32[np.ndarray, "*n axis"]) -> Float32[np.ndarray, "*n"]:
    return np.einsum("...i,...i", vectors, vectors)
