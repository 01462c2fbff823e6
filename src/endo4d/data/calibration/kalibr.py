"""Read Kalibr's camchain file, which describes `cam0` and optionally `cam1`, with lengths in metres."""

from dataclasses import replace
from pathlib import Path

from endo4d.data.calibration.common import (
    MM_PER_METRE,
    TERM_COUNTS,
    apply_length_unit,
    is_fisheye,
    make_camera_matrix,
    make_lens,
    make_rig,
    read_image_size,
)
from endo4d.data.calibration.values import NamedValues
from endo4d.data.optics import Calibration, Lens


def matches(values: NamedValues) -> bool:
    """Return whether the values hold the intrinsics of `cam0`."""
    return values.has("cam0intrinsics")


def read(path: Path, values: NamedValues) -> Calibration:
    """Read one camera, or a stereo rig in which `cam0` is the left eye."""
    left, size = _read_lens(values, "cam0"), read_image_size(values, "cam0")
    if not values.has("cam1intrinsics"):
        return Calibration(path, left, size=size)
    if read_image_size(values, "cam1") != size:
        raise ValueError("its eyes have different image sizes")
    pose = values.require_numbers((16,), "cam1tcncnm1").reshape(4, 4)  # cam1's T_cn_cnm1 maps cam0's points to cam1
    rig = make_rig(path, (left, _read_lens(values, "cam1")), pose[:3, :3], pose[:3, 3], size)
    return replace(apply_length_unit(rig, values, MM_PER_METRE), keeps_left=True)


def _read_lens(values: NamedValues, camera: str) -> Lens:
    fisheye = is_fisheye(values, camera)
    matrix = make_camera_matrix(*values.require_numbers((4,), camera + "intrinsics"))
    return make_lens(matrix, values.get_numbers(TERM_COUNTS, camera + "distortioncoeffs"), fisheye)
