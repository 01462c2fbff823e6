"""Read ROS's camera_info, from a file or a bag's message.

There is one record for each eye. The baseline is in the right eye's projection matrix, in metres.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from endo4d.data.calibration.common import (
    MM_PER_METRE,
    TERM_COUNTS,
    apply_length_unit,
    is_fisheye,
    make_lens,
    make_rig,
    read_image_size,
)
from endo4d.data.calibration.values import NamedValues
from endo4d.data.optics import Calibration
from endo4d.errors import Endo4dError

_EYES = "left", "right"


def matches(values: NamedValues) -> bool:
    """Return whether the values have the keys of ROS's YAML file or of its CameraInfo message."""
    has_file_keys = values.has("cameramatrix") and values.has("projectionmatrix") and values.has("rectificationmatrix")
    return has_file_keys or has_both_eyes(values) or all(map(values.has, ("k", "p", "r", "distortionmodel")))


def has_both_eyes(values: NamedValues) -> bool:
    """Return whether one file holds a record for each eye, as a stereo pair's ost.txt does."""
    names = "cameramatrix", "rectificationmatrix", "projectionmatrix"
    return all(values.has(eye + name) for eye in _EYES for name in names)


def read_camera_info(
    subject: Path, left: Mapping[str, Any], right: Mapping[str, Any] | None, *, rectified: bool = False
) -> Calibration:
    """Read a calibration from each eye's camera_info, given under the keys of ROS's YAML file.

    `rectified` is for images that ROS has already rectified. `subject` is the path that errors name.
    """
    try:
        first = NamedValues(left)
        if right is None:
            return read(subject, first, rectified=rectified)
        return read_pair(subject, first, NamedValues(right), rectified=rectified)
    except (ValueError, TypeError) as error:
        raise Endo4dError(subject, f"has no usable camera_info ({error})", "give --calibration") from error


def read(path: Path, values: NamedValues, prefix: str = "", *, rectified: bool = False) -> Calibration:
    """Read the eye whose keys start with `prefix` or, without a prefix, every eye that the file holds."""
    if not prefix and has_both_eyes(values):
        return read_pair(path, values, values, _EYES)
    matrix = values.require_numbers((9,), prefix + "cameramatrix", prefix + "k")
    terms = values.get_numbers(TERM_COUNTS, prefix + "distortioncoefficients", prefix + "d")
    if not matrix[0]:
        raise ValueError("its camera matrix is zero, as that of a camera that was never calibrated")
    lens, size = make_lens(matrix, terms, is_fisheye(values, prefix)), read_image_size(values, prefix)
    if rectified:
        lens = make_lens(_read_projection(values, prefix), None, False)
    x, y, width, height = (values.get_number("roi" + key) or 0 for key in ("xoffset", "yoffset", "width", "height"))
    if width and height and (width, height) != size:
        if rectified:
            raise ValueError("its images are both cropped and rectified")
        lens, size = replace(lens, cx=lens.cx - x, cy=lens.cy - y), (int(width), int(height))
    return Calibration(path, lens, size=size)


def read_pair(
    path: Path, left: NamedValues, right: NamedValues, prefixes: tuple[str, str] = ("", ""), *, rectified: bool = False
) -> Calibration:
    """Read a stereo rig from two records.

    Each eye's rectification matrix rotates it parallel to the other, so the two matrices give the relative rotation.
    """
    eyes = list(zip((left, right), prefixes, strict=True))
    first, second = (read(path, *eye, rectified=rectified) for eye in eyes)
    if first.size != second.size:
        raise ValueError("its eyes have different image sizes")
    translation = read_rectified_translation(*eyes[1]) - read_rectified_translation(*eyes[0])
    if not translation.any():
        note = "the eyes were not calibrated as a pair (P has no baseline), so the left lens is used for both"
        return replace(first, notes=(note,))
    rectify_left, rectify_right = (
        np.eye(3)
        if rectified
        else values.require_numbers((9,), prefix + "rectificationmatrix", prefix + "r").reshape(3, 3)
        for values, prefix in eyes
    )
    rig = make_rig(
        path, (first.left, second.left), rectify_right.T @ rectify_left, rectify_right.T @ translation, first.size
    )
    return replace(apply_length_unit(rig, right, MM_PER_METRE), keeps_left=True)


def read_rectified_translation(values: NamedValues, prefix: str = "") -> Float[np.ndarray, "3"]:
    """Return the translation from the first rectified camera into this one, which is zero for a left or only eye."""
    projection = _read_projection(values, prefix)
    if not (projection[0, 0] and projection[1, 1]):
        return np.zeros(3)
    return np.array([projection[0, 3] / projection[0, 0], projection[1, 3] / projection[1, 1], 0])


def _read_projection(values: NamedValues, prefix: str) -> Float[np.ndarray, "3 4"]:
    return values.require_numbers((12,), prefix + "projectionmatrix", prefix + "p").reshape(3, 4)
