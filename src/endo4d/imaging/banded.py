"""Solve banded, positive definite systems by Cholesky's method. SciPy's solver would keep other threads waiting."""

import numpy as np
from jaxtyping import Float, Float64

from endo4d.compiling import kernel, to_plain_array


def solve_banded(bands: Float[np.ndarray, "n band"], sums: Float[np.ndarray, "n k"]) -> Float64[np.ndarray, "n k"]:
    """Return x with A x = `sums`, where `bands[i, j]` is A[i, i + j]. This may overwrite `bands`."""
    if len(bands) != len(sums) or not bands.shape[1]:
        raise ValueError(f"bands of {bands.shape} do not fit sums of {sums.shape}")
    bands, solutions = to_plain_array(bands, float), np.array(sums.T, float, order="C")
    _substitute(bands, _factorise(bands), solutions)
    return solutions.T


@kernel
def _factorise(bands: np.ndarray) -> np.ndarray:
    """Replace A by U, where A is the transpose of U times U. Return how far each row of U reaches."""
    count, width = bands.shape
    reaches = np.empty(count, np.int64)
    for i in range(count):
        row, reach = bands[i], min(width, count - i)
        while reach > 1 and row[reach - 1] == 0:
            reach -= 1
        reaches[i], scale = reach, 1 / np.sqrt(row[0])
        for j in range(reach):
            row[j] *= scale
        for j in range(1, reach):
            later, rest = bands[i + j], row[j:]
            factor = rest[0]
            for k in range(reach - j):
                later[k] -= factor * rest[k]
    return reaches


@kernel
def _substitute(bands: np.ndarray, reaches: np.ndarray, solutions: np.ndarray) -> None:
    for values in solutions:
        for i in range(len(values)):
            rest = values[i:]
            own = rest[0] / bands[i, 0]
            for j in range(reaches[i]):
                rest[j] -= own * bands[i, j]
            rest[0] = own
        for i in range(len(values) - 1, -1, -1):
            rest, total = values[i:], 0.0
            for j in range(1, reaches[i]):
                total += bands[i, j] * rest[j]
            rest[0] = (rest[0] - total) / bands[i, 0]
