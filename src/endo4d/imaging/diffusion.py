"""Edge-aware smoothing for tracking and stereo: implicit diffusion on a grid whose links may be weak or cut."""

import numpy as np
from jaxtyping import Float32

from endo4d.compiling import inline, kernel, to_plain_array

DIFFUSION_ITERATIONS = 2


def diffuse_on_grid(
    values: Float32[np.ndarray, "row col channel"],
    across: Float32[np.ndarray, "row col-1"],
    down: Float32[np.ndarray, "row-1 col"],
    sigma: float,
) -> Float32[np.ndarray, "row col channel"]:
    """Smooth `values` by solving (I + L) x = values, `DIFFUSION_ITERATIONS` times down columns and then along rows.

    L is the 1D graph Laplacian, with the weights `down` between vertical neighbours and `across` between horizontal
    ones. It is scaled so that links of weight 1 blur over `sigma` samples.
    """
    rows, columns, _ = values.shape
    if across.shape != (rows, columns - 1) or down.shape != (rows - 1, columns):
        raise ValueError(f"links of {across.shape} and {down.shape} do not join a grid of {rows} by {columns}")
    arrays = (to_plain_array(each, np.float32) for each in (values, across.T, down))
    return _diffuse(*arrays, np.float32(sigma**2 / (2 * DIFFUSION_ITERATIONS)))


@kernel
def _diffuse(values: np.ndarray, across: np.ndarray, down: np.ndarray, strength: np.float32) -> np.ndarray:
    """`across` is transposed, as the plane is for the second half of the work."""
    rows, columns, channels = values.shape
    plane, turned = np.empty((rows, columns), np.float32), np.empty((columns, rows), np.float32)
    pivots_down, pivots_across, result = np.empty_like(plane), np.empty_like(turned), np.empty_like(values)
    _invert_pivots(down, strength, pivots_down)
    _invert_pivots(across, strength, pivots_across)
    for channel in range(channels):
        for i in range(rows):
            for j in range(columns):
                plane[i, j] = values[i, j, channel]
        _solve_columns(plane, down, strength, pivots_down)
        for j in range(columns):
            for i in range(rows):
                turned[j, i] = plane[i, j]
        _solve_columns(turned, across, strength, pivots_across)
        for i in range(rows):
            for j in range(columns):
                result[i, j, channel] = turned[j, i]
    return result


@inline
def _invert_pivots(links: np.ndarray, strength: np.float32, inverse_pivots: np.ndarray) -> None:
    rows, columns = inverse_pivots.shape
    one, reduced_diagonal = np.float32(1), np.ones(columns, np.float32)
    for i in range(rows - 1):
        for j in range(columns):
            weight = strength * links[i, j]
            inverse_pivots[i, j] = inverse = one / (reduced_diagonal[j] + weight)
            reduced_diagonal[j] = one + weight * reduced_diagonal[j] * inverse
    for j in range(columns):
        inverse_pivots[rows - 1, j] = one / reduced_diagonal[j]


@inline
def _solve_columns(plane: np.ndarray, links: np.ndarray, strength: np.float32, inverse_pivots: np.ndarray) -> None:
    """Solve the tridiagonal systems of all columns side by side, in place, by the Thomas algorithm."""
    rows, columns = plane.shape
    for _ in range(DIFFUSION_ITERATIONS):
        for j in range(columns):
            plane[0, j] *= inverse_pivots[0, j]
        for i in range(1, rows):
            row, above, link, inverse_pivot = plane[i], plane[i - 1], links[i - 1], inverse_pivots[i]
            for j in range(columns):
                row[j] = (row[j] + strength * link[j] * above[j]) * inverse_pivot[j]
        for i in range(rows - 2, -1, -1):
            row, below, link, inverse_pivot = plane[i], plane[i + 1], links[i], inverse_pivots[i]
            for j in range(columns):
                row[j] += strength * link[j] * inverse_pivot[j] * below[j]
