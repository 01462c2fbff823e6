"""Measures a live run's frame rate and latency, for the summary that `run_live` returns."""

from dataclasses import dataclass
from time import perf_counter

import numpy as np

from endo4d.data.provenance import LengthUnit

_BINS_PER_MS, _HISTOGRAM_RANGE_MS = 4, 2000


@dataclass(frozen=True)
class LiveSummary:
    """The frame counts and the timing of a live run that has ended."""

    frames: int
    """The number of frames that were processed."""
    dropped: int
    """The number of frames of a device or a stream that were dropped because the frame before took too long."""
    unusable: int
    """The number of `frames` that could not be used, as under a covered lens."""
    frames_per_second: float
    """The mean rate, from the first frame's result to the last one's."""
    latency_ms: dict[int, float]
    """The time from a frame's arrival, or the start of its decoding, to its written result, by percentile (50, 95, 99).
    """
    unit: LengthUnit
    interrupted: bool
    """Whether the run was stopped before the source ended."""


class FrameTimer:
    """Counts frames and keeps a histogram of their latencies, so that memory does not grow with the run."""

    def __init__(self) -> None:
        self._counts = np.zeros(_BINS_PER_MS * _HISTOGRAM_RANGE_MS + 1, np.int64)
        self._first = self._last = 0.0
        self.frames = 0

    def add(self, seconds: float) -> None:
        """Count a frame that has just ended, after a latency of `seconds`."""
        self._counts[min(round(1000 * _BINS_PER_MS * seconds), len(self._counts) - 1)] += 1
        self._last, self.frames = perf_counter(), self.frames + 1
        self._first = self._first or self._last

    @property
    def rate(self) -> float:
        """The mean number of frames a second."""
        return (self.frames - 1) / (self._last - self._first) if self.frames > 1 else 0.0

    def latencies(self) -> dict[int, float]:
        """Return the latency in milliseconds at the 50th, 95th and 99th percentiles."""
        cumulative = self._counts.cumsum()
        return {
            percentile: int(cumulative.searchsorted(self.frames * percentile / 100)) / _BINS_PER_MS
            for percentile in (50, 95, 99)
        }
