"""Implicit diffusion along the rows and columns of a grid whose links may be weak or cut."""

import numpy as np
from jaxtyping import Float32

from endo4d.backends.cpu.simd.compiling import kernel

ROUNDS = 2


def diffused(
    values: Float32[np.ndarray, "channel row col"],
    across: Float32[np.ndarray, "row col-1"],
    down: Float32[np.ndarray, "row-1 col"],
) -> Float32[np.ndarray, "channel row col"]:
    """`ROUNDS` solves of (I + L) x = values down the columns, and then along the rows. L has these weights."""
    rows, columns = values.shape[1:]
    if across.shape != (rows, columns - 1) or down.shape != (rows - 1, columns):
        raise ValueError(f"links of {across.shape} and {down.shape} do not join a grid of {rows} by {columns}")
    planes = np.array(values, np.float32, order="C")
    _down_columns(planes, np.ascontiguousarray(down, np.float32))
    planes = np.ascontiguousarray(planes.mT)
    _down_columns(planes, np.ascontiguousarray(across.T, np.float32))
    return planes.mT


@kernel
def _down_columns(planes: np.ndarray, weights: np.ndarray) -> None:
    """Thomas's algorithm, on all columns side by side."""
    channels, rows, columns = planes.shape
    one = np.float32(1)
    pivots, kept = np.empty((rows, columns), np.float32), np.ones(columns, np.float32)
    for i in range(rows - 1):
        for j in range(columns):
            pivots[i, j] = one / (kept[j] + weights[i, j])
            kept[j] = one + weights[i, j] * kept[j] * pivots[i, j]
    for j in range(columns):
        pivots[rows - 1, j] = one / kept[j]
    for channel in range(channels * ROUNDS):
        plane = planes[channel // ROUNDS]
        for j in range(columns):
            plane[0, j] *= pivots[0, j]
        for i in range(1, rows):
            row, above, weight, pivot = plane[i], plane[i - 1], weights[i - 1], pivots[i]
            for j in range(columns):
                row[j] = (row[j] + weight[j] * above[j]) * pivot[j]
        for i in range(rows - 2, -1, -1):
            row, below, weight, pivot = plane[i], plane[i + 1], weights[i], pivots[i]
            for j in range(columns):
                row[j] += weight[j] * pivot[j] * below[j]
