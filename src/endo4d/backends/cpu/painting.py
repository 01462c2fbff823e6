"""The live model's work on each Gaussian: where a frame has it, and the colour that it takes there."""

import numpy as np
from jaxtyping import Float, Float32, Int32, UInt8

from endo4d.backends.cpu.simd.compiling import kernel

UNSEEN, BEHIND_A_TOOL, IN_SIGHT, ADRIFT = range(4)
"""What `painted` finds of a Gaussian. One that is behind a tool may also be just outside the image."""


def painted(
    means: Float32[np.ndarray, "n 3"],
    corners: Int32[np.ndarray, "n 4"],
    weights: Float32[np.ndarray, "n 4"],
    slack: Float32[np.ndarray, " n"],
    nearest: float,
    offsets: Float32[np.ndarray, "node 3"],
    projection: Float[np.ndarray, "3 4"],
    bounds: Float32[np.ndarray, "r c 2"],
    tissue: UInt8[np.ndarray, "r2 c2"],
    image: UInt8[np.ndarray, "row col 3"],
    colors: UInt8[np.ndarray, "n 3"],
) -> tuple[UInt8[np.ndarray, " n"], Float32[np.ndarray, "n 2"]]:
    """Each one's kind, and its place as shares of the image, which `projection` gives. Those in sight get `colors`.

    It is adrift if it moves `slack` further than its first node, or lies nearer than the first of the `bounds` or than
    `nearest` times its slack; and unseen if it lies beyond the second, or has no slack.
    """
    count = len(means)
    shapes = [each.shape for each in (means, corners, weights, slack, colors, projection)]
    fits = shapes == [(count, 3), (count, 4), (count, 4), (count,), (count, 3), (3, 4)]
    fits &= (offsets.shape[1], bounds.shape[2], image.shape[2]) == (3, 2, 3)
    if not fits or (count and not 0 <= corners.min() <= corners.max() < len(offsets)):
        raise ValueError(f"Gaussians of {shapes} do not fit {len(offsets)} nodes and an image of {image.shape}")
    kinds, places = np.zeros(count, np.uint8), np.zeros((count, 2), np.float32)
    floats = (np.ascontiguousarray(each, np.float32) for each in (means, weights, slack, offsets, projection, bounds))
    _paint(
        float(nearest),
        *floats,
        np.ascontiguousarray(corners, np.int32),
        tissue,
        np.ascontiguousarray(image),
        colors,
        kinds,
        places,
    )
    return kinds, places


@kernel
def _paint(
    nearest: float,
    means: np.ndarray,
    weights: np.ndarray,
    slack: np.ndarray,
    offsets: np.ndarray,
    view: np.ndarray,
    bounds: np.ndarray,
    corners: np.ndarray,
    tissue: np.ndarray,
    image: np.ndarray,
    colors: np.ndarray,
    kinds: np.ndarray,
    places: np.ndarray,
) -> None:
    height, width, inside = len(image), image.shape[1], np.float32(0.9999)
    for n in range(len(means)):
        if not slack[n] > 0:
            continue
        dx = dy = dz = np.float32(0)
        for k in range(4):
            node, weight = np.uint32(corners[n, k]), weights[n, k]
            dx, dy, dz = dx + weight * offsets[node, 0], dy + weight * offsets[node, 1], dz + weight * offsets[node, 2]
        own, x, y, z = np.uint32(corners[n, 0]), means[n, 0] + dx, means[n, 1] + dy, means[n, 2] + dz
        if (dx - offsets[own, 0]) ** 2 + (dy - offsets[own, 1]) ** 2 + (dz - offsets[own, 2]) ** 2 > slack[n] ** 2:
            kinds[n] = ADRIFT
            continue
        depth = view[2, 0] * x + view[2, 1] * y + view[2, 2] * z + view[2, 3]
        u = (view[0, 0] * x + view[0, 1] * y + view[0, 2] * z + view[0, 3]) / depth
        v = (view[1, 0] * x + view[1, 1] * y + view[1, 2] * z + view[1, 3]) / depth
        if not (depth > 0 and -1 < u < 2 and -1 < v < 2):
            continue
        places[n, 0], places[n, 1] = u, v
        across, down = min(max(u, np.float32(0)), inside), min(max(v, np.float32(0)), inside)
        row, column = np.uint32(down * len(bounds)), np.uint32(across * bounds.shape[1])
        is_inside = across == u and down == v
        if depth > bounds[row, column, 1]:
            continue
        if (is_inside and depth < bounds[row, column, 0]) or depth < nearest * slack[n]:
            kinds[n] = ADRIFT
        elif not (is_inside and tissue[np.uint32(down * len(tissue)), np.uint32(across * tissue.shape[1])]):
            kinds[n] = BEHIND_A_TOOL
        else:
            kinds[n] = IN_SIGHT
            px, py = max(u * width - 0.5, 0.0), max(v * height - 0.5, 0.0)
            left, top = np.uint32(px), np.uint32(py)
            right, bottom = np.uint32(min(px + 1, width - 1)), np.uint32(min(py + 1, height - 1))
            a, b = px - left, py - top
            for channel in range(3):
                upper = (1 - a) * image[top, left, channel] + a * image[top, right, channel]
                lower = (1 - a) * image[bottom, left, channel] + a * image[bottom, right, channel]
                colors[n, channel] = np.uint8((1 - b) * upper + b * lower + 0.5)
