"""`Backend.evaluate_field` in Triton. One kernel samples all the HexPlane's levels, and the MLP is left to cuBLAS.

A line is a space-time plane sliced at one time, and `instant` picks each point's slice. A row of `table` has a level's
three sizes, then where its three planes and its three lines start.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from jaxtyping import Float, Int
from torch import Tensor

from endo4d.backends.reference.field import LevelTable
from endo4d.backends.replay import get_device_constant
from endo4d.backends.triton.launch import kernel, launch, pick_block_size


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
    queries = points.contiguous(), instant.contiguous(), get_device_constant(table, points.device, torch.int32)
    hidden = _Encode.apply(space.contiguous(), lines.contiguous(), queries, multiply)
    for index, layer in enumerate(layers):
        weights, bias = layer.split([len(layer) - 1, 1])
        hidden = torch.addmm(bias[0], hidden.relu() if index or not multiply else hidden, weights)
    return hidden


class _Encode(torch.autograd.Function):
    """The sampling of the planes and lines, whose result is the MLP's input."""

    @staticmethod
    def forward(ctx: Any, space: Tensor, lines: Tensor, queries: tuple, multiply: bool) -> Tensor:
        count, levels, channels = len(queries[0]), len(queries[2]), space.shape[1]
        encoding, lanes = (
            space.new_empty(count, channels * (levels if multiply else 1)),
            triton.next_power_of_2(channels),
        )
        ctx.queries, ctx.size = queries, (count, pick_block_size(512 // lanes, 4096))
        ctx.shape = {"LEVELS": levels, "CHANNELS": channels, "LANES": lanes, "MULTIPLY": multiply}
        launch(_forward, *ctx.size, *queries, space, lines, encoding, lines.shape[1], count, **ctx.shape)
        ctx.save_for_backward(space, lines)
        return encoding

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        space, lines = ctx.saved_tensors
        d_space, d_lines = torch.zeros_like(space), torch.zeros_like(lines)
        tensors = *ctx.queries, space, lines, upstream.contiguous(), d_space, d_lines
        launch(_backward, *ctx.size, *tensors, lines.shape[1], ctx.size[0], **ctx.shape)
        return d_space, d_lines, None, None


@triton.jit
def _locate(point: tl.tensor, level: tl.tensor, axis: tl.constexpr) -> tuple:
    """Return the cell that a point falls in along an axis, the fraction within that cell, and the axis's size."""
    coordinate, size = tl.load(point + axis), tl.load(level + axis)
    position = tl.where(coordinate > 0.0, tl.minimum(coordinate, 1.0), 0.0) * (size - 1)  # NaN goes to 0
    cell = tl.minimum(position.to(tl.int32), size - 2)
    return cell, position - cell, size


@triton.jit
def _find_taps(
    point: tl.tensor, level: tl.tensor, first_line: tl.tensor, channel: tl.tensor, CHANNELS: tl.constexpr
) -> tuple:
    """Return where points fall in a level: (index, stride, two fractions) per plane, (index, fraction) per line."""
    axes = _locate(point, level, 0), _locate(point, level, 1), _locate(point, level, 2)
    planes: "tuple" = ()
    lines: "tuple" = ()
    for k in tl.static_range(3):
        a, b = axes[k // 2], axes[(k + 3) // 2]  # xy, xz, yz
        planes += (((tl.load(level + 3 + k) + a[0] * b[2] + b[0]) * CHANNELS + channel, b[2] * CHANNELS, a[1], b[1]),)
        lines += (((first_line + tl.load(level + 6 + k) + axes[k][0]) * CHANNELS + channel, axes[k][1]),)
    return planes, lines


@triton.jit
def _sample_linear(address: tl.tensor, fraction: tl.tensor, mask: tl.tensor, CHANNELS: tl.constexpr) -> tl.tensor:
    low = tl.load(address, mask, 0.0)
    return low + (tl.load(address + CHANNELS, mask, 0.0) - low) * fraction


@triton.jit
def _sample_level(space: tl.tensor, lines: tl.tensor, taps: "tuple", mask: tl.tensor, CHANNELS: tl.constexpr) -> tuple:
    """Return a level's six samples, alternating between a plane and a line."""
    samples: "tuple" = ()
    for k in tl.static_range(3):
        plane, line = taps[0][k], taps[1][k]
        low = _sample_linear(space + plane[0], plane[3], mask, CHANNELS)
        high = _sample_linear(space + plane[0] + plane[1], plane[3], mask, CHANNELS)
        samples += (low + (high - low) * plane[2], _sample_linear(lines + line[0], line[1], mask, CHANNELS))
    return samples


@triton.jit
def _scatter_linear(
    address: tl.tensor, fraction: tl.tensor, gradient: tl.tensor, mask: tl.tensor, CHANNELS: tl.constexpr
) -> None:
    """Add `gradient` atomically to the two entries that `_sample_linear` reads."""
    tl.atomic_add(address, gradient - gradient * fraction, mask, sem="relaxed")
    tl.atomic_add(address + CHANNELS, gradient * fraction, mask, sem="relaxed")


@kernel
def _forward(
    points: tl.tensor,
    instant: tl.tensor,
    table: tl.tensor,
    space: tl.tensor,
    lines: tl.tensor,
    encoding: tl.tensor,
    entries: int,
    count: int,
    BLOCK: tl.constexpr,
    LEVELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    LANES: tl.constexpr,
    MULTIPLY: tl.constexpr,
) -> None:
    index, channel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None], tl.arange(0, LANES)[None, :]
    mask, clamped_index = (index < count) & (channel < CHANNELS), tl.minimum(index, count - 1)
    first_line, summed = tl.load(instant + clamped_index).to(tl.int32) * entries, tl.zeros((BLOCK, LANES), tl.float32)
    for level in tl.static_range(LEVELS):
        taps = _find_taps(points + 3 * clamped_index, table + 9 * level, first_line, channel, CHANNELS)
        a, b, c, d, e, f = _sample_level(space, lines, taps, mask, CHANNELS)
        if MULTIPLY:
            tl.store(
                encoding + (index.to(tl.int64) * LEVELS + level) * CHANNELS + channel, a * b * c * (d * e * f), mask
            )
        else:
            summed += a + b + c + (d + e + f)
    if not MULTIPLY:
        tl.store(encoding + index.to(tl.int64) * CHANNELS + channel, summed, mask)


@kernel
def _backward(
    points: tl.tensor,
    instant: tl.tensor,
    table: tl.tensor,
    space: tl.tensor,
    lines: tl.tensor,
    upstream: tl.tensor,
    d_space: tl.tensor,
    d_lines: tl.tensor,
    entries: int,
    count: int,
    BLOCK: tl.constexpr,
    LEVELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    LANES: tl.constexpr,
    MULTIPLY: tl.constexpr,
) -> None:
    index, channel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None], tl.arange(0, LANES)[None, :]
    mask, clamped_index = (index < count) & (channel < CHANNELS), tl.minimum(index, count - 1)
    first_line = tl.load(instant + clamped_index).to(tl.int32) * entries
    for level in tl.static_range(LEVELS):
        taps = _find_taps(points + 3 * clamped_index, table + 9 * level, first_line, channel, CHANNELS)
        if MULTIPLY:
            g = tl.load(upstream + (index.to(tl.int64) * LEVELS + level) * CHANNELS + channel, mask, 0.0)
            a, b, c, d, e, f = _sample_level(space, lines, taps, mask, CHANNELS)
            first, second, third = g * (c * d) * (e * f), g * (a * b) * (e * f), g * (a * b) * (c * d)
            d_samples = first * b, first * a, second * d, second * c, third * f, third * e
        else:
            g = tl.load(upstream + index.to(tl.int64) * CHANNELS + channel, mask, 0.0)
            d_samples = g, g, g, g, g, g
        for k in tl.static_range(3):
            plane, line = taps[0][k], taps[1][k]
            _scatter_linear(d_space + plane[0], plane[3], d_samples[2 * k] * (1.0 - plane[2]), mask, CHANNELS)
            _scatter_linear(d_space + plane[0] + plane[1], plane[3], d_samples[2 * k] * plane[2], mask, CHANNELS)
            _scatter_linear(d_lines + line[0], line[1], d_samples[2 * k + 1], mask, CHANNELS)
