"""Fill holes with a thin-plate spline, which carries gradients into a hole where a blend would flatten its peak."""

from functools import cache

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32
from scipy import sparse

from endo4d.imaging.banded import solve_banded
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.options import IMAGING
from endo4d.imaging.sampling import resize


def fill_as_plate(
    image: Float32[np.ndarray, "row col channel"], known: Bool[np.ndarray, "row col"]
) -> Float32[np.ndarray, "row col channel"]:
    """Return the image with its unknown pixels filled by a thin plate on a coarse grid; zeros if none is known."""
    height, width = known.shape
    across, down = (
        max(round(side * min(IMAGING.plate.grid_cells / max(height, width), 1)), 1) for side in (width, height)
    )
    if known.all() or not known.any() or min(across, down) < 3:
        return inpaint_smoothly(image, known)
    weight = resize(known.astype(np.float32), across, down).ravel()
    data = resize(inpaint_smoothly(image, known), across, down).reshape(across * down, -1)
    weight = weight**4 + 1e-9  # a partly known cell's mean lies off its centre
    system = _build_bending_matrix(across, down).copy()
    system[:, 0] += weight
    plate = solve_banded(system, data * weight[:, None])
    smooth = cv2.resize(
        plate.reshape(down, across, -1).astype(np.float32), (width, height), None, 0, 0, cv2.INTER_CUBIC
    )
    smooth = smooth.reshape(image.shape)
    return smooth + inpaint_smoothly(image - smooth, known)


@cache
def _build_bending_matrix(across: int, down: int) -> Float[np.ndarray, "cell band"]:
    """Return the quadratic form of the plate's bending and tension energy, in the form that `solve_banded` takes."""

    def energy(order_y: int, order_x: int) -> sparse.csr_array:
        by_rows = sparse.coo_array(np.diff(np.eye(down), order_y, axis=0))
        differences = sparse.kron(by_rows, np.diff(np.eye(across), order_x, axis=0))
        return differences.T @ differences

    total = energy(2, 0) + energy(0, 2) + 2 * energy(1, 1) + IMAGING.plate.tension * (energy(1, 0) + energy(0, 1))
    return IMAGING.plate.stiffness * np.stack(
        [np.pad(total.diagonal(-band), (0, band)) for band in range(2 * across + 1)], 1
    )
