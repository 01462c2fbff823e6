"""The array layouts that the stages of the CPU and Triton renderers (project, bin, composite) hand each other.

A splat is a Gaussian projected onto the image, as a row of 16 floats. At an offset (dx, dy) from its centre, its alpha
is 2 ** (PEAK - u**2 - v**2), in the whitened coordinates u = KU * (dx - SHEAR * dy) and v = KV * dy. This is the
Cholesky form of the conic: it needs fewer operations per pixel and does not cancel for thin splats. The conic is the
inverse of the 2D covariance. The image is composited in square tiles, each from the splats that touch it.
"""

from math import log2

from endo4d.backends.gaussians import MAX_ALPHA, MIN_ALPHA
from endo4d.errors import Endo4dError

X, Y, SHEAR, KU, KV, PEAK, RED, GREEN, BLUE, Z = range(10)
"""The columns of a splat: its centre in pixels, its conic, log2 of its opacity, its colour and its depth."""
RADIUS_SQ, RIGHTMOST_DY, U_TO_PIXELS = range(10, 13)
"""Further columns, for culling: u**2 + v**2 on the outline where alpha falls to `MIN_ALPHA`, the dy of that outline's
rightmost point, and 1 / KU."""

SUM, SUM_U, SUM_V, SUM_UU, SUM_UV, SUM_VV, D_RED, D_GREEN, D_BLUE, D_Z, ABS_X, ABS_Y, AREA = range(13)
"""The columns of the backward pass's row for a splat in a tile: moments in u and v, over its pixels, of alpha *
dL/dalpha; the gradients of colour and depth; absgrad (the sums of absolute gradients in x and y, which guide
densification) up to constant factors; and the area that it colours."""

LEFT, RIGHT, TOP, BOTTOM, ORDER = range(5)
"""The rows of the table of bounding boxes: first and past-the-last tile in x and y, and the depth to sort by."""

TILE = 32
"""A tile's side on the CPU, in pixels. A tile is 8x8 blocks of 4x4 pixels: a block is one SIMD vector, and a set of
blocks is one uint64."""

MIN_TRANSMITTANCE = 1e-5
"""Compositing stops for a block once none of its pixels has more transmittance than this."""

LOG2_MIN_ALPHA, LOG2_MAX_ALPHA = log2(MIN_ALPHA), log2(MAX_ALPHA)

MAX_PAIRS = 50_000_000
"""The most (splat, tile) pairs in an image, which take up to 4 GB. A fitted scene has a few per cent of this."""


def check_pairs(count: int) -> int:
    """Return the count of (splat, tile) pairs, or raise `Endo4dError` if it is more than memory allows."""
    if count > MAX_PAIRS:
        raise Endo4dError("the view", "too many Gaussians fill it", "move the camera back or use a smaller image")
    return count
