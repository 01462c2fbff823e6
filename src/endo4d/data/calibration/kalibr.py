"""Kalibr's camchain: cam0 and cam1, in metres."""

from dataclasses import replace
from pathlib import Path

from endo4d.data.calibration.parts import (
    ANY_TERMS,
    MM_PER_METRE,
    in_stated_unit,
    is_fisheye,
    lens_of,
    pinhole_matrix,
    rig_of,
    size_of,
)
from endo4d.data.calibration.values import NamedValues
from endo4d.data.optics import Calibration, Lens


def matches(values: NamedValues) -> bool:
    """By its first camera."""
    return values.has("cam0intrinsics")


def read(path: Path, values: NamedValues) -> Calibration:
    """cam0 is the left eye."""
    left, size = _lens(values, "cam0"), size_of(values, "cam0")
    if not values.has("cam1intrinsics"):
        return Calibration(path, left, size=size)
    if size_of(values, "cam1") != size:
        raise ValueError("its eyes have different image sizes")
    pose = values.needed((16,), "cam1tcncnm1").reshape(4, 4)
    rig = rig_of(path, (left, _lens(values, "cam1")), pose[:3, :3], pose[:3, 3], size)
    return replace(in_stated_unit(rig, values, MM_PER_METRE), keeps_left=True)


def _lens(values: NamedValues, camera: str) -> Lens:
    fisheye = is_fisheye(values, camera)
    matrix = pinhole_matrix(*values.needed((4,), camera + "intrinsics"))
    return lens_of(matrix, values.numbers(ANY_TERMS, camera + "distortioncoeffs"), fisheye)
