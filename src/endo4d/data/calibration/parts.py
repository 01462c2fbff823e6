"""What the formats have in common: lens models, image sizes, units and rigs."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float

from endo4d.data.calibration.values import NamedValues
from endo4d.data.optics import Calibration, Lens, Size

MM_PER_METRE = 1000.0
ANY_TERMS = range(2, 15)
_MM_PER = {"mm": 1.0, "millimeter": 1.0, "millimetre": 1.0, "cm": 10.0, "centimeter": 10.0, "centimetre": 10.0}
_MM_PER |= dict.fromkeys(["m", "meter", "metre"], MM_PER_METRE) | dict.fromkeys(["in", "inch", "inche"], 25.4)
_FISHEYE = "fisheye", "equidistant", "equi", "kannalabrandt", "kannalabrandt8", "kb4", "kb8", "opencvfisheye"
_FISHEYE += "pinholeequi", "pinholeequidistant"  # type: ignore[assignment]
_USUAL = "pinhole", "perspective", "rectified", "none", "", "opencv", "fullopencv", "plumbbob", "rationalpolynomial"
_USUAL += "radtan", "pinholeradtan", "radialtangential", "brown", "brownconrady", "rational"  # type: ignore[assignment]
_MODEL_KEYS = "distortionmodel", "distortiontype", "distmodel", "lensmodel", "modeltype", "projectiontype"
_MODEL_OR_MAKE_KEYS = "cameramodel", "cameratype", "model", "type"
_OTHER_MODELS = "omni", "omnidirectional", "mei", "ds", "doublesphere", "ucm", "eucm", "fov", "division", "scaramuzza"


def is_fisheye(values: NamedValues, *prefixes: str) -> bool:
    """By any key that names the model. A model that is not OpenCV's usual one or its fisheye is refused."""
    found = False
    for prefix in (*prefixes, ""):
        for key in (*_MODEL_KEYS, *_MODEL_OR_MAKE_KEYS):
            if (word := values.word(prefix + key)) in (*_FISHEYE, *_USUAL):
                values.skip(prefix + key)
                found |= word in _FISHEYE
            elif word is not None and (key in _MODEL_KEYS or word in _OTHER_MODELS):
                raise ValueError(f"its lens model, {word}, is neither radial-tangential nor equidistant")
        for key in "fisheye", "isfisheye", "fisheyemodel", "usefisheye":
            if values.word(prefix + key) in ("1", "10", "true", "yes"):
                values.skip(prefix + key)
                found = True
    return found


def lens_of(matrix: Float[np.ndarray, "..."], terms: Float[np.ndarray, " term"] | None, fisheye: bool) -> Lens:
    """`matrix` has three rows, of three or four. `terms` are in OpenCV's order for the model."""
    matrix, terms = np.reshape(matrix, (3, -1)), np.empty(0) if terms is None else terms
    if fisheye and terms[4:].any():
        raise ValueError(f"a fisheye lens has four distortion terms, not {len(terms)}")
    if len(terms) == 3 and terms[2] and not fisheye:
        raise ValueError("three distortion terms could end in k3 or in p1")
    lens = Lens.of_matrix(matrix, terms)
    return replace(lens, model="fisheye") if fisheye else lens


def pinhole_matrix(fx: float, fy: float, cx: float, cy: float) -> Float[np.ndarray, "3 3"]:
    """Without skew."""
    return Lens(fx, fy, cx, cy).matrix


def listed_terms(values: NamedValues, sides: tuple[str, ...], fisheye: bool) -> Float[np.ndarray, " term"]:
    """Return the terms that are given one by one: k1, k2, p1, ... or StereoMIS's kc_0, kc_1, ..."""

    def term(*names: str) -> float | None:
        return values.number(*with_sides(names, sides))

    names = ("k1 k2 k3 k4" if fisheye else "k1 k2 p1 p2 k3 k4 k5 k6 s1 s2 s3 s4 taux tauy").split()
    if fisheye and term("k4") is None and term("k0") is not None:
        names = ["k0", "k1", "k2", "k3"]
    elif not fisheye and term("k4") and all(term(name) is None for name in ("p1", "p2", "k5", "k6")):
        raise ValueError("it has k1 to k4 alone, as a fisheye does, but names none; add model: fisheye, or k5 and k6")
    terms = [term(f"kc{index}", name) or 0.0 for index, name in enumerate(names)]
    return np.array(terms if any(terms[8:]) else terms[:8])


def with_sides(names: tuple[str, ...], sides: tuple[str, ...]) -> list[str]:
    """Return each name with each eye's mark after it and before it."""
    return [key for side in sides for name in names for key in (name + side, side + name)]


def size_of(values: NamedValues, *prefixes: str) -> Size | None:
    """Width and height, if the file gives both."""
    for prefix in ("", *prefixes):
        if (size := values.numbers((2,), prefix + "imagesize")) is None and values.has(prefix + "resolution"):
            size = values.peek(prefix + "resolution") if (values.word(prefix + "resolution") or "0").isdigit() else None
        if size is not None and size.size == 2:
            return checked_size(*size)
        width = values.number(*(prefix + key for key in ("imagewidth", "width", "resx")))
        height = values.number(*(prefix + key for key in ("imageheight", "height", "resy")))
        if width and height:
            return checked_size(width, height)
    return None


def checked_size(width: float, height: float) -> Size | None:
    """None if it is no image's."""
    return (int(width), int(height)) if width and height and abs(width) + abs(height) < 1e6 else None


def rig_of(
    path: Path,
    lenses: tuple[Lens, Lens],
    rotation: Float[np.ndarray, "..."],
    translation: Float[np.ndarray, "3"],
    size: Size | None,
) -> Calibration:
    """`rotation` is a matrix, or a vector along the axis. With `translation`, it takes left points to the right."""
    matrix = cv2.Rodrigues(rotation)[0] if rotation.size == 3 else rotation.reshape(3, 3)
    if not np.allclose(matrix @ matrix.T, np.eye(3), atol=0.02):
        raise ValueError("its R is not a rotation")
    return Calibration(path, *lenses, matrix, translation, size)


def in_stated_unit(rig: Calibration, values: NamedValues, usual: float | None = None) -> Calibration:
    """With its translation in mm, if the file names its unit or the format has a `usual` one, in mm."""
    word = next(filter(None, map(values.word, ("unit", "units", "worldunits", "lengthunit", "translationunit"))), None)
    if rig.right is None:
        return rig
    if word in ("relative", "square", "squares"):
        return replace(rig, is_relative=True)
    if word and (usual := _MM_PER.get(word.removesuffix("s"))) is None:
        raise ValueError(f"its unit, {word}, is not mm, cm, m, inches or relative")
    return rig if usual is None else replace(rig, translation=rig.translation * usual, stated_unit=usual)
