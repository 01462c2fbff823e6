"""The columns of a file of tracks, and one that grows as frames arrive."""

import csv
import json
from collections.abc import Mapping, Sequence
from functools import cache
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from endo4d.data.table import as_text
from endo4d.estimate.tracks.states import SEEN, STATES
from endo4d.export.privacy import without_names
from endo4d.files import atomically

if TYPE_CHECKING:  # `track` does not wait for the live tracker
    from endo4d.pipeline.live.answer import LiveFrame


def about_path(path: Path) -> Path:
    """The columns are fixed, so the unit and the points that no frame shows go in this file beside it."""
    return path.with_suffix(".about.json")


def track_columns(errors: bool) -> tuple[str, str]:
    """The header, and the template of a row after its name. Errors come last, so that no other column moves."""
    header, template = "point,frame,x,y,X,Y,Z,state", ",%d,%.3f,%.3f,%.8g,%.8g,%.8g,%s"
    return (
        (header + ",x_error,y_error,X_error,Y_error,Z_error", template + ",%.3g" * 5) if errors else (header, template)
    )


def name_cell(name: str) -> str:
    """Quoted if any usual separator is in it, since a spreadsheet may split at another than ours; and if it
    could be taken for a comment."""
    quoting = csv.QUOTE_ALL if set(name) & set(";\t|") or name.startswith("#") else csv.QUOTE_MINIMAL
    csv.writer(line := StringIO(), quoting=quoting).writerow([as_text(name)])  # type: ignore[arg-type]
    return line.getvalue().removesuffix("\r\n")


class GrowingTracks:
    """Each frame's rows go to the system in one write, so a reader or a kill finds whole frames.

    A write that fails part-way, as on a full disk, is taken back.
    """

    def __init__(self, path: Path, errors: bool, names: Sequence[object] = ()) -> None:
        """`names` are the paths of the inputs, which are kept out of the warnings that are saved."""
        self._path, self._errors, (header, self._template) = path, errors, track_columns(errors)
        self._file, self._names = path.open("xb", buffering=0), names
        self._cell = cache(name_cell)
        self._points, self._never_seen = set[str](), dict[str, None]()
        self._about: Mapping[str, object] = {}
        self._write(header + "\n")

    def add(self, answer: "LiveFrame", warnings: list[str]) -> None:
        columns = [*answer.pixels.T.tolist(), *answer.positions.T.tolist(), answer.state.tolist()]
        if self._errors:
            columns += [*answer.pixel_errors.T.tolist(), *answer.position_errors.T.tolist()]
        row = "%s" + self._template.replace("%d", str(answer.frame)) + "\n"
        self._write("".join([row % values for values in zip(map(self._cell, answer.names), *columns, strict=True)]))
        self._never_seen |= dict.fromkeys(name for name in answer.names if name not in self._points)
        self._points.update(answer.names)
        for index in np.flatnonzero(answer.state == STATES[SEEN]) if self._never_seen else ():
            self._never_seen.pop(answer.names[index], None)
        never = list(self._never_seen)
        if self._about != (about := {"unit": answer.unit, "never_seen": never, "warnings": warnings[:]}):
            self._about = about
            with atomically(about_path(self._path), sync=False) as partial:
                shown = about | {"warnings": [without_names(each, self._names) for each in warnings]}
                partial.write_text(json.dumps(shown, indent=1) + "\n", "utf-8")

    def close(self) -> None:
        self._file.close()

    def _write(self, text: str) -> None:
        whole, left = self._file.tell(), memoryview(text.encode())
        try:
            while left:
                left = left[self._file.write(left) :]
        except BaseException:
            self._file.truncate(whole)
            raise
