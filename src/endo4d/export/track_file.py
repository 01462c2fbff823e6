"""The CSV format of tracks, which `track` and `live` share, and the writer that `live` appends to frame by frame."""

import csv
from collections.abc import Mapping, Sequence
from functools import cache
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from endo4d.data.table import escape_formula
from endo4d.estimate.tracks.states import SEEN, STATES
from endo4d.export.privacy import redact_names
from endo4d.files import write_json

if TYPE_CHECKING:  # `track` does not wait for the live tracker
    from endo4d.pipeline.live.answer import LiveFrame


def get_sidecar_path(path: Path) -> Path:
    """Return the path of the JSON file beside a CSV file of tracks.

    The columns are fixed, so the unit, the warnings and the points that no frame shows go there.
    """
    return path.with_suffix(".about.json")


def get_track_columns(errors: bool) -> tuple[str, str]:
    """Return the header, and the template of a row after its name. Errors come last, so that no other column moves."""
    header, template = "point,frame,x,y,X,Y,Z,state", ",%d,%.3f,%.3f,%.8g,%.8g,%.8g,%s"
    return (
        (header + ",x_error,y_error,X_error,Y_error,Z_error", template + ",%.3g" * 5) if errors else (header, template)
    )


def format_name_cell(name: str) -> str:
    """Return a point's name as a CSV cell.

    It is quoted if it holds any usual separator, since a spreadsheet may split at another than the comma, and if it
    could be taken for a comment.
    """
    quoting = csv.QUOTE_ALL if set(name) & set(";\t|") or name.startswith("#") else csv.QUOTE_MINIMAL
    csv.writer(line := StringIO(), quoting=quoting).writerow([escape_formula(name)])  # type: ignore[arg-type]
    return line.getvalue().removesuffix("\r\n")


class GrowingTracks:
    """A CSV file of tracks that grows as frames arrive.

    Each frame's rows go to the system in one write, so a reader or a kill finds whole frames. A write that fails
    part-way, as on a full disk, is undone.
    """

    def __init__(self, path: Path, errors: bool, names: Sequence[object] = ()) -> None:
        """`names` are the paths of the inputs, which are kept out of the warnings that are saved."""
        self._path, self._errors, (header, self._template) = path, errors, get_track_columns(errors)
        self._file, self._names = path.open("xb", buffering=0), names
        self._cell = cache(format_name_cell)
        self._points, self._never_seen = set[str](), dict[str, None]()
        self._about: Mapping[str, object] = {}
        self._write(header + "\n")

    def add(self, answer: "LiveFrame", warnings: list[str]) -> None:
        """Append one frame's rows, and rewrite the JSON file beside them if its content has changed."""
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
            redacted = about | {"warnings": [redact_names(each, self._names) for each in warnings]}
            write_json(get_sidecar_path(self._path), redacted, sync=False)

    def close(self) -> None:
        self._file.close()

    def _write(self, text: str) -> None:
        size_before, remaining = self._file.tell(), memoryview(text.encode())
        try:
            while remaining:
                remaining = remaining[self._file.write(remaining) :]
        except BaseException:
            self._file.truncate(size_before)
            raise
