"""The Triton renderer's second stage: list the splats that touch each tile, in depth order.

Splats are sorted by depth, and their (splat, tile) pairs then stably by tile. That second sort is the long one, and
needs 16-bit keys where one sort by both would need 64.
"""

from typing import NamedTuple

import torch
import triton.language as tl
from jaxtyping import Float, Int
from torch import Tensor

from endo4d.backends.pair_buffer import PairBuffer
from endo4d.backends.splat_layout import check_pairs
from endo4d.backends.triton.constants import (
    COLUMN_COUNT,
    FIRST_COLUMN,
    FIRST_ROW,
    KV,
    RADIUS_SQ,
    RIGHTMOST_DY,
    ROW_LENGTH,
    SHEAR,
    TILE,
    U_TO_PIXELS,
    X,
    Y,
)
from endo4d.backends.triton.launch import kernel, launch, pick_block_size


class DeviceBins(NamedTuple):
    """The (splat, tile) pairs of one image, sorted by tile and then by depth."""

    starts: Int[Tensor, " tile+1"]
    """Where each tile's entries start in `members`."""
    members: Int[Tensor, " buffer"]
    """The index of each entry's splat."""
    needed: Int[Tensor, " 1"]
    """The number of pairs that the image needs. Those past the buffer's capacity are lost, the farthest first."""


def bin_splats(
    splats: Float[Tensor, "n 16"],
    depths: Float[Tensor, " n"],
    tile_counts: Int[Tensor, " n"],
    width: int,
    height: int,
    buffer: PairBuffer | None,
) -> DeviceBins:
    """Return each tile's splats, nearest first. Without a `buffer` that knows its size, this waits for the device."""
    across = -(-width // TILE.value)
    tiles = across * -(-height // TILE.value)
    order = depths.sort(stable=True).indices
    ends = tile_counts[order].cumsum(0)
    # A view's alignment would change with the count of splats, and Triton would compile again.
    needed = ends[-1:].clone() if len(ends) else ends.new_zeros(1)
    size = max(buffer.reserve(needed) if buffer else check_pairs(int(needed)), 1)
    keys = splats.new_empty(size, dtype=torch.int16 if tiles < 2**15 - 1 else torch.int32)
    pair_splats = splats.new_empty(size, dtype=torch.int32)
    launch(
        _pair,
        size,
        pick_block_size(256, 8192),
        splats,
        order,
        ends,
        needed,
        keys,
        pair_splats,
        len(order),
        size,
        across,
        tiles,
    )
    keys, permutation = keys.sort(stable=True)
    starts = torch.searchsorted(keys, torch.arange(tiles + 1, dtype=keys.dtype, device=keys.device), out_int32=True)
    return DeviceBins(starts, pair_splats[permutation], needed)


@kernel
def _pair(
    splats: tl.tensor,
    order: tl.tensor,
    ends: tl.tensor,
    needed: tl.tensor,
    keys: tl.tensor,
    pair_splats: tl.tensor,
    count: int,
    size: int,
    across: int,
    tiles: int,
    BLOCK: tl.constexpr,
) -> None:
    """Write each pair's tile and splat. A pair whose tile misses the splat's outline gets the tile past the last.

    There is a lane per pair, so a splat that fills the screen holds up no others.
    """
    pair = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    valid = pair < tl.load(needed)
    rank, span = tl.zeros_like(pair), count
    while span > 1:  # binary search for the first splat whose pairs end past this one
        half = span // 2
        rank = tl.where(tl.load(ends + rank + half - 1) <= pair, rank + half, rank)
        span -= half
    splat_index = tl.load(order + rank, valid, 0).to(tl.int32)
    splat, within = splats + splat_index * ROW_LENGTH, (tl.load(ends + rank, valid, 0) - 1 - pair).to(tl.int32)
    columns = tl.load(splat + COLUMN_COUNT, valid, 1.0).to(tl.int32)
    column = tl.load(splat + FIRST_COLUMN, valid, 0.0).to(tl.int32) + within % columns
    row = tl.load(splat + FIRST_ROW, valid, 0.0).to(tl.int32) + within // columns

    # Within the tile's rows of pixels, the outline's right end must pass the first column, and its left the last.
    left, top = column * TILE - tl.load(splat + X, valid, 0.0), row * TILE - tl.load(splat + Y, valid, 0.0)
    touches = valid
    for side in tl.static_range(-1, 2, 2):
        dy = tl.minimum(tl.maximum(tl.load(splat + RIGHTMOST_DY, valid, 0.0) * side, top), top + (TILE - 1))
        v = dy * tl.load(splat + KV, valid, 0.0)
        u_squared = tl.maximum(tl.load(splat + RADIUS_SQ, valid, 0.0) - v * v, 0.0)
        off_centre = (dy * tl.load(splat + SHEAR, valid, 0.0) - left - (TILE - 1) / 2) * side
        touches &= off_centre + tl.sqrt(u_squared) * tl.load(splat + U_TO_PIXELS, valid, 0.0) > -TILE / 2
    tl.store(keys + pair, tl.where(touches, row * across + column, tiles).to(keys.dtype.element_ty), pair < size)
    tl.store(pair_splats + pair, splat_index, pair < size)
