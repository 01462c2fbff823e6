"""The CPU renderer's second stage: list the splats that touch each tile, in depth order.

It comes between `project.py`, which turns Gaussians into 2D splats, and `composite.py`, which blends them. A pair is a
splat in one tile. Pairs are numbered by splat, so that the backward pass can write one row per pair without locks and
sum them in a fixed order.

The splats are sorted once for the whole image, on one thread, which is less work than a sort for each tile. The
casts to unsigned integers avoid Numba's test for a negative index.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float32, Int32, Int64

from endo4d.backends import splat_layout as layout
from endo4d.backends.cpu.simd.memory import prefetch
from endo4d.backends.splat_layout import check_pairs
from endo4d.compiling import kernel

_DIGIT_BITS = 13  # two passes then sort depths that span a factor of 256
_DIGITS = 1 << _DIGIT_BITS


class Bins(NamedTuple):
    """The (splat, tile) pairs of one image, sorted by tile and then by depth."""

    starts: Int64[np.ndarray, " tile+1"]
    """Where each tile's entries start in `pairs` and `members`."""
    pairs: Int32[np.ndarray, " pair"]
    """The number of each entry's pair."""
    members: Int32[np.ndarray, " pair"]
    """The index of each entry's splat."""
    first_pair: Int32[np.ndarray, " splat+1"]
    """The number of each splat's first pair. Its other pairs follow consecutively."""


def count_tiles(width: int, height: int) -> tuple[int, int]:
    """Return the number of tiles across and down an image."""
    return -(-width // layout.TILE), -(-height // layout.TILE)


def bin_splats(boxes: Float32[np.ndarray, "5 n"], width: int, height: int, *, for_backward: bool) -> Bins:
    """Return each tile's splats, nearest first, given the splats' bounding boxes and depths.

    The rows of `boxes` are left, right, top and bottom, in tiles and with exclusive ends, and then the depth. Without
    `for_backward`, `Bins.pairs` is empty.
    """
    across, down = count_tiles(width, height)
    starts, first_pair, spans, keys = _count_pairs(boxes, across, down)
    members = np.empty(check_pairs(int(starts[-1])), np.int32)
    pairs = np.empty(len(members) if for_backward else 0, np.int32)
    _emit_pairs(_sort_keys(keys), spans, across, starts, first_pair, pairs, members)
    return Bins(starts, pairs, members, first_pair)


@kernel
def _count_pairs(boxes: np.ndarray, across: int, down: int) -> tuple[np.ndarray, ...]:
    """Return `starts` and `first_pair`, each splat's box as integers, and a sort key for each splat that is drawn.

    A key holds the depth's bits, which order as floats do, above the splat's index. Tiles are counted by 2D prefix sums
    of the boxes' corners, since the varying length of a loop over each box would defeat branch prediction.
    """
    count, depth_bits = boxes.shape[1], boxes[layout.ORDER].view(np.uint32)
    first_pair, spans = np.empty(count + 1, np.int32), np.empty((count, 4), np.uint16)
    keys, corners = np.empty(count, np.int64), np.zeros((down + 1, across + 1), np.int64)
    drawn = total = 0
    for i in range(count):
        left, right = np.uint32(boxes[layout.LEFT, i]), np.uint32(boxes[layout.RIGHT, i])
        top, bottom = np.uint32(boxes[layout.TOP, i]), np.uint32(boxes[layout.BOTTOM, i])
        first_pair[i] = total
        if left < right and top < bottom:
            spans[i, 0], spans[i, 1], spans[i, 2], spans[i, 3] = left, right, top, bottom
            corners[top, left] += 1
            corners[top, right] -= 1
            corners[bottom, left] -= 1
            corners[bottom, right] += 1
            keys[np.uint64(drawn)] = np.int64(depth_bits[i]) << 32 | i
            drawn, total = drawn + 1, total + int(np.int64(right - left) * np.int64(bottom - top))
    first_pair[count] = total
    starts, in_tile = np.zeros(across * down + 1, np.int64), np.zeros(across, np.int64)
    for y in range(down):
        change = 0
        for x in range(across):
            change += corners[y, x]
            in_tile[x] += change
            starts[y * across + x + 1] = starts[y * across + x] + in_tile[x]
    return starts, first_pair, spans, keys[:drawn]


@kernel
def _sort_keys(keys: Int64[np.ndarray, " drawn"]) -> Int64[np.ndarray, " drawn"]:
    """Return the keys by depth, with a stable radix sort over only the bits in which depths differ. Spoils `keys`."""
    nearest, farthest = 1 << 32, 0
    for k in range(len(keys)):
        nearest, farthest = min(nearest, keys[k] >> 32), max(farthest, keys[k] >> 32)
    target, buckets, shift = np.empty_like(keys), np.empty(_DIGITS, np.uint32), 0
    while (farthest - nearest) >> shift > 0:
        buckets[:] = 0
        for k in range(len(keys)):
            buckets[((keys[k] >> 32) - nearest) >> shift & _DIGITS - 1] += 1
        before = 0
        for digit in range(_DIGITS):
            buckets[digit], before = before, before + buckets[digit]
        for k in range(len(keys)):
            digit = ((keys[k] >> 32) - nearest) >> shift & _DIGITS - 1
            target[buckets[digit]] = keys[k]
            buckets[digit] += 1
        keys, target, shift = target, keys, shift + _DIGIT_BITS
    return keys


@kernel
def _emit_pairs(
    keys: np.ndarray,
    spans: np.ndarray,
    across: int,
    starts: np.ndarray,
    first_pair: np.ndarray,
    pairs: np.ndarray,
    members: np.ndarray,
) -> None:
    """Append each splat, in the order of `keys`, to the list of every tile in its box."""
    cursors = starts.copy()
    for k in range(len(keys)):
        i, ahead = np.uint32(keys[k]), np.uint32(keys[np.uint64(min(k + 16, len(keys) - 1))])
        prefetch(spans, 4 * np.intp(ahead))  # in depth order, every splat would miss the cache
        pair = 0
        if len(pairs):
            prefetch(first_pair, np.intp(ahead))
            pair = first_pair[i]
        for y in range(spans[i, 2], spans[i, 3]):
            for x in range(spans[i, 0], spans[i, 1]):
                tile = np.uint64(y * across + x)
                entry = np.uint64(cursors[tile])
                members[entry] = i
                cursors[tile] += 1
                if len(pairs):
                    pairs[entry] = pair
                    pair += 1
