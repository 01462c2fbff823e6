"""Fill gaps in time series, such as the frames in which a point is hidden, by linear interpolation."""

import numpy as np
from jaxtyping import Bool, Float


def interpolate_gaps(
    values: Float[np.ndarray, "time n channel"], known: Bool[np.ndarray, "time n"], wanted: Bool[np.ndarray, "time n"]
) -> None:
    """Set the `wanted` values, in place, by linear interpolation between the nearest `known` times.

    Before a series' first known value and after its last, that value is repeated. A series with none is left alone.
    """
    count, gaps = len(known), np.flatnonzero(known.any(0) & wanted.any(0))
    known, times = known[:, gaps], np.arange(count, dtype=np.int32)[:, None]
    last = np.maximum.accumulate(np.where(known, times, -1))
    following = np.minimum.accumulate(np.where(known, times, count)[::-1])[::-1]
    for time in range(count):
        hidden = wanted[time, gaps]
        before, after, columns = last[time, hidden], following[time, hidden], gaps[hidden]
        before, after = np.where(before < 0, after, before), np.where(after == count, before, after)
        fraction = ((time - before) / np.maximum(after - before, 1))[:, None].astype(np.float32)
        values[time, columns] = values[before, columns] + fraction * (values[after, columns] - values[before, columns])
