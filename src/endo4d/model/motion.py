"""The table of motion: where some thousand nodes of tissue are at each key time, and how well that is known.

Any other point follows the nearest few nodes on its own side of a cut, so layers can slide and incisions can open.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float, Float32, Int, Int32
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from endo4d.geometry.nearest import build_tree
from endo4d.geometry.similarity import Similarity
from endo4d.geometry.timeline import KeyTimes

Points = Float[np.ndarray, "n 3"]
Times = np.ndarray | Sequence[float]
Carry = Callable[[Points, Times], Float32[np.ndarray, "time n 3"]]
"""Takes canonical points to where they are at some times."""

GAUSSIAN_TAPS = 4
WEIGHT_STEPS = 128
"""A Gaussian's weights are whole multiples of 1 over this, which is how they are stored."""


@dataclass(frozen=True)
class BindingOptions:
    asked: int = 8
    """The nearest nodes that a point may follow. Fewer would pass their noise on to strain."""
    parted: float = 0.7
    """Nodes whose motions differ by more than this share of their distance lie on two sides of a cut."""
    levelling: float = 0.05
    """In spacings squared. It keeps a blend of nodes that lie in a row or a plane from running away."""
    lever: float = 1.5
    """In spacings. Further from its nodes than this, a point no longer carries their slope on."""
    refinements: int = 4
    """The most steps that find a point's canonical place."""
    found: float = 0.002
    """In spacings. A point that is this near its place takes no further step."""
    course_keys: int = 8
    """The key times at which two nodes' motions are compared."""


BINDING = BindingOptions()


@dataclass(frozen=True, eq=False)
class Deviations:
    """The standard deviations of some of the nodes, in pixels of the working size."""

    nodes: Int[np.ndarray, " few"]
    values: Float32[np.ndarray, "key few 3"]
    """Across the ray, along it, and the drift across it that has gathered since a key frame confirmed the tissue."""
    pixel: float
    """The length of a pixel at the tissue's median depth."""


@dataclass(frozen=True, eq=False)
class MotionTable:
    """Lengths are in the clip's unit, and times are the model's."""

    timeline: KeyTimes
    places: Float32[np.ndarray, "node 3"]
    """In canonical space."""
    offsets: Float32[np.ndarray, "key node 3"]
    deviations: Deviations | None = None
    """None if the motion was not held to anchored tracks."""
    taps: int = BINDING.asked
    """The nodes that a measured point follows."""

    @classmethod
    def still(cls) -> "MotionTable":
        """Return the table of a scene in which nothing moves."""
        return cls(KeyTimes((0.0,)), np.zeros((1, 3), np.float32), np.zeros((1, 1, 3), np.float32))

    def placed(self, by: Similarity) -> "MotionTable":
        """Return the same motion in another frame of reference."""
        if by.changes_nothing:
            return self
        places = by.of_points(self.places).astype(np.float32)
        offsets = self.offsets @ (by.scale * by.rotation.T).astype(np.float32)
        deviations = self.deviations and replace(self.deviations, pixel=self.deviations.pixel * by.scale)
        return replace(self, places=places, offsets=offsets, deviations=deviations)

    def offsets_at(self, time: float) -> Float32[np.ndarray, "node 3"]:
        weights = self.timeline.matrix([time])[0]
        live = weights.nonzero()[0]
        return self.offsets[live[0]] if len(live) == 1 else np.tensordot(weights[live], self.offsets[live], 1)

    def deviations_at(self, time: float) -> Float32[np.ndarray, "few 3"]:
        assert self.deviations
        before, share = divmod(float(np.interp(time, self.timeline.times, range(self.timeline.knots))), 1)
        first, second = self.deviations.values[[int(before), int(before) + bool(share)]]
        return first + np.float32(share) * (second - first)

    def nearest_gauged(self, points: Points) -> tuple[Float[np.ndarray, " n"], Int[np.ndarray, " n"]]:
        """Return each canonical point's distance from the nearest node with `deviations`, and its index there."""
        return self._gauged_tree.query(np.nan_to_num(points))

    def carry(self, canonical: Points, times: Times, blend: csr_array | None = None) -> Float32[np.ndarray, "time n 3"]:
        """Return where canonical points are at these times. A caller that has their `blend` can pass it."""
        blend = self.blend(canonical) if blend is None else blend
        paths = np.repeat(canonical[None].astype(np.float32), len(times), 0)
        for path, time in zip(paths, times, strict=True):
            path += blend @ self.offsets_at(time)
        return paths

    def locate(self, places: Points, time: float, guess: Points) -> Points:
        """Return the canonical points that are at these places at this time."""
        return invert(self.carry, places, time, guess, BINDING.found * self.spacing)

    def blend(self, canonical: Points) -> csr_array:
        """Return the matrix that takes the nodes' values to these points."""
        return blend_matrix(*self.bind(canonical, self.taps), len(self.places))

    def bind(self, canonical: Points, taps: int) -> tuple[Int32[np.ndarray, "n tap"], Float32[np.ndarray, "n tap"]]:
        """Return each point's nodes and their weights, by moving least squares, which carries a turn or a stretch."""
        points, spacing = np.nan_to_num(canonical).astype(np.float32), np.float32(self.spacing)
        distance, near = self._tree.query(points, range(1, min(BINDING.asked, len(self.places)) + 1))
        distance, arms = distance.astype(np.float32) / spacing, (self.places[near] - points[:, None]) / spacing
        apart = np.sqrt(_squared(arms - arms[:, :1])) + np.float32(0.5)
        parted = _squared(self.courses[near] - self.courses[near[:, :1]]) / (BINDING.parted * spacing * apart) ** 2
        shares = np.exp(-(distance**2 - distance[:, :1] ** 2) / (1 + distance[:, :1]) ** 2 - parted.clip(max=8) ** 2)
        if taps < near.shape[1]:
            best = np.arange(len(near))[:, None], np.argsort(-shares, axis=1)[:, :taps]
            near, shares, arms = near[best], shares[best], arms[best]
        shares /= shares.sum(1, keepdims=True)
        centre = np.einsum("nk,nki->ni", shares, arms)
        arms -= centre[:, None]
        lever = -centre / np.maximum(np.sqrt(_squared(centre)) / np.float32(BINDING.lever), 1)[:, None]
        moments = (arms * shares[..., None]).mT @ arms + np.float32(BINDING.levelling) * np.eye(3, dtype=np.float32)
        slopes = np.einsum("nki,ni->nk", arms, np.linalg.solve(moments, lever[..., None])[..., 0])
        return near.astype(np.int32), shares * (1 + slopes)

    def bind_skin(self, canonical: Points) -> tuple[Int32[np.ndarray, "n tap"], Float32[np.ndarray, "n tap"]]:
        """Return the nodes and weights of Gaussians as they are stored: rounded, and with the nodes in rising order."""
        corners, weights = self.bind(canonical, GAUSSIAN_TAPS)
        rising = np.arange(len(canonical))[:, None], corners.argsort(1)
        return corners[rising], round_weights(weights[rising])

    def bind_at(
        self, places: Points, time: float
    ) -> tuple[Points, Int32[np.ndarray, "n tap"], Float32[np.ndarray, "n tap"]]:
        """Tie Gaussians to the nodes that lie beside them at this time, and return their canonical places too.

        Nodes of different tissue can share a canonical place, but not a place in one frame.
        """
        offsets = self.offsets_at(time)
        now = MotionTable(self.timeline, self.places + offsets, self.offsets[self._course_keys] - offsets)
        corners, weights = now.bind_skin(places)
        return places - blend_matrix(corners, weights, len(offsets)) @ offsets, corners, weights

    @cached_property
    def spacing(self) -> float:
        """The usual distance between neighbouring nodes."""
        distances = self._tree.query(self.places[::8], [3])[0]
        usable = distances[np.isfinite(distances) & (distances > 0)]
        return float(np.median(usable)) if len(usable) else 1.0

    @cached_property
    def courses(self) -> Float32[np.ndarray, "node course"]:
        """Each node's motion as one short vector."""
        offsets = self.offsets[self._course_keys]
        return offsets.swapaxes(0, 1).reshape(len(self.places), -1) / np.float32(BINDING.course_keys**0.5)

    @property
    def _course_keys(self) -> Int[np.ndarray, " key"]:
        return np.linspace(0, len(self.offsets) - 1, BINDING.course_keys).round().astype(int)

    @cached_property
    def _tree(self) -> KDTree:
        return build_tree(self.places)

    @cached_property
    def _gauged_tree(self) -> KDTree:
        assert self.deviations
        return build_tree(self.places[self.deviations.nodes])


def invert(carry: Carry, places: Points, time: float, guess: Points, tolerance: float) -> Points:
    """Step from the `guess` towards the points that are carried to `places`. At a fold, a step can do harm."""
    canonical, miss = guess.copy(), places - carry(guess, [time])[0]
    for _ in range(BINDING.refinements):
        if len(open_ := np.flatnonzero(_squared(miss) > tolerance**2)):
            tried = canonical[open_] + miss[open_]
            tried_miss = places[open_] - carry(tried, [time])[0]
            better = _squared(tried_miss) < _squared(miss[open_])
            canonical[open_[better]], miss[open_[better]] = tried[better], tried_miss[better]
    return canonical


def blend_matrix(corners: Int[np.ndarray, "n tap"], weights: Float[np.ndarray, "n tap"], nodes: int) -> csr_array:
    """Return the matrix from nodes to points that these taps describe."""
    starts = np.arange(len(corners) + 1, dtype=np.int32) * corners.shape[1]
    return csr_array((weights.ravel(), corners.ravel(), starts), (len(corners), nodes))


def round_weights(weights: Float[np.ndarray, "n tap"]) -> Float32[np.ndarray, "n tap"]:
    """Return multiples of 1 / `WEIGHT_STEPS` that add up to 1 exactly."""
    ends = np.rint(weights.cumsum(1) * WEIGHT_STEPS)
    ends[:, -1] = WEIGHT_STEPS
    return (np.diff(ends, axis=1, prepend=0) / WEIGHT_STEPS).astype(np.float32)


def in_neighbourly_order(points: Points) -> Int[np.ndarray, " n"]:
    """Return the order of the leaves of a k-d tree, in which neighbours' values are stored in the fewest bytes."""
    return build_tree(np.nan_to_num(points), leaf_size=1).indices if len(points) else np.empty(0, int)


def _squared(vectors: Float32[np.ndarray, "*n axis"]) -> Float32[np.ndarray, "*n"]:
    return np.einsum("...i,...i", vectors, vectors)
