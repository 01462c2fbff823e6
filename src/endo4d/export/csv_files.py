"""Writes the results of `track` and `measure` as CSV files."""

from collections.abc import Iterator
from math import isnan
from pathlib import Path

import numpy as np

from endo4d.export.privacy import redact_names
from endo4d.export.track_file import format_name_cell, get_sidecar_path, get_track_columns
from endo4d.files import write_json, write_text
from endo4d.measurement.evidence import EVIDENCE, NEVER_SEEN
from endo4d.measurement.quantities import Measurement
from endo4d.measurement.tracking import Tracks


def write_tracks(tracks: Tracks, path: Path, run: Path) -> None:
    """Write the CSV file, and beside it a JSON file with the unit and the warnings, which do not name the `run`."""
    write_text(path, format_tracks(tracks))
    never = [
        name for name, first in zip(tracks.names, tracks.evidence[0], strict=True) if first == EVIDENCE[NEVER_SEEN]
    ]
    warnings = [redact_names(each, [run]) for each in tracks.warnings]
    about = {"unit": tracks.unit, "never_seen": never, "warnings": warnings}
    write_json(get_sidecar_path(path), about)


def write_measurement(measurement: Measurement, path: Path) -> None:
    """Write a measurement as a CSV file."""
    write_text(path, format_measurement(measurement))


def format_tracks(tracks: Tracks) -> Iterator[str]:
    """Yield the lines of the tracks' CSV file, header first."""
    errors = [each for each in (tracks.pixel_errors, tracks.position_errors) if each is not None]
    header, template = get_track_columns(bool(errors))
    if tracks.depth is not None:
        header, template, errors = header + ",depth", template + ",%.3f", [*errors, tracks.depth[..., None]]
    yield header + "\n"
    for index, name in enumerate(map(format_name_cell, tracks.names)):
        numbers = np.column_stack([tracks.frames, tracks.pixels[:, index], tracks.positions[:, index]]).T.tolist()
        bars = [column for each in errors for column in each[:, index].T.tolist()]
        for row in zip(*numbers, tracks.state[:, index], *bars, strict=True):
            yield name + template % row + "\n"


def format_measurement(measurement: Measurement) -> Iterator[str]:
    """Yield the lines of the CSV file, header first. Errors come last, so that no other column moves."""
    errors, unit = measurement.errors or {}, measurement.unit_cell
    header = [
        "name",
        "frame",
        "seconds",
        *measurement.columns,
        "unit",
        "evidence",
        *(f"{name}_error" for name in errors),
    ]
    yield ",".join(header) + "\n"
    seconds = (
        [""] * len(measurement.frames)
        if measurement.seconds is None
        else [f"{each:.4f}" for each in measurement.seconds]
    )
    for index, name in enumerate(map(format_name_cell, measurement.names)):
        values = [format_numbers(column[:, index], 6) for column in measurement.columns.values()]
        bars = [format_numbers(column[:, index], 3) for column in errors.values()]
        units, frames = [unit] * len(seconds), map(str, measurement.frames)
        for row in zip(frames, seconds, *values, units, measurement.evidence[:, index], *bars, strict=True):
            yield ",".join([name, *row]) + "\n"


def format_numbers(values: np.ndarray, digits: int) -> list[str]:
    """Return the values as cells with this many significant digits. NaN gives an empty cell."""
    return ["" if isnan(value) else f"{value:.{digits}g}" for value in values.tolist()]
