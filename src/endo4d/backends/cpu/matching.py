"""The tracker's work on pixels: the means over each cell that compare a key frame with a frame warped onto it."""

import numpy as np
from jaxtyping import Float32

from endo4d.backends.cpu.simd.compiling import inline, kernel

Pixels = Float32[np.ndarray, "row col"]
_ONE, _TWO, _FOUR = np.float32(1), np.float32(2), np.float32(4)


def likeness_means(ours: Pixels, theirs: Pixels, both: Pixels, cell: int) -> Float32[np.ndarray, "down across 4"]:
    """With each weighted by `both`: their product, their two squares, and `both` itself."""
    return _likeness(*_checked(ours, theirs, both), cell)


def step_means(ours: Pixels, theirs: Pixels, usable: Pixels, cell: int) -> Float32[np.ndarray, "down across 7"]:
    """Lucas and Kanade's xx, xy, yy, x and y, robustly weighted; then the squared miss, and `usable` itself."""
    return _step(*_checked(ours, theirs, usable), cell)


def _checked(*planes: Pixels) -> list[Pixels]:
    if len({plane.shape for plane in planes}) > 1 or min(planes[0].shape) < 2:
        raise ValueError(f"expected planes of one shape, got {[plane.shape for plane in planes]}")
    return [np.ascontiguousarray(plane, np.float32) for plane in planes]


@inline
def _gather(means: np.ndarray, sums: np.ndarray, cell: int) -> None:
    """One row of cells, from the sums down its columns, which it clears."""
    for kind in range(len(sums)):
        for j in range(len(means)):
            total = np.float32(0)
            for k in range(cell):
                total += sums[kind, np.uint64(j * cell + k)]
            means[j, kind] = total / np.float32(cell * cell)
    sums[:] = 0


@kernel
def _likeness(ours: np.ndarray, theirs: np.ndarray, both: np.ndarray, cell: int) -> np.ndarray:
    rows, columns = ours.shape
    means, sums = np.empty((rows // cell, columns // cell, 4), np.float32), np.zeros((4, columns), np.float32)
    product, first, second, overlap = sums[0], sums[1], sums[2], sums[3]
    for i in range(len(means) * cell):
        mine, other, weight = ours[i], theirs[i], both[i]
        for j in range(columns):
            a, b = mine[j] * weight[j], other[j] * weight[j]
            product[j] += a * b
            first[j] += a * a
            second[j] += b * b
            overlap[j] += weight[j]
        if i % cell == cell - 1:
            _gather(means[i // cell], sums, cell)
    return means


@kernel
def _step(ours: np.ndarray, theirs: np.ndarray, usable: np.ndarray, cell: int) -> np.ndarray:
    rows, columns = ours.shape
    means, sums = np.empty((rows // cell, columns // cell, 7), np.float32), np.zeros((7, columns), np.float32)
    middle, work = ours + theirs, np.empty((6, columns + 2), np.float32)
    smooth, rise, along_x, along_y, miss, weight = work[0], work[1], work[2], work[3], work[4], work[5]
    for i in range(len(means) * cell):
        # Sobel's slopes of the mean of both, mirrored at the edges.
        above, here, below = middle[abs(i - 1)], middle[i], middle[rows - 1 - abs(rows - 2 - i)]
        for j in range(columns):
            smooth[j + 1], rise[j + 1] = above[j] + _TWO * here[j] + below[j], below[j] - above[j]
        for each in smooth, rise:
            each[0], each[columns + 1] = each[2], each[columns - 1]
        for j in range(columns):
            along_x[j] = (smooth[j + 2] - smooth[j]) / np.float32(16)
            along_y[j] = (rise[j] + _TWO * rise[j + 1] + rise[j + 2]) / np.float32(16)
        for j in range(columns):
            miss[j] = ours[i, j] - theirs[i, j]
            weight[j] = usable[i, j] / (_ONE + _FOUR * miss[j] * miss[j])
        _add(sums[0], weight, along_x, along_x)
        _add(sums[1], weight, along_x, along_y)
        _add(sums[2], weight, along_y, along_y)
        _add(sums[3], weight, along_x, miss)
        _add(sums[4], weight, along_y, miss)
        _add(sums[5], usable[i], miss, miss)
        for j in range(columns):
            sums[6, j] += usable[i, j]
        if i % cell == cell - 1:
            _gather(means[i // cell], sums, cell)
    return means


@inline
def _add(sums: np.ndarray, weight: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    for j in range(len(sums)):
        sums[j] += weight[j] * first[j] * second[j]
