"""Points of any kind, each following the nearest node of one of the anchored tracker's key frames."""

from dataclasses import dataclass, fields
from functools import cached_property
from itertools import count
from typing import Self

import numpy as np
from jaxtyping import Bool, Float32, Int
from scipy.spatial import KDTree

from endo4d.estimate.masks.shapes import Mask
from endo4d.estimate.tracks.anchor import KeyFrameTracks
from endo4d.estimate.tracks.anchored import AnchoredTracker
from endo4d.estimate.tracks.depth_edges import Relief
from endo4d.estimate.tracks.drift import DRIFT
from endo4d.estimate.tracks.texture import Plane
from endo4d.geometry.nearest import build_tree
from endo4d.imaging.optical_flow import Flow
from endo4d.imaging.sampling import lands_on, rescaled, sample

Pixels = Float32[np.ndarray, "n 2"]
"""Of the images that the tracker is given."""
Each = Float32[np.ndarray, " n"]

LOOSE = -1
_REACH, _ASKED = 1.5, 4  # cells; nodes
_HEALTHY, _WORN = 0.3, 2.0  # a trust; the variance past which a node that no longer matches is left for one that does
_LOOSE_DRIFT = 0.15, 0.06  # in a frame: pixels, and a share of the step
_RETRY_EVERY = 4  # frames
_NODES_PER_KEY = 1 << 24


@dataclass(frozen=True, eq=False)
class KeyNodes:
    """A frame as the tracker left it. The nodes that its key frames own are in one list."""

    ids: Int[np.ndarray, " node"]
    """Rising. A node keeps its own for as long as its key frame lasts."""
    places: Pixels
    slopes: Float32[np.ndarray, "node 4"]
    """See `KeyFrame.slopes`: by x, and then by y."""
    variance: Each
    doubt: Each
    health: Each
    covered: Bool[np.ndarray, " node"]
    log_depth: Each
    cell: int
    step: Flow | None
    tissue: Mask
    relief: Relief
    deviation: Plane
    """Of the relief's depth, as a share of it."""

    @property
    def size(self) -> tuple[int, int]:
        return self.tissue.shape[1], self.tissue.shape[0]

    def on_grid(self, pixels: Pixels) -> Pixels:
        return rescaled(pixels, self.size, self.relief.depth.shape[::-1])

    @cached_property
    def nearby(self) -> tuple[KDTree, Int[np.ndarray, " some"]]:
        """Of the nodes that are not covered, and which those are."""
        which = np.flatnonzero(~self.covered)
        return build_tree(self.places[which]), which


class NodeList:
    """Makes a tracker's `KeyNodes`."""

    def __init__(self, tracker: AnchoredTracker) -> None:
        self._tracker, self._keys = tracker, count()
        self._owned: dict[KeyFrameTracks, tuple[int, Int[np.ndarray, " node"]]] = {}

    def now(self, tissue: Mask, relief: Relief, deviation: Plane) -> KeyNodes:
        anchors = self._tracker.anchors
        self._owned = {a: self._owned.get(a) or (next(self._keys), np.flatnonzero(a.owned)) for a in anchors}
        parts = []
        for anchor, (key, which) in self._owned.items():
            layering = anchor.layering
            doubt = np.minimum(anchor.drift.deviation, DRIFT.max_deviation * max(tissue.shape))
            maps = anchor.key.places, np.dstack(anchor.key.slopes), anchor.variance, doubt, anchor.health
            flat = (each.reshape(-1, *each.shape[2:]) for each in (*maps, layering.covered, layering.log_depth))
            parts.append([key * _NODES_PER_KEY + which, *(each.take(which, 0) for each in flat)])
        ids, places, slopes, variance, doubt, health, covered, logs = map(np.concatenate, zip(*parts, strict=True))
        about = anchors[0].key.cell, step.flow if (step := self._tracker.last_step) else None, tissue, relief, deviation
        return KeyNodes(ids, places, slopes, variance, doubt, health, covered, logs, *about)


@dataclass(eq=False)
class PerPoint:
    """Arrays with a row for each point."""

    def taken(self, which: np.ndarray) -> Self:
        return type(self)(*(getattr(self, part.name)[which] for part in fields(self)))

    def joined(self, other: Self) -> Self:
        return type(self)(*(np.concatenate([getattr(each, f.name) for each in (self, other)]) for f in fields(self)))


@dataclass(eq=False)
class Attachments(PerPoint):
    """A point with no node near it is `LOOSE`, and goes with the flow until there is one."""

    pixels: Pixels
    node: Int[np.ndarray, " n"]
    arm: Pixels
    """From its node, in the key frame's pixels."""
    inherited: Each
    """The variance that it had gathered before it took this node."""
    variance: Each
    doubt: Each
    """See `FrameTracks.drift`."""
    covered: Bool[np.ndarray, " n"]
    log_depth: Each
    """Its node's; of use where it is `covered`."""

    @classmethod
    def at(cls, pixels: Pixels, now: KeyNodes, *, at_once: bool = True) -> "Attachments":
        """If not `at_once`, they are loose for a few frames, which saves time when points come in every frame."""
        count = len(pixels)
        inherited, variance, doubt, logs = np.zeros((4, count), np.float32)
        pixels, node, covered = pixels.astype(np.float32), np.full(count, LOOSE), np.zeros(count, bool)
        points = cls(pixels, node, np.zeros_like(pixels), inherited, variance, doubt, covered, logs)
        points._attach(np.arange(count * at_once), now)
        return points

    def advance(self, now: KeyNodes, frame: int) -> None:
        index = now.ids.searchsorted(self.node).clip(max=len(now.ids) - 1)
        held = now.ids[index] == self.node
        self.node, before = np.where(held, self.node, LOOSE), self.pixels
        slopes = now.slopes.take(index, 0)
        self.pixels = (
            now.places.take(index, 0) + self.arm + slopes[:, :2] * self.arm[:, :1] + slopes[:, 2:] * self.arm[:, 1:]
        )
        self.covered, self.log_depth = now.covered[index] & held, now.log_depth[index]
        self.variance = np.where(held, self.inherited + now.variance[index], self.variance)
        self.doubt = np.where(held, now.doubt[index], self.doubt)
        if len(loose := np.flatnonzero(~held)) and now.step is not None:
            steps = sample(now.step, rescaled(before[loose], now.size, now.step.shape[1::-1]))
            self.pixels[loose] = before[loose] + steps
            self.variance[loose] += (_LOOSE_DRIFT[0] + _LOOSE_DRIFT[1] * np.hypot(*steps.T)) ** 2
        if frame % _RETRY_EVERY == 3:
            worn = (now.health[index] < _HEALTHY) & (now.variance[index] > _WORN) & ~self.covered
            self._attach(np.flatnonzero((~held | worn) & lands_on(now.tissue, self.pixels)), now)

    def _attach(self, which: Int[np.ndarray, " some"], now: KeyNodes) -> None:
        if not len(which) or now.covered.all():
            return
        (tree, nodes), pixels = now.nearby, self.pixels[which]
        distance, near = tree.query(pixels, list(range(1, _ASKED + 1)), distance_upper_bound=_REACH * now.cell)
        near = nodes.take(near, mode="clip")
        shown = np.log(now.relief.depth_at(now.on_grid(pixels)))[:, None]
        apart = np.abs(now.log_depth[near] - shown) > now.relief.step
        unsure = now.variance[near] + now.doubt[near] ** 2
        best = (distance / now.cell + 2 * apart + np.minimum(unsure, 4) + (now.health[near] < _HEALTHY)).argmin(1)
        reached, near, unsure = (each[np.arange(len(best)), best] for each in (np.isfinite(distance), near, unsure))
        better = reached & ((self.node[which] == LOOSE) | (unsure < _WORN / 2))
        which, near = which[better], near[better]
        # From here on its node's error counts twice: as it is now, and as it will be.
        self.inherited[which] = self.variance[which] + self.doubt[which] ** 2 + np.minimum(now.variance[near], _WORN)
        stretch = np.eye(2, dtype=np.float32) + now.slopes[near].reshape(-1, 2, 2).mT
        stretch[np.linalg.det(stretch) < 0.05] = np.eye(2)
        self.arm[which] = np.linalg.solve(stretch, (self.pixels[which] - now.places[near])[..., None])[..., 0]
        self.node[which] = now.ids[near]
