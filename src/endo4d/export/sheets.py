"""Tracks and measurements as CSV."""

import json
from collections.abc import Iterator
from math import isnan
from pathlib import Path

import numpy as np

from endo4d.export.privacy import without_names
from endo4d.export.track_file import about_path, name_cell, track_columns
from endo4d.files import atomically
from endo4d.measurement.evidence import EVIDENCE, NEVER
from endo4d.measurement.quantities import Measurement
from endo4d.measurement.tracking import Tracks


def write_tracks(tracks: Tracks, path: Path, run: Path) -> None:
    """Write the CSV file, and the one at its `about_path`, which does not name the `run`."""
    write_lines(path, track_lines(tracks))
    never = [name for name, first in zip(tracks.names, tracks.evidence[0], strict=True) if first == EVIDENCE[NEVER]]
    warnings = [without_names(each, [run]) for each in tracks.warnings]
    about = {"unit": tracks.unit, "never_seen": never, "warnings": warnings}
    write_lines(about_path(path), iter([json.dumps(about, indent=1), "\n"]))


def write_measurement(found: Measurement, path: Path) -> None:
    """As a CSV file."""
    write_lines(path, measurement_lines(found))


def track_lines(tracks: Tracks) -> Iterator[str]:
    """The CSV file, header first."""
    errors = [each for each in (tracks.pixel_errors, tracks.position_errors) if each is not None]
    header, template = track_columns(bool(errors))
    if tracks.depth is not None:
        header, template, errors = header + ",depth", template + ",%.3f", [*errors, tracks.depth[..., None]]
    yield header + "\n"
    for index, name in enumerate(map(name_cell, tracks.names)):
        numbers = np.column_stack([tracks.frames, tracks.pixels[:, index], tracks.positions[:, index]]).T.tolist()
        bars = [column for each in errors for column in each[:, index].T.tolist()]
        for row in zip(*numbers, tracks.state[:, index], *bars, strict=True):
            yield name + template % row + "\n"


def measurement_lines(found: Measurement) -> Iterator[str]:
    """The CSV file, header first. Errors come last, so that no other column moves."""
    errors, unit = found.errors or {}, found.unit_cell
    header = ["name", "frame", "seconds", *found.columns, "unit", "evidence", *(f"{name}_error" for name in errors)]
    yield ",".join(header) + "\n"
    seconds = [""] * len(found.frames) if found.seconds is None else [f"{each:.4f}" for each in found.seconds]
    for index, name in enumerate(map(name_cell, found.names)):
        values = [number_cells(column[:, index], 6) for column in found.columns.values()]
        bars = [number_cells(column[:, index], 3) for column in errors.values()]
        units, frames = [unit] * len(seconds), map(str, found.frames)
        for row in zip(frames, seconds, *values, units, found.evidence[:, index], *bars, strict=True):
            yield ",".join([name, *row]) + "\n"


def number_cells(values: np.ndarray, digits: int) -> list[str]:
    """Return the cells of these values. NaN is an empty one."""
    return ["" if isnan(value) else f"{value:.{digits}g}" for value in values.tolist()]


def write_lines(path: Path, lines: Iterator[str]) -> None:
    """Write a text file whole, or not at all."""
    with atomically(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        file.writelines(lines)
