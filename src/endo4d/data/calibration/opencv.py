"""OpenCV's names for a lens or a rig, in the spellings that scripts give them. It reads what no other format claims."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from jaxtyping import Float

from endo4d.data.calibration.parts import (
    ANY_TERMS,
    in_stated_unit,
    is_fisheye,
    lens_of,
    listed_terms,
    pinhole_matrix,
    rig_of,
    size_of,
    with_sides,
)
from endo4d.data.calibration.values import NamedValues
from endo4d.data.optics import Calibration, Lens
from endo4d.errors import Endo4dError

_MATRIX = "m", "k", "cameramatrix", "cameramat", "intrinsicmatrix", "intrinsics", "intrinsic", "mtx"
_TERMS = "coeffs", "coeff", "coefs", "coef", "coefficients", "params", "parameters", ""
_DISTORTION = "d", "kc", *(start + end for start in ("dist", "distortion") for end in _TERMS)
_LEFT, _RIGHT = ("1", "l", "left", ""), ("2", "r", "right")
_RADIAL = "radialdistortion", "radial"
_ROTATION = "r", "rotation", "om", "rotationmatrix", "rlefttoright"
_TRANSLATION = "t", "translation", "translationvector", "tlefttoright"
_TURNED_ABOVE = 1e-5
"""A rotation matrix is the identity if no entry is further from it: 0.01 px at a focal length of 1,000 px."""


def read(path: Path, values: NamedValues, usual_unit: float | None = None) -> Calibration:
    """`usual_unit` is that of T in mm, for a format that has one."""
    size, left, right = size_of(values, "left"), _lens(values, _LEFT), _lens(values, _RIGHT)
    if left is None:
        return in_stated_unit(_from_projections(path, values), values, usual_unit)
    if right is None:
        return Calibration(path, left, size=size)
    return in_stated_unit(rig_of(path, (left, right), *read_pose(values), size), values, usual_unit)


def has_lens(values: NamedValues, sides: tuple[str, ...] = _LEFT) -> bool:
    """Return whether they hold the left or only eye's camera matrix. Nothing is taken."""
    has_matrix = any(values.peek(name).size > 1 for name in with_sides(_MATRIX, sides))
    return has_matrix or values.has(*with_sides(("fx", "fcx"), sides))


def has_right_lens(values: NamedValues) -> bool:
    """Return whether they hold a second camera matrix."""
    return has_lens(values, _RIGHT)


def has_distortion(values: NamedValues) -> bool:
    """Return whether they state the left or only eye's distortion, even as zeros."""
    has_term = any(values.peek(name).size == 1 for name in with_sides(("k1", "kc0"), _LEFT[1:]))
    return has_term or any(values.peek(name).size > 1 for name in with_sides((*_DISTORTION, *_RADIAL), _LEFT))


def has_pose(values: NamedValues) -> bool:
    """Return whether they say how the right eye lies."""
    return (values.has(*_ROTATION) and values.has(*_TRANSLATION)) or values.has("rightt0")


def read_pose(values: NamedValues) -> tuple[Float[np.ndarray, " n"], Float[np.ndarray, "3"]]:
    """Return R, as a matrix or a vector, and T. They take left-camera points into the right camera."""
    rotation, translation = values.numbers((3, 9), *_ROTATION), values.numbers((3,), *_TRANSLATION)
    for name in "p1", "p2":
        if values.peek(name).size == 12:  # they follow from the rest
            values.skip(name)
    return _listed_pose(values) if rotation is None or translation is None else (rotation, translation)


def distortion(values: NamedValues, fisheye: bool, sides: tuple[str, ...] = ("",)) -> Float[np.ndarray, " term"]:
    """As one list, as a radial and a tangential list, or term by term."""
    if (terms := values.numbers(ANY_TERMS, *with_sides(_DISTORTION, sides))) is not None:
        return terms
    radial = values.numbers((2, 3, 4, 6), *with_sides(_RADIAL, sides))
    if radial is None:
        return listed_terms(values, tuple(side for side in sides if not side.isdigit()), fisheye)
    if fisheye:
        return radial
    tangential = values.numbers((2,), *with_sides(("tangentialdistortion", "tangential"), sides))
    return np.concatenate([radial[:2], np.zeros(2) if tangential is None else tangential, radial[2:]])


def _lens(values: NamedValues, sides: tuple[str, ...]) -> Lens | None:
    matrix = values.numbers((4, 9), *with_sides(_MATRIX, sides))
    if matrix is None:
        spellings = ("fx", "fcx"), ("fy", "fcy"), ("cx", "ccx", "ppx"), ("cy", "ccy", "ppy")
        fx, fy, cx, cy = (values.number(*with_sides(names, sides)) for names in spellings)
        if fx is None or cx is None or cy is None:
            return None
        matrix = np.array([fx, fy or fx, cx, cy])
    matrix = pinhole_matrix(*matrix) if matrix.size == 4 else matrix.reshape(3, 3)
    fisheye = is_fisheye(values, *(side for side in sides if len(side) > 1))
    lens = lens_of(matrix.T if matrix[2, :2].any() else matrix, distortion(values, fisheye, sides), fisheye)
    return lens if lens.skew else replace(lens, skew=_listed_skew(values, sides, lens.fx))


def _listed_skew(values: NamedValues, sides: tuple[str, ...], fx: float) -> float:
    """Return it in pixels. Bouguet's alpha_c is a share of the focal length."""
    return values.number(*with_sides(("skew",), sides)) or fx * (values.number(*with_sides(("alphac",), sides)) or 0)


def _listed_pose(values: NamedValues) -> tuple[Float[np.ndarray, "9"], Float[np.ndarray, "3"]]:
    """StereoMIS's R_0 to R_8 and T_0 to T_2."""
    pose = [values.number(f"right{name}{index}") for name, count in (("r", 9), ("t", 3)) for index in range(count)]
    if None in pose:
        raise ValueError("it has two cameras, but no R and T")
    return np.array(pose[:9]), np.array(pose[9:])


def _from_projections(path: Path, values: NamedValues) -> Calibration:
    first, second = values.numbers((12,), "p1"), values.numbers((12,), "p2")
    if first is None or second is None or not second[0]:
        raise ValueError("it has no camera matrix")
    if has_pose(values) and _is_turned(values, *_ROTATION):
        cause = "has R and T of two raw cameras, but not their lenses"
        remedy = "put intrinsics.yml beside it or, if the frames are rectified already, keep only P1 and P2 in it"
        raise Endo4dError(path, cause, remedy)
    lenses = lens_of(first, None, False), lens_of(second, None, False)
    rig = rig_of(path, lenses, np.eye(3), np.array([second[3] / second[0], 0, 0]), size_of(values))
    if _is_turned(values, "r1", "r2"):
        return replace(rig, notes=("it has no raw lenses, so the frames are taken as rectified by its R1 and R2",))
    return rig


def _is_turned(values: NamedValues, *names: str) -> bool:
    """Return whether any of these rotations, each a matrix or a vector, is other than the identity."""
    rotations = [rotation for rotation in map(values.peek, names) if rotation.size in (3, 9)]
    turns = [rotation - np.eye(3).ravel() if rotation.size == 9 else rotation for rotation in rotations]
    return any(np.abs(turn).max() > _TURNED_ABOVE for turn in turns)
