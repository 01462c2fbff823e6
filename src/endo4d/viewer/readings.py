"""A tab's measurements, in words."""

import numpy as np

from endo4d.measurement.evidence import EVIDENCE, NOW
from endo4d.measurement.quantities import Measurement
from endo4d.measurement.tracking import TrackedPoints

LISTED = 6  # points or items
PLOTTED = {"distance": ["distance"], "region": ["area", "strain_mean"]}
_IN_THE_PAGE = {"see --reference": "choose another Reference", "see --errors": "see the plot's band"}


def reading(tracked: TrackedPoints, found: Measurement | None, frame: float) -> list[str]:
    """In the whole frame nearest to this one."""
    index, names = tracked.run.nearest(frame), tracked.points.names
    if tracked.run.gap_at(frame):
        return [f"Frame {tracked.run.frames[index]} is not fitted, so nothing is measured in it."]
    states = [f"{name}: {EVIDENCE[kind]}" for name, kind in zip(names, tracked.evidence[index], strict=True)]
    lines = [f"In frame {tracked.run.frames[index]}, " + "; ".join(_first(states))]
    if found:
        lines += _first([_item(found, index, item) for item in range(min(len(found.names), LISTED))], len(found.names))
    return lines


def in_page_words(warnings: list[str]) -> list[str]:
    """Without repeats, and pointing to the page's controls in the place of flags."""
    for flag, control in _IN_THE_PAGE.items():
        warnings = [warning.replace(flag, control) for warning in warnings]
    return list(dict.fromkeys(warnings))


def _first(lines: list[str], total: int = 0) -> list[str]:
    more = max(total, len(lines)) - LISTED
    return lines[:LISTED] + [f"and {more:,} more in the CSV files"] * (more > 0)


def _rounded(value: float, digits: int, *, sign: bool = False) -> str:
    """Never with an exponent."""
    return np.format_float_positional(round(value, 6) + 0.0, digits, fractional=False, trim="-", sign=sign)


def _item(found: Measurement, index: int, item: int) -> str:
    def figure(column: str, digits: int = 4, *, sign: bool = False) -> str:
        error = f" ± {_rounded(found.errors[column][index, item], 2)}" if found.errors else ""
        unit = "" if column == "strain_mean" else " " + found.units[column].replace("^2", "²")
        return f"{_rounded(found.columns[column][index, item], digits, sign=sign)}{error}{unit}"

    since = f"since frame {found.reference:g}, {figure('change', 3, sign=True)}"
    if found.what == "region":
        since += f" and a mean strain of {figure('strain_mean', 3)}"
    evidence = found.evidence[index, item]
    caveat = "" if evidence == EVIDENCE[NOW] else f" (filled in: {evidence})"
    return f"{found.names[item]}: {figure(PLOTTED[found.what][0])}{caveat}; {since}"
