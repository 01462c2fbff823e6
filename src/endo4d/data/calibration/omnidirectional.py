"""C3VD's lens, in Scaramuzza's model: as a row of numbers, or by name."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from endo4d.data.calibration.parts import checked_size, size_of
from endo4d.data.calibration.values import NamedValues
from endo4d.data.optics import Calibration, Lens

ROW = "omnidirectionalrow"
"""The name that a file's one row of bare numbers is given."""
FIRST_RELEASE = (1350, 1080, 679.544839, 543.975888, 769.2436, -8.12770624e-4, 6.25674245e-7, -1.19662182e-9)
FIRST_RELEASE += (0.999986882, 0.002882738, -0.002963165)  # type: ignore[assignment]


def matches(values: NamedValues) -> bool:
    """By its polynomial."""
    return values.has(ROW) or (values.has("a0") and values.has("a2"))


def from_row(path: Path, row: Sequence[float]) -> Calibration:
    """Width, height, cx, cy, a0, a2, a3, a4, c, d and e. They are MATLAB's, so the centre counts from 1."""
    width, height, cx, cy, *terms = row
    lens = Lens(terms[0], terms[0], cx - 1, cy - 1, tuple(terms), "omnidirectional")
    return Calibration(path, lens, size=checked_size(width, height))


def read(path: Path, values: NamedValues) -> Calibration:
    """The centre counts from 0, unless it is the one that the first release counts from 1."""
    if values.has(ROW):
        return from_row(path, values.needed((len(FIRST_RELEASE),), ROW).tolist())
    if values.number("a1"):
        raise ValueError("its a1 is not 0")
    names = "cx", "cy", "a0", "a2", "a3", "a4", *("efg" if values.has("g") else "cde")
    cx, cy, *terms = (float(values.needed((1,), name)[0]) for name in names)
    if np.allclose((cx, cy), FIRST_RELEASE[2:4], rtol=0, atol=0.01):
        cx, cy = cx - 1, cy - 1
    values.skip("model", "cameramodel")
    return Calibration(path, Lens(terms[0], terms[0], cx, cy, tuple(terms), "omnidirectional"), size=size_of(values))
