"""Lays out line charts for the report's template to draw as SVG, which stays legible at a phone's width."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 326, 8, 148  # in the template's view box
_TICKS, _MAX_DOTS = 4, 48


@dataclass(frozen=True)
class ChartLine:
    """One series of a chart, as SVG path data."""

    name: str
    path: str
    dots: str
    """The path of a dot at each sample; empty if there would be too many."""


@dataclass(frozen=True)
class Chart:
    """A line chart, in the coordinates of the template's view box."""

    title: str
    meaning: str
    """A sentence on how to read the chart."""
    across: str
    """The label of the x axis."""
    lines: list[ChartLine]
    x_ticks: dict[float, str]
    """The ticks' labels, by their position in the view box."""
    y_ticks: dict[float, str]


def make_chart(
    title: str, meaning: str, x: ArrayLike, series: Mapping[str, ArrayLike], *, across: str = "frame", log: bool = False
) -> Chart | None:
    """Return a chart of the series, or None if there is nothing to draw. A line breaks at NaN or None."""
    xs, rows = np.asarray(x, float), {name: np.asarray(values, float) for name, values in series.items()}
    if log:
        rows = {name: np.log10(np.where(row > 0, row, np.nan)) for name, row in rows.items()}
    if not (rows := {name: row for name, row in rows.items() if np.isfinite(row).any()}):
        return None
    x_ticks, y_ticks = _choose_ticks(xs, 1), _choose_ticks(np.concatenate(list(rows.values())), 1 if log else 0)

    def to_view_box(values: np.ndarray, ticks: np.ndarray, ends: tuple[int, int]) -> list[float]:
        return np.interp(values, ticks[[0, -1]], ends).round(1).tolist()

    lines, x_positions = [], to_view_box(xs, x_ticks, (_LEFT, _RIGHT))
    for name, row in rows.items():
        known = np.isfinite(row) & np.isfinite(xs)
        pens = np.where(np.append(False, known[:-1]), "L", "M")
        steps = zip(pens, x_positions, to_view_box(row, y_ticks, (_BOTTOM, _TOP)), known, strict=True)
        points = [(pen, f"{left},{height}") for pen, left, height, shown in steps if shown]
        dots = "".join(f"M{point}h0" for _, point in points) if len(points) <= _MAX_DOTS else ""
        lines.append(ChartLine(name, "".join(pen + point for pen, point in points), dots))
    x_labels, y_labels = (
        [f"{tick:.0f}" for tick in x_ticks],
        [f"1e{each:.0f}" if log else f"{each:g}" for each in y_ticks],
    )
    return Chart(
        title,
        meaning,
        across,
        lines,
        dict(zip(to_view_box(x_ticks, x_ticks, (_LEFT, _RIGHT)), x_labels, strict=True)),
        dict(zip(to_view_box(y_ticks, y_ticks, (_BOTTOM, _TOP)), y_labels, strict=True)),
    )


def _choose_ticks(values: np.ndarray, min_step: float) -> np.ndarray:
    """Return evenly spaced round numbers that enclose the finite values."""
    low, high = values[np.isfinite(values)].min(), values[np.isfinite(values)].max()
    rough_step = max((high - low) / _TICKS, min_step, 1e-3 * abs(high)) or 1
    steps = 10 ** np.floor(np.log10(rough_step)) * np.array([1, 2, 5, 10])
    step = steps[steps.searchsorted(rough_step * (1 - 1e-9))]
    first = np.floor(low / step)
    return step * np.arange(first, max(np.ceil(high / step), first + 1) + 1)
