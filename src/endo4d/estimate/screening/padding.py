"""When each image was exposed, where a recorder has padded a slower camera's frames to its own rate.

At 25 frames a second stored as 30, every fifth image is held for two frames. The images were exposed evenly, so
their stored times are off by up to a frame, and speeds taken from those would swing.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

Times = Float[np.ndarray, " image"]
"""Of distinct images, in stored frames, rising."""


@dataclass(frozen=True)
class PaddingOptions:
    min_cycles: int = 2
    """A pattern must come round so often. A lone repeat stands for a lost frame, and its times are right."""
    min_regular_share: float = 0.7
    """Of its cycles. The rest may be broken by a lost frame, or by a repeat that was not noticed."""
    max_spread_frames: float = 1.1
    """Padding delays an image by 0 to 1 frame. Where the delays spread further, the pattern has slipped."""


def estimate_exposure_times(first_shown: Times, options: PaddingOptions = PaddingOptions()) -> Times:
    """Space the images evenly wherever they are held in a regular pattern. Elsewhere they keep their times."""
    # The clip may begin while its first image is being held, so that one's time says nothing of the pattern.
    later, times = first_shown[1:], first_shown.copy()
    if (pattern := _find_pattern(later, options)) is None:
        return times
    period, cycle = pattern
    even = period * np.arange(len(later))
    delays, start = later - even, 0
    for stop in range(1, len(later) + 1):
        if stop < len(later) and np.ptp(delays[start : stop + 1]) <= options.max_spread_frames:
            continue
        if stop - start > options.min_cycles * cycle:
            times[1 + start : 1 + stop] = even[start:stop] + delays[start:stop].mean()
            if start == 0 and later[0] - first_shown[0] < period + 1:
                times[0] = times[1] - period
        start = stop
    least = np.arange(len(times)) / 2  # where the pattern slips, time must still advance
    return np.maximum.accumulate(times - least) + least


def _find_pattern(times: Times, options: PaddingOptions) -> tuple[float, float] | None:
    """Return the stored frames for each of the camera's, and the images in a cycle. None if nothing is regular."""
    holds = np.diff(times).round()
    if len(holds) <= options.min_cycles:
        return None
    lengths, counts = np.unique(holds, return_counts=True)
    usual = lengths[counts.argmax()]
    # A cycle runs from one hold of the rarer length to the next.
    beats = max((np.flatnonzero(holds == usual + step) for step in (-1, 1)), key=len)
    if len(cycles := np.diff(beats)) >= options.min_cycles:
        cycle = np.percentile(cycles, 50, method="nearest")
        is_regular = np.abs(cycles - cycle) <= max(1, cycle / 10)
        is_regular &= np.diff(np.cumsum(np.abs(holds - usual) > 1)[beats]) == 0  # no gap or freeze within it
        if is_regular.mean() >= options.min_regular_share:
            return float(np.diff(times[beats])[is_regular].sum() / cycles[is_regular].sum()), float(cycle)
    is_whole_multiple = usual > 1 and (holds == usual).mean() >= options.min_regular_share
    return (float(np.diff(times)[holds == usual].mean()), 1) if is_whole_multiple else None
