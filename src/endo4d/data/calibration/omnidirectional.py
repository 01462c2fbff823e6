"""Read C3VD's lens, in Scaramuzza's omnidirectional model, from one row of numbers or from named values."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from endo4d.data.calibration.common import make_image_size, read_image_size
from endo4d.data.calibration.values import NamedValues
from endo4d.data.optics import Calibration, Lens

ROW_KEY = "omnidirectionalrow"
"""The key under which `rows.py` stores a file's single row of unnamed numbers."""
FIRST_RELEASE_ROW = (1350, 1080, 679.544839, 543.975888, 769.2436, -8.12770624e-4, 6.25674245e-7, -1.19662182e-9)
FIRST_RELEASE_ROW += (0.999986882, 0.002882738, -0.002963165)  # type: ignore[assignment]
"""The calibration published with C3VD's first release, in the order that `from_row` takes."""


def matches(values: NamedValues) -> bool:
    """Return whether the values hold the model's polynomial, as a row or by name."""
    return values.has(ROW_KEY) or (values.has("a0") and values.has("a2"))


def from_row(path: Path, row: Sequence[float]) -> Calibration:
    """Build a calibration from width, height, cx, cy, a0, a2, a3, a4, c, d and e.

    The a terms are the model's polynomial, and c, d and e its affine stretch. The numbers come from MATLAB, so the
    principal point counts from 1.
    """
    width, height, cx, cy, *terms = row
    lens = Lens(terms[0], terms[0], cx - 1, cy - 1, tuple(terms), "omnidirectional")
    return Calibration(path, lens, size=make_image_size(width, height))


def read(path: Path, values: NamedValues) -> Calibration:
    """Read the lens. A named principal point counts from 0, unless it is the first release's, which counts from 1."""
    if values.has(ROW_KEY):
        return from_row(path, values.require_numbers((len(FIRST_RELEASE_ROW),), ROW_KEY).tolist())
    if values.get_number("a1"):
        raise ValueError("its a1 is not 0")
    names = "cx", "cy", "a0", "a2", "a3", "a4", *("efg" if values.has("g") else "cde")
    cx, cy, *terms = (float(values.require_numbers((1,), name)[0]) for name in names)
    if np.allclose((cx, cy), FIRST_RELEASE_ROW[2:4], rtol=0, atol=0.01):
        cx, cy = cx - 1, cy - 1
    values.mark_used("model", "cameramodel")
    return Calibration(
        path, Lens(terms[0], terms[0], cx, cy, tuple(terms), "omnidirectional"), size=read_image_size(values)
    )
