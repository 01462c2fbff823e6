"""The tracker's work on pixels: warping a frame onto a key frame, and the means over each cell that compare them."""

import numpy as np
from jaxtyping import Float32

from endo4d.backends.cpu.simd.compiling import inline, kernel

Pixels = Float32[np.ndarray, "row col"]
_ONE, _TWO, _FOUR = np.float32(1), np.float32(2), np.float32(4)


def warped(
    planes: Float32[np.ndarray, "r c 2"],
    shifts: Float32[np.ndarray, "down across 2"],
    corner: tuple[int, int],
    cell: int,
) -> Float32[np.ndarray, "2 row col"]:
    """Both planes, bilinear and 0 outside, where the pixels of a box go. Each cell's middle has one of the `shifts`."""
    if planes.shape[2] != 2 or shifts.shape[2] != 2:
        raise ValueError(f"expected two planes and two shifts, got {planes.shape} and {shifts.shape}")
    found = np.empty((2, len(shifts) * cell, shifts.shape[1] * cell), np.float32)
    _warp(*(np.ascontiguousarray(each, np.float32) for each in (planes, shifts)), *corner, cell, found)
    return found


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
def _between(index: int, cell: int, count: int) -> tuple[int, int, np.float32]:
    place = min(max((index + 0.5) / cell - 0.5, 0.0), count - 1.0)
    return int(place), min(int(place) + 1, count - 1), np.float32(place - int(place))


@kernel
def _warp(planes: np.ndarray, shifts: np.ndarray, left: int, top: int, cell: int, found: np.ndarray) -> None:
    (height, width), (down, across), columns = planes.shape[:2], shifts.shape[:2], found.shape[2]
    wide = np.empty((down, 2, columns), np.float32)
    for j in range(columns):
        a, b, share = _between(j, cell, across)
        for i in range(down):
            for axis in range(2):
                wide[i, axis, j] = shifts[i, a, axis] + share * (shifts[i, b, axis] - shifts[i, a, axis])
    flat, xs, ys = planes.ravel(), np.empty(columns, np.float32), np.empty(columns, np.float32)
    for i in range(found.shape[1]):
        a, b, share = _between(i, cell, down)
        for j in range(columns):
            xs[j] = np.float32(left + j) + wide[a, 0, j] + share * (wide[b, 0, j] - wide[a, 0, j])
            ys[j] = np.float32(top + i) + wide[a, 1, j] + share * (wide[b, 1, j] - wide[a, 1, j])
        for j in range(columns):
            x, y, first, second = xs[j], ys[j], np.float32(0), np.float32(0)
            if 0 <= x < width - 1 and 0 <= y < height - 1:
                column, row = np.uint32(x), np.uint32(y)
                u, v = x - np.float32(column), y - np.float32(row)
                at = np.uint64(2 * (row * width + column))
                below, one, two, three = at + np.uint64(2 * width), np.uint64(1), np.uint64(2), np.uint64(3)
                w, e, sw, se = (_ONE - u) * (_ONE - v), u * (_ONE - v), (_ONE - u) * v, u * v
                first = w * flat[at] + e * flat[at + two] + sw * flat[below] + se * flat[below + two]
                second = w * flat[at + one] + e * flat[at + three] + sw * flat[below + one] + se * flat[below + three]
            elif -1 < x < width and -1 < y < height:
                for r in range(max(int(np.floor(y)), 0), min(int(np.floor(y)) + 2, height)):
                    for c in range(max(int(np.floor(x)), 0), min(int(np.floor(x)) + 2, width)):
                        weight = np.float32((1 - abs(x - c)) * (1 - abs(y - r)))
                        first, second = first + weight * planes[r, c, 0], second + weight * planes[r, c, 1]
            found[0, i, j], found[1, i, j] = first, second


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
