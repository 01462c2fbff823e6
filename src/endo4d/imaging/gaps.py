"""Fill gaps in time series, such as the frames in which a point is hidden, by linear interpolation."""

import numpy as np
from jaxtyping import Bool, Float

from endo4d.compiling import kernel, to_plain_array


def interpolate_gaps(
    values: Float[np.ndarray, "time n channel"], known: Bool[np.ndarray, "time n"], wanted: Bool[np.ndarray, "time n"]
) -> None:
    """Set the `wanted` values, in place, by linear interpolation between the nearest `known` times.

    Before a series' first known value and after its last, that value is repeated. A series with none is left alone.
    """
    if not values.shape[:2] == known.shape == wanted.shape:
        raise ValueError(f"masks of {known.shape} and {wanted.shape} do not fit values of {values.shape}")
    _fill_gaps(values, to_plain_array(known, bool), to_plain_array(wanted, bool))


@kernel
def _fill_gaps(values: np.ndarray, known: np.ndarray, wanted: np.ndarray) -> None:
    """Go through time, and fill each gap on reaching the known value, or the end, that closes it."""
    count, series, channels = values.shape
    last = np.full(series, -1)
    for time in range(count + 1):
        for i in range(series):
            if time < count and not known[time, i]:
                continue
            before, after = last[i] if last[i] >= 0 else time, time if time < count else last[i]
            for between in range(last[i] + 1, time if after >= 0 else 0):
                if wanted[between, i]:
                    fraction = np.float32((between - before) / max(after - before, 1))
                    for channel in range(channels):
                        first = values[before, i, channel]
                        values[between, i, channel] = first + fraction * (values[after, i, channel] - first)
            last[i] = time
