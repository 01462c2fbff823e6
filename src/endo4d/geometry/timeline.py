"""Bases for interpolating values over time. Time is a frame's position in the source."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Annotated

import numpy as np
from jaxtyping import Float32, Int
from pydantic import Field


def bracket_time(times: "np.ndarray | Sequence[float]", time: float) -> tuple[int, int, float]:
    """Return the indices of the rising `times` on either side of `time`, and its fraction of the way between them.

    At one of the times, and beyond the ends, both indices are the same.
    """
    before = max(bisect_right(times, time) - 1, 0)
    if before == len(times) - 1 or time <= times[before]:
        return before, before, 0.0
    start, end = float(times[before]), float(times[before + 1])
    return before, before + 1, (float(time) - start) / (end - start)


@dataclass(frozen=True)
class Timeline:
    """A uniform B-spline basis with `knots` control values, constant beyond its ends. Degree 1 is linear."""

    anchors: tuple[float, ...]
    """Increasing times that map to evenly spaced positions along the spline, from its start to its end."""
    knots: int
    degree: int

    @classmethod
    def spaced(cls, times: Sequence[float], times_per_knot: float, degree: int) -> "Timeline":
        """Return a spline over `times`, with a knot for about every `times_per_knot` of them."""
        return cls(tuple(times), max(ceil((len(times) - 1) / times_per_knot), 1) + degree, degree)

    def find_active_knots(self, time: float) -> tuple[int, Float32[np.ndarray, " degree+1"]]:
        """Return the index of the first knot that is active at `time`, and the weights of all active knots."""
        spans, (before, _, fraction) = self.knots - self.degree, bracket_time(self.anchors, time)
        position = (before + fraction) * spans / max(len(self.anchors) - 1, 1)
        first = min(int(position), spans - 1)
        f, g = position - first, 1 - (position - first)
        weights = {
            1: (g, f),
            2: (g * g / 2, 0.5 + f * g, f * f / 2),
            3: (g**3 / 6, 2 / 3 - f * f + f**3 / 2, 2 / 3 - g * g + g**3 / 2, f**3 / 6),
        }
        return first, np.array(weights[self.degree], np.float32)

    def matrix(self, times: "np.ndarray | list[float]") -> Float32[np.ndarray, "time knot"]:
        """Return the weight of every knot at each of the times."""
        matrix = np.zeros((len(times), self.knots), np.float32)
        for row, time in zip(matrix, times, strict=True):
            first, weights = self.find_active_knots(float(time))
            row[first : first + len(weights)] = weights
        return matrix


@dataclass(frozen=True)
class KeyTimes:
    """A basis with one value at each of `times`, interpolated between them and constant beyond the ends."""

    times: tuple[float, ...]
    cubic_share: Annotated[float, Field(alias="bend")] = 0.0
    """0 is linear, which suits jerky motion; 1 is a Catmull-Rom spline, for smooth motion. Runs store the alias."""

    @property
    def knots(self) -> int:
        """The number of values."""
        return len(self.times)

    def matrix(self, times: "np.ndarray | Sequence[float]") -> Float32[np.ndarray, "time knot"]:
        """Return the weight of every value at each of the times."""
        matrix = np.zeros((len(times), self.knots), np.float32)
        for row, time in zip(matrix, times, strict=True):
            before, after, f = bracket_time(self.times, time)
            row[after], row[before] = f, 1 - f
            if f and self.cubic_share:
                # The cubic departs from the line by how far the slopes at its ends do.
                bend = self.cubic_share * f * (1 - f)
                self._add_slope_excess(row, before, after, bend * (1 - f))
                self._add_slope_excess(row, after, before, bend * f)
        return matrix

    def _add_slope_excess(self, row: Float32[np.ndarray, " knot"], key: int, other: int, weight: float) -> None:
        """Add to `row` how much further the tangent at `key` reaches by the time of `other` than the chord to it.

        The tangent is that of the parabola through `key` and its neighbours. At either end, it is the chord itself.
        """
        if 0 <= (outer := 2 * key - other) < self.knots:
            inside, outside = (abs(self.times[each] - self.times[key]) for each in (other, outer))
            weight *= inside / (inside + outside)
            row[outer] -= weight * inside / outside
            row[key] += weight * (inside / outside + 1)
            row[other] -= weight


def pick_evenly(values: Int[np.ndarray, " n"], max_count: int) -> Int[np.ndarray, " chosen"]:
    """Return up to `max_count` of the values, evenly spaced from the first to the last."""
    return values[np.linspace(0, len(values) - 1, min(max_count, len(values))).round().astype(int)]
