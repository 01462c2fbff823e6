"""What the stages of a fast renderer hand each other.

A splat is a row of 16 floats. At an offset (dx, dy) from its centre, its alpha is 2 ** (PEAK - u**2 - v**2) with
u = KU * (dx - SLOPE * dy) and v = KV * dy. This is the Cholesky form of the conic: it needs fewer operations per
pixel and does not cancel for thin splats.
"""

from math import log2

from endo4d.backends.gaussians import MAX_ALPHA, MIN_ALPHA
from endo4d.errors import Endo4dError

X, Y, SLOPE, KU, KV, PEAK, RED, GREEN, BLUE, Z = range(10)
REACH, WIDEST_AT, U_TO_PIXELS = range(10, 13)
"""For culling: u**2 + v**2 at the least alpha, the dy of the outline's rightmost point, and 1 / KU."""

SUM, SUM_U, SUM_V, SUM_UU, SUM_UV, SUM_VV, D_RED, D_GREEN, D_BLUE, D_Z, ABS_X, ABS_Y, AREA = range(13)
"""The backward pass's row for a splat in a tile: moments over its pixels of alpha * dL/dalpha, the features'
gradients, absgrad up to constant factors, and the area that it colours."""

LEFT, RIGHT, TOP, BOTTOM, ORDER = range(5)
"""Rows of the table of boxes: first and past-the-last tile in x and y, and the depth to sort by."""

TILE = 32
"""Pixels, on the CPU. A tile is 8x8 blocks of 4x4 pixels: a block is one vector, and a set of blocks is one uint64."""

OPAQUE = 1e-5
"""A block is finished when no pixel of it lets more light through."""

LOG2_MIN_ALPHA, LOG2_MAX_ALPHA = log2(MIN_ALPHA), log2(MAX_ALPHA)

MAX_PAIRS = 50_000_000  # up to 4 GB; a fitted scene has a few per cent of this at most


def check_pairs(count: int) -> int:
    """Refuse more pairs of splat and tile than memory allows."""
    if count > MAX_PAIRS:
        raise Endo4dError("the view", "too many Gaussians fill it", "move the camera back or use a smaller image")
    return count
