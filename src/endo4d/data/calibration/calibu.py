"""Calibu's XML, in which EndoMapper's lenses are issued. The camera's type lists what its parameters are."""

from pathlib import Path

import numpy as np

from endo4d.data.calibration.parts import lens_of, pinhole_matrix, size_of
from endo4d.data.calibration.values import NamedValues
from endo4d.data.optics import Calibration

_CAMERA = "cameracameramodel"
_PINHOLE = "calibufufvu0v0"
_PLACES_IN_OPENCV = {"": [], "k1k2": [0, 1], "k1k2k3": [0, 1, 4], "kb4": [0, 1, 2, 3]}
"""By the end of the type: where its distortion terms stand among OpenCV's."""


def matches(values: NamedValues) -> bool:
    """Recognise it by the list of parameters in a camera's model."""
    return values.has(_CAMERA + "params") and values.has(_CAMERA + "type")


def read(path: Path, values: NamedValues) -> Calibration:
    """Read a rig of one camera."""
    if values.has("camera2cameramodelparams"):
        raise ValueError("it is a Calibu rig of several cameras, and only a rig of one is read")
    model = (values.word(_CAMERA + "type") or "").removeprefix(_PINHOLE)
    if (places := _PLACES_IN_OPENCV.get(model)) is None:
        raise ValueError(f"its lens model, {model}, is neither radial-tangential nor equidistant")
    parameters, terms = values.needed((4 + len(places),), _CAMERA + "params"), np.zeros(4 if model == "kb4" else 5)
    terms[places] = parameters[4:]
    values.skip_group(_CAMERA)
    return Calibration(path, lens_of(pinhole_matrix(*parameters[:4]), terms, model == "kb4"), size=size_of(values))
