"""Edge-aware smoothing for tracking and stereo: implicit diffusion on a grid whose links may be weak or cut."""

import numpy as np
from jaxtyping import Float32

from endo4d.backends.cpu.simd.compiling import kernel

DIFFUSION_ITERATIONS = 2


def diffuse_on_grid(
    values: Float32[np.ndarray, "channel row col"],
    across: Float32[np.ndarray, "row col-1"],
    down: Float32[np.ndarray, "row-1 col"],
) -> Float32[np.ndarray, "channel row col"]:
    """Smooth `values` by solving (I + L) x = values, `DIFFUSION_ITERATIONS` times down columns and then along rows.

    L is the 1D graph Laplacian, with the weights `down` between vertical neighbours and `across` between horizontal
    ones.
    """
    rows, columns = values.shape[1:]
    if across.shape != (rows, columns - 1) or down.shape != (rows - 1, columns):
        raise ValueError(f"links of {across.shape} and {down.shape} do not join a grid of {rows} by {columns}")
    planes = np.array(values, np.float32, order="C")
    _solve_columns(planes, np.ascontiguousarray(down, np.float32))
    planes = np.ascontiguousarray(planes.mT)
    _solve_columns(planes, np.ascontiguousarray(across.T, np.float32))
    return planes.mT


@kernel
def _solve_columns(planes: np.ndarray, weights: np.ndarray) -> None:
    """Solve the tridiagonal systems of all columns side by side, in place, by the Thomas algorithm."""
    channels, rows, columns = planes.shape
    one = np.float32(1)
    inverse_pivots, reduced_diagonal = np.empty((rows, columns), np.float32), np.ones(columns, np.float32)
    for i in range(rows - 1):
        for j in range(columns):
            inverse_pivots[i, j] = one / (reduced_diagonal[j] + weights[i, j])
            reduced_diagonal[j] = one + weights[i, j] * reduced_diagonal[j] * inverse_pivots[i, j]
    for j in range(columns):
        inverse_pivots[rows - 1, j] = one / reduced_diagonal[j]
    for channel in range(channels * DIFFUSION_ITERATIONS):
        plane = planes[channel // DIFFUSION_ITERATIONS]
        for j in range(columns):
            plane[0, j] *= inverse_pivots[0, j]
        for i in range(1, rows):
            row, above, weight, inverse_pivot = plane[i], plane[i - 1], weights[i - 1], inverse_pivots[i]
            for j in range(columns):
                row[j] = (row[j] + weight[j] * above[j]) * inverse_pivot[j]
        for i in range(rows - 2, -1, -1):
            row, below, weight, inverse_pivot = plane[i], plane[i + 1], weights[i], inverse_pivots[i]
            for j in range(columns):
                row[j] += weight[j] * inverse_pivot[j] * below[j]
