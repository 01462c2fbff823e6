"""Masked SSIM and its gradient in one pass, for the CPU's image loss.

Rows stream through two ring buffers as tall as the window, one for the blurred moments and one for their blurred
gradients, so nothing the size of an image is stored.
"""

import numpy as np
from jaxtyping import Float32, UInt8

from endo4d.backends.cpu.simd.functions import get, put
from endo4d.backends.cpu.simd.launch import aligned_zeros, split_range
from endo4d.backends.cpu.simd.memory import item, load, load_partial, store, store_partial
from endo4d.backends.cpu.simd.vector import LANES, Vec, broadcast, sum_lanes
from endo4d.backends.reference.ssim import C1, C2, RADIUS, WINDOW
from endo4d.compiling import inline, kernel

_TAPS = 2 * RADIUS + 1


@inline
def _blur_across(line: np.ndarray, index: int) -> Vec:
    summed = load(line, index) * item(WINDOW, RADIUS)
    for k in range(1, RADIUS + 1):
        summed += (load(line, index - k) + load(line, index + k)) * item(WINDOW, RADIUS + k)
    return summed


@inline
def _blur_down(ring: np.ndarray, index: int, window: np.ndarray) -> Vec:
    summed = broadcast(0.0)
    for k in range(_TAPS):
        summed += get(ring, index * _TAPS + k) * item(window, k)
    return summed


@inline
def _load_masked(image: np.ndarray, target: np.ndarray, channel: int, row: int, column: int) -> tuple[Vec, Vec, Vec]:
    """Return 16 pixels of the rendering and of the target, both zeroed off the tissue, and the tissue mask."""
    _, height, width = image.shape
    index, remaining = (channel * height + row) * width + column, width - column
    mask = load_partial(target, (3 * height + row) * width + column, remaining)
    return (
        load_partial(image, index, remaining) * mask,
        load_partial(target, index, remaining) * (mask * (1 / 255)),
        mask,
    )


@kernel
def add_ssim_gradient(
    part: int,
    parts: int,
    image: Float32[np.ndarray, "5 row col"],
    target: UInt8[np.ndarray, "5 row col"],
    weight: float,
    gradient: Float32[np.ndarray, "5 row col"],
) -> float:
    """Return this thread's sum of SSIM over tissue pixels and channels, and add `weight` times the total's gradient."""
    _, height, width = image.shape
    groups = (width + LANES - 1) // LANES
    stride = (groups + 2) * LANES  # a vector of zeros on each side
    lines, ring_window = aligned_zeros(4 * stride), aligned_zeros(_TAPS)
    moments, gradients = aligned_zeros(4 * groups * _TAPS * LANES), aligned_zeros(3 * groups * _TAPS * LANES)
    start, stop = split_range(part, parts, height, 1)
    similarity = 0.0
    for channel in range(3):
        for newest_row in range(start - 2 * RADIUS, stop + 2 * RADIUS):
            slot = newest_row % _TAPS
            for k in range(_TAPS):
                ring_window[(slot + 1 + k) % _TAPS] = WINDOW[k]

            for group in range(groups):
                x = y = broadcast(0.0)
                if 0 <= newest_row < height:
                    x, y, _ = _load_masked(image, target, channel, newest_row, group * LANES)
                for k, value in enumerate((x, y, x * x + y * y, x * y)):
                    store(lines, k * stride + (group + 1) * LANES, value)
            for group in range(groups):
                for k in range(4):
                    put(moments, (group * 4 + k) * _TAPS + slot, _blur_across(lines, k * stride + (group + 1) * LANES))

            row, summed = newest_row - RADIUS, broadcast(0.0)
            for group in range(groups):
                d_mean = d_squares = d_product = broadcast(0.0)
                if max(start - RADIUS, 0) <= row < height:
                    mean_x, mean_y = (
                        _blur_down(moments, group * 4, ring_window),
                        _blur_down(moments, group * 4 + 1, ring_window),
                    )
                    squares, product = mean_x * mean_x + mean_y * mean_y, mean_x * mean_y
                    a, b = product * 2.0 + C1, (_blur_down(moments, group * 4 + 3, ring_window) - product) * 2.0 + C2
                    c, d = squares + C1, _blur_down(moments, group * 4 + 2, ring_window) - squares + C2
                    inverse = 1.0 / (c * d)
                    masked_inverse = inverse * load_partial(
                        target, (3 * height + row) * width + group * LANES, width - group * LANES
                    )
                    ssim = a * b * masked_inverse
                    summed += ssim
                    d_mean = (mean_y * (b - a) * masked_inverse - mean_x * (d - c) * ssim * inverse) * 2.0
                    d_squares, d_product = -ssim * c * inverse, a * masked_inverse * 2.0
                for k, value in enumerate((d_mean, d_squares, d_product)):
                    store(lines, k * stride + (group + 1) * LANES, value)
            if start <= row < stop:
                similarity += sum_lanes(summed)
            for group in range(groups):
                for k in range(3):
                    put(
                        gradients, (group * 3 + k) * _TAPS + slot, _blur_across(lines, k * stride + (group + 1) * LANES)
                    )

            row = newest_row - 2 * RADIUS
            if row >= start:
                for group in range(groups):
                    x, y, mask = _load_masked(image, target, channel, row, group * LANES)
                    d_x = (
                        _blur_down(gradients, group * 3, ring_window)
                        + _blur_down(gradients, group * 3 + 1, ring_window) * x * 2.0
                    )
                    d_x += _blur_down(gradients, group * 3 + 2, ring_window) * y
                    index, remaining = (channel * height + row) * width + group * LANES, width - group * LANES
                    store_partial(
                        gradient, index, remaining, load_partial(gradient, index, remaining) + d_x * mask * weight
                    )
    return similarity
