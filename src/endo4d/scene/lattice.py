"""Evaluating the field on a few nodes instead of at every Gaussian.

Nodes are the corners of a lattice in canonical space, and each cell is cut into six tetrahedra. A point takes
the linear blend of its tetrahedron's corners, which is continuous and defined everywhere. Only the corners in use
are evaluated.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float, Float32, Int32
from scipy.sparse import csr_array
from torch import Tensor

LatticeSteps = tuple[tuple[float, float, float], ...]
"""The three edges of a cell, as world vectors."""

_SIDE = 1 << 20  # three coordinates fit one int64
_STRIDES = np.array([_SIDE * _SIDE, _SIDE, 1])


@dataclass(frozen=True, eq=False)
class Binding:
    """Each point as a weighted sum of nodes."""

    nodes: Float[Tensor, "node 3"]
    corners: Int32[np.ndarray, "point corner"]
    weights: Float32[np.ndarray, "point corner"]

    @cached_property
    def matrix(self) -> csr_array:
        count, taps = self.corners.shape
        starts = np.arange(count + 1, dtype=np.int32) * taps
        return csr_array((self.weights.ravel(), self.corners.ravel(), starts), shape=(count, len(self.nodes)))

    @cached_property
    def transposed(self) -> csr_array:
        return self.matrix.T.tocsr()


def bind(points: Float[Tensor, "point 3"], steps: LatticeSteps | None) -> Binding:
    """Without a lattice, every point is its own node."""
    points, count = points.detach(), len(points)
    if steps is None:
        return Binding(points.clone(), np.arange(count, dtype=np.int32)[:, None], np.ones((count, 1), np.float32))
    scaled = (
        (points @ points.new_tensor(np.linalg.inv(steps))).nan_to_num().numpy().clip(1 - _SIDE // 2, _SIDE // 2 - 2)
    )
    cells = np.floor(scaled)
    x, y, z = (scaled - cells).T
    # The tetrahedron runs from the cell's low corner to its high one, along the axes in order of falling fraction.
    most, least = np.maximum(np.maximum(x, y), z), np.minimum(np.minimum(x, y), z)
    middle = x + y + z - most - least
    first = np.where(x == most, _STRIDES[0], np.where(y == most, _STRIDES[1], _STRIDES[2]))
    last = np.where(z == least, _STRIDES[2], np.where(y == least, _STRIDES[1], _STRIDES[0]))
    low = (cells.astype(np.int64) + _SIDE // 2) @ _STRIDES
    keys = np.stack([low, low + first, low + _STRIDES.sum() - last, low + _STRIDES.sum()], 1)
    used, corners = np.unique(keys, return_inverse=True)
    nodes = torch.from_numpy(used[:, None] // _STRIDES % _SIDE - _SIDE // 2).float() @ torch.tensor(steps)
    weights = np.stack([1 - most, most - middle, middle - least, least], 1)
    return Binding(nodes, corners.reshape(count, 4).astype(np.int32), weights)


def unbound(count: int) -> Binding:
    """For points that no field moves."""
    return Binding(torch.empty(0, 3), np.empty((count, 0), np.int32), np.empty((count, 0), np.float32))
