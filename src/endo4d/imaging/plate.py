"""Filling holes with a thin plate, which carries slopes into a hole where a blend would flatten its peak."""

from functools import cache

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32
from scipy import sparse
from scipy.linalg import solveh_banded

from endo4d.imaging.sampling import fill, resize

_CELLS = 40  # along the longer side
_STIFFNESS = 1.0
_TENSION = 0.02  # levels the plate off about seven cells from any data, so that it does not run away at a border


def fill_as_plate(
    image: Float32[np.ndarray, "row col channel"], known: Bool[np.ndarray, "row col"]
) -> Float32[np.ndarray, "row col channel"]:
    """Known pixels as they are; zeros if none is known."""
    height, width = known.shape
    across, down = (max(round(side * min(_CELLS / max(height, width), 1)), 1) for side in (width, height))
    if known.all() or not known.any() or min(across, down) < 3:
        return fill(image, known)
    weight = resize(known.astype(np.float32), across, down).ravel()
    data = resize(fill(image, known), across, down).reshape(across * down, -1)
    weight = weight**4 + 1e-9  # a partly known cell's mean lies off its centre
    system = _bending(across, down).copy()
    system[0] += weight
    plate = solveh_banded(system, data * weight[:, None], lower=True, overwrite_ab=True, check_finite=False)
    smooth = cv2.resize(
        plate.reshape(down, across, -1).astype(np.float32), (width, height), None, 0, 0, cv2.INTER_CUBIC
    )
    smooth = smooth.reshape(image.shape)
    return smooth + fill(image - smooth, known)


@cache
def _bending(across: int, down: int) -> Float[np.ndarray, "band cell"]:
    """The plate's energy as a matrix in LAPACK's lower banded form."""

    def energy(along_y: int, along_x: int) -> sparse.csr_array:
        by_rows = sparse.coo_array(np.diff(np.eye(down), along_y, axis=0))
        steps = sparse.kron(by_rows, np.diff(np.eye(across), along_x, axis=0))
        return steps.T @ steps

    total = energy(2, 0) + energy(0, 2) + 2 * energy(1, 1) + _TENSION * (energy(1, 0) + energy(0, 1))
    return _STIFFNESS * np.stack([np.pad(total.diagonal(-band), (0, band)) for band in range(2 * across + 1)])
