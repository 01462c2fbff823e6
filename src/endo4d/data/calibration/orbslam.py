"""Read ORB-SLAM's settings file, which has flat keys such as Camera.fx, and lengths in metres."""

from pathlib import Path

import numpy as np

from endo4d.data.calibration import ros
from endo4d.data.calibration.common import (
    MM_PER_METRE,
    apply_length_unit,
    is_fisheye,
    make_camera_matrix,
    make_lens,
    make_rig,
    read_image_size,
    read_named_terms,
)
from endo4d.data.calibration.values import NamedValues
from endo4d.data.optics import Calibration, Lens

_INTRINSICS_KEYS = "fx", "fy", "cx", "cy"


def matches(values: NamedValues) -> bool:
    """Return whether a focal length is spelt with ORB-SLAM's dot, as Camera.fx or Camera1.fx."""
    return any(values.has(name) and "." in values.get_spelling(name) for name in ("camerafx", "camera1fx"))


def read(path: Path, values: NamedValues) -> Calibration:
    """Read one camera, two cameras with their relative pose, or a rectified pair with its baseline."""
    if values.has("leftk"):  # Camera.* then describe the rectified images
        values.mark_used(*("camera" + name for name in _INTRINSICS_KEYS))
        is_fisheye(values)  # marks Camera.type as used, and refuses an unknown model
        return ros.read_pair(path, values, values, ("left", "right"))
    left, size = (
        _read_lens(values, "camera1" if values.has("camera1fx") else "camera"),
        read_image_size(values, "camera"),
    )
    # Stereo.T_c1_c2 or Tlr is the right camera's pose in the left. Camera.bf is the baseline times the focal length.
    if (pose := values.get_numbers((12, 16), "stereotc1c2", "tlr")) is not None:
        rotation, position = pose.reshape(-1, 4)[:3, :3].T, pose.reshape(-1, 4)[:3, 3]
        rig = make_rig(path, (left, _read_lens(values, "camera2")), rotation, -rotation @ position, size)
    elif baseline := values.get_number("stereob") or (values.get_number("camerabf") or 0) / (left.fx or 1):
        right = _read_lens(values, "camera2") if values.has("camera2fx") else left
        rig = make_rig(path, (left, right), np.eye(3), np.array([-baseline, 0, 0]), size)
    else:
        return Calibration(path, left, size=size)
    return apply_length_unit(rig, values, MM_PER_METRE)


def _read_lens(values: NamedValues, camera: str) -> Lens:
    fisheye = is_fisheye(values)
    matrix = make_camera_matrix(*(values.require_numbers((1,), camera + name)[0] for name in _INTRINSICS_KEYS))
    return make_lens(matrix, read_named_terms(values, (camera,), fisheye), fisheye)
