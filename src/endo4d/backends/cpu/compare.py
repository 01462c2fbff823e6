"""Score an 8-bit image against the truth, for evaluation: squared error and SSIM in one pass.

Rows stream through a ring buffer as tall as the SSIM window, so no blurred image is stored.
"""

import numpy as np
from jaxtyping import Bool, Float64, UInt8

from endo4d.backends.reference.ssim import C1, C2, RADIUS, WINDOW
from endo4d.compiling import inline, kernel

_TAPS, _MARGIN = 2 * RADIUS + 1, 3 * RADIUS


@inline
def _blur_across(line: np.ndarray, blurred: np.ndarray) -> None:
    for column in range(len(blurred)):
        summed = np.float32(0)
        for k in range(_TAPS):
            summed += line[column + 3 * k] * WINDOW[k]
        blurred[column] = summed


@inline
def _blur_down(ring: np.ndarray, window: np.ndarray, blurred: np.ndarray) -> None:
    for column in range(len(blurred)):
        summed = np.float32(0)
        for k in range(_TAPS):
            summed += ring[k, column] * window[k]
        blurred[column] = summed


@kernel
def sum_error_and_ssim(
    image: UInt8[np.ndarray, "row value"], truth: UInt8[np.ndarray, "row value"], tissue: Bool[np.ndarray, "row value"]
) -> Float64[np.ndarray, "3 value"]:
    """Return each column's sums of squared error, of SSIM, and of SSIM on tissue.

    A row holds interleaved RGB values. Both images count as 0 off the tissue.
    """
    height, width = image.shape
    lines, ring = np.zeros((4, width + 2 * _MARGIN), np.float32), np.zeros((4, _TAPS, width), np.float32)
    moments, ring_window, sums = np.zeros((4, width), np.float32), np.zeros(_TAPS, np.float32), np.zeros((3, width))
    xs, ys, powers, products = lines[0, _MARGIN:], lines[1, _MARGIN:], lines[2, _MARGIN:], lines[3, _MARGIN:]
    c1, c2, two = np.float32(C1), np.float32(C2), np.float32(2)
    for newest_row in range(height + RADIUS):
        if newest_row < height:
            for column in range(width):
                scale = np.float32(tissue[newest_row, column]) * np.float32(1 / 255)
                xs[column], ys[column] = (
                    np.float32(image[newest_row, column]) * scale,
                    np.float32(truth[newest_row, column]) * scale,
                )
            for column in range(width):
                x, y = xs[column], ys[column]
                powers[column], products[column] = x * x + y * y, x * y
                sums[0, column] += (x - y) * (x - y)
        else:
            lines[:] = 0
        for k in range(_TAPS):
            ring_window[(newest_row + 1 + k) % _TAPS] = WINDOW[k]
        for k in range(4):
            _blur_across(lines[k], ring[k, newest_row % _TAPS])
            _blur_down(ring[k], ring_window, moments[k])
        if newest_row >= RADIUS:
            for column in range(width):
                x, y = moments[0, column], moments[1, column]
                squares, product = x * x + y * y, x * y
                structure = (two * (moments[3, column] - product) + c2) / (moments[2, column] - squares + c2)
                ssim = (two * product + c1) / (squares + c1) * structure
                sums[1, column] += ssim
                sums[2, column] += ssim * np.float32(tissue[newest_row - RADIUS, column])
    return sums
