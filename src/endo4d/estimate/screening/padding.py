"""Recover each image's exposure time, where a recorder has padded a slower camera's frames to its own rate.

At 25 frames a second stored as 30, every fifth image is held for two frames. The images were exposed evenly, so their
stored times are off by up to a frame, and speeds computed from them would swing. `repeats.py` calls this.
"""

import numpy as np
from jaxtyping import Float

from endo4d.estimate.screening.options import SCREENING, PaddingOptions

Times = Float[np.ndarray, " image"]
"""The times of distinct images, in stored frames and in rising order."""


def estimate_exposure_times(first_shown: Times, options: PaddingOptions = SCREENING.padding) -> Times:
    """Return the times at which images were exposed, given those at which they were first shown.

    Images are spaced evenly wherever they are held in a regular pattern. Elsewhere they keep their times.
    """
    # The clip may begin while its first image is being held, so that one's time says nothing of the pattern.
    later, times = first_shown[1:], first_shown.copy()
    if (pattern := _find_pattern(later, options)) is None:
        return times
    period, cycle = pattern
    even = period * np.arange(len(later))
    delays, start = later - even, 0
    for stop in range(1, len(later) + 1):
        if stop < len(later) and np.ptp(delays[start : stop + 1]) <= options.max_delay_range_frames:
            continue
        if stop - start > options.min_cycles * cycle:
            times[1 + start : 1 + stop] = even[start:stop] + delays[start:stop].mean()
            if start == 0 and later[0] - first_shown[0] < period + 1:
                times[0] = times[1] - period
        start = stop
    min_times = np.arange(len(times)) / 2  # where the pattern slips, time must still advance
    return np.maximum.accumulate(times - min_times) + min_times


def _find_pattern(times: Times, options: PaddingOptions) -> tuple[float, float] | None:
    """Return the stored frames per camera frame, and the images per cycle; None if there is no regular pattern."""
    holds = np.diff(times).round()
    if len(holds) <= options.min_cycles:
        return None
    lengths, counts = np.unique(holds, return_counts=True)
    usual_hold = lengths[counts.argmax()]
    # A cycle runs from one hold of the rarer length to the next.
    cycle_starts = max((np.flatnonzero(holds == usual_hold + step) for step in (-1, 1)), key=len)
    if len(cycles := np.diff(cycle_starts)) >= options.min_cycles:
        cycle = np.percentile(cycles, 50, method="nearest")
        is_regular = np.abs(cycles - cycle) <= max(1, cycle / 10)
        is_regular &= (
            np.diff(np.cumsum(np.abs(holds - usual_hold) > 1)[cycle_starts]) == 0
        )  # no gap or freeze within it
        if is_regular.mean() >= options.min_regular_fraction:
            return float(np.diff(times[cycle_starts])[is_regular].sum() / cycles[is_regular].sum()), float(cycle)
    is_whole_multiple = usual_hold > 1 and (holds == usual_hold).mean() >= options.min_regular_fraction
    return (float(np.diff(times)[holds == usual_hold].mean()), 1) if is_whole_multiple else None
