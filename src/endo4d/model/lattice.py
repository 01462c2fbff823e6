"""Bind points to a sparse lattice, so that the deformation field is evaluated at a few nodes, not at every Gaussian.

Nodes are the corners of a lattice in canonical space, and each cell is cut into six tetrahedra. A point takes the
barycentric blend of its tetrahedron's corners, which is continuous and defined everywhere. Only the corners in use are
evaluated.
"""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from endo4d.backends.binding import Binding
from endo4d.backends.replay import get_device_constant

LatticeSteps = tuple[tuple[float, float, float], ...]
"""The three edges of a cell, as world vectors."""

_AXIS_CELLS = 1 << 20  # three coordinates fit one int64
_X_STRIDE, _Y_STRIDE, _Z_STRIDE = _AXIS_CELLS * _AXIS_CELLS, _AXIS_CELLS, 1


def bind_to_lattice(
    points: Float[Tensor, "point 3"], steps: LatticeSteps | None, origin: tuple[float, ...] = (0.0, 0.0, 0.0)
) -> Binding:
    """Return the nodes in use, and each point's four nodes and weights. Without `steps`, a point is its own node."""
    points, count, device = points.detach(), len(points), points.device
    if steps is None:
        own = torch.arange(count, dtype=torch.int32, device=device)[:, None]
        return Binding(points.clone(memory_format=torch.contiguous_format), own, points.new_ones(count, 1))
    to_cells = get_device_constant(tuple(map(tuple, np.linalg.inv(steps).T.tolist())), device)
    scaled = (
        (to_cells @ (points - get_device_constant(origin, device)).T)
        .nan_to_num()
        .clamp(1 - _AXIS_CELLS // 2, _AXIS_CELLS // 2 - 2)
    )
    cells = scaled.floor()
    x, y, z = scaled - cells
    # The tetrahedron runs from the cell's low corner to its high one, along the axes in order of falling fraction.
    largest, smallest = x.maximum(y).maximum(z), x.minimum(y).minimum(z)
    middle = x + y + z - largest - smallest
    first = torch.where(x == largest, _X_STRIDE, (y == largest) * (_Y_STRIDE - _Z_STRIDE) + _Z_STRIDE)
    last = torch.where(z == smallest, _Z_STRIDE, (y == smallest) * (_Y_STRIDE - _X_STRIDE) + _X_STRIDE)
    i, j, k = cells.long() + _AXIS_CELLS // 2
    low, diagonal = i * _X_STRIDE + j * _Y_STRIDE + k, _X_STRIDE + _Y_STRIDE + _Z_STRIDE
    used, corners = torch.stack([low, low + first, low + diagonal - last, low + diagonal], 1).unique(
        return_inverse=True
    )
    nodes = (
        torch.stack([used // _X_STRIDE, used // _Y_STRIDE % _AXIS_CELLS, used % _AXIS_CELLS], 1) - _AXIS_CELLS // 2
    ).float() @ get_device_constant(steps, device)
    return Binding(
        nodes + get_device_constant(origin, device),
        corners.int(),
        torch.stack([1 - largest, largest - middle, middle - smallest, smallest], 1),
    )


def make_empty_binding(points: Float[Tensor, "point 3"]) -> Binding:
    """Return a binding without nodes, for points that nothing moves."""
    count = len(points)
    return Binding(points.new_empty(0, 3), points.new_empty(count, 0, dtype=torch.int32), points.new_empty(count, 0))
