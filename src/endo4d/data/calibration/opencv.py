"""OpenCV's names for a lens or a rig, in the spellings that scripts give them. It reads what no other format claims."""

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
)
from endo4d.data.calibration.values import NamedValues
from endo4d.data.optics import Calibration, Lens

_MATRIX = "m", "k", "cameramatrix", "cameramat", "intrinsicmatrix", "intrinsics", "intrinsic", "mtx"
_TERMS = "coeffs", "coeff", "coefs", "coef", "coefficients", "params", "parameters", ""
_DISTORTION = "d", "kc", *(start + end for start in ("dist", "distortion") for end in _TERMS)
_LEFT, _RIGHT = ("1", "l", "left", ""), ("2", "r", "right")


def read(path: Path, values: NamedValues, usual_unit: float | None = None) -> Calibration:
    """`usual_unit` is that of T in mm, for a format that has one."""
    size, left, right = size_of(values, "left"), _lens(values, _LEFT), _lens(values, _RIGHT)
    if left is None:
        return in_stated_unit(_from_projections(path, values), values, usual_unit)
    if right is None:
        return Calibration(path, left, size=size)
    rotation = values.numbers((3, 9), "r", "rotation", "om", "rotationmatrix", "rlefttoright")
    translation = values.numbers((3,), "t", "translation", "translationvector", "tlefttoright")
    if rotation is None or translation is None:
        rotation, translation = _listed_pose(values)
    for name in "p1", "p2":
        if values.peek(name).size == 12:  # they follow from the rest
            values.skip(name)
    return in_stated_unit(rig_of(path, (left, right), rotation, translation, size), values, usual_unit)


def distortion(values: NamedValues, fisheye: bool, sides: tuple[str, ...] = ("",)) -> Float[np.ndarray, " term"]:
    """As one list, as a radial and a tangential list, or term by term."""
    if (terms := values.numbers(ANY_TERMS, *_names(_DISTORTION, sides))) is not None:
        return terms
    radial = values.numbers((2, 3, 4, 6), *_names(("radialdistortion", "radial"), sides))
    if radial is None:
        return listed_terms(values, tuple(side for side in sides if len(side) != 1), fisheye)
    if fisheye:
        return radial
    tangential = values.numbers((2,), *_names(("tangentialdistortion", "tangential"), sides))
    return np.concatenate([radial[:2], np.zeros(2) if tangential is None else tangential, radial[2:]])


def _names(names: tuple[str, ...], sides: tuple[str, ...]) -> list[str]:
    return [key for side in sides for name in names for key in (name + side, side + name)]


def _lens(values: NamedValues, sides: tuple[str, ...]) -> Lens | None:
    matrix = values.numbers((4, 9), *_names(_MATRIX, sides))
    if matrix is None:
        spellings = ("fx", "fcx"), ("fy", "fcy"), ("cx", "ccx", "ppx"), ("cy", "ccy", "ppy")
        fx, fy, cx, cy = (values.number(*_names(names, sides)) for names in spellings)
        if fx is None or cx is None or cy is None:
            return None
        matrix = np.array([fx, fy or fx, cx, cy])
    matrix = pinhole_matrix(*matrix) if matrix.size == 4 else matrix.reshape(3, 3)
    fisheye = is_fisheye(values, *(side for side in sides if len(side) > 1))
    return lens_of(matrix.T if matrix[2, :2].any() else matrix, distortion(values, fisheye, sides), fisheye)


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
    lenses = lens_of(first, None, False), lens_of(second, None, False)
    return rig_of(path, lenses, np.eye(3), np.array([second[3] / second[0], 0, 0]), size_of(values))
