"""The CPU renderer's second stage: list the splats that touch each tile, in depth order.

It comes between `project.py`, which turns Gaussians into 2D splats, and `composite.py`, which blends them. A pair is a
splat in one tile. Pairs are numbered by splat, so that the backward pass can write one row per pair without locks and
sum them in a fixed order.

`launch` runs a Numba kernel once on each thread, and passes the thread's index and the count as `part` and `parts`.
`item` reads an array at a flat index. Both it and the casts to uint64 avoid Numba's test for a negative index.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float32, Int32, Int64, UInt64

from endo4d.backends import splat_layout as layout
from endo4d.backends.cpu.simd.launch import launch, split_range
from endo4d.backends.cpu.simd.memory import item
from endo4d.backends.splat_layout import check_pairs
from endo4d.backends.threads import THREADS
from endo4d.compiling import inline, kernel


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


def bin_splats(boxes: Float32[np.ndarray, "5 n"], width: int, height: int) -> Bins:
    """Return each tile's splats, nearest first, given the splats' bounding boxes and depths.

    The rows of `boxes` are left, right, top and bottom, in tiles and with exclusive ends, and then the depth.
    """
    across, down = count_tiles(width, height)
    corners = np.zeros((THREADS, down + 1, across + 1), np.int64)
    launch(_mark_corners, boxes, across + 1, corners.reshape(THREADS, -1))
    counts = corners.cumsum(1).cumsum(2)[:, :-1, :-1].reshape(THREADS, -1)
    starts = np.concatenate([[0], counts.sum(0).cumsum()])
    total = check_pairs(int(starts[-1]))
    # Each thread writes its own range of each tile's entries, starting at its cursor, so none needs a lock.
    cursors = starts[:-1] + counts.cumsum(0) - counts
    part_first_pairs = np.concatenate([[0], counts.sum(1).cumsum()])
    keys, pair_splats = np.empty(total, np.uint64), np.empty(total, np.int32)
    bins = Bins(starts, np.empty(total, np.int32), np.empty(total, np.int32), np.empty(boxes.shape[1] + 1, np.int32))
    bins.first_pair[-1] = total
    launch(
        _emit_pairs,
        boxes,
        boxes[layout.ORDER].view(np.uint32),
        across,
        cursors,
        part_first_pairs,
        keys,
        pair_splats,
        bins.first_pair,
    )
    launch(_sort_tiles, starts, keys, pair_splats, bins.pairs, bins.members)
    return bins


@inline
def _read_box(boxes: np.ndarray, i: int) -> tuple[int, int, int, int]:
    n = boxes.shape[1]
    return (
        int(item(boxes, layout.LEFT * n + i)),
        int(item(boxes, layout.RIGHT * n + i)),
        int(item(boxes, layout.TOP * n + i)),
        int(item(boxes, layout.BOTTOM * n + i)),
    )


@kernel
def _mark_corners(part: int, parts: int, boxes: np.ndarray, stride: int, corners: np.ndarray) -> None:
    """Mark each box's corners, so that 2D prefix sums count the splats per tile.

    A loop over each box's tiles would be slower, since its varying length defeats branch prediction.
    """
    own_corners = corners[part]
    for i in range(*split_range(part, parts, boxes.shape[1], 1)):
        left, right, top, bottom = _read_box(boxes, i)
        if left < right and top < bottom:
            own_corners[np.uint64(top * stride + left)] += 1
            own_corners[np.uint64(top * stride + right)] -= 1
            own_corners[np.uint64(bottom * stride + left)] -= 1
            own_corners[np.uint64(bottom * stride + right)] += 1


@kernel
def _emit_pairs(
    part: int,
    parts: int,
    boxes: np.ndarray,
    depth_bits: np.ndarray,
    across: int,
    cursors: np.ndarray,
    part_first_pairs: np.ndarray,
    keys: UInt64[np.ndarray, " pair"],
    pair_splats: np.ndarray,
    first_pair: np.ndarray,
) -> None:
    """Write each pair's sort key into its tile: the depth's bits, which order as floats do, above the pair's number."""
    cursor, pair = cursors[part], part_first_pairs[part]
    for i in range(*split_range(part, parts, boxes.shape[1], 1)):
        first_pair[i] = pair
        left, right, top, bottom = _read_box(boxes, i)
        for y in range(top, bottom):
            for x in range(left, right):
                tile = np.uint64(y * across + x)
                keys[np.uint64(cursor[tile])] = np.int64(item(depth_bits, i)) << 32 | pair
                pair_splats[np.uint64(pair)] = i
                cursor[tile] += 1
                pair += 1


@kernel
def _sort_tiles(
    part: int,
    parts: int,
    starts: np.ndarray,
    keys: np.ndarray,
    pair_splats: np.ndarray,
    pairs: np.ndarray,
    members: np.ndarray,
) -> None:
    """Sort each tile's pairs by depth, with a stable radix sort over only the bytes in which its depths differ."""
    longest = 0
    for tile in range(part, len(starts) - 1, parts):
        longest = max(longest, starts[tile + 1] - starts[tile])
    source, target, buckets = np.empty(longest, np.int64), np.empty(longest, np.int64), np.empty(256, np.uint32)
    for tile in range(part, len(starts) - 1, parts):
        start, count = starts[tile], starts[tile + 1] - starts[tile]
        nearest, farthest = 1 << 32, 0
        for k in range(count):
            source[k] = item(keys, start + k)
            nearest, farthest = min(nearest, source[k] >> 32), max(farthest, source[k] >> 32)
        shift = 0
        while (farthest - nearest) >> shift > 0:
            buckets[:] = 0
            for k in range(count):
                buckets[((source[k] >> 32) - nearest) >> shift & 255] += 1
            before = 0
            for digit in range(256):
                buckets[digit], before = before, before + buckets[digit]
            for k in range(count):
                digit = ((source[k] >> 32) - nearest) >> shift & 255
                target[buckets[digit]] = source[k]
                buckets[digit] += 1
            source, target, shift = target, source, shift + 8
        for k in range(count):
            pair = source[k] & 0xFFFFFFFF
            pairs[np.uint64(start + k)], members[np.uint64(start + k)] = pair, item(pair_splats, pair)
