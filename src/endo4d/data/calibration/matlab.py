"""MATLAB's camera, fisheye and stereo parameters, as jsonencode writes them. Pixels count from 1."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from endo4d.data.calibration.opencv import distortion
from endo4d.data.calibration.parts import (
    checked_size,
    in_stated_unit,
    is_fisheye,
    lens_of,
    pinhole_matrix,
    rig_of,
    size_of,
)
from endo4d.data.calibration.values import NamedValues
from endo4d.data.optics import Calibration, Lens, Size

_EYES = "cameraparameters1", "cameraparameters2"
_REPEATS = "k", "intrinsicmatrix", "focallength", "principalpoint", "skew"
_SETTINGS = "estimateskew", "numradialdistortioncoefficients", "estimatetangentialdistortion"


def matches(values: NamedValues) -> bool:
    """Others also write an `intrinsic_matrix` by columns, or a `radial_distortion`, but count pixels from 0."""
    names = "intrinsicmatrix", "radialdistortion", "mappingcoefficients"
    own = {name for name in names if values.has(name) and values.spelling(name).lower() == name}
    if values.has(*(_EYES[1] + name for name in _REPEATS)):
        return True
    is_transposed = "intrinsicmatrix" in own and values.peek("intrinsicmatrix")[6:8].any()
    return bool(is_transposed or "mappingcoefficients" in own or ("radialdistortion" in own and values.has(*_REPEATS)))


def read(path: Path, values: NamedValues) -> Calibration:
    """Older releases multiply rows by matrices, so theirs are the transposes of OpenCV's."""
    if not values.has(*(_EYES[1] + name for name in _REPEATS)):
        return Calibration(path, _lens(values, ""), size=_size(values, ""))
    if (rotation := values.numbers((9,), "rotationofcamera2")) is not None:
        rotation, translation = rotation.reshape(3, 3).T, values.needed((3,), "translationofcamera2")
    elif (pose := values.numbers((16,), "posecamera2a")) is not None:
        rotation, translation = pose.reshape(4, 4)[:3, :3], pose.reshape(4, 4)[:3, 3]
    else:
        rotation, translation = values.needed((9,), "posecamera2r"), values.needed((3,), "posecamera2translation")
    lenses = _lens(values, _EYES[0]), _lens(values, _EYES[1])
    return in_stated_unit(rig_of(path, lenses, rotation, translation, _size(values, _EYES[0])), values)


def _lens(values: NamedValues, eye: str) -> Lens:
    if (terms := values.numbers((4,), eye + "mappingcoefficients")) is not None:
        (c, e, d, _), centre = values.needed((4,), "stretchmatrix"), values.needed((2,), "distortioncenter")
        return Lens(terms[0], terms[0], centre[0] - 1, centre[1] - 1, (*terms, c, d, e), "omnidirectional")
    if (matrix := values.numbers((9,), eye + "k", eye + "intrinsicmatrix")) is None:
        matrix = pinhole_matrix(*values.needed((2,), eye + "focallength"), *values.needed((2,), eye + "principalpoint"))
        matrix[0, 1] = values.number(eye + "skew") or 0
    matrix, fisheye = matrix.reshape(3, 3), is_fisheye(values)
    lens = lens_of(matrix.T if np.any(matrix[2, :2]) else matrix, distortion(values, fisheye, (eye,)), fisheye)
    values.skip(*(eye + name for name in (*_REPEATS, *_SETTINGS)))
    values.skip_group(eye + "intrinsics")
    return lens if lens.is_normalised else replace(lens, cx=lens.cx - 1, cy=lens.cy - 1)


def _size(values: NamedValues, eye: str) -> Size | None:
    size = values.numbers((2,), eye + "imagesize")
    return size_of(values) if size is None else checked_size(size[1], size[0])
