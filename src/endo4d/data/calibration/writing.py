"""Format a calibration, such as one from `endo4d calibrate`, so that both OpenCV and `read_calibration` read it."""

from collections.abc import Mapping

import cv2
import numpy as np

from endo4d.data.optics import Calibration

WRITTEN_SUFFIXES = (".yaml", ".yml", ".json", ".xml")


def format_calibration(rig: Calibration, suffix: str, about: Mapping[str, float | str]) -> str:
    """Return the text of a calibration file in the syntax of `suffix`. The entries of `about` are added unchanged."""
    assert rig.size
    values: dict[str, np.ndarray | float | str] = {"image_width": rig.size[0], "image_height": rig.size[1]}
    values["distortion_model"] = "equidistant" if rig.left.model == "fisheye" else "plumb_bob"
    if rig.right is None:
        values |= {"camera_matrix": rig.left.matrix, "distortion_coefficients": np.array([rig.left.distortion])}
    else:
        for number, lens in (1, rig.left), (2, rig.right):
            values |= {f"M{number}": lens.matrix, f"D{number}": np.array([lens.distortion])}
        values |= {"R": rig.rotation, "T": rig.translation[:, None], "unit": "relative" if rig.is_relative else "mm"}
    storage = cv2.FileStorage(suffix.lower(), cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    for key, value in (values | dict(about)).items():
        storage.write(key, value)
    return storage.releaseAndGetString()
