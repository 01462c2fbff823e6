"""`Backend.add_plane_variation` on the CPU: the total variation of the field's planes, with its gradient."""

import numpy as np
from torch import Tensor

from endo4d.backends.cpu.simd.functions import add_to
from endo4d.backends.cpu.simd.launch import launch, split_range
from endo4d.backends.cpu.simd.memory import load
from endo4d.backends.cpu.simd.vector import LANES, Vec, absolute, broadcast, if_less, sum_lanes
from endo4d.backends.reference.field import Plane
from endo4d.backends.shapes import require
from endo4d.compiling import inline, kernel


def add_plane_variation(values: Tensor, planes: list[Plane], weight: float, gradient: Tensor) -> float:
    """Return `weight` times the planes' mean total variation, and add its gradient to `gradient`."""
    values = require(values, *gradient.shape)
    return sum(launch(_add_variation, values, np.array(planes), values.shape[-1], weight / len(planes), gradient))


@inline
def _scale_sign(x: Vec, size: float) -> Vec:
    return if_less(0.0, x, size, if_less(x, 0.0, -size, 0.0))


@kernel
def _add_variation(
    part: int, parts: int, values: np.ndarray, table: np.ndarray, features: int, weight: float, gradient: np.ndarray
) -> float:
    loss = 0.0
    for plane in range(len(table)):
        first, rows, columns, stride = table[plane, 0], table[plane, 1], table[plane, 2], table[plane, 3]
        vertical_weight = np.float32(weight / (max(rows - 1, 1) * columns * features))
        horizontal_weight = np.float32(weight / (rows * (columns - 1) * features))
        for row in range(*split_range(part, parts, rows, 1)):
            # At an edge the neighbour is the cell itself, so the difference is zero.
            above, below = stride * features * (row > 0), stride * features * (row < rows - 1)
            summed = broadcast(0.0)
            for column in range(columns):
                left, right = features * (column > 0), features * (column < columns - 1)
                cell = (first + row * stride + column) * features
                for index in range(cell, cell + features, LANES):
                    here = load(values, index)
                    to_below, to_right = here - load(values, index + below), here - load(values, index + right)
                    summed += absolute(to_below) * vertical_weight + absolute(to_right) * horizontal_weight
                    vertical_gradient = _scale_sign(to_below, vertical_weight) + _scale_sign(
                        here - load(values, index - above), vertical_weight
                    )
                    add_to(
                        gradient,
                        index,
                        vertical_gradient
                        + _scale_sign(to_right, horizontal_weight)
                        + _scale_sign(here - load(values, index - left), horizontal_weight),
                    )
            loss += sum_lanes(summed)
    return loss
