"""Reads the tables of pixels that users give: points to track, true tracks, points on tools and their own tracks.

Each has x and y in pixels, and frames that count from 0. Tables that look similar but mean something else, such as
those of Fiji (the ImageJ distribution) or those with normalised coordinates, are refused.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from endo4d.data.table import Row, read_table
from endo4d.errors import Endo4dError

POINT_ALIASES = dict.fromkeys(["name", "id", "label", "pin", "point_id", "point id", "points"], "point")
"""Other names that are accepted for the column `point`."""
_IMAGEJ_MEASURES = {"Area", "Mean", "StdDev", "Min", "Max", "XM", "YM", "IntDen", "RawIntDen", "Counter", "Count"}


def read_pixel_table(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str],
    aliases: Mapping[str, str],
    check: Callable[[Row], None] = lambda row: None,
    *,
    or_world: bool = False,
) -> list[Row]:
    """Return the rows of a CSV-like table with these columns, without a final row of sums.

    `aliases` maps other accepted headers to the columns' names, and `check` may refuse each row as it is read.

    With `or_world`, the table may give X, Y and Z in place of pixels. Headers are lower-cased, except that X stays X
    beside an x. So a row has its world coordinates under "X", "Y" and "z" or, if `is_in_world(row)`, under "x", "y"
    and "z".
    """
    optional, aliases = [*optional, "X", "Y", "z"], {**aliases, "Z": "z"}
    ambiguous_headers: list[list[str]] = []

    def check_header(header: list[str]) -> None:
        # Both Fiji and people write this header. Fiji counts from 1, so a frame 0 shows that a person did.
        if set(header) == {"Label", "X", "Y", "Frame"} and ("label" in aliases or "point" not in required):
            ambiguous_headers.append(header)
        else:
            _refuse_fiji(path, required, header)

    rows = read_table(path, required, optional, aliases, check, check_header)
    if ambiguous_headers and all(row.number("frame") for row in rows):
        _refuse_fiji(path, required, ambiguous_headers[0])
    if len(rows) > 2 and _is_sum_row(rows[-1], rows[:-1]):
        rows.pop()
    if not is_in_world(rows[0]):
        _refuse_normalised(rows)
    elif not or_world:
        remedy = "give the pixels as x and y or, if X and Y are pixels, delete the column Z"
        raise Endo4dError(path, "gives X, Y and Z alone, which are a place in space and not a pixel", remedy)
    return rows


def is_in_world(row: Row) -> bool:
    """Return whether the row's table gives only 3D positions: a third coordinate, and no second pair of x and y."""
    return "z" in row.cells and "X" not in row.cells


def _is_sum_row(last: Row, others: list[Row]) -> bool:
    """Return whether the last row is a spreadsheet's row of sums."""
    return last.text("point").casefold().rstrip(":") in ("total", "sum") and all(
        math.isclose(last.number(axis), sum(row.number(axis) for row in others if row.text(axis)), rel_tol=1e-3)
        for axis in "xy"
    )


def _refuse_normalised(rows: list[Row]) -> None:
    """Refuse coordinates that all lie within 0 to 1. Hidden points are ignored, since trackers put them anywhere."""
    seen = (row for row in rows if row.text("state").lower() in ("", "seen") and row.flag("visible"))
    coordinates = (row.number(axis) for row in seen for axis in "xy" if row.text(axis).lower() not in ("", "nan", "na"))
    if (first := next(coordinates, None)) is not None and 0 <= first <= 1 and all(0 <= c <= 1 for c in coordinates):
        cause = "all its x and y lie within 0 to 1, as shares of the image do"
        raise Endo4dError(rows[0].path, cause, "give pixels: multiply x by the image's width and y by its height")


def _refuse_fiji(path: Path, required: Sequence[str], header: list[str]) -> None:
    """Refuse a table from Fiji. It cannot be converted here, since most do not say whether their unit is the pixel."""
    if found := _identify_fiji_table(header):
        name, difference, conversion = found
        remedy = f"make a table of only {','.join(required)}, with x and y in pixels and {conversion}"
        raise Endo4dError(path, f"looks like a table from {name}, {difference}", remedy)


def _identify_fiji_table(header: list[str]) -> tuple[str, str, str] | None:
    """Return which of Fiji's tools writes this header, how its table differs, and how to get frames from it."""
    columns = set(header)
    if columns >= {"POSITION_X", "POSITION_Y"} or columns >= {"Spot ID", "Track ID"}:
        return "Fiji's TrackMate", "whose positions are in the image's own unit", "FRAME as it is, which counts from 0"
    if columns >= {"TID", "PID"} or ("MTrackJ" in columns and header[-2:] == ["Data", "File"]):
        return "Fiji's MTrackJ", "which gives times, or frames from 1", "frames that count from 0"
    if not columns >= {"X", "Y"}:
        return None
    if any(name.startswith("Slice n") for name in header):  # a degree sign follows, seldom in UTF-8
        return "Fiji's Manual Tracking", "which counts frames from 1", "the slice minus 1 as the frame"
    # Measure writes an unnamed column of row numbers, a label, its measures, and then X, Y, Ch, Slice and Frame.
    is_bare = not header[0] or columns <= {"Label", "X", "Y", "Ch", "Frame"} | _IMAGEJ_MEASURES
    has_frame = "Frame" in header[header.index("Y") :]
    if "Slice" in columns or len(columns & _IMAGEJ_MEASURES) > 1 or (is_bare and has_frame):
        return "Fiji's or ImageJ's Measure", "which counts frames from 1", "its Slice or Frame minus 1 as the frame"
    return None
