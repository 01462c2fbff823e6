"""The points that a user marked in one tab, and their clicks on wrong tool masks, with undo.

Both are kept as the rows of their CSV files, so that the page and the commands agree, and so that they stay valid when
a new model is shown. Nothing here talks to a browser; `Session` does.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path
from string import ascii_uppercase
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from endo4d.errors import Endo4dError
from endo4d.estimate.masks.prompts import read_click_rows
from endo4d.export.track_file import format_name_cell
from endo4d.measurement.points import Points
from endo4d.runs.fitted import FittedRun
from endo4d.viewer.messages import Measure
from endo4d.viewer.options import VIEWER

MAX_MARKS = 200
_MIN_GROUP_POINTS = {"distance": 2, "length": 2, "region": 3}
_GROUP_PREFIXES: dict[Measure, str] = {"distance": "group", "length": "line", "region": "region"}


class Mark(NamedTuple):
    """A row of a point file. A further row with the same name is a correction."""

    name: str
    frame: float
    x: float
    y: float
    group: str
    is_seen: bool = True


class MaskClick(NamedTuple):
    """A click that marks a pixel as tool or as tissue. It is a row of a file for `--tool-points`."""

    name: str
    frame: int
    x: float
    y: float
    is_tool: bool


@dataclass(frozen=True)
class MarkState:
    """One step of a tab's undo history."""

    rows: tuple[Mark, ...] = ()
    clicks: tuple[MaskClick, ...] = ()
    starts_a_group: bool = False
    """Whether the next point starts a new group."""
    tracks: frozenset[str] = frozenset()
    """The names of points that were loaded as whole tracks, and have not been moved since."""


class Marks:
    """A tab's points and mask clicks. Every change can be undone."""

    def __init__(self, rows: Sequence[Mark] = (), clicks: Sequence[MaskClick] = ()) -> None:
        self._history = [MarkState(tuple(rows), tuple(clicks), starts_a_group=True)]

    @property
    def now(self) -> MarkState:
        """The current state."""
        return self._history[-1]

    @property
    def can_undo(self) -> bool:
        """Whether there is a change to undo."""
        return len(self._history) > 1

    def add(self, frame: float, pixels: Float[np.ndarray, "n 2"], what: Measure, *, is_whole: bool = False) -> None:
        """Add points to the last group or, if `is_whole` says that they are a whole line or region, as a new group."""
        rows = self.now.rows
        names, groups = {row.name for row in rows}, {row.group for row in rows}
        if len(names) + len(pixels) > MAX_MARKS:
            cause = f"would show {len(names) + len(pixels):,} points, and the viewer's limit is {MAX_MARKS}"
            raise Endo4dError("The page", cause, "use `endo4d track` or `endo4d measure` for more")
        if rows and not (self.now.starts_a_group or is_whole):
            group = list({row.name: row.group for row in rows}.values())[-1]
        elif rows or what != "distance":
            group = next(each for k in count(len(groups) + 1) if (each := f"{_GROUP_PREFIXES[what]} {k}") not in groups)
        else:
            group = ""
        candidates = (
            (f"{group}.{k}" for k in count(1)) if is_whole else chain(ascii_uppercase, map("P{}".format, count(27)))
        )
        free = (name for name in candidates if name not in names)
        new = [Mark(next(free), float(frame), x, y, group) for x, y in pixels.round(2).tolist()]
        self._change(rows=(*rows, *new), starts_a_group=is_whole)

    def move(self, name: str, frame: float, pixel: Float[np.ndarray, "2"]) -> None:
        """Put a point at this pixel in this frame. A loaded track loses its later rows, which have slipped too."""
        rows, (x, y) = self.now.rows, pixel.round(2).tolist()
        if not (rows_by_frame := {row.frame: row for row in rows if row.name == name}):
            return
        moved = Mark(name, float(frame), x, y, next(iter(rows_by_frame.values())).group)
        kept = [row for row in rows if not (row.name == name and name in self.now.tracks and row.frame > frame)]
        rows = (
            tuple(moved if row is rows_by_frame[frame] else row for row in kept)
            if frame in rows_by_frame
            else (*kept, moved)
        )
        self._change(rows=rows, tracks=self.now.tracks - {name})

    def remove(self, name: str) -> None:
        """Remove a point, with all its corrections."""
        self._change(rows=tuple(row for row in self.now.rows if row.name != name))

    def add_click(self, frame: int, pixel: Float[np.ndarray, "2"], *, is_tool: bool) -> None:
        """Add a click that marks this pixel as tool or as tissue."""
        clicks, (x, y) = self.now.clicks, pixel.round(2).tolist()
        names = (f"{'tool' if is_tool else 'tissue'} {number}" for number in count(1))
        name = next(name for name in names if all(name != click.name for click in clicks))
        self._change(clicks=(*clicks, MaskClick(name, frame, x, y, is_tool)))

    def remove_click(self, name: str) -> None:
        """Remove the mask click with this name."""
        self._change(clicks=tuple(click for click in self.now.clicks if click.name != name))

    def start_group(self) -> None:
        """Make the next point start a new group. This is not a step of the undo history."""
        self._history[-1] = replace(self.now, starts_a_group=True)

    def undo(self) -> None:
        """Go back one change, if there is any."""
        self._history = self._history[:-1] or self._history

    def clear(self) -> None:
        """Remove all points and mask clicks."""
        self._change(rows=(), clicks=())

    def load(self, name: str, content: bytes, run: FittedRun) -> None:
        """Replace the points with those of an uploaded file of points or tracks. If it is refused, they stay."""
        points = _read_points(name, content)
        if points.world_positions is not None:
            raise Endo4dError(name, "has points beneath the surface", "give those to `track`, `measure` or an overlay")
        points.check(run)
        columns = points.names, points.frames.tolist(), *points.pixels.T.tolist(), points.groups
        rows = [Mark(*row) for row in zip(*columns, strict=True)]
        if later := points.later_rows:
            parts = later.points.tolist(), later.frames.tolist(), later.pixels.tolist(), later.seen.tolist()
            rows += [
                Mark(points.names[index], frame, x, y, points.groups[index], is_seen)
                for index, frame, (x, y), is_seen in zip(*parts, strict=True)
            ]
        counts = Counter(row.name for row in rows)
        tracks = frozenset(
            name for name, count in counts.items() if count > min(VIEWER.picking.max_manual_rows, len(run.frames) - 1)
        )
        self._change(rows=tuple(rows), starts_a_group=True, tracks=tracks)

    def _change(self, **changes: object) -> None:
        state = replace(self.now, **changes)  # type: ignore[arg-type]
        # A new point may take a removed track's name, and must not pass for a track.
        state = replace(state, tracks=state.tracks & {row.name for row in state.rows})
        if state != self.now:
            self._history.append(state)


def format_points(rows: Sequence[Mark]) -> str:
    """Return the text of a file for `--points`.

    The frame comes first, since a name like "# 1" would start a comment.
    """
    has_states = not all(row.is_seen for row in rows)
    lines = [
        f"{frame:.10g},{x},{y},{format_name_cell(name)},{group and format_name_cell(group)}"
        + has_states * (",seen" if is_seen else ",hidden")
        for name, frame, x, y, group, is_seen in rows
    ]
    return "\n".join(["frame,x,y,point,group" + has_states * ",state", *lines, ""])


def format_clicks(clicks: Iterable[MaskClick]) -> str:
    """Return the text of a file for `--tool-points`."""
    lines = (f"{frame},{x},{y},{is_tool:d},{format_name_cell(name)}\n" for name, frame, x, y, is_tool in clicks)
    return "".join(["frame,x,y,on,tool\n", *lines])


def read_earlier_clicks(run: FittedRun) -> list[MaskClick]:
    """Return the mask clicks that the run was fitted with, if their file still exists, for a new file to keep."""
    with suppress(Endo4dError, OSError):
        path = run.record.read_options.tool_points
        return [
            MaskClick(
                row.text("tool") or f"line {row.line}",
                row.integer("frame"),
                row.number("x"),
                row.number("y"),
                row.flag("on"),
            )
            for row in (read_click_rows(Path(path)) if path else ())
        ]
    return []


def choose_measures(points: Points, what: Measure) -> dict[str, Measure]:
    """Return what to measure for each group that has enough points. A group named as a line or region stays one."""
    chosen: dict[str, Measure] = {}
    for name, members in points.members_by_group().items():
        named_kinds = [
            kind
            for kind, prefix in _GROUP_PREFIXES.items()
            if kind != "distance" and re.fullmatch(rf"{prefix} \d+", name)
        ]
        kind = named_kinds[0] if named_kinds else what if len(members) >= _MIN_GROUP_POINTS[what] else "distance"
        chosen |= {name: kind} if len(members) >= _MIN_GROUP_POINTS[kind] else {}
    return chosen


def to_points(rows: Sequence[Mark]) -> Points:
    """Return the points as the commands read them from the saved file."""
    return _read_points("Points", format_points(rows).encode())


def guess_measure(rows: Sequence[Mark]) -> Measure:
    """Return "region" if all of a file's groups are named and have three points or more, and else "distance"."""
    groups = to_points(rows).members_by_group()
    return "region" if all(name and len(members) > 2 for name, members in groups.items()) else "distance"


def _read_points(name: str, content: bytes) -> Points:
    with TemporaryDirectory() as folder:
        (path := Path(folder, "points.csv")).write_bytes(content)
        try:
            return replace(Points.read(path, MAX_MARKS, with_corrections=True), subject=name)
        except Endo4dError as error:
            raise Endo4dError(name, *error.args[1:]) from error
