"""Helpers that the readers of all calibration formats share: lens models, image sizes, units and stereo rigs.

Keys and words are compared in lower case and without punctuation, so "plumb_bob" is "plumbbob" and "1.0" is "10".
"""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float

from endo4d.data.calibration.options import CALIBRATION_FILES
from endo4d.data.calibration.values import NamedValues
from endo4d.data.optics import Calibration, Lens, Size

MM_PER_METRE = 1000.0
TERM_COUNTS = range(2, 15)
"""The lengths that a list of distortion terms may have."""
_MM_PER_UNIT = {"mm": 1.0, "millimeter": 1.0, "millimetre": 1.0, "cm": 10.0, "centimeter": 10.0, "centimetre": 10.0}
_MM_PER_UNIT |= dict.fromkeys(["m", "meter", "metre"], MM_PER_METRE) | dict.fromkeys(["in", "inch", "inche"], 25.4)
_FISHEYE_MODELS = "fisheye", "equidistant", "equi", "kannalabrandt", "kannalabrandt8", "kb4", "kb8", "opencvfisheye"
_FISHEYE_MODELS += "pinholeequi", "pinholeequidistant"  # type: ignore[assignment]
_RADIAL_TANGENTIAL_MODELS = (
    "pinhole",
    "perspective",
    "rectified",
    "none",
    "",
    "opencv",
    "fullopencv",
    "plumbbob",
    "rationalpolynomial",
)
_RADIAL_TANGENTIAL_MODELS += "radtan", "pinholeradtan", "radialtangential", "brown", "brownconrady", "rational"  # type: ignore[assignment]
_MODEL_KEYS = "distortionmodel", "distortiontype", "distmodel", "lensmodel", "modeltype", "projectiontype"
_MODEL_OR_MAKE_KEYS = "cameramodel", "cameratype", "model", "type"
"""These keys may name the camera's make instead of its lens model, so an unknown value is no error."""
_UNSUPPORTED_MODELS = (
    "omni",
    "omnidirectional",
    "mei",
    "ds",
    "doublesphere",
    "ucm",
    "eucm",
    "fov",
    "division",
    "scaramuzza",
)


def is_fisheye(values: NamedValues, *prefixes: str) -> bool:
    """Return whether any key, with one of `prefixes` or without, names the fisheye model.

    The keys that name a known model are marked as used. Raises `ValueError` for a model that is neither
    radial-tangential nor equidistant.
    """
    names_fisheye = False
    for prefix in (*prefixes, ""):
        for key in (*_MODEL_KEYS, *_MODEL_OR_MAKE_KEYS):
            if (word := values.peek_word(prefix + key)) in (*_FISHEYE_MODELS, *_RADIAL_TANGENTIAL_MODELS):
                values.mark_used(prefix + key)
                names_fisheye |= word in _FISHEYE_MODELS
            elif word is not None and (key in _MODEL_KEYS or word in _UNSUPPORTED_MODELS):
                raise ValueError(f"its lens model, {word}, is neither radial-tangential nor equidistant")
        for key in "fisheye", "isfisheye", "fisheyemodel", "usefisheye":
            if values.peek_word(prefix + key) in ("1", "10", "true", "yes"):
                values.mark_used(prefix + key)
                names_fisheye = True
    return names_fisheye


def make_lens(matrix: Float[np.ndarray, "..."], terms: Float[np.ndarray, " term"] | None, fisheye: bool) -> Lens:
    """Build a lens from a 3x3 camera matrix or a 3x4 projection, and distortion `terms` in OpenCV's order."""
    matrix, terms = np.reshape(matrix, (3, -1)), np.empty(0) if terms is None else terms
    if fisheye and terms[4:].any():
        raise ValueError(f"a fisheye lens has four distortion terms, not {len(terms)}")
    if len(terms) == 3 and terms[2] and not fisheye:
        raise ValueError("three distortion terms could end in k3 or in p1")
    lens = Lens.of_matrix(matrix, terms)
    return replace(lens, model="fisheye") if fisheye else lens


def make_camera_matrix(fx: float, fy: float, cx: float, cy: float) -> Float[np.ndarray, "3 3"]:
    """Return the camera matrix with these intrinsics and no skew."""
    return Lens(fx, fy, cx, cy).matrix


def read_named_terms(values: NamedValues, eye_tags: tuple[str, ...], fisheye: bool) -> Float[np.ndarray, " term"]:
    """Return the distortion terms that are stored one to a key: k1, k2, p1, ... or StereoMIS's kc_0, kc_1, ..."""

    def read_term(*names: str) -> float | None:
        return values.get_number(*add_eye_tags(names, eye_tags))

    names = ("k1 k2 k3 k4" if fisheye else "k1 k2 p1 p2 k3 k4 k5 k6 s1 s2 s3 s4 taux tauy").split()
    if fisheye and read_term("k4") is None and read_term("k0") is not None:
        names = ["k0", "k1", "k2", "k3"]
    elif not fisheye and read_term("k4") and all(read_term(name) is None for name in ("p1", "p2", "k5", "k6")):
        raise ValueError("it has k1 to k4 alone, as a fisheye does, but names none; add model: fisheye, or k5 and k6")
    terms = [read_term(f"kc{index}", name) or 0.0 for index, name in enumerate(names)]
    return np.array(terms if any(terms[8:]) else terms[:8])


def add_eye_tags(names: tuple[str, ...], eye_tags: tuple[str, ...]) -> list[str]:
    """Return every name with each of one eye's tags, such as "1" or "left", both as a suffix and as a prefix."""
    return [key for tag in eye_tags for name in names for key in (name + tag, tag + name)]


def read_image_size(values: NamedValues, *prefixes: str) -> Size | None:
    """Return the image's (width, height), or None unless the file gives both."""
    for prefix in ("", *prefixes):
        if (size := values.get_numbers((2,), prefix + "imagesize")) is None and values.has(prefix + "resolution"):
            size = (
                values.peek_numbers(prefix + "resolution")
                if (values.peek_word(prefix + "resolution") or "0").isdigit()
                else None
            )
        if size is not None and size.size == 2:
            return make_image_size(*size)
        width = values.get_number(*(prefix + key for key in ("imagewidth", "width", "resx")))
        height = values.get_number(*(prefix + key for key in ("imageheight", "height", "resy")))
        if width and height:
            return make_image_size(width, height)
    return None


def make_image_size(width: float, height: float) -> Size | None:
    """Return the size in whole pixels, or None if it is zero or too large for an image."""
    return (int(width), int(height)) if width and height and abs(width) + abs(height) < 1e6 else None


def make_rig(
    path: Path,
    lenses: tuple[Lens, Lens],
    rotation: Float[np.ndarray, "..."],
    translation: Float[np.ndarray, "3"],
    size: Size | None,
) -> Calibration:
    """Build a stereo calibration from the left and right lenses, and the map from left-camera points to the right.

    `rotation` is a matrix or a rotation vector.
    """
    matrix = cv2.Rodrigues(rotation)[0] if rotation.size == 3 else rotation.reshape(3, 3)
    if not np.allclose(matrix @ matrix.T, np.eye(3), atol=CALIBRATION_FILES.orthonormality_tolerance):
        raise ValueError("its R is not a rotation")
    return Calibration(path, *lenses, matrix, translation, size)


def apply_length_unit(rig: Calibration, values: NamedValues, mm_per_unit: float | None = None) -> Calibration:
    """Return the rig with its translation in mm, by the unit that the file names or else by `mm_per_unit`.

    With neither, the rig is unchanged. A unit such as "squares" marks its lengths as relative.
    """
    word = next(
        filter(None, map(values.peek_word, ("unit", "units", "worldunits", "lengthunit", "translationunit"))), None
    )
    if rig.right is None:
        return rig
    if word in ("relative", "square", "squares"):
        return replace(rig, is_relative=True)
    if word and (mm_per_unit := _MM_PER_UNIT.get(word.removesuffix("s"))) is None:
        raise ValueError(f"its unit, {word}, is not mm, cm, m, inches or relative")
    return (
        rig if mm_per_unit is None else replace(rig, translation=rig.translation * mm_per_unit, stated_unit=mm_per_unit)
    )
