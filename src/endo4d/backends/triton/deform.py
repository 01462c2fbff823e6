"""`Backend.deform` in Triton: add the nodes' motion and the appearance curves to the Gaussians in one pass.

The curves are splines of opacity and colour over time; `weights` blends their `knots`, from index `first` on.
"""

from typing import Any

import torch
import triton.language as tl
from jaxtyping import Float, Int
from torch import Tensor

from endo4d.backends.binding import Binding, require_deform_inputs
from endo4d.backends.gaussians import APPEARANCE, COLUMNS, Rows
from endo4d.backends.triton.launch import kernel, launch, pick_block_size

_ROW_LENGTH, _APPEARANCE = tl.constexpr(COLUMNS), tl.constexpr(APPEARANCE)


def deform(
    rows: Rows,
    changes: Float[Tensor, "node 16"],
    binding: Binding,
    knots: Float[Tensor, "knot gaussian 4"],
    first: Int[Tensor, " 1"],
    weights: Float[Tensor, " active"],
) -> Rows:
    """Return the Gaussians at one instant, differentiably in `rows` and `changes`."""
    return _Deform.apply(*require_deform_inputs(rows, changes, binding, knots), binding, first, weights)


class _Deform(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rows: Rows, changes: Tensor, knots: Tensor, binding: Binding, first: Tensor, weights: Tensor
    ) -> Rows:
        ctx.binding, out, (count, nodes_per_point) = binding, torch.empty_like(rows), binding.corners.shape
        tensors = rows, changes, binding.corners, binding.weights, knots, first, weights, out
        launch(
            _forward,
            count,
            pick_block_size(64, 4096),
            *tensors,
            count,
            NODES_PER_POINT=nodes_per_point,
            ACTIVE_KNOTS=len(weights),
        )
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Rows) -> tuple[Tensor | None, ...]:
        if not ctx.needs_input_grad[1]:
            return upstream, None, None, None, None, None
        binding, (count, nodes_per_point) = ctx.binding, ctx.binding.corners.shape
        d_changes = upstream.new_zeros(len(binding.nodes), COLUMNS)
        tensors = upstream.contiguous(), binding.corners, binding.weights, d_changes
        launch(_backward, count, pick_block_size(64, 4096), *tensors, count, NODES_PER_POINT=nodes_per_point)
        return upstream, d_changes, None, None, None, None


@kernel
def _forward(
    rows: tl.tensor,
    changes: tl.tensor,
    corners: tl.tensor,
    weights: tl.tensor,
    knots: tl.tensor,
    first: tl.tensor,
    knot_weights: tl.tensor,
    out: tl.tensor,
    count: int,
    BLOCK: tl.constexpr,
    NODES_PER_POINT: tl.constexpr,
    ACTIVE_KNOTS: tl.constexpr,
) -> None:
    index, column = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None], tl.arange(0, _ROW_LENGTH)[None, :]
    valid = index < count
    row = tl.load(rows + index * _ROW_LENGTH + column, valid, 0.0)
    for k in tl.static_range(NODES_PER_POINT):
        node = tl.load(corners + index * NODES_PER_POINT + k, valid, 0)
        row += tl.load(changes + node * _ROW_LENGTH + column, valid, 0.0) * tl.load(
            weights + index * NODES_PER_POINT + k, valid, 0.0
        )
    for k in tl.static_range(ACTIVE_KNOTS):
        offset = ((tl.load(first) + k) * count + index) * _APPEARANCE + column
        row += tl.load(knots + offset, valid & (column < _APPEARANCE), 0.0) * tl.load(knot_weights + k)
    tl.store(out + index * _ROW_LENGTH + column, row, valid)


@kernel
def _backward(
    upstream: tl.tensor,
    corners: tl.tensor,
    weights: tl.tensor,
    d_changes: tl.tensor,
    count: int,
    BLOCK: tl.constexpr,
    NODES_PER_POINT: tl.constexpr,
) -> None:
    index, column = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None], tl.arange(0, _ROW_LENGTH)[None, :]
    valid = index < count
    gradient = tl.load(upstream + index * _ROW_LENGTH + column, valid, 0.0)
    for k in tl.static_range(NODES_PER_POINT):
        node, weight = (
            tl.load(corners + index * NODES_PER_POINT + k, valid, 0),
            tl.load(weights + index * NODES_PER_POINT + k, valid, 0.0),
        )
        tl.atomic_add(
            d_changes + node * _ROW_LENGTH + column, gradient * weight, valid & (column < _ROW_LENGTH), sem="relaxed"
        )
