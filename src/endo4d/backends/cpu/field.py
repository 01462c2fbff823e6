"""`Backend.evaluate_field` on the CPU: sample the HexPlane's planes and lines, and run its MLP.

A line is a space-time plane sliced at one time, and `instant` picks each point's slice. A row of `table` has a level's
three sizes, then where its three planes and its three lines start. With `multiply`, a level's six samples are
multiplied; otherwise all are summed. Points go through 64 at a time, so that activations stay in the cache.
"""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from endo4d.backends.cpu.simd.functions import add_to
from endo4d.backends.cpu.simd.launch import aligned_zeros, launch, split_range
from endo4d.backends.cpu.simd.memory import item, load, store
from endo4d.backends.cpu.simd.vector import LANES, Vec, broadcast, if_less, maximum
from endo4d.backends.reference.field import LevelTable
from endo4d.backends.shapes import require
from endo4d.compiling import inline, kernel

_BATCH = 64
_SHARDS = 16  # of the weights' gradient; fixed, so that sums do not depend on the number of threads


def evaluate(
    points: Float[Tensor, "n 3"],
    instant: Int[Tensor, " n"],
    space: Float[Tensor, "cell channel"],
    lines: Float[Tensor, "instant entry channel"],
    layers: list[Float[Tensor, "inputs+1 outputs"]],
    table: LevelTable,
    multiply: bool,
) -> Float[Tensor, "n 16"]:
    """Return the change to a Gaussian's row at each point, differentiably in `space`, `lines` and `layers`."""
    layout = np.array(table)
    mlp = torch.cat([layer.flatten() for layer in layers])
    widths = np.array([len(layers[0]) - 1, *(layer.shape[1] for layer in layers)])
    levels = layout[:, :3]
    count, channels = len(points), int(widths[0]) // (len(levels) if multiply else 1)
    cells = (levels[:, [0, 0, 1]] * levels[:, [1, 2, 2]]).ravel()
    if channels % LANES or (widths % LANES).any() or widths[-1] != LANES or levels.min() < 2:
        raise ValueError("expected widths in multiples of 16, and planes of at least 2x2")
    if count and not 0 <= instant.min() <= instant.max() < len(lines):
        raise ValueError("expected an instant among those given")
    return _Evaluate.apply(
        require(space, int(cells.sum()), channels),
        require(lines, len(lines), int(levels.sum()), channels),
        require(mlp, int(((widths[:-1] + 1) * widths[1:]).sum())),
        (require(points, count, 3), require(instant, count, dtype=torch.int64), layout, multiply),
        widths,
    )


class _Evaluate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, space: Tensor, lines: Tensor, mlp: Tensor, queries: tuple, widths: np.ndarray) -> Tensor:
        count = len(queries[0])
        encoding = space.new_empty(count if any(ctx.needs_input_grad) else 0, int(widths[0]))
        out = space.new_empty(count, LANES)
        launch(_forward, *queries, space, lines, mlp, widths, encoding, out)
        ctx.save_for_backward(space, lines, mlp)
        ctx.extras = queries, widths, encoding
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (space, lines, mlp), (queries, widths, encoding) = ctx.saved_tensors, ctx.extras
        d_mlp, d_encoding = mlp.new_zeros(_SHARDS, len(mlp)), torch.empty_like(encoding)
        launch(_mlp_backward, mlp, widths, queries[-1], encoding, upstream.contiguous(), d_mlp, d_encoding)
        d_space, d_lines = torch.zeros_like(space), torch.zeros_like(lines)
        launch(_planes_backward, *queries, space, lines, d_encoding, d_space, d_lines)
        return d_space, d_lines, d_mlp.sum(0), None, None


@inline
def _locate(coordinate: Any, size: int) -> tuple[int, np.float32]:
    """Return the cell that a coordinate in [0, 1] falls in, and the fraction within that cell."""
    inside = min(coordinate, np.float32(1)) if coordinate > 0 else np.float32(0)  # NaN goes to 0
    position = inside * np.float32(size - 1)
    cell = min(int(position), size - 2)
    return cell, position - np.float32(cell)


@inline
def _find_taps(points: np.ndarray, i: int, table: np.ndarray, level: int, first_line: int, channels: int) -> tuple:
    """Return where a point falls in a level: (index, stride, two fractions) per plane, (index, fraction) per line."""
    index = level * 9
    size_y, size_z = item(table, index + 1), item(table, index + 2)
    x, fx = _locate(item(points, 3 * i), item(table, index))
    y, fy = _locate(item(points, 3 * i + 1), size_y)
    z, fz = _locate(item(points, 3 * i + 2), size_z)
    return (
        ((item(table, index + 3) + x * size_y + y) * channels, size_y * channels, fx, fy),
        ((item(table, index + 4) + x * size_z + z) * channels, size_z * channels, fx, fz),
        ((item(table, index + 5) + y * size_z + z) * channels, size_z * channels, fy, fz),
        ((first_line + item(table, index + 6) + x) * channels, fx),
        ((first_line + item(table, index + 7) + y) * channels, fy),
        ((first_line + item(table, index + 8) + z) * channels, fz),
    )


@inline
def _sample_linear(values: np.ndarray, tap: tuple, channel: int, channels: int) -> Vec:
    low = load(values, tap[0] + channel)
    return low + (load(values, tap[0] + channel + channels) - low) * tap[1]


@inline
def _sample_bilinear(values: np.ndarray, tap: tuple, channel: int, channels: int) -> Vec:
    low = _sample_linear(values, (tap[0], tap[3]), channel, channels)
    return low + (_sample_linear(values, (tap[0] + tap[1], tap[3]), channel, channels) - low) * tap[2]


@inline
def _sample_level(space: np.ndarray, lines: np.ndarray, taps: tuple, channel: int, channels: int) -> tuple:
    """Return 16 channels of a level's three plane samples and three line samples."""
    return (
        _sample_bilinear(space, taps[0], channel, channels),
        _sample_bilinear(space, taps[1], channel, channels),
        _sample_bilinear(space, taps[2], channel, channels),
        _sample_linear(lines, taps[3], channel, channels),
        _sample_linear(lines, taps[4], channel, channels),
        _sample_linear(lines, taps[5], channel, channels),
    )


@inline
def _scatter_linear(values: np.ndarray, tap: tuple, channel: int, channels: int, gradient: Vec) -> None:
    """Add `gradient` to the two entries that `_sample_linear` reads."""
    high = gradient * tap[1]
    add_to(values, tap[0] + channel, gradient - high)
    add_to(values, tap[0] + channel + channels, high)


@inline
def _scatter_bilinear(values: np.ndarray, tap: tuple, channel: int, channels: int, gradient: Vec) -> None:
    """Add `gradient` to the four cells that `_sample_bilinear` reads."""
    high = gradient * tap[2]
    _scatter_linear(values, (tap[0], tap[3]), channel, channels, gradient - high)
    _scatter_linear(values, (tap[0] + tap[1], tap[3]), channel, channels, high)


@inline
def _add_product(
    c: np.ndarray, a: np.ndarray, b: np.ndarray, m: int, k: int, n: int, a_row_stride: int, a_column_stride: int
) -> None:
    """Add a[m, k] @ b[k, n] to c[m, n]. `a` is strided, so it can be a transpose. 8 must divide m, and 16 n."""
    for row in range(0, m, 8):
        for column in range(0, n, LANES):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = broadcast(0.0)
            for j in range(k):
                right, index = load(b, j * n + column), row * a_row_stride + j * a_column_stride
                s0, s1 = s0 + right * item(a, index), s1 + right * item(a, index + a_row_stride)
                s2, s3 = s2 + right * item(a, index + 2 * a_row_stride), s3 + right * item(a, index + 3 * a_row_stride)
                s4, s5 = s4 + right * item(a, index + 4 * a_row_stride), s5 + right * item(a, index + 5 * a_row_stride)
                s6, s7 = s6 + right * item(a, index + 6 * a_row_stride), s7 + right * item(a, index + 7 * a_row_stride)
            index = row * n + column
            for summed in (s0, s1, s2, s3, s4, s5, s6, s7):
                add_to(c, index, summed)
                index += n


@inline
def _run_layers(activations: np.ndarray, mlp: np.ndarray, widths: np.ndarray, layers: int, rectify_input: bool) -> None:
    """Run the MLP's first `layers`. `activations` has a [batch, width] block per layer, and the first is the input."""
    input_start, weights = 0, 0
    for layer in range(len(widths) - 1):
        inputs, outputs = widths[layer], widths[layer + 1]
        output_start = input_start + _BATCH * inputs
        if layer > 0 or rectify_input:
            for index in range(input_start, output_start, LANES):
                store(activations, index, maximum(load(activations, index), 0.0))
        if layer < layers:
            for column in range(0, outputs, LANES):
                bias = load(mlp, weights + inputs * outputs + column)
                for row in range(_BATCH):
                    store(activations, output_start + row * outputs + column, bias)
            _add_product(
                activations[output_start:], activations[input_start:], mlp[weights:], _BATCH, inputs, outputs, inputs, 1
            )
        input_start, weights = output_start, weights + (inputs + 1) * outputs


@inline
def _copy(target: np.ndarray, to: int, source: np.ndarray, start: int, count: int) -> None:
    for k in range(0, count, LANES):
        store(target, to + k, load(source, start + k))


@kernel
def _forward(
    part: int,
    parts: int,
    points: np.ndarray,
    instant: np.ndarray,
    table: np.ndarray,
    multiply: bool,
    space: np.ndarray,
    lines: np.ndarray,
    mlp: np.ndarray,
    widths: np.ndarray,
    encoding: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` with the field's output, and `encoding`, unless it is empty, with the MLP's input."""
    channels, inputs = space.shape[1], widths[0]
    activations = aligned_zeros(_BATCH * widths.sum())
    start, stop = split_range(part, parts, len(points), _BATCH)
    for first in range(start, stop, _BATCH):
        count = min(_BATCH, stop - first)
        for row in range(count):
            for level in range(len(table)):
                taps = _find_taps(
                    points, first + row, table, level, item(instant, first + row) * lines.shape[1], channels
                )
                for channel in range(0, channels, LANES):
                    a, b, c, d, e, f = _sample_level(space, lines, taps, channel, channels)
                    if multiply:
                        store(activations, row * inputs + level * channels + channel, a * b * c * (d * e * f))
                    else:
                        before = load(activations, row * inputs + channel) if level else broadcast(0.0)
                        store(activations, row * inputs + channel, before + (a + b + c) + (d + e + f))
        if len(encoding):
            _copy(encoding, first * inputs, activations, 0, count * inputs)
        _run_layers(activations, mlp, widths, len(widths) - 1, not multiply)
        _copy(out, first * LANES, activations, len(activations) - _BATCH * LANES, count * LANES)


@kernel
def _mlp_backward(
    part: int,
    parts: int,
    mlp: np.ndarray,
    widths: np.ndarray,
    multiply: bool,
    encoding: np.ndarray,
    upstream: np.ndarray,
    d_mlp: np.ndarray,
    d_encoding: np.ndarray,
) -> None:
    """Recompute the activations and backpropagate through the MLP, into `d_encoding` and a row of `d_mlp` per shard."""
    size = _BATCH * widths.sum()
    activations, gradients, transposed, weights = aligned_zeros(size), aligned_zeros(size), aligned_zeros(len(mlp)), 0
    for layer in range(len(widths) - 1):
        inputs, outputs = widths[layer], widths[layer + 1]
        for i in range(inputs):
            for j in range(outputs):
                transposed[weights + j * inputs + i] = mlp[weights + i * outputs + j]
        weights += (inputs + 1) * outputs

    for shard in range(part, len(d_mlp), parts):
        d_weights = d_mlp[shard]
        start, stop = split_range(shard, len(d_mlp), len(encoding), _BATCH)
        for first in range(start, stop, _BATCH):
            count = min(_BATCH, stop - first)
            _copy(activations, 0, encoding, first * widths[0], count * widths[0])
            _run_layers(activations, mlp, widths, len(widths) - 2, not multiply)
            output_start, weights = size - _BATCH * LANES, len(mlp)
            gradients[:] = 0
            _copy(gradients, output_start, upstream, first * LANES, count * LANES)
            for layer in range(len(widths) - 2, -1, -1):
                inputs, outputs = widths[layer], widths[layer + 1]
                input_start, weights = output_start - _BATCH * inputs, weights - (inputs + 1) * outputs
                for column in range(0, outputs, LANES):
                    d_bias = broadcast(0.0)
                    for row in range(count):
                        d_bias += load(gradients, output_start + row * outputs + column)
                    add_to(d_weights, weights + inputs * outputs + column, d_bias)
                d_outputs = gradients[output_start:]
                _add_product(
                    d_weights[weights:], activations[input_start:], d_outputs, inputs, count, outputs, 1, inputs
                )
                _add_product(
                    gradients[input_start:], d_outputs, transposed[weights:], _BATCH, outputs, inputs, outputs, 1
                )
                if layer > 0 or not multiply:
                    for index in range(input_start, output_start, LANES):
                        store(gradients, index, if_less(0.0, load(activations, index), load(gradients, index), 0.0))
                output_start = input_start
            _copy(d_encoding, first * widths[0], gradients, 0, count * widths[0])


@kernel
def _planes_backward(
    part: int,
    parts: int,
    points: np.ndarray,
    instant: np.ndarray,
    table: np.ndarray,
    multiply: bool,
    space: np.ndarray,
    lines: np.ndarray,
    d_encoding: np.ndarray,
    d_space: np.ndarray,
    d_lines: np.ndarray,
) -> None:
    """Scatter `d_encoding` to the planes and lines. A thread owns whole levels, so no two write the same cell."""
    channels = space.shape[1]
    for level in range(part, len(table), parts):
        for i in range(len(points)):
            taps = _find_taps(points, i, table, level, item(instant, i) * lines.shape[1], channels)
            for channel in range(0, channels, LANES):
                g = load(d_encoding, i * d_encoding.shape[1] + level * channels * multiply + channel)
                d_a = d_b = d_c = d_d = d_e = d_f = g
                if multiply:
                    a, b, c, d, e, f = _sample_level(space, lines, taps, channel, channels)
                    to_space, to_time = g * (d * e * f), g * (a * b * c)
                    d_a, d_b, d_c = to_space * b * c, to_space * a * c, to_space * a * b
                    d_d, d_e, d_f = to_time * e * f, to_time * d * f, to_time * d * e
                _scatter_bilinear(d_space, taps[0], channel, channels, d_a)
                _scatter_bilinear(d_space, taps[1], channel, channels, d_b)
                _scatter_bilinear(d_space, taps[2], channel, channels, d_c)
                _scatter_linear(d_lines, taps[3], channel, channels, d_d)
                _scatter_linear(d_lines, taps[4], channel, channels, d_e)
                _scatter_linear(d_lines, taps[5], channel, channels, d_f)
