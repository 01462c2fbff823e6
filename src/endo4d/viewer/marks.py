"""A tab's points and what they measure, apart from any browser.

They are kept as a point file has them, so the page, `track` and `measure` agree, and a new model takes them over.
"""

from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from string import ascii_uppercase
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from endo4d.errors import Endo4dError
from endo4d.export.track_file import name_cell
from endo4d.measurement.points import Points
from endo4d.measurement.quantities import Measurement, measure_tracked
from endo4d.measurement.tracking import TrackedPoints
from endo4d.runs.fitted import FittedRun

Measure = Literal["distance", "region"]
MAX_MARKS = 200
_LEAST = {"distance": 2, "region": 3}  # points in a group


class Mark(NamedTuple):
    name: str
    frame: float
    x: float
    y: float
    group: str


class Marks:
    def __init__(self) -> None:
        self.rows: tuple[Mark, ...] = ()
        self._starts_a_group = False

    def add(self, frame: float, pixel: Float[np.ndarray, "2"], what: Measure) -> None:
        """To the last group."""
        _refuse_past_limit("The page", len(self.rows) + 1)
        names, groups = {row.name for row in self.rows}, {row.group for row in self.rows}
        name = next(each for each in chain(ascii_uppercase, map("P{}".format, count(27))) if each not in names)
        if self.rows and not self._starts_a_group:
            group = self.rows[-1].group
        elif self.rows or what == "region":
            stem = "region" if what == "region" else "group"
            group = next(each for number in count(len(groups) + 1) if (each := f"{stem} {number}") not in groups)
        else:
            group = ""
        x, y = pixel.round(2).tolist()
        self.rows, self._starts_a_group = (*self.rows, Mark(name, float(frame), x, y, group)), False

    def start_group(self) -> None:
        self._starts_a_group = True

    def undo(self) -> None:
        self.rows, self._starts_a_group = self.rows[:-1], False

    def clear(self) -> None:
        self.rows = ()

    def load(self, name: str, content: bytes, run: FittedRun) -> None:
        """A point file, in the place of the present points. Those stay if it is refused."""
        with TemporaryDirectory() as folder:
            (path := Path(folder, "points.csv")).write_bytes(content)
            try:
                points = replace(Points.read(path), subject=name)
            except Endo4dError as error:
                raise Endo4dError(name, *error.args[1:]) from error
        _refuse_past_limit(name, len(points.names))
        points.check(run)
        columns = points.names, points.frames.tolist(), *points.pixels.T.tolist(), points.groups
        self.rows, self._starts_a_group = tuple(Mark(*row) for row in zip(*columns, strict=True)), True

    def file(self) -> str:
        """For `--points`. A number starts each row, since a name such as "# 1" would make it a comment."""
        lines = [
            f"{frame:.10g},{x},{y},{name_cell(name)},{group and name_cell(group)}"
            for name, frame, x, y, group in self.rows
        ]
        return "\n".join(["frame,x,y,point,group", *lines, ""])

    def points(self) -> Points:
        names, frames, xs, ys, groups = zip(*self.rows, strict=True)
        return replace(Points.of(np.column_stack([xs, ys]), frames, names, groups), subject="Points")


def are_regions(points: Points) -> bool:
    """Whether each is in a named group with enough corners."""
    return all(name and len(members) >= _LEAST["region"] for name, members in points.grouped().items())


def measured(tracked: TrackedPoints, what: Measure, reference: float | None) -> Measurement | None:
    """None while the last group is still being clicked."""
    if len(tracked.points.grouped()[tracked.points.groups[-1]]) < _LEAST[what]:
        return None
    return measure_tracked(tracked, what, reference, errors=tracked.uncertainty.is_known)


def _refuse_past_limit(subject: str, points: int) -> None:
    if points > MAX_MARKS:
        cause = f"would show {points:,} points, and the viewer's limit is {MAX_MARKS}"
        raise Endo4dError(subject, cause, "use `endo4d track` or `endo4d measure` for more")
