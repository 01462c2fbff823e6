"""Read Calibu's XML, the format of EndoMapper's calibrations. The camera's type string lists its parameters.

Keys and the type are compared in lower case and without punctuation.
"""

from pathlib import Path

import numpy as np

from endo4d.data.calibration.common import make_camera_matrix, make_lens, read_image_size
from endo4d.data.calibration.values import NamedValues
from endo4d.data.optics import Calibration

_MODEL_GROUP = "cameracameramodel"
"""The normalised name of the XML group <camera><camera_model>."""
_PINHOLE_TYPE = "calibufufvu0v0"
_OPENCV_TERM_INDICES = {"": [], "k1k2": [0, 1], "k1k2k3": [0, 1, 4], "kb4": [0, 1, 2, 3]}
"""For each ending of the type string, the index of each distortion term in OpenCV's order."""


def matches(values: NamedValues) -> bool:
    """Return whether the values hold a camera model with a type and a list of parameters."""
    return values.has(_MODEL_GROUP + "params") and values.has(_MODEL_GROUP + "type")


def read(path: Path, values: NamedValues) -> Calibration:
    """Read a Calibu rig of one camera. A rig of several is refused."""
    if values.has("camera2cameramodelparams"):
        raise ValueError("it is a Calibu rig of several cameras, and only a rig of one is read")
    model = (values.peek_word(_MODEL_GROUP + "type") or "").removeprefix(_PINHOLE_TYPE)
    if (indices := _OPENCV_TERM_INDICES.get(model)) is None:
        raise ValueError(f"its lens model, {model}, is neither radial-tangential nor equidistant")
    parameters, terms = (
        values.require_numbers((4 + len(indices),), _MODEL_GROUP + "params"),
        np.zeros(4 if model == "kb4" else 5),
    )
    terms[indices] = parameters[4:]
    values.mark_group_used(_MODEL_GROUP)
    return Calibration(
        path, make_lens(make_camera_matrix(*parameters[:4]), terms, model == "kb4"), size=read_image_size(values)
    )
