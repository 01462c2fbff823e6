"""Read a lens or a stereo rig under OpenCV's names, in the many spellings that calibration scripts use.

`reading.py` falls back on this module when no other format matches. Keys are in lower case, without punctuation.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from jaxtyping import Float

from endo4d.data.calibration.common import (
    TERM_COUNTS,
    add_eye_tags,
    apply_length_unit,
    is_fisheye,
    make_camera_matrix,
    make_lens,
    make_rig,
    read_image_size,
    read_named_terms,
)
from endo4d.data.calibration.options import CALIBRATION_FILES
from endo4d.data.calibration.values import NamedValues
from endo4d.data.optics import Calibration, Lens
from endo4d.errors import Endo4dError

_MATRIX_KEYS = "m", "k", "cameramatrix", "cameramat", "intrinsicmatrix", "intrinsics", "intrinsic", "mtx"
_DISTORTION_KEY_ENDINGS = "coeffs", "coeff", "coefs", "coef", "coefficients", "params", "parameters", ""
_DISTORTION_KEYS = "d", "kc", *(start + end for start in ("dist", "distortion") for end in _DISTORTION_KEY_ENDINGS)
_LEFT_TAGS, _RIGHT_TAGS = ("1", "l", "left", ""), ("2", "r", "right")
"""The prefixes or suffixes that say which eye a key belongs to, as in M1 or left_K."""
_RADIAL_KEYS = "radialdistortion", "radial"
_ROTATION_KEYS = "r", "rotation", "om", "rotationmatrix", "rlefttoright"
_TRANSLATION_KEYS = "t", "translation", "translationvector", "tlefttoright"


def read(path: Path, values: NamedValues, default_mm_per_unit: float | None = None) -> Calibration:
    """Read one camera or a stereo rig. `default_mm_per_unit` is the unit of T, for a format that has a fixed one."""
    size, left, right = read_image_size(values, "left"), _read_lens(values, _LEFT_TAGS), _read_lens(values, _RIGHT_TAGS)
    if left is None:
        return apply_length_unit(_read_projections(path, values), values, default_mm_per_unit)
    if right is None:
        return Calibration(path, left, size=size)
    return apply_length_unit(make_rig(path, (left, right), *read_pose(values), size), values, default_mm_per_unit)


def has_lens(values: NamedValues, eye_tags: tuple[str, ...] = _LEFT_TAGS) -> bool:
    """Return whether the values hold the left or only eye's camera matrix. No value is marked as used."""
    has_matrix = any(values.peek_numbers(name).size > 1 for name in add_eye_tags(_MATRIX_KEYS, eye_tags))
    return has_matrix or values.has(*add_eye_tags(("fx", "fcx"), eye_tags))


def has_right_lens(values: NamedValues) -> bool:
    """Return whether the values hold the right eye's camera matrix."""
    return has_lens(values, _RIGHT_TAGS)


def has_distortion(values: NamedValues) -> bool:
    """Return whether the values state the left or only eye's distortion, even as zeros."""
    has_term = any(values.peek_numbers(name).size == 1 for name in add_eye_tags(("k1", "kc0"), _LEFT_TAGS[1:]))
    return has_term or any(
        values.peek_numbers(name).size > 1 for name in add_eye_tags((*_DISTORTION_KEYS, *_RADIAL_KEYS), _LEFT_TAGS)
    )


def has_pose(values: NamedValues) -> bool:
    """Return whether the values hold the right eye's pose relative to the left."""
    return (values.has(*_ROTATION_KEYS) and values.has(*_TRANSLATION_KEYS)) or values.has("rightt0")


def read_pose(values: NamedValues) -> tuple[Float[np.ndarray, " n"], Float[np.ndarray, "3"]]:
    """Return R, as a matrix or a rotation vector, and T. They map left-camera points into the right camera."""
    rotation, translation = values.get_numbers((3, 9), *_ROTATION_KEYS), values.get_numbers((3,), *_TRANSLATION_KEYS)
    for name in "p1", "p2":
        if values.peek_numbers(name).size == 12:  # projection matrices follow from the lenses, R and T
            values.mark_used(name)
    return _read_pose_entries(values) if rotation is None or translation is None else (rotation, translation)


def read_distortion(
    values: NamedValues, fisheye: bool, eye_tags: tuple[str, ...] = ("",)
) -> Float[np.ndarray, " term"]:
    """Return the distortion terms in OpenCV's order, from one list, radial and tangential lists, or single keys."""
    if (terms := values.get_numbers(TERM_COUNTS, *add_eye_tags(_DISTORTION_KEYS, eye_tags))) is not None:
        return terms
    radial = values.get_numbers((2, 3, 4, 6), *add_eye_tags(_RADIAL_KEYS, eye_tags))
    if radial is None:
        return read_named_terms(values, tuple(tag for tag in eye_tags if not tag.isdigit()), fisheye)
    if fisheye:
        return radial
    tangential = values.get_numbers((2,), *add_eye_tags(("tangentialdistortion", "tangential"), eye_tags))
    return np.concatenate([radial[:2], np.zeros(2) if tangential is None else tangential, radial[2:]])


def _read_lens(values: NamedValues, eye_tags: tuple[str, ...]) -> Lens | None:
    """Return the lens of the eye whose keys carry one of `eye_tags`, or None if it has no intrinsics."""
    matrix = values.get_numbers((4, 9), *add_eye_tags(_MATRIX_KEYS, eye_tags))
    if matrix is None:
        spellings = ("fx", "fcx"), ("fy", "fcy"), ("cx", "ccx", "ppx"), ("cy", "ccy", "ppy")
        fx, fy, cx, cy = (values.get_number(*add_eye_tags(names, eye_tags)) for names in spellings)
        if fx is None or cx is None or cy is None:
            return None
        matrix = np.array([fx, fy or fx, cx, cy])
    matrix = make_camera_matrix(*matrix) if matrix.size == 4 else matrix.reshape(3, 3)
    fisheye = is_fisheye(values, *(tag for tag in eye_tags if len(tag) > 1))
    lens = make_lens(matrix.T if matrix[2, :2].any() else matrix, read_distortion(values, fisheye, eye_tags), fisheye)
    return lens if lens.skew else replace(lens, skew=_read_skew(values, eye_tags, lens.fx))


def _read_skew(values: NamedValues, eye_tags: tuple[str, ...], fx: float) -> float:
    """Return the skew in pixels. Bouguet's alpha_c is the skew as a fraction of the focal length."""
    return values.get_number(*add_eye_tags(("skew",), eye_tags)) or fx * (
        values.get_number(*add_eye_tags(("alphac",), eye_tags)) or 0
    )


def _read_pose_entries(values: NamedValues) -> tuple[Float[np.ndarray, "9"], Float[np.ndarray, "3"]]:
    """Read a pose that is stored entry by entry, as StereoMIS's R_0 to R_8 and T_0 to T_2."""
    pose = [values.get_number(f"right{name}{index}") for name, count in (("r", 9), ("t", 3)) for index in range(count)]
    if None in pose:
        raise ValueError("it has two cameras, but no R and T")
    return np.array(pose[:9]), np.array(pose[9:])


def _read_projections(path: Path, values: NamedValues) -> Calibration:
    """Read a rectified stereo rig from its projection matrices P1 and P2 alone."""
    first, second = values.get_numbers((12,), "p1"), values.get_numbers((12,), "p2")
    if first is None or second is None or not second[0]:
        raise ValueError("it has no camera matrix")
    if has_pose(values) and _is_rotated(values, *_ROTATION_KEYS):
        cause = "has R and T of two raw cameras, but not their lenses"
        remedy = "put intrinsics.yml beside it or, if the frames are rectified already, keep only P1 and P2 in it"
        raise Endo4dError(path, cause, remedy)
    lenses = make_lens(first, None, False), make_lens(second, None, False)
    rig = make_rig(path, lenses, np.eye(3), np.array([second[3] / second[0], 0, 0]), read_image_size(values))
    if _is_rotated(values, "r1", "r2"):
        return replace(rig, notes=("it has no raw lenses, so the frames are taken as rectified by its R1 and R2",))
    return rig


def _is_rotated(values: NamedValues, *names: str) -> bool:
    """Return whether any of these rotations, each a matrix or a vector, is other than the identity."""
    rotations = [rotation for rotation in map(values.peek_numbers, names) if rotation.size in (3, 9)]
    deviations = [rotation - np.eye(3).ravel() if rotation.size == 9 else rotation for rotation in rotations]
    return any(np.abs(deviation).max() > CALIBRATION_FILES.identity_tolerance for deviation in deviations)
