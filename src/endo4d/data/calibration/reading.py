"""Which reader a calibration goes to, and what that reader left unused."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from endo4d.data.calibration import kalibr, matlab, omnidirectional, opencv, orbslam, ros, rows, stir
from endo4d.data.calibration.syntax import SYNTAX_ERRORS, content_of
from endo4d.data.calibration.values import NamedValues
from endo4d.data.numbering import child, visible_files
from endo4d.data.optics import Calibration
from endo4d.data.text import number_rows
from endo4d.errors import Endo4dError

SUFFIXES = (".yaml", ".yml", ".xml", ".ini", ".json", ".txt")
_FORMATS = {"ROS": ros, "Kalibr": kalibr, "ORB-SLAM": orbslam, "STIR": stir, "MATLAB": matlab, "C3VD": omnidirectional}
"""Each has `matches` and `read`. What none matches is read by OpenCV's names."""
_REMEDY = "give camera_matrix and distortion_coefficients or, for stereo, M1, D1, M2, D2, R and T"
_OTHER_EYE = {"left": "right", "right": "left"}


def read_calibration(path: Path, *, stereo: bool = True) -> Calibration:
    """Its suffix says how it is written, and its keys whose format it is.

    For `stereo` footage, one eye's ROS file brings the other's. A folder stands for its left.yaml.
    """
    path = child(path, "left.yaml", "left.yml") or path
    with _refusing(path):
        values = NamedValues(content_of(path))
        if path.suffix.lower() == ".txt" and (numbers := number_rows(path)):
            return _with_notes(rows.read(path, numbers, values), values)
        if stereo and ros.matches(values):
            return _both_eyes(path, values)
        found = _by_format(path, values)
    if stereo and not found.right and (other := _other_eye(path)):
        note = (
            f"{other.name} is not used, since only ROS's files say how the eyes lie; for mm, give one file with R and T"
        )
        return replace(found, notes=(*found.notes, note))
    return found


def from_mapping(path: Path, content: Any) -> Calibration:
    """From named values in any of the formats. Raises `ValueError` if they hold no camera."""
    return _by_format(path, NamedValues(content))


def _by_format(path: Path, values: NamedValues) -> Calibration:
    name = next((name for name, reader in _FORMATS.items() if reader.matches(values)), None)
    return replace(_with_notes(_FORMATS.get(name or "", opencv).read(path, values), values), format=name)


def _other_eye(path: Path) -> Path | None:
    name = path.name.lower()
    partner = re.sub("left|right", lambda side: _OTHER_EYE[side[0]], name)
    return next((file for file in visible_files(path.parent) if file.name.lower() == partner != name), None)


def _both_eyes(path: Path, values: NamedValues) -> Calibration:
    if (other := _other_eye(path)) is None:
        remedy = "put both eyes' files in one folder, as left.yaml and right.yaml"
        if ros.offset(values).any():
            raise Endo4dError(path, "is the right eye's half of a ROS calibration", remedy)
        alone = _by_format(path, values)
        return replace(alone, notes=(*alone.notes, f"it is for one eye, and is used for both; for mm, {remedy}"))
    with _refusing(other):
        others = NamedValues(content_of(other))
        ros.read(other, others), ros.offset(others)
    is_left = re.findall("left|right", path.name.lower())[-1] == "left"
    rig = ros.read_pair(path, *((values, others) if is_left else (others, values)))
    return replace(_with_notes(rig, values, others), format=f"ROS, with {other.name}")


def _with_notes(found: Calibration, *files: NamedValues) -> Calibration:
    notes = list(found.notes)
    if unused := [key for values in files for key in values.unused()]:
        keys = ", ".join(key[:60] for key in unused[:8]) + (", ..." if len(unused) > 8 else "")
        notes.append(
            f"not used, though it may describe the lens: {keys}; docs/calibration.md has the keys that are read"
        )
    if found.right and found.left.is_pinhole != found.right.is_pinhole:
        notes.append(f"only its {'right' if found.left.is_pinhole else 'left'} eye has any distortion")
    return replace(found, notes=tuple(notes))


@contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except SYNTAX_ERRORS as error:
        cause = f"cannot be read as a calibration ({' '.join(str(error).split())[:200]})"
        raise Endo4dError(path, cause, _REMEDY) from error
