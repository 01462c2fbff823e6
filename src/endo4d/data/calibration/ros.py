"""ROS's camera_info: one record an eye, with the baseline in the right eye's projection, in metres."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from endo4d.data.calibration.parts import ANY_TERMS, MM_PER_METRE, in_stated_unit, is_fisheye, lens_of, rig_of, size_of
from endo4d.data.calibration.values import NamedValues
from endo4d.data.optics import Calibration
from endo4d.errors import Endo4dError

_EYES = "left", "right"


def matches(values: NamedValues) -> bool:
    """The keys of the YAML file, or of the message."""
    of_file = values.has("cameramatrix") and values.has("projectionmatrix") and values.has("rectificationmatrix")
    return of_file or has_both_eyes(values) or all(map(values.has, ("k", "p", "r", "distortionmodel")))


def has_both_eyes(values: NamedValues) -> bool:
    """Return whether one file holds a record for each eye, as a stereo pair's ost.txt does."""
    names = "cameramatrix", "rectificationmatrix", "projectionmatrix"
    return all(values.has(eye + name) for eye in _EYES for name in names)


def ros_calibration(
    subject: Path, left: Mapping[str, Any], right: Mapping[str, Any] | None, *, rectified: bool = False
) -> Calibration:
    """From each eye's camera_info, in the YAML file's keys. `rectified` is for images that ROS has rectified."""
    try:
        first = NamedValues(left)
        if right is None:
            return read(subject, first, rectified=rectified)
        return read_pair(subject, first, NamedValues(right), rectified=rectified)
    except (ValueError, TypeError) as error:
        raise Endo4dError(subject, f"has no usable camera_info ({error})", "give --calibration") from error


def read(path: Path, values: NamedValues, prefix: str = "", *, rectified: bool = False) -> Calibration:
    """Read the eye whose keys start with `prefix` or, without one, all that the file holds."""
    if not prefix and has_both_eyes(values):
        return read_pair(path, values, values, _EYES)
    matrix = values.needed((9,), prefix + "cameramatrix", prefix + "k")
    terms = values.numbers(ANY_TERMS, prefix + "distortioncoefficients", prefix + "d")
    if not matrix[0]:
        raise ValueError("its camera matrix is zero, as that of a camera that was never calibrated")
    lens, size = lens_of(matrix, terms, is_fisheye(values, prefix)), size_of(values, prefix)
    if rectified:
        lens = lens_of(_projection(values, prefix), None, False)
    x, y, width, height = (values.number("roi" + key) or 0 for key in ("xoffset", "yoffset", "width", "height"))
    if width and height and (width, height) != size:
        if rectified:
            raise ValueError("its images are both cropped and rectified")
        lens, size = replace(lens, cx=lens.cx - x, cy=lens.cy - y), (int(width), int(height))
    return Calibration(path, lens, size=size)


def read_pair(
    path: Path, left: NamedValues, right: NamedValues, prefixes: tuple[str, str] = ("", ""), *, rectified: bool = False
) -> Calibration:
    """Each eye's rectification turns it parallel to the other, which gives the rig."""
    eyes = list(zip((left, right), prefixes, strict=True))
    first, second = (read(path, *eye, rectified=rectified) for eye in eyes)
    if first.size != second.size:
        raise ValueError("its eyes have different image sizes")
    shift = offset(*eyes[1]) - offset(*eyes[0])
    if not shift.any():
        note = "the eyes were not calibrated as a pair (P has no baseline), so the left lens is used for both"
        return replace(first, notes=(note,))
    to_left, to_right = (
        np.eye(3) if rectified else values.needed((9,), prefix + "rectificationmatrix", prefix + "r").reshape(3, 3)
        for values, prefix in eyes
    )
    rig = rig_of(path, (first.left, second.left), to_right.T @ to_left, to_right.T @ shift, first.size)
    return replace(in_stated_unit(rig, right, MM_PER_METRE), keeps_left=True)


def offset(values: NamedValues, prefix: str = "") -> Float[np.ndarray, "3"]:
    """From the first rectified camera into this one: zero for a left or only eye."""
    projection = _projection(values, prefix)
    if not (projection[0, 0] and projection[1, 1]):
        return np.zeros(3)
    return np.array([projection[0, 3] / projection[0, 0], projection[1, 3] / projection[1, 1], 0])


def _projection(values: NamedValues, prefix: str) -> Float[np.ndarray, "3 4"]:
    return values.needed((12,), prefix + "projectionmatrix", prefix + "p").reshape(3, 4)
