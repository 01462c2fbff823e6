"""`Backend.deform` on the CPU: add the nodes' motion and the appearance curves to the Gaussians in one pass.

The curves are splines of opacity and colour over time; `weights` blends their `knots`, from index `first` on.
"""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Float32, Int
from torch import Tensor

from endo4d.backends.binding import Binding, require_deform_inputs
from endo4d.backends.cpu.simd.functions import get, put
from endo4d.backends.cpu.simd.launch import aligned_empty, aligned_zeros, launch, split_range
from endo4d.backends.cpu.simd.memory import item, load, load_partial, load_quad, store_partial
from endo4d.backends.cpu.simd.vector import broadcast
from endo4d.backends.gaussians import APPEARANCE, COLUMNS, Rows
from endo4d.compiling import kernel

_APPEARANCE_LANES = (np.arange(COLUMNS) < APPEARANCE).astype(np.float32)


def deform(
    rows: Rows,
    changes: Float[Tensor, "node 16"],
    binding: Binding,
    knots: Float[Tensor, "knot gaussian 4"],
    first: Int[Tensor, " 1"],
    weights: Float[Tensor, " active"],
) -> Rows:
    """Return the Gaussians at one instant, differentiably in `rows` and `changes`.

    The knots get no gradient here: `step_knots` derives theirs from that of `rows`.
    """
    rows, changes, knots = require_deform_inputs(rows, changes, binding, knots)
    start = first.tolist()[0]
    if not 0 <= start <= len(knots) - len(weights):
        raise ValueError(f"{len(weights)} knots from {start} on do not fit a curve of {len(knots)}")
    return _Deform.apply(rows, changes, binding, knots.detach().numpy()[start : start + len(weights)], weights)


def blend_keys(
    changes: Float32[np.ndarray, "key node column"], weights: Float32[np.ndarray, " key"], first_column: int
) -> Float32[np.ndarray, "node 16"]:
    """Return the weighted sum of the nodes' changes at the key times, in whole rows from `first_column` on."""
    if weights.shape != changes.shape[:1] or not 0 <= first_column <= COLUMNS - changes.shape[2]:
        raise ValueError(f"changes of {changes.shape} do not fit {weights.shape} weights and column {first_column}")
    return _blend_keys(np.ascontiguousarray(changes), np.ascontiguousarray(weights), first_column)


@kernel
def _blend_keys(changes: np.ndarray, weights: np.ndarray, first_column: int) -> np.ndarray:
    keys, nodes, columns = changes.shape
    given, summed = changes.reshape(keys, nodes * columns), np.zeros(nodes * columns, np.float32)
    for key in range(keys):
        if weights[key]:
            for k in range(len(summed)):
                summed[k] += weights[key] * given[key, k]
    rows = aligned_zeros(nodes * COLUMNS)
    for node in range(nodes):
        store_partial(rows, node * COLUMNS + first_column, columns, load_partial(summed, node * columns, columns))
    return rows.reshape(nodes, COLUMNS)


class _Deform(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Rows, changes: Tensor, binding: Binding, knots: np.ndarray, weights: Tensor) -> Rows:
        ctx.binding, out = binding, torch.from_numpy(aligned_empty(*rows.shape))
        launch(_forward, rows, changes, binding.corners, binding.weights, knots, weights, out)
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Rows) -> tuple[Tensor | None, ...]:
        if not ctx.needs_input_grad[1]:
            return upstream, None, None, None, None
        by_node = ctx.binding.transposed
        d_changes = upstream.new_empty(by_node.shape[0], COLUMNS)
        launch(_backward, upstream.contiguous(), by_node.indptr, by_node.indices, by_node.data, d_changes)
        return upstream, d_changes, None, None, None


@kernel
def _forward(
    part: int,
    parts: int,
    rows: np.ndarray,
    changes: np.ndarray,
    corners: np.ndarray,
    weights: np.ndarray,
    knots: np.ndarray,
    knot_weights: np.ndarray,
    out: np.ndarray,
) -> None:
    count, nodes_per_point = corners.shape
    start, stop = split_range(part, parts, count, 1)

    def deform_rows(taps: int, active_knots: int) -> None:
        for i in range(start, stop):
            row, appearance = get(rows, i), broadcast(0.0)
            for k in range(i * taps, (i + 1) * taps):
                row += get(changes, item(corners, k)) * item(weights, k)
            for k in range(active_knots):
                appearance += load_quad(knots, (k * count + i) * APPEARANCE) * item(knot_weights, k)
            put(out, i, row + appearance * load(_APPEARANCE_LANES, 0))

    # The presets' counts, for cubic and for linear curves. As constants they unroll the loops, which halves the time.
    if nodes_per_point == 4 and len(knot_weights) == 4:
        deform_rows(4, 4)
    elif nodes_per_point == 4 and len(knot_weights) == 2:
        deform_rows(4, 2)
    else:
        deform_rows(nodes_per_point, len(knot_weights))


@kernel
def _backward(
    part: int,
    parts: int,
    upstream: np.ndarray,
    starts: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray,
    d_changes: np.ndarray,
) -> None:
    """Sum the gradient of each node's Gaussians, from the transposed binding in CSR form, so no two threads collide."""
    for node in range(*split_range(part, parts, len(d_changes), 1)):
        summed = broadcast(0.0)
        for k in range(starts[node], starts[node + 1]):
            summed += get(upstream, item(points, k)) * item(weights, k)
        put(d_changes, node, summed)
