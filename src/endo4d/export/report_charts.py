"""Lays out line charts for the report's template to draw as SVG, which stays legible at a phone's width."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 326, 8, 148  # in the template's view box
_TICKS, _MOST_DOTS = 4, 48


@dataclass(frozen=True)
class ChartLine:
    name: str
    path: str
    dots: str
    """A path too; empty if there would be too many."""


@dataclass(frozen=True)
class Chart:
    title: str
    meaning: str
    across: str
    lines: list[ChartLine]
    x_ticks: dict[float, str]
    """By their place in the view box."""
    y_ticks: dict[float, str]


def chart(
    title: str,
    meaning: str,
    x: ArrayLike,
    series: Mapping[str, ArrayLike],
    *,
    across: str = "frame",
    log: bool = False,
) -> Chart | None:
    """A line breaks at NaN or None. None if there is nothing to draw."""
    xs, rows = np.asarray(x, float), {name: np.asarray(values, float) for name, values in series.items()}
    if log:
        rows = {name: np.log10(np.where(row > 0, row, np.nan)) for name, row in rows.items()}
    if not (rows := {name: row for name, row in rows.items() if np.isfinite(row).any()}):
        return None
    x_ticks, y_ticks = _ticks(xs, 1), _ticks(np.concatenate(list(rows.values())), 1 if log else 0)

    def place(values: np.ndarray, ticks: np.ndarray, ends: tuple[int, int]) -> list[float]:
        return np.interp(values, ticks[[0, -1]], ends).round(1).tolist()

    lines, places = [], place(xs, x_ticks, (_LEFT, _RIGHT))
    for name, row in rows.items():
        known = np.isfinite(row) & np.isfinite(xs)
        pens = np.where(np.append(False, known[:-1]), "L", "M")
        steps = zip(pens, places, place(row, y_ticks, (_BOTTOM, _TOP)), known, strict=True)
        points = [(pen, f"{at},{height}") for pen, at, height, shown in steps if shown]
        dots = "".join(f"M{point}h0" for _, point in points) if len(points) <= _MOST_DOTS else ""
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
        dict(zip(place(x_ticks, x_ticks, (_LEFT, _RIGHT)), x_labels, strict=True)),
        dict(zip(place(y_ticks, y_ticks, (_BOTTOM, _TOP)), y_labels, strict=True)),
    )


def _ticks(values: np.ndarray, least_step: float) -> np.ndarray:
    """Round numbers that enclose the values."""
    low, high = values[np.isfinite(values)].min(), values[np.isfinite(values)].max()
    wanted = max((high - low) / _TICKS, least_step, 1e-3 * abs(high)) or 1
    steps = 10 ** np.floor(np.log10(wanted)) * np.array([1, 2, 5, 10])
    step = steps[steps.searchsorted(wanted * (1 - 1e-9))]
    first = np.floor(low / step)
    return step * np.arange(first, max(np.ceil(high / step), first + 1) + 1)
