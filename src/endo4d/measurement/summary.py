"""A measurement in words, as the `measure` command, the viewer and notebooks give it."""

from typing import TYPE_CHECKING

import numpy as np

from endo4d.measurement.evidence import EVIDENCE, NOW

if TYPE_CHECKING:
    from endo4d.measurement.quantities import Measurement

_SUMMARISED_ITEMS = 10
_SINCE_REFERENCE = "displacement", "strain_max", "strain_mean"
_WORDS = {"strain_max": "larger principal strain", "strain_mean": "mean strain"}


def list_main_columns(found: "Measurement") -> list[str]:
    """Return the columns that stand for a measurement where there is little room."""
    return ["area", "strain_mean"] if found.what == "region" else list(found.columns)[:1]


def format_figure(found: "Measurement", column: str, index: int, item: int, *, sign: bool = False) -> str:
    """Return one value with its error bar and unit, to the digits that the bar leaves room for."""
    is_ratio = found.units[column] == "ratio"
    value = (100 if is_ratio else 1) * float(found.columns[column][index, item])
    error = (100 if is_ratio else 1) * float(found.errors[column][index, item]) if found.errors else np.nan
    size = error if error > 1e-4 * abs(value) else abs(value) / 100
    digits = int(np.clip(1 - np.floor(np.log10(size)), 0, 6)) if size > 1e-5 else 0
    bar = f" ± {error:.{digits}f}" if np.isfinite(error) else ""
    unit = "%" if is_ratio else " " + found.units[column].replace("^2", "²")
    return f"{round(value, digits) + 0.0:{'+' * sign}.{digits}f}{bar}{unit}"


def describe_evidence(found: "Measurement", index: int, item: int) -> str:
    """Return the caveat of a value that is not seen in its frame, to follow its figure."""
    evidence = found.evidence[index, item]
    return "" if evidence == EVIDENCE[NOW] else f" (filled in: {evidence})"


def summarise(found: "Measurement") -> list[str]:
    """Return lines that give the first few items' answers in the frames where they were picked."""
    lines, columns = [], list_main_columns(found)
    for item, name in enumerate(found.names[:_SUMMARISED_ITEMS]):
        lines += [f"{name}: {_describe_column(found, column, item)}" for column in columns]
        lines += [f"{name}: {_describe_rhythm(found, item)}"] if "rate" in found.columns else []
    if (more := len(found.names) - _SUMMARISED_ITEMS) > 0:
        lines.append(f"The table has {more:,} more.")
    return lines + ["± gives a 90% interval."] * bool(found.errors)


def _describe_column(found: "Measurement", column: str, item: int) -> str:
    values, words = found.columns[column][:, item], _WORDS.get(column, column)
    picked, is_known = int(np.abs(found.frames - found.picked_in[item]).argmin()), np.isfinite(values)
    if not is_known.any():
        return f"no frame gives its {words}"
    is_seen = is_known & (found.evidence[:, item] == EVIDENCE[NOW])

    def at(index: int) -> str:
        figure = format_figure(found, column, index, item)
        return f"{figure} in frame {found.frames[index]}{describe_evidence(found, index, item)}"

    counted = np.flatnonzero(is_seen if is_seen.any() else is_known)
    least, most = counted[values[counted].argmin()], counted[values[counted].argmax()]
    scope = f"in the {len(counted)} of {len(values)} frames that show it" if is_seen.any() else "as filled in"
    answer = f"is {at(picked)}" if is_known[picked] else f"is not known in frame {found.frames[picked]}"
    if column in _SINCE_REFERENCE:
        words += f" since frame {found.reference:g}"
        reach = f"{scope}, it reaches {at(most)}"
        is_reference = found.frames[picked] == found.reference  # where it is 0 by definition
        return (
            f"{words} reaches {at(most)}, {scope}"
            if is_reference
            else f"{words} {answer}\n    {reach[0].upper()}{reach[1:]}"
        )
    if len(counted) < 2 or not is_seen.any():
        return f"{words} {answer}"
    return f"{words} {answer}\n    It runs from {at(least)} to {at(most)}, {scope}"


def _describe_rhythm(found: "Measurement", item: int) -> str:
    if not len(known := np.flatnonzero(found.columns["rate"][:, item] > 0)):
        return "no rhythm was found; that takes two like cycles or more"
    rate = found.columns["rate"][known[0], item]
    pace = f"every {1 / rate:.3g} frames" if found.seconds is None else f"{60 * rate:.3g} times a minute"
    return f"it repeats {pace}, with an amplitude of {format_figure(found, 'amplitude', known[0], item)}"
