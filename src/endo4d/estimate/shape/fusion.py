"""One surface: a view's depth, from the key frames that show its tissue."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float32

from endo4d.estimate.shape.keys import inverted
from endo4d.estimate.shape.links import CELL
from endo4d.estimate.shape.structure import Motion, Structure, rigid_flow
from endo4d.estimate.tracks.texture import Plane, blurred
from endo4d.imaging.sampling import warp

_SAME_SURFACE = 0.08  # in log depth; a key frame that differs by much more sees a fold in front
_UNMEASURED = 0.02  # the weight of depth that is only the prior's, against that of the usual node
_MOST_KEYS = 16


@dataclass(frozen=True, eq=False)
class Fused:
    logs: Plane
    """Of depth."""
    scatter: Plane
    """The mean distance of the key frames' own from it."""
    precision: Plane
    """The best that any key frame has of this tissue."""


@dataclass(frozen=True, eq=False)
class KeySurfaces:
    structure: Structure
    precision: Float32[np.ndarray, "key row col"]

    def fused(self) -> tuple["KeySurfaces", Float32[np.ndarray, "key row col"]]:
        """Each key frame with what the nearest views say of its tissue, early or late; and their scatter."""
        structure = self.structure
        each = replace(self, precision=np.stack([blurred(plane, 1.5) for plane in self.precision]))
        nearest = [np.argsort(structure.apart(key), kind="stable")[:_MOST_KEYS] for key in range(len(structure))]
        found = [
            each.seen_from(view, dict.fromkeys(keys, 1.0)) for view, keys in zip(structure.views, nearest, strict=True)
        ]
        logs, scatter, precision = (
            np.stack([getattr(one, name) for one in found]) for name in ("logs", "scatter", "precision")
        )
        return KeySurfaces(replace(structure, logs=logs), precision), scatter

    def seen_from(self, view: Motion, shares: dict[int, float]) -> Fused:
        """`view` is camera from world, and near the first of these key frames."""
        structure, key = self.structure, next(iter(shares))
        flow, depth = rigid_flow(structure.lens, structure.logs[key], structure.motion(key, view))
        logs = warp(np.log(depth), inverted(flow) / CELL)
        changes, weights, precision = np.stack([self._says(other, view, logs) for other in shares], 1)
        weights *= np.sqrt(precision / (self.precision[key].mean() + 1e-9)) + _UNMEASURED
        weights *= np.array([*shares.values()], np.float32)[:, None, None]
        change = np.zeros_like(logs)
        for wider in 3, 1, 1:
            kept = weights / (1 + ((changes - change) / (wider * _SAME_SURFACE)) ** 2) ** 2 + 1e-12
            change = (kept * changes).sum(0) / kept.sum(0)
        off = np.abs(changes - change)
        scatter = (weights * np.minimum(off, 5 * _SAME_SURFACE)).sum(0) / (weights.sum(0) + 1e-9)
        return Fused(logs + change, scatter, (precision * (off < 2 * _SAME_SURFACE)).max(0))

    def _says(self, key: int, view: Motion, logs: Plane) -> Float32[np.ndarray, "3 row col"]:
        """How much deeper a key frame has each node's tissue, how well it is placed to say so, and its precision."""
        structure = self.structure
        flow, depth = rigid_flow(structure.lens, logs, np.linalg.inv(structure.motion(key, view)))
        theirs = np.dstack([structure.logs[key], self.precision[key], np.ones_like(logs)])
        found, precision, inside = warp(theirs, flow / CELL, border=0).transpose(2, 0, 1)
        nearer, inside = depth / np.exp(logs), inside > 0.999
        change = np.where(inside, (found - np.log(depth)) * np.minimum(nearer, 1), 0)
        return np.array([change, inside / np.maximum(nearer, 0.7) ** 2, precision * inside], np.float32)
