"""A text file of bare numbers: a camera matrix, or C3VD's row."""

from pathlib import Path

import numpy as np

from endo4d.data.calibration import omnidirectional
from endo4d.data.calibration.opencv import distortion
from endo4d.data.calibration.parts import is_fisheye, lens_of, size_of
from endo4d.data.calibration.values import NamedValues
from endo4d.data.optics import Calibration


def read(path: Path, rows: list[list[float]], values: NamedValues) -> Calibration:
    """`values` are from lines above the rows, such as `model: fisheye`."""
    numbers = [number for row in rows for number in row]
    if len(rows) in (1, len(numbers)) and len(numbers) == 11:
        return omnidirectional.from_row(path, numbers)
    if len(rows) not in (3, 4) or {len(row) for row in rows[:3]} not in ({3}, {4}):
        raise ValueError("it is not three rows of a camera matrix, with an optional row of distortion")
    matrix, fisheye = np.array(rows[:3]), is_fisheye(values)
    if matrix[2, :2].any():
        raise ValueError("its third row does not start with 0 0; if the matrix is transposed, write it by rows")
    terms = np.array(rows[3]) if len(rows) == 4 and rows[3] != [0, 0, 0, 1] else distortion(values, fisheye)
    return Calibration(path, lens_of(matrix, terms, fisheye), size=size_of(values))
