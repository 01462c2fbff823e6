"""Describe a measurement in words, for the `measure` command, the viewer and notebooks."""

from typing import TYPE_CHECKING

import numpy as np

from endo4d.measurement.evidence import EVIDENCE, SEEN_NOW
from endo4d.measurement.options import MEASUREMENT

if TYPE_CHECKING:
    from endo4d.measurement.quantities import Measurement

_SINCE_REFERENCE = "displacement", "strain_max", "strain_mean"
_COLUMN_LABELS = {"strain_max": "larger principal strain", "strain_mean": "mean strain"}


def list_main_columns(measurement: "Measurement") -> list[str]:
    """Return the columns that stand for a measurement where there is little room."""
    return ["area", "strain_mean"] if measurement.what == "region" else list(measurement.columns)[:1]


def format_figure(measurement: "Measurement", column: str, index: int, item: int, *, sign: bool = False) -> str:
    """Return one value with its error bar and unit, rounded to the digits that the error justifies."""
    is_ratio = measurement.units[column] == "ratio"
    value = (100 if is_ratio else 1) * float(measurement.columns[column][index, item])
    error = (100 if is_ratio else 1) * float(measurement.errors[column][index, item]) if measurement.errors else np.nan
    precision = error if error > 1e-4 * abs(value) else abs(value) / 100
    digits = int(np.clip(1 - np.floor(np.log10(precision)), 0, 6)) if precision > 1e-5 else 0
    error_text = f" ± {error:.{digits}f}" if np.isfinite(error) else ""
    unit = "%" if is_ratio else " " + measurement.units[column].replace("^2", "²")
    return f"{round(value, digits) + 0.0:{'+' * sign}.{digits}f}{error_text}{unit}"


def describe_evidence(measurement: "Measurement", index: int, item: int) -> str:
    """Return the caveat to append to a value whose tissue is not seen in its frame, or else an empty string."""
    evidence = measurement.evidence[index, item]
    return "" if evidence == EVIDENCE[SEEN_NOW] else f" (filled in: {evidence})"


def summarise(measurement: "Measurement") -> list[str]:
    """Return lines that give the first few items' values in the frames where they were picked, and their ranges."""
    lines, columns = [], list_main_columns(measurement)
    for item, name in enumerate(measurement.names[: MEASUREMENT.max_listed_items]):
        lines += [f"{name}: {_describe_column(measurement, column, item)}" for column in columns]
        lines += [f"{name}: {_describe_rhythm(measurement, item)}"] if "rate" in measurement.columns else []
    if (more := len(measurement.names) - MEASUREMENT.max_listed_items) > 0:
        lines.append(f"The table has {more:,} more.")
    return lines + ["± gives a 90% interval."] * bool(measurement.errors)


def _describe_column(measurement: "Measurement", column: str, item: int) -> str:
    values, label = measurement.columns[column][:, item], _COLUMN_LABELS.get(column, column)
    picked, is_known = int(np.abs(measurement.frames - measurement.picked_in[item]).argmin()), np.isfinite(values)
    if not is_known.any():
        return f"no frame gives its {label}"
    is_seen = is_known & (measurement.evidence[:, item] == EVIDENCE[SEEN_NOW])

    def describe_value(index: int) -> str:
        figure = format_figure(measurement, column, index, item)
        return f"{figure} in frame {measurement.frames[index]}{describe_evidence(measurement, index, item)}"

    counted = np.flatnonzero(is_seen if is_seen.any() else is_known)
    lowest, highest = counted[values[counted].argmin()], counted[values[counted].argmax()]
    scope = f"in the {len(counted)} of {len(values)} frames that show it" if is_seen.any() else "as filled in"
    answer = (
        f"is {describe_value(picked)}" if is_known[picked] else f"is not known in frame {measurement.frames[picked]}"
    )
    if column in _SINCE_REFERENCE:
        label += f" since frame {measurement.reference:g}"
        peak_text = f"{scope}, it reaches {describe_value(highest)}"
        is_reference = measurement.frames[picked] == measurement.reference  # where it is 0 by definition
        return (
            f"{label} reaches {describe_value(highest)}, {scope}"
            if is_reference
            else f"{label} {answer}\n    {peak_text[0].upper()}{peak_text[1:]}"
        )
    if len(counted) < 2 or not is_seen.any():
        return f"{label} {answer}"
    return f"{label} {answer}\n    It runs from {describe_value(lowest)} to {describe_value(highest)}, {scope}"


def _describe_rhythm(measurement: "Measurement", item: int) -> str:
    if not len(known := np.flatnonzero(measurement.columns["rate"][:, item] > 0)):
        return "no rhythm was found; that takes two like cycles or more"
    rate = measurement.columns["rate"][known[0], item]
    pace = f"every {1 / rate:.3g} frames" if measurement.seconds is None else f"{60 * rate:.3g} times a minute"
    return f"it repeats {pace}, with an amplitude of {format_figure(measurement, 'amplitude', known[0], item)}"
