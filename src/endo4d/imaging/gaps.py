"""Fill gaps in time series, such as the frames in which a point is hidden, by linear interpolation."""

import numpy as np
from jaxtyping import Bool, Float

_BLOCK_VALUES = 30_000  # about this many are filled at once, which fit in the cache


def interpolate_gaps(
    values: Float[np.ndarray, "time n channel"], known: Bool[np.ndarray, "time n"], wanted: Bool[np.ndarray, "time n"]
) -> None:
    """Set the `wanted` values, in place, by linear interpolation between the nearest `known` times.

    Before a series' first known value and after its last, that value is repeated. A series with none is left alone.
    """
    count, gaps = len(known), np.flatnonzero(known.any(0) & wanted.any(0))
    known, wanted, times = known[:, gaps], wanted[:, gaps], np.arange(count, dtype=np.int32)[:, None]
    last = np.maximum.accumulate(np.where(known, times, -1))
    following = np.minimum.accumulate(np.where(known, times, count)[::-1])[::-1]
    for block in np.array_split(np.arange(count), wanted.sum() // _BLOCK_VALUES + 1):
        rows, columns = np.nonzero(wanted[block])
        rows = block[rows]
        before, after, columns = last[rows, columns], following[rows, columns], gaps[columns]
        before, after = np.where(before < 0, after, before), np.where(after == count, before, after)
        fraction = ((rows - before) / np.maximum(after - before, 1))[:, None].astype(np.float32)
        first = values[before, columns]
        values[rows, columns] = first + fraction * (values[after, columns] - first)
