"""`Backend.deform` on Triton kernels."""

from typing import Any

import torch
import triton.language as tl
from jaxtyping import Float, Int
from torch import Tensor

from endo4d.backends.binding import Binding, checked_for_deform
from endo4d.backends.gaussians import APPEARANCE, COLUMNS, Rows
from endo4d.backends.triton.launch import block, kernel, launch

_ROW, _APPEARANCE = tl.constexpr(COLUMNS), tl.constexpr(APPEARANCE)


def deform(
    rows: Rows,
    changes: Float[Tensor, "node 16"],
    binding: Binding,
    knots: Float[Tensor, "knot gaussian 4"],
    first: Int[Tensor, " 1"],
    weights: Float[Tensor, " live"],
) -> Rows:
    return _Deform.apply(*checked_for_deform(rows, changes, binding, knots), binding, first, weights)


class _Deform(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rows: Rows, changes: Tensor, knots: Tensor, binding: Binding, first: Tensor, weights: Tensor
    ) -> Rows:
        ctx.binding, out, (count, taps) = binding, torch.empty_like(rows), binding.corners.shape
        tensors = rows, changes, binding.corners, binding.weights, knots, first, weights, out
        launch(_forward, count, block(64, 4096), *tensors, count, TAPS=taps, LIVE=len(weights))
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Rows) -> tuple[Tensor | None, ...]:
        if not ctx.needs_input_grad[1]:
            return upstream, None, None, None, None, None
        binding, (count, taps) = ctx.binding, ctx.binding.corners.shape
        d_changes = upstream.new_zeros(len(binding.nodes), COLUMNS)
        tensors = upstream.contiguous(), binding.corners, binding.weights, d_changes
        launch(_backward, count, block(64, 4096), *tensors, count, TAPS=taps)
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
    TAPS: tl.constexpr,
    LIVE: tl.constexpr,
) -> None:
    index, column = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None], tl.arange(0, _ROW)[None, :]
    real = index < count
    row = tl.load(rows + index * _ROW + column, real, 0.0)
    for k in tl.static_range(TAPS):
        node = tl.load(corners + index * TAPS + k, real, 0)
        row += tl.load(changes + node * _ROW + column, real, 0.0) * tl.load(weights + index * TAPS + k, real, 0.0)
    for k in tl.static_range(LIVE):
        at = ((tl.load(first) + k) * count + index) * _APPEARANCE + column
        row += tl.load(knots + at, real & (column < _APPEARANCE), 0.0) * tl.load(knot_weights + k)
    tl.store(out + index * _ROW + column, row, real)


@kernel
def _backward(
    upstream: tl.tensor,
    corners: tl.tensor,
    weights: tl.tensor,
    d_changes: tl.tensor,
    count: int,
    BLOCK: tl.constexpr,
    TAPS: tl.constexpr,
) -> None:
    index, column = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None], tl.arange(0, _ROW)[None, :]
    real = index < count
    gradient = tl.load(upstream + index * _ROW + column, real, 0.0)
    for k in tl.static_range(TAPS):
        node, weight = tl.load(corners + index * TAPS + k, real, 0), tl.load(weights + index * TAPS + k, real, 0.0)
        tl.atomic_add(d_changes + node * _ROW + column, gradient * weight, real & (column < _ROW), sem="relaxed")
