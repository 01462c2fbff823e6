"""Read MATLAB's camera, fisheye and stereo parameters, as `jsonencode` writes them. MATLAB counts pixels from 1."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from endo4d.data.calibration.common import (
    apply_length_unit,
    is_fisheye,
    make_camera_matrix,
    make_image_size,
    make_lens,
    make_rig,
    read_image_size,
)
from endo4d.data.calibration.opencv import read_distortion
from endo4d.data.calibration.values import NamedValues
from endo4d.data.optics import Calibration, Lens, Size

_EYE_PREFIXES = "cameraparameters1", "cameraparameters2"
_INTRINSICS_KEYS = "k", "intrinsicmatrix", "focallength", "principalpoint", "skew"
"""MATLAB stores the same intrinsics under several of these keys."""
_CALIBRATOR_SETTING_KEYS = "estimateskew", "numradialdistortioncoefficients", "estimatetangentialdistortion"


def matches(values: NamedValues) -> bool:
    """Return whether the values are MATLAB's.

    Other tools also write a transposed `intrinsic_matrix` or a `radial_distortion`, but count pixels from 0. So only
    MATLAB's own spelling, without underscores, counts.
    """
    names = "intrinsicmatrix", "radialdistortion", "mappingcoefficients"
    matlab_keys = {name for name in names if values.has(name) and values.get_spelling(name).lower() == name}
    if values.has(*(_EYE_PREFIXES[1] + name for name in _INTRINSICS_KEYS)):
        return True
    is_transposed = "intrinsicmatrix" in matlab_keys and values.peek_numbers("intrinsicmatrix")[6:8].any()
    return bool(
        is_transposed
        or "mappingcoefficients" in matlab_keys
        or ("radialdistortion" in matlab_keys and values.has(*_INTRINSICS_KEYS))
    )


def read(path: Path, values: NamedValues) -> Calibration:
    """Read one camera or a stereo rig. Older releases use row vectors, so their matrices are OpenCV's transposed."""
    if not values.has(*(_EYE_PREFIXES[1] + name for name in _INTRINSICS_KEYS)):
        return Calibration(path, _read_lens(values, ""), size=_read_size(values, ""))
    if (rotation := values.get_numbers((9,), "rotationofcamera2")) is not None:
        rotation, translation = rotation.reshape(3, 3).T, values.require_numbers((3,), "translationofcamera2")
    elif (pose := values.get_numbers((16,), "posecamera2a")) is not None:
        rotation, translation = pose.reshape(4, 4)[:3, :3], pose.reshape(4, 4)[:3, 3]
    else:
        rotation, translation = (
            values.require_numbers((9,), "posecamera2r"),
            values.require_numbers((3,), "posecamera2translation"),
        )
    lenses = _read_lens(values, _EYE_PREFIXES[0]), _read_lens(values, _EYE_PREFIXES[1])
    return apply_length_unit(
        make_rig(path, lenses, rotation, translation, _read_size(values, _EYE_PREFIXES[0])), values
    )


def _read_lens(values: NamedValues, eye: str) -> Lens:
    """Read the lens whose keys start with `eye`, and shift its principal point to count from 0."""
    # MATLAB's fisheye is Scaramuzza's model: a polynomial, and the stretch matrix [[c, e], [d, 1]].
    if (terms := values.get_numbers((4,), eye + "mappingcoefficients")) is not None:
        (c, e, d, _), centre = (
            values.require_numbers((4,), "stretchmatrix"),
            values.require_numbers((2,), "distortioncenter"),
        )
        return Lens(terms[0], terms[0], centre[0] - 1, centre[1] - 1, (*terms, c, d, e), "omnidirectional")
    if (matrix := values.get_numbers((9,), eye + "k", eye + "intrinsicmatrix")) is None:
        matrix = make_camera_matrix(
            *values.require_numbers((2,), eye + "focallength"), *values.require_numbers((2,), eye + "principalpoint")
        )
        matrix[0, 1] = values.get_number(eye + "skew") or 0
    matrix, fisheye = matrix.reshape(3, 3), is_fisheye(values)
    lens = make_lens(matrix.T if np.any(matrix[2, :2]) else matrix, read_distortion(values, fisheye, (eye,)), fisheye)
    values.mark_used(*(eye + name for name in (*_INTRINSICS_KEYS, *_CALIBRATOR_SETTING_KEYS)))
    values.mark_group_used(eye + "intrinsics")
    return lens if lens.is_normalised else replace(lens, cx=lens.cx - 1, cy=lens.cy - 1)


def _read_size(values: NamedValues, eye: str) -> Size | None:
    """Return (width, height). MATLAB's ImageSize lists the height first."""
    size = values.get_numbers((2,), eye + "imagesize")
    return read_image_size(values) if size is None else make_image_size(size[1], size[0])
