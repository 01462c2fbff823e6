"""Name the unlabelled numbers of a calibration's text file for `syntax.py`, by their shape and the file's role.

The role is what the file's name says that it holds: a lens, distortion terms, or the right eye's R, T or both.
"""

from typing import Any

import numpy as np
from jaxtyping import Float

from endo4d.data.calibration import omnidirectional
from endo4d.data.calibration.siblings import Role

Rows = list[list[float]]


def name_rows(rows: Rows, role: Role) -> dict[str, Any]:
    """Return the numbers under OpenCV's names. Raises `ValueError` if their shape does not fit the role."""
    numbers = [number for row in rows for number in row]
    is_list = len(rows) in (1, len(numbers))
    if is_list and len(numbers) == 11:
        return {omnidirectional.ROW_KEY: numbers}
    if role == "lens" or _starts_with_camera_matrix(rows):
        return _name_lens(rows)
    if role == "pose":
        rotation, translation = split_pose(rows)
        return {"R": rotation.tolist(), "T": translation.tolist()}
    if role == "distortion" and not is_list:
        raise ValueError("it is not one row or column of distortion terms")
    return {role: numbers}


def split_pose(rows: Rows) -> tuple[Float[np.ndarray, "3 3"], Float[np.ndarray, "3"]]:
    """Return R and T, where T follows the three rows of R or is their fourth column."""
    lengths = [len(row) for row in rows]
    if lengths in ([3, 3, 3, 3], [3, 3, 3, 1, 1, 1]):
        return np.array(rows[:3]), np.concatenate(rows[3:])
    if lengths[:3] == [4, 4, 4] and rows[3:] in ([], [[0, 0, 0, 1]]):
        return np.array(rows)[:3, :3], np.array(rows)[:3, 3]
    raise ValueError("it is not three rows of R and one row or column of T")


def _starts_with_camera_matrix(rows: Rows) -> bool:
    """Tell a camera matrix from a rotation: no entry of a rotation exceeds 1, and every focal length in pixels does."""
    return len(rows) > 2 and rows[2][:3] == [0, 0, 1] and rows[0][0] > 2


def _name_lens(rows: Rows) -> dict[str, Any]:
    if len(rows) not in (3, 4) or {len(row) for row in rows[:3]} not in ({3}, {4}):
        raise ValueError("it is not three rows of a camera matrix, with an optional row of distortion")
    if any(rows[2][:2]):
        raise ValueError("its third row does not start with 0 0; if the matrix is transposed, write it by rows")
    matrix = [row[:3] for row in rows[:3]]
    if rows[3:] in ([], [[0, 0, 0, 1]]):
        return {"camera matrix": matrix}
    return {"camera matrix": matrix, "distortion": rows[3]}
