"""The tracker's per-pixel work: means over square cells that compare a keyframe with a frame warped onto it."""

import numpy as np
from jaxtyping import Float32

from endo4d.compiling import inline, kernel

Pixels = Float32[np.ndarray, "row col"]
_ZERO, _ONE, _TWO, _FOUR = map(np.float32, (0, 1, 2, 4))


def compute_correlation_means(
    template: Pixels, warped: Pixels, overlap_weight: Pixels, cell_px: int
) -> Float32[np.ndarray, "down across 4"]:
    """Return each cell's means of a * b, a * a, b * b and `overlap_weight`, for a normalised cross-correlation.

    a and b are the two images, each multiplied by `overlap_weight`.
    """
    return _average_correlation_terms(*_require_planes(template, warped, overlap_weight), cell_px)


def compute_lucas_kanade_means(
    template: Pixels, warped: Pixels, usable: Pixels, cell_px: int
) -> Float32[np.ndarray, "down across 7"]:
    """Return each cell's means of the terms of a Lucas-Kanade step.

    With the image gradient (x, y) and the residual r, these are xx, xy, yy, xr and yr, with Cauchy weights on r; then r
    squared, and `usable` itself. `usable` weights every term.
    """
    return _average_lucas_kanade_terms(*_require_planes(template, warped, usable), cell_px)


@kernel
def take_out_nans(plane: Pixels) -> Pixels:
    """Set the plane's NaNs to 0 in place, and return a plane that is 0 there and 1 elsewhere."""
    is_number = np.empty(plane.shape, np.float32)
    for i in range(plane.shape[0]):
        for j in range(plane.shape[1]):
            is_nan = np.isnan(plane[i, j])
            plane[i, j], is_number[i, j] = _ZERO if is_nan else plane[i, j], _ZERO if is_nan else _ONE
    return is_number


def _require_planes(*planes: Pixels) -> list[Pixels]:
    if len({plane.shape for plane in planes}) > 1 or min(planes[0].shape) < 2:
        raise ValueError(f"expected planes of one shape, got {[plane.shape for plane in planes]}")
    return [np.ascontiguousarray(plane, np.float32) for plane in planes]


@inline
def _average_cells(means: np.ndarray, sums: np.ndarray, cell_px: int) -> None:
    """Fill one row of cells with the means of `sums`, which holds the sums down its pixel columns, and clear `sums`."""
    for term in range(len(sums)):
        for j in range(len(means)):
            total = np.float32(0)
            for k in range(cell_px):
                total += sums[term, np.uint64(j * cell_px + k)]
            means[j, term] = total / np.float32(cell_px * cell_px)
    sums[:] = 0


@kernel
def _average_correlation_terms(
    template: np.ndarray, warped: np.ndarray, overlap_weight: np.ndarray, cell_px: int
) -> np.ndarray:
    rows, columns = template.shape
    means, sums = np.empty((rows // cell_px, columns // cell_px, 4), np.float32), np.zeros((4, columns), np.float32)
    product, template_squares, warped_squares, overlap = sums[0], sums[1], sums[2], sums[3]
    for i in range(len(means) * cell_px):
        template_row, warped_row, weight = template[i], warped[i], overlap_weight[i]
        for j in range(columns):
            a, b = template_row[j] * weight[j], warped_row[j] * weight[j]
            product[j] += a * b
            template_squares[j] += a * a
            warped_squares[j] += b * b
            overlap[j] += weight[j]
        if i % cell_px == cell_px - 1:
            _average_cells(means[i // cell_px], sums, cell_px)
    return means


@kernel
def _average_lucas_kanade_terms(
    template: np.ndarray, warped: np.ndarray, usable: np.ndarray, cell_px: int
) -> np.ndarray:
    rows, columns = template.shape
    means, sums = np.empty((rows // cell_px, columns // cell_px, 7), np.float32), np.zeros((7, columns), np.float32)
    summed, work = template + warped, np.empty((6, columns + 2), np.float32)
    smooth, diff_y, gradient_x, gradient_y, residual, weight = work[0], work[1], work[2], work[3], work[4], work[5]
    for i in range(len(means) * cell_px):
        # The Sobel gradient of the two images' mean, mirrored at the edges.
        above, here, below = summed[abs(i - 1)], summed[i], summed[rows - 1 - abs(rows - 2 - i)]
        for j in range(columns):
            smooth[j + 1], diff_y[j + 1] = above[j] + _TWO * here[j] + below[j], below[j] - above[j]
        for each in smooth, diff_y:
            each[0], each[columns + 1] = each[2], each[columns - 1]
        for j in range(columns):
            gradient_x[j] = (smooth[j + 2] - smooth[j]) / np.float32(16)
            gradient_y[j] = (diff_y[j] + _TWO * diff_y[j + 1] + diff_y[j + 2]) / np.float32(16)
        for j in range(columns):
            residual[j] = template[i, j] - warped[i, j]
            weight[j] = usable[i, j] / (_ONE + _FOUR * residual[j] * residual[j])
        _add_weighted_product(sums[0], weight, gradient_x, gradient_x)
        _add_weighted_product(sums[1], weight, gradient_x, gradient_y)
        _add_weighted_product(sums[2], weight, gradient_y, gradient_y)
        _add_weighted_product(sums[3], weight, gradient_x, residual)
        _add_weighted_product(sums[4], weight, gradient_y, residual)
        _add_weighted_product(sums[5], usable[i], residual, residual)
        for j in range(columns):
            sums[6, j] += usable[i, j]
        if i % cell_px == cell_px - 1:
            _average_cells(means[i // cell_px], sums, cell_px)
    return means


@inline
def _add_weighted_product(sums: np.ndarray, weight: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    for j in range(len(sums)):
        sums[j] += weight[j] * first[j] * second[j]
