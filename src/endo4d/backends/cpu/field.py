"""Sampling the planes and running the MLP, 64 points at a time so that activations stay in the cache."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from endo4d.backends.cpu.simd.compiling import inline, kernel
from endo4d.backends.cpu.simd.functions import add_to
from endo4d.backends.cpu.simd.launch import launch, scratch, share
from endo4d.backends.cpu.simd.memory import item, load, store
from endo4d.backends.cpu.simd.vector import LANES, Vec, if_less, maximum, spread
from endo4d.backends.reference.field import LevelTable
from endo4d.backends.shapes import require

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
    """See `Backend.evaluate_field`."""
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
    def forward(ctx: Any, space: Tensor, lines: Tensor, mlp: Tensor, where: tuple, widths: np.ndarray) -> Tensor:
        count = len(where[0])
        encoding = space.new_empty(count if any(ctx.needs_input_grad) else 0, int(widths[0]))
        out = space.new_empty(count, LANES)
        launch(_forward, *where, space, lines, mlp, widths, encoding, out)
        ctx.save_for_backward(space, lines, mlp)
        ctx.rest = where, widths, encoding
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (space, lines, mlp), (where, widths, encoding) = ctx.saved_tensors, ctx.rest
        d_mlp, d_encoding = mlp.new_zeros(_SHARDS, len(mlp)), torch.empty_like(encoding)
        launch(_mlp_backward, mlp, widths, where[-1], encoding, upstream.contiguous(), d_mlp, d_encoding)
        d_space, d_lines = torch.zeros_like(space), torch.zeros_like(lines)
        launch(_planes_backward, *where, space, lines, d_encoding, d_space, d_lines)
        return d_space, d_lines, d_mlp.sum(0), None, None


@inline
def _locate(coordinate: Any, size: int) -> tuple[int, np.float32]:
    inside = min(coordinate, np.float32(1)) if coordinate > 0 else np.float32(0)  # NaN goes to 0
    position = inside * np.float32(size - 1)
    cell = min(int(position), size - 2)
    return cell, position - np.float32(cell)


@inline
def _taps(points: np.ndarray, i: int, table: np.ndarray, level: int, first_line: int, channels: int) -> tuple:
    """Where a point falls in a level: (index, stride, two fractions) per plane and (index, fraction) per line."""
    at = level * 9
    size_y, size_z = item(table, at + 1), item(table, at + 2)
    x, fx = _locate(item(points, 3 * i), item(table, at))
    y, fy = _locate(item(points, 3 * i + 1), size_y)
    z, fz = _locate(item(points, 3 * i + 2), size_z)
    return (
        ((item(table, at + 3) + x * size_y + y) * channels, size_y * channels, fx, fy),
        ((item(table, at + 4) + x * size_z + z) * channels, size_z * channels, fx, fz),
        ((item(table, at + 5) + y * size_z + z) * channels, size_z * channels, fy, fz),
        ((first_line + item(table, at + 6) + x) * channels, fx),
        ((first_line + item(table, at + 7) + y) * channels, fy),
        ((first_line + item(table, at + 8) + z) * channels, fz),
    )


@inline
def _linear(values: np.ndarray, tap: tuple, channel: int, channels: int) -> Vec:
    low = load(values, tap[0] + channel)
    return low + (load(values, tap[0] + channel + channels) - low) * tap[1]


@inline
def _bilinear(values: np.ndarray, tap: tuple, channel: int, channels: int) -> Vec:
    low = _linear(values, (tap[0], tap[3]), channel, channels)
    return low + (_linear(values, (tap[0] + tap[1], tap[3]), channel, channels) - low) * tap[2]


@inline
def _samples(space: np.ndarray, lines: np.ndarray, taps: tuple, channel: int, channels: int) -> tuple:
    return (
        _bilinear(space, taps[0], channel, channels),
        _bilinear(space, taps[1], channel, channels),
        _bilinear(space, taps[2], channel, channels),
        _linear(lines, taps[3], channel, channels),
        _linear(lines, taps[4], channel, channels),
        _linear(lines, taps[5], channel, channels),
    )


@inline
def _unlinear(values: np.ndarray, tap: tuple, channel: int, channels: int, gradient: Vec) -> None:
    high = gradient * tap[1]
    add_to(values, tap[0] + channel, gradient - high)
    add_to(values, tap[0] + channel + channels, high)


@inline
def _unbilinear(values: np.ndarray, tap: tuple, channel: int, channels: int, gradient: Vec) -> None:
    high = gradient * tap[2]
    _unlinear(values, (tap[0], tap[3]), channel, channels, gradient - high)
    _unlinear(values, (tap[0] + tap[1], tap[3]), channel, channels, high)


@inline
def _add_product(
    c: np.ndarray, a: np.ndarray, b: np.ndarray, m: int, k: int, n: int, a_down: int, a_across: int
) -> None:
    """c[m, n] += a[m, k] @ b[k, n], with `a` strided so that it can be a transpose. 8 divides m, and 16 divides n."""
    for row in range(0, m, 8):
        for column in range(0, n, LANES):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = spread(0.0)
            for j in range(k):
                right, at = load(b, j * n + column), row * a_down + j * a_across
                s0, s1 = s0 + right * item(a, at), s1 + right * item(a, at + a_down)
                s2, s3 = s2 + right * item(a, at + 2 * a_down), s3 + right * item(a, at + 3 * a_down)
                s4, s5 = s4 + right * item(a, at + 4 * a_down), s5 + right * item(a, at + 5 * a_down)
                s6, s7 = s6 + right * item(a, at + 6 * a_down), s7 + right * item(a, at + 7 * a_down)
            at = row * n + column
            for summed in (s0, s1, s2, s3, s4, s5, s6, s7):
                add_to(c, at, summed)
                at += n


@inline
def _run_layers(activations: np.ndarray, mlp: np.ndarray, widths: np.ndarray, layers: int, rectify_input: bool) -> None:
    """`activations` holds one [batch, width] block after another, of which the first is filled."""
    here, weights = 0, 0
    for layer in range(len(widths) - 1):
        inputs, outputs = widths[layer], widths[layer + 1]
        there = here + _BATCH * inputs
        if layer > 0 or rectify_input:
            for at in range(here, there, LANES):
                store(activations, at, maximum(load(activations, at), 0.0))
        if layer < layers:
            for column in range(0, outputs, LANES):
                bias = load(mlp, weights + inputs * outputs + column)
                for row in range(_BATCH):
                    store(activations, there + row * outputs + column, bias)
            _add_product(activations[there:], activations[here:], mlp[weights:], _BATCH, inputs, outputs, inputs, 1)
        here, weights = there, weights + (inputs + 1) * outputs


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
    channels, inputs = space.shape[1], widths[0]
    activations = scratch(_BATCH * widths.sum())
    start, stop = share(part, parts, len(points), _BATCH)
    for first in range(start, stop, _BATCH):
        count = min(_BATCH, stop - first)
        for row in range(count):
            for level in range(len(table)):
                taps = _taps(points, first + row, table, level, item(instant, first + row) * lines.shape[1], channels)
                for channel in range(0, channels, LANES):
                    a, b, c, d, e, f = _samples(space, lines, taps, channel, channels)
                    if multiply:
                        store(activations, row * inputs + level * channels + channel, a * b * c * (d * e * f))
                    else:
                        before = load(activations, row * inputs + channel) if level else spread(0.0)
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
    size = _BATCH * widths.sum()
    activations, gradients, transposed, weights = scratch(size), scratch(size), scratch(len(mlp)), 0
    for layer in range(len(widths) - 1):
        inputs, outputs = widths[layer], widths[layer + 1]
        for i in range(inputs):
            for j in range(outputs):
                transposed[weights + j * inputs + i] = mlp[weights + i * outputs + j]
        weights += (inputs + 1) * outputs

    for shard in range(part, len(d_mlp), parts):
        d_weights = d_mlp[shard]
        start, stop = share(shard, len(d_mlp), len(encoding), _BATCH)
        for first in range(start, stop, _BATCH):
            count = min(_BATCH, stop - first)
            _copy(activations, 0, encoding, first * widths[0], count * widths[0])
            _run_layers(activations, mlp, widths, len(widths) - 2, not multiply)
            there, weights = size - _BATCH * LANES, len(mlp)
            gradients[:] = 0
            _copy(gradients, there, upstream, first * LANES, count * LANES)
            for layer in range(len(widths) - 2, -1, -1):
                inputs, outputs = widths[layer], widths[layer + 1]
                here, weights = there - _BATCH * inputs, weights - (inputs + 1) * outputs
                for column in range(0, outputs, LANES):
                    d_bias = spread(0.0)
                    for row in range(count):
                        d_bias += load(gradients, there + row * outputs + column)
                    add_to(d_weights, weights + inputs * outputs + column, d_bias)
                above = gradients[there:]
                _add_product(d_weights[weights:], activations[here:], above, inputs, count, outputs, 1, inputs)
                _add_product(gradients[here:], above, transposed[weights:], _BATCH, outputs, inputs, outputs, 1)
                if layer > 0 or not multiply:
                    for at in range(here, there, LANES):
                        store(gradients, at, if_less(0.0, load(activations, at), load(gradients, at), 0.0))
                there = here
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
    """A thread owns whole levels, so no two write the same cell."""
    channels = space.shape[1]
    for level in range(part, len(table), parts):
        for i in range(len(points)):
            taps = _taps(points, i, table, level, item(instant, i) * lines.shape[1], channels)
            for channel in range(0, channels, LANES):
                g = load(d_encoding, i * d_encoding.shape[1] + level * channels * multiply + channel)
                d_a = d_b = d_c = d_d = d_e = d_f = g
                if multiply:
                    a, b, c, d, e, f = _samples(space, lines, taps, channel, channels)
                    to_space, to_time = g * (d * e * f), g * (a * b * c)
                    d_a, d_b, d_c = to_space * b * c, to_space * a * c, to_space * a * b
                    d_d, d_e, d_f = to_time * e * f, to_time * d * f, to_time * d * e
                _unbilinear(d_space, taps[0], channel, channels, d_a)
                _unbilinear(d_space, taps[1], channel, channels, d_b)
                _unbilinear(d_space, taps[2], channel, channels, d_c)
                _unlinear(d_lines, taps[3], channel, channels, d_d)
                _unlinear(d_lines, taps[4], channel, channels, d_e)
                _unlinear(d_lines, taps[5], channel, channels, d_f)
