"""Which splats touch which tile, in depth order.

Splats are sorted by depth, and their pairs with tiles then stably by tile. That second sort is the long one, and
needs 16 bits where one sort of both would need 64.
"""

from typing import NamedTuple

import torch
import triton.language as tl
from jaxtyping import Float, Int
from torch import Tensor

from endo4d.backends.pair_buffer import PairBuffer
from endo4d.backends.splat_layout import check_pairs
from endo4d.backends.triton.columns import (
    COLUMN_COUNT,
    FIRST_COLUMN,
    FIRST_ROW,
    KV,
    REACH,
    ROW,
    SLOPE,
    TILE,
    U_TO_PIXELS,
    WIDEST_AT,
    X,
    Y,
)
from endo4d.backends.triton.launch import block, kernel, launch


class DeviceBins(NamedTuple):
    starts: Int[Tensor, " tile+1"]
    """Each tile's stretch of `members`."""
    members: Int[Tensor, " buffer"]
    needed: Int[Tensor, " 1"]
    """How many pairs there are. Those past the buffer are lost, the farthest first."""


def bin_splats(
    splats: Float[Tensor, "n 16"],
    depths: Float[Tensor, " n"],
    tile_counts: Int[Tensor, " n"],
    width: int,
    height: int,
    buffer: PairBuffer | None,
) -> DeviceBins:
    """Without a `buffer` that knows its size, this waits for the device to count the pairs."""
    across = -(-width // TILE.value)
    tiles = across * -(-height // TILE.value)
    order = depths.sort(stable=True).indices
    ends = tile_counts[order].cumsum(0)
    # A view's alignment would change with the count of splats, and Triton would compile again.
    needed = ends[-1:].clone() if len(ends) else ends.new_zeros(1)
    size = max(buffer.for_pairs(needed) if buffer else check_pairs(int(needed)), 1)
    keys = splats.new_empty(size, dtype=torch.int16 if tiles < 2**15 - 1 else torch.int32)
    owners = splats.new_empty(size, dtype=torch.int32)
    launch(_pair, size, block(256, 8192), splats, order, ends, needed, keys, owners, len(order), size, across, tiles)
    keys, places = keys.sort(stable=True)
    starts = torch.searchsorted(keys, torch.arange(tiles + 1, dtype=keys.dtype, device=keys.device), out_int32=True)
    return DeviceBins(starts, owners[places], needed)


@kernel
def _pair(
    splats: tl.tensor,
    order: tl.tensor,
    ends: tl.tensor,
    needed: tl.tensor,
    keys: tl.tensor,
    owners: tl.tensor,
    count: int,
    size: int,
    across: int,
    tiles: int,
    BLOCK: tl.constexpr,
) -> None:
    """A lane per pair, so a splat that fills the screen holds no one up. Pairs to drop get the tile past the last."""
    pair = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = pair < tl.load(needed)
    rank, span = tl.zeros_like(pair), count
    while span > 1:  # to the first splat whose pairs end past this one
        half = span // 2
        rank = tl.where(tl.load(ends + rank + half - 1) <= pair, rank + half, rank)
        span -= half
    owner = tl.load(order + rank, live, 0).to(tl.int32)
    splat, within = splats + owner * ROW, (tl.load(ends + rank, live, 0) - 1 - pair).to(tl.int32)
    columns = tl.load(splat + COLUMN_COUNT, live, 1.0).to(tl.int32)
    column = tl.load(splat + FIRST_COLUMN, live, 0.0).to(tl.int32) + within % columns
    row = tl.load(splat + FIRST_ROW, live, 0.0).to(tl.int32) + within // columns

    # Within the tile's rows of pixels, the outline's right end must pass the first column, and its left the last.
    left, top = column * TILE - tl.load(splat + X, live, 0.0), row * TILE - tl.load(splat + Y, live, 0.0)
    touches = live
    for side in tl.static_range(-1, 2, 2):
        dy = tl.minimum(tl.maximum(tl.load(splat + WIDEST_AT, live, 0.0) * side, top), top + (TILE - 1))
        v = dy * tl.load(splat + KV, live, 0.0)
        spare = tl.maximum(tl.load(splat + REACH, live, 0.0) - v * v, 0.0)
        off_centre = (dy * tl.load(splat + SLOPE, live, 0.0) - left - (TILE - 1) / 2) * side
        touches &= off_centre + tl.sqrt(spare) * tl.load(splat + U_TO_PIXELS, live, 0.0) > -TILE / 2
    tl.store(keys + pair, tl.where(touches, row * across + column, tiles).to(keys.dtype.element_ty), pair < size)
    tl.store(owners + pair, owner, pair < size)
