"""ORB-SLAM's settings: flat keys such as Camera.fx, in metres."""

from pathlib import Path

import numpy as np

from endo4d.data.calibration import ros
from endo4d.data.calibration.parts import (
    MM_PER_METRE,
    in_stated_unit,
    is_fisheye,
    lens_of,
    listed_terms,
    pinhole_matrix,
    rig_of,
    size_of,
)
from endo4d.data.calibration.values import NamedValues
from endo4d.data.optics import Calibration, Lens

_INTRINSICS = "fx", "fy", "cx", "cy"


def matches(values: NamedValues) -> bool:
    """By the dot in its keys."""
    return any(values.has(name) and "." in values.spelling(name) for name in ("camerafx", "camera1fx"))


def read(path: Path, values: NamedValues) -> Calibration:
    """One camera; two, with the pose between them; or a rectified pair, with its baseline."""
    if values.has("leftk"):  # Camera.* are then of the images after rectification
        values.skip(*("camera" + name for name in _INTRINSICS))
        is_fisheye(values)
        return ros.read_pair(path, values, values, ("left", "right"))
    left, size = _lens(values, "camera1" if values.has("camera1fx") else "camera"), size_of(values, "camera")
    if (pose := values.numbers((12, 16), "stereotc1c2", "tlr")) is not None:
        rotation, position = pose.reshape(-1, 4)[:3, :3].T, pose.reshape(-1, 4)[:3, 3]
        rig = rig_of(path, (left, _lens(values, "camera2")), rotation, -rotation @ position, size)
    elif baseline := values.number("stereob") or (values.number("camerabf") or 0) / (left.fx or 1):
        right = _lens(values, "camera2") if values.has("camera2fx") else left
        rig = rig_of(path, (left, right), np.eye(3), np.array([-baseline, 0, 0]), size)
    else:
        return Calibration(path, left, size=size)
    return in_stated_unit(rig, values, MM_PER_METRE)


def _lens(values: NamedValues, camera: str) -> Lens:
    fisheye = is_fisheye(values)
    matrix = pinhole_matrix(*(values.needed((1,), camera + name)[0] for name in _INTRINSICS))
    return lens_of(matrix, listed_terms(values, (camera,), fisheye), fisheye)
