"""Counting how long frames take."""

from dataclasses import dataclass
from time import perf_counter

import numpy as np

from endo4d.data.provenance import LengthUnit

_BINS_PER_MS, _LONGEST_MS = 4, 2000


@dataclass(frozen=True)
class LiveSummary:
    frames: int
    """That were answered."""
    dropped: int
    """By a device or a stream, because the frame before took too long."""
    unusable: int
    """Of `frames`, such as under a covered lens."""
    frames_per_second: float
    """From the first answer to the last."""
    latency_ms: dict[int, float]
    """By percentile, 50, 95 and 99: from the start of a frame's decoding, or its arrival, to its written answer."""
    unit: LengthUnit
    interrupted: bool


class Pace:
    def __init__(self) -> None:
        self._counts = np.zeros(_BINS_PER_MS * _LONGEST_MS + 1, np.int64)
        self._first = self._last = 0.0
        self.frames = 0

    def add(self, seconds: float) -> None:
        self._counts[min(round(1000 * _BINS_PER_MS * seconds), len(self._counts) - 1)] += 1
        self._last, self.frames = perf_counter(), self.frames + 1
        self._first = self._first or self._last

    @property
    def rate(self) -> float:
        return (self.frames - 1) / (self._last - self._first) if self.frames > 1 else 0.0

    def latencies(self) -> dict[int, float]:
        below = self._counts.cumsum()
        return {share: int(below.searchsorted(self.frames * share / 100)) / _BINS_PER_MS for share in (50, 95, 99)}
