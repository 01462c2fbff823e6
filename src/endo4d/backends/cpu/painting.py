"""The live model's per-frame kernel: move each Gaussian, test whether the frame shows it, and take its colour there."""

import numpy as np
from jaxtyping import Float, Float32, Int32, UInt8

from endo4d.compiling import kernel

UNSEEN, BEHIND_A_TOOL, IN_SIGHT, DETACHED = range(4)
"""The states that `classify_and_paint` gives. `BEHIND_A_TOOL` includes Gaussians up to one image's width or height
outside it. A `DETACHED` one has come off the surface, and the live model drops it."""


def classify_and_paint(
    means: Float32[np.ndarray, "n 3"],
    corners: Int32[np.ndarray, "n 4"],
    weights: Float32[np.ndarray, "n 4"],
    max_drift: Float32[np.ndarray, " n"],
    min_depth_per_drift: float,
    offsets: Float32[np.ndarray, "node 3"],
    projection: Float[np.ndarray, "3 4"],
    depth_bounds: Float32[np.ndarray, "r c 2"],
    tissue: UInt8[np.ndarray, "r2 c2"],
    image: UInt8[np.ndarray, "row col 3"],
    colors: UInt8[np.ndarray, "n 3"],
) -> tuple[UInt8[np.ndarray, " n"], Float32[np.ndarray, "n 2"]]:
    """Return each Gaussian's state and image position, and write the image's colour into `colors` for those in sight.

    A Gaussian moves by the `offsets` of its nodes `corners`, blended by `weights`. `projection` then gives its
    position, in fractions of the image's width and height. `depth_bounds` is a map of the nearest and furthest depths
    that count as on the surface.

    A Gaussian is `DETACHED` if its motion differs from its first node's by more than `max_drift`, or if it is nearer
    than the first bound or than `min_depth_per_drift` times its `max_drift`. It is `UNSEEN` if it lies beyond the
    second bound, or if its `max_drift` is 0.
    """
    count = len(means)
    shapes = [each.shape for each in (means, corners, weights, max_drift, colors, projection)]
    is_valid = shapes == [(count, 3), (count, 4), (count, 4), (count,), (count, 3), (3, 4)]
    is_valid &= (offsets.shape[1], depth_bounds.shape[2], image.shape[2]) == (3, 2, 3)
    if not is_valid or (count and not 0 <= corners.min() <= corners.max() < len(offsets)):
        raise ValueError(f"Gaussians of {shapes} do not fit {len(offsets)} nodes and an image of {image.shape}")
    states, positions = np.zeros(count, np.uint8), np.zeros((count, 2), np.float32)
    floats = (
        np.ascontiguousarray(each, np.float32)
        for each in (means, weights, max_drift, offsets, projection, depth_bounds)
    )
    _paint(
        float(min_depth_per_drift),
        *floats,
        np.ascontiguousarray(corners, np.int32),
        tissue,
        np.ascontiguousarray(image),
        colors,
        states,
        positions,
    )
    return states, positions


@kernel
def _paint(
    min_depth_per_drift: float,
    means: np.ndarray,
    weights: np.ndarray,
    max_drift: np.ndarray,
    offsets: np.ndarray,
    camera_matrix: np.ndarray,
    depth_bounds: np.ndarray,
    corners: np.ndarray,
    tissue: np.ndarray,
    image: np.ndarray,
    colors: np.ndarray,
    states: np.ndarray,
    positions: np.ndarray,
) -> None:
    height, width, below_one = len(image), image.shape[1], np.float32(0.9999)
    for n in range(len(means)):
        if not max_drift[n] > 0:
            continue
        dx = dy = dz = np.float32(0)
        for k in range(4):
            node, weight = np.uint32(corners[n, k]), weights[n, k]
            dx, dy, dz = dx + weight * offsets[node, 0], dy + weight * offsets[node, 1], dz + weight * offsets[node, 2]
        own, x, y, z = np.uint32(corners[n, 0]), means[n, 0] + dx, means[n, 1] + dy, means[n, 2] + dz
        if (dx - offsets[own, 0]) ** 2 + (dy - offsets[own, 1]) ** 2 + (dz - offsets[own, 2]) ** 2 > max_drift[n] ** 2:
            states[n] = DETACHED
            continue
        depth = camera_matrix[2, 0] * x + camera_matrix[2, 1] * y + camera_matrix[2, 2] * z + camera_matrix[2, 3]
        u = (camera_matrix[0, 0] * x + camera_matrix[0, 1] * y + camera_matrix[0, 2] * z + camera_matrix[0, 3]) / depth
        v = (camera_matrix[1, 0] * x + camera_matrix[1, 1] * y + camera_matrix[1, 2] * z + camera_matrix[1, 3]) / depth
        if not (depth > 0 and -1 < u < 2 and -1 < v < 2):
            continue
        positions[n, 0], positions[n, 1] = u, v
        across, down = min(max(u, np.float32(0)), below_one), min(max(v, np.float32(0)), below_one)
        row, column = np.uint32(down * len(depth_bounds)), np.uint32(across * depth_bounds.shape[1])
        is_inside = across == u and down == v
        if depth > depth_bounds[row, column, 1]:
            continue
        if (is_inside and depth < depth_bounds[row, column, 0]) or depth < min_depth_per_drift * max_drift[n]:
            states[n] = DETACHED
        elif not (is_inside and tissue[np.uint32(down * len(tissue)), np.uint32(across * tissue.shape[1])]):
            states[n] = BEHIND_A_TOOL
        else:
            states[n] = IN_SIGHT
            px, py = max(u * width - 0.5, 0.0), max(v * height - 0.5, 0.0)
            left, top = np.uint32(px), np.uint32(py)
            right, bottom = np.uint32(min(px + 1, width - 1)), np.uint32(min(py + 1, height - 1))
            a, b = px - left, py - top
            for channel in range(3):
                upper = (1 - a) * image[top, left, channel] + a * image[top, right, channel]
                lower = (1 - a) * image[bottom, left, channel] + a * image[bottom, right, channel]
                colors[n, channel] = np.uint8((1 - b) * upper + b * lower + 0.5)
