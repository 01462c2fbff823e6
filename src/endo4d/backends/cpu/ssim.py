"""Masked D-SSIM and its gradient in one pass.

Rows stream through two rings of eleven, one for the blurred moments and one for their blurred gradients, so nothing
the size of an image is stored.
"""

import numpy as np
from jaxtyping import Float32, UInt8

from endo4d.backends.cpu.simd.compiling import inline, kernel
from endo4d.backends.cpu.simd.functions import get, put
from endo4d.backends.cpu.simd.launch import scratch, share
from endo4d.backends.cpu.simd.memory import item, load, load_some, store, store_some
from endo4d.backends.cpu.simd.vector import LANES, Vec, spread, total
from endo4d.backends.reference.ssim import C1, C2, RADIUS, WINDOW

_TAPS = 2 * RADIUS + 1


@inline
def _blur_across(line: np.ndarray, at: int) -> Vec:
    summed = load(line, at) * item(WINDOW, RADIUS)
    for k in range(1, RADIUS + 1):
        summed += (load(line, at - k) + load(line, at + k)) * item(WINDOW, RADIUS + k)
    return summed


@inline
def _blur_down(ring: np.ndarray, at: int, window: np.ndarray) -> Vec:
    summed = spread(0.0)
    for k in range(_TAPS):
        summed += get(ring, at * _TAPS + k) * item(window, k)
    return summed


@inline
def _masked(image: np.ndarray, target: np.ndarray, channel: int, row: int, column: int) -> tuple[Vec, Vec, Vec]:
    _, height, width = image.shape
    at, left = (channel * height + row) * width + column, width - column
    mask = load_some(target, (3 * height + row) * width + column, left)
    return load_some(image, at, left) * mask, load_some(target, at, left) * (mask * (1 / 255)), mask


@kernel
def add_ssim_gradient(
    part: int,
    parts: int,
    image: Float32[np.ndarray, "5 row col"],
    target: UInt8[np.ndarray, "4 row col"],
    weight: float,
    gradient: Float32[np.ndarray, "5 row col"],
) -> float:
    """Returns this part's sum of SSIM over tissue pixels and channels; adds `weight` times the whole sum's gradient."""
    _, height, width = image.shape
    groups = (width + LANES - 1) // LANES
    stride = (groups + 2) * LANES  # a vector of zeros on each side
    lines, turned = scratch(4 * stride), scratch(_TAPS)
    moments, slopes = scratch(4 * groups * _TAPS * LANES), scratch(3 * groups * _TAPS * LANES)
    start, stop = share(part, parts, height, 1)
    similarity = 0.0
    for channel in range(3):
        for newest in range(start - 2 * RADIUS, stop + 2 * RADIUS):
            slot = newest % _TAPS
            for k in range(_TAPS):
                turned[(slot + 1 + k) % _TAPS] = WINDOW[k]

            for group in range(groups):
                x = y = spread(0.0)
                if 0 <= newest < height:
                    x, y, _ = _masked(image, target, channel, newest, group * LANES)
                for k, value in enumerate((x, y, x * x + y * y, x * y)):
                    store(lines, k * stride + (group + 1) * LANES, value)
            for group in range(groups):
                for k in range(4):
                    put(moments, (group * 4 + k) * _TAPS + slot, _blur_across(lines, k * stride + (group + 1) * LANES))

            row, summed = newest - RADIUS, spread(0.0)
            for group in range(groups):
                d_mean = d_squares = d_product = spread(0.0)
                if max(start - RADIUS, 0) <= row < height:
                    mean_x, mean_y = _blur_down(moments, group * 4, turned), _blur_down(moments, group * 4 + 1, turned)
                    squares, product = mean_x * mean_x + mean_y * mean_y, mean_x * mean_y
                    a, b = product * 2.0 + C1, (_blur_down(moments, group * 4 + 3, turned) - product) * 2.0 + C2
                    c, d = squares + C1, _blur_down(moments, group * 4 + 2, turned) - squares + C2
                    inverse = 1.0 / (c * d)
                    counted = inverse * load_some(
                        target, (3 * height + row) * width + group * LANES, width - group * LANES
                    )
                    ssim = a * b * counted
                    summed += ssim
                    d_mean = (mean_y * (b - a) * counted - mean_x * (d - c) * ssim * inverse) * 2.0
                    d_squares, d_product = -ssim * c * inverse, a * counted * 2.0
                for k, value in enumerate((d_mean, d_squares, d_product)):
                    store(lines, k * stride + (group + 1) * LANES, value)
            if start <= row < stop:
                similarity += total(summed)
            for group in range(groups):
                for k in range(3):
                    put(slopes, (group * 3 + k) * _TAPS + slot, _blur_across(lines, k * stride + (group + 1) * LANES))

            row = newest - 2 * RADIUS
            if row >= start:
                for group in range(groups):
                    x, y, mask = _masked(image, target, channel, row, group * LANES)
                    d_x = _blur_down(slopes, group * 3, turned) + _blur_down(slopes, group * 3 + 1, turned) * x * 2.0
                    d_x += _blur_down(slopes, group * 3 + 2, turned) * y
                    at, left = (channel * height + row) * width + group * LANES, width - group * LANES
                    store_some(gradient, at, left, load_some(gradient, at, left) + d_x * mask * weight)
    return similarity
