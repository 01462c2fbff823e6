"""Filling gaps in time."""

import numpy as np
from jaxtyping import Bool, Float


def bridge(
    values: Float[np.ndarray, "time n channel"], known: Bool[np.ndarray, "time n"], wanted: Bool[np.ndarray, "time n"]
) -> None:
    """Set the `wanted` values, in place, linearly between the nearest known ones; past those the ends hold."""
    count, gaps = len(known), np.flatnonzero(known.any(0) & wanted.any(0))
    known, times = known[:, gaps], np.arange(count, dtype=np.int32)[:, None]
    last = np.maximum.accumulate(np.where(known, times, -1))
    following = np.minimum.accumulate(np.where(known, times, count)[::-1])[::-1]
    for time in range(count):
        hidden = wanted[time, gaps]
        before, after, which = last[time, hidden], following[time, hidden], gaps[hidden]
        before, after = np.where(before < 0, after, before), np.where(after == count, before, after)
        share = ((time - before) / np.maximum(after - before, 1))[:, None].astype(np.float32)
        values[time, which] = values[before, which] + share * (values[after, which] - values[before, which])
