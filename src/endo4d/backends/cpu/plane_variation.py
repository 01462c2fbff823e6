"""Total variation of the field's planes: the mean over planes of their mean absolute steps along both axes."""

import numpy as np
from torch import Tensor

from endo4d.backends.cpu.simd.compiling import inline, kernel
from endo4d.backends.cpu.simd.functions import add_to
from endo4d.backends.cpu.simd.launch import launch, share
from endo4d.backends.cpu.simd.memory import load
from endo4d.backends.cpu.simd.vector import LANES, Vec, absolute, if_less, spread, total
from endo4d.backends.reference.field import Plane
from endo4d.backends.shapes import require


def add_plane_variation(values: Tensor, planes: list[Plane], weight: float, gradient: Tensor) -> float:
    """Returns `weight` times the mean variation of these planes, and adds its gradient to `gradient`."""
    values = require(values, *gradient.shape)
    return sum(launch(_add, values, np.array(planes), values.shape[-1], weight / len(planes), gradient))


@inline
def _sign(x: Vec, size: float) -> Vec:
    return if_less(0.0, x, size, if_less(x, 0.0, -size, 0.0))


@kernel
def _add(
    part: int, parts: int, values: np.ndarray, table: np.ndarray, features: int, weight: float, gradient: np.ndarray
) -> float:
    loss = 0.0
    for plane in range(len(table)):
        first, rows, columns, stride = table[plane, 0], table[plane, 1], table[plane, 2], table[plane, 3]
        down = np.float32(weight / (max(rows - 1, 1) * columns * features))
        across = np.float32(weight / (rows * (columns - 1) * features))
        for row in range(*share(part, parts, rows, 1)):
            # At an edge the neighbour is the cell itself, whose step is zero.
            above, below = stride * features * (row > 0), stride * features * (row < rows - 1)
            summed = spread(0.0)
            for column in range(columns):
                left, right = features * (column > 0), features * (column < columns - 1)
                cell = (first + row * stride + column) * features
                for at in range(cell, cell + features, LANES):
                    here = load(values, at)
                    to_below, to_right = here - load(values, at + below), here - load(values, at + right)
                    summed += absolute(to_below) * down + absolute(to_right) * across
                    slope = _sign(to_below, down) + _sign(here - load(values, at - above), down)
                    add_to(
                        gradient, at, slope + _sign(to_right, across) + _sign(here - load(values, at - left), across)
                    )
            loss += total(summed)
    return loss
