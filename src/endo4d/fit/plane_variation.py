"""Total variation of the field's planes: the mean over planes of their mean absolute steps along both axes."""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from endo4d.scene.field import SPACE_PAIRS, Field, FieldShape
from endo4d.simd.functions import add_to
from endo4d.simd.launch import inline, kernel, launch, require, share
from endo4d.simd.memory import load
from endo4d.simd.vector import LANES, Vec, absolute, if_less, spread, total


def _planes(shape: FieldShape) -> dict[str, list[tuple[int, int, int, int]]]:
    """Each tensor's planes as (first cell, rows, columns, cells between rows)."""
    grids = [(level[a], level[b]) for level in shape.levels for a, b in SPACE_PAIRS]
    cells, entries = np.cumsum([0, *shape.plane_sizes()]).tolist(), np.cumsum([0, *shape.line_sizes()]).tolist()
    return {
        "space_planes": [(cells[k], rows, columns, columns) for k, (rows, columns) in enumerate(grids)],
        "time_planes": [(entries[k], shape.timeline.knots, n, entries[-1]) for k, n in enumerate(shape.line_sizes())],
    }


def plane_variation_reference(field: Field) -> Float[Tensor, ""]:
    features = field.shape.features
    planes = [
        field.tensors[name].as_strided((rows, columns, features), (stride * features, features, 1), first * features)
        for name, table in _planes(field.shape).items()
        for first, rows, columns, stride in table
    ]
    return torch.stack([plane.diff(dim=0).abs().mean() + plane.diff(dim=1).abs().mean() for plane in planes]).mean()


def add_plane_variation(field: Field, weight: float, gradients: dict[str, Tensor]) -> Float[Tensor, ""]:
    """Returns `weight` times the variation, and adds its gradient to `gradients`."""
    if field.backend.uses_triton:
        variation, names = weight * plane_variation_reference(field), list(_planes(field.shape))
        for name, found in zip(names, torch.autograd.grad(variation, [field.tensors[n] for n in names]), strict=True):
            gradients[name] = gradients[name] + found
        return variation.detach()
    loss, sizes = 0.0, field.shape.tensor_shapes()
    for name, table in _planes(field.shape).items():
        values, gradients[name] = require(field.tensors[name], *sizes[name]), require(gradients[name], *sizes[name])
        loss += sum(
            launch(_add, values, np.array(table), field.shape.features, weight / (2 * len(table)), gradients[name])
        )
    return torch.tensor(loss)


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
