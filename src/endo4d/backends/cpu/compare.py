"""Squared error and SSIM of two 8-bit images in one pass, with rows streaming through a ring of eleven."""

import numpy as np
from jaxtyping import Bool, Float64, UInt8

from endo4d.backends.cpu.simd.compiling import inline, kernel
from endo4d.backends.reference.ssim import C1, C2, RADIUS, WINDOW

_TAPS, _MARGIN = 2 * RADIUS + 1, 3 * RADIUS


@inline
def _blur_across(line: np.ndarray, blurred: np.ndarray) -> None:
    for at in range(len(blurred)):
        summed = np.float32(0)
        for k in range(_TAPS):
            summed += line[at + 3 * k] * WINDOW[k]
        blurred[at] = summed


@inline
def _blur_down(ring: np.ndarray, window: np.ndarray, blurred: np.ndarray) -> None:
    for at in range(len(blurred)):
        summed = np.float32(0)
        for k in range(_TAPS):
            summed += ring[k, at] * window[k]
        blurred[at] = summed


@kernel
def compared(
    image: UInt8[np.ndarray, "row value"], truth: UInt8[np.ndarray, "row value"], tissue: Bool[np.ndarray, "row value"]
) -> Float64[np.ndarray, "3 value"]:
    """Each column's sums of squared error, SSIM, and SSIM on tissue. Values are RGB in turn, and 0 off the tissue."""
    height, width = image.shape
    lines, ring = np.zeros((4, width + 2 * _MARGIN), np.float32), np.zeros((4, _TAPS, width), np.float32)
    moments, turned, sums = np.zeros((4, width), np.float32), np.zeros(_TAPS, np.float32), np.zeros((3, width))
    xs, ys, powers, products = lines[0, _MARGIN:], lines[1, _MARGIN:], lines[2, _MARGIN:], lines[3, _MARGIN:]
    c1, c2, two = np.float32(C1), np.float32(C2), np.float32(2)
    for newest in range(height + RADIUS):
        if newest < height:
            for at in range(width):
                scale = np.float32(tissue[newest, at]) * np.float32(1 / 255)
                xs[at], ys[at] = np.float32(image[newest, at]) * scale, np.float32(truth[newest, at]) * scale
            for at in range(width):
                x, y = xs[at], ys[at]
                powers[at], products[at] = x * x + y * y, x * y
                sums[0, at] += (x - y) * (x - y)
        else:
            lines[:] = 0
        for k in range(_TAPS):
            turned[(newest + 1 + k) % _TAPS] = WINDOW[k]
        for k in range(4):
            _blur_across(lines[k], ring[k, newest % _TAPS])
            _blur_down(ring[k], turned, moments[k])
        if newest >= RADIUS:
            for at in range(width):
                x, y = moments[0, at], moments[1, at]
                squares, product = x * x + y * y, x * y
                structure = (two * (moments[3, at] - product) + c2) / (moments[2, at] - squares + c2)
                ssim = (two * product + c1) / (squares + c1) * structure
                sums[1, at] += ssim
                sums[2, at] += ssim * np.float32(tissue[newest - RADIUS, at])
    return sums
