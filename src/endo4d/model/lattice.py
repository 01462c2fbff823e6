"""Evaluating the field on a few nodes instead of at every Gaussian.

Nodes are the corners of a lattice in canonical space, and each cell is cut into six tetrahedra. A point takes
the linear blend of its tetrahedron's corners, which is continuous and defined everywhere. Only the corners in use
are evaluated.
"""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from endo4d.backends.binding import Binding
from endo4d.backends.replay import constant

LatticeSteps = tuple[tuple[float, float, float], ...]
"""The three edges of a cell, as world vectors."""

_SIDE = 1 << 20  # three coordinates fit one int64
_X, _Y, _Z = _SIDE * _SIDE, _SIDE, 1


def bind(
    points: Float[Tensor, "point 3"], steps: LatticeSteps | None, origin: tuple[float, ...] = (0.0, 0.0, 0.0)
) -> Binding:
    """Without a lattice, every point is its own node."""
    points, count, device = points.detach(), len(points), points.device
    if steps is None:
        own = torch.arange(count, dtype=torch.int32, device=device)[:, None]
        return Binding(points.clone(memory_format=torch.contiguous_format), own, points.new_ones(count, 1))
    to_cells = constant(tuple(map(tuple, np.linalg.inv(steps).T.tolist())), device)
    scaled = (to_cells @ (points - constant(origin, device)).T).nan_to_num().clamp(1 - _SIDE // 2, _SIDE // 2 - 2)
    cells = scaled.floor()
    x, y, z = scaled - cells
    # The tetrahedron runs from the cell's low corner to its high one, along the axes in order of falling fraction.
    most, least = x.maximum(y).maximum(z), x.minimum(y).minimum(z)
    middle = x + y + z - most - least
    first = torch.where(x == most, _X, (y == most) * (_Y - _Z) + _Z)
    last = torch.where(z == least, _Z, (y == least) * (_Y - _X) + _X)
    i, j, k = cells.long() + _SIDE // 2
    low, across = i * _X + j * _Y + k, _X + _Y + _Z
    used, corners = torch.stack([low, low + first, low + across - last, low + across], 1).unique(return_inverse=True)
    nodes = (torch.stack([used // _X, used // _Y % _SIDE, used % _SIDE], 1) - _SIDE // 2).float() @ constant(
        steps, device
    )
    return Binding(
        nodes + constant(origin, device),
        corners.int(),
        torch.stack([1 - most, most - middle, middle - least, least], 1),
    )


def unbound(points: Float[Tensor, "point 3"]) -> Binding:
    """For points that no field moves."""
    count = len(points)
    return Binding(points.new_empty(0, 3), points.new_empty(count, 0, dtype=torch.int32), points.new_empty(count, 0))
