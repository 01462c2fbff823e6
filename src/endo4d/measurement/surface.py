"""Lengths and areas along the tissue. Each lays a net on one frame's surface, and follows it from there."""

from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial import Delaunay

from endo4d.geometry.camera import Camera

_SPACING = 1 / 64  # of the image's longer side; a finer net would add the depth's grain to every length
_LANES, _WIDEST_TURN, _DETOUR = 65, 8, 0.35


def path_net(ends: Float[np.ndarray, "2 2"], camera: Camera) -> Float[np.ndarray, "station lane 2"]:
    """Pixels on lanes beside the line between two others. The middle lane is that line."""
    line = ends[1] - ends[0]
    along = np.linspace(0, 1, max(round(np.hypot(*line) / _spacing(camera)), 2) + 1)[:, None, None]
    aside = np.linspace(-_DETOUR, _DETOUR, _LANES)[:, None] * (-line[1], line[0])
    return (ends[0] + along * line + aside).clip(-0.5, (camera.width - 0.5, camera.height - 0.5))


def sample_line(corners: Float[np.ndarray, "corner 2"], camera: Camera) -> Float[np.ndarray, "sample 2"]:
    """Return pixels along straight steps from each corner to the next, the corners among them."""
    steps = (
        np.linspace(start, end, max(round(np.hypot(*(end - start)) / _spacing(camera)), 1), endpoint=False)
        for start, end in pairwise(corners)
    )
    return np.vstack([*steps, corners[-1]])


def shortest_path(net: Float[np.ndarray, "time station lane 3"]) -> Float[np.ndarray, " time"]:
    """The length from the middle lane's first station to its last, changing lanes as is shortest at each time."""
    reach = max(_WIDEST_TURN, _LANES // net.shape[1])
    sources = (np.arange(_LANES)[:, None] + np.arange(-reach, reach + 1)).clip(0, _LANES - 1)
    best = np.full((len(net), _LANES), np.inf)
    best[:, _LANES // 2] = 0
    for before, after in zip(net.swapaxes(0, 1), net.swapaxes(0, 1)[1:], strict=False):
        best = (best[:, sources] + np.linalg.norm(after[:, :, None] - before[:, sources], axis=3)).min(2)
    return best[:, _LANES // 2]


def region_net(
    corners: Float[np.ndarray, "corner 2"], camera: Camera
) -> tuple[Float[np.ndarray, "node 2"], Int[np.ndarray, "triangle 3"]]:
    """Triangles that fill a polygon, convex or not."""
    from matplotlib.path import Path  # only areas wait for this import

    low, high, outline = corners.min(0), corners.max(0), Path(corners)
    step = min(_spacing(camera), float((high - low).max()) / 4)
    # Closer along the outline than inside it, so that no triangle reaches across.
    rim = [
        np.linspace(start, end, int(4 * np.hypot(*(end - start)) / step) + 1, endpoint=False)
        for start, end in zip(corners, np.roll(corners, -1, 0), strict=True)
    ]
    grid = np.mgrid[low[0] + step / 2 : high[0] : step, low[1] + step / 2 : high[1] : step].reshape(2, -1).T
    nodes = np.concatenate([*rim, grid[outline.contains_points(grid)]])
    triangles = Delaunay(nodes).simplices
    return nodes, triangles[outline.contains_points(nodes[triangles].mean(1))]


def area(nodes: Float[np.ndarray, "node 3"], triangles: Int[np.ndarray, "triangle 3"]) -> float:
    first, second, third = nodes[triangles.T].astype(np.float64)
    return float(np.linalg.norm(np.cross(second - first, third - first), axis=1).sum() / 2)


def is_simple(corners: Float[np.ndarray, "corner 2"]) -> bool:
    """Whether a polygon encloses something, and its outline never crosses itself."""
    starts = corners - corners.mean(0)
    ends = np.roll(starts, -1, 0)

    def side(points: np.ndarray) -> Float[np.ndarray, "edge point"]:
        (dx, dy), (x, y) = (ends - starts).T[..., None], np.moveaxis(points - starts[:, None], 2, 0)
        return dx * y - dy * x

    straddles: Bool[np.ndarray, "edge edge"] = side(starts) * side(ends) < 0
    enclosed = abs((starts[:, 0] * ends[:, 1] - starts[:, 1] * ends[:, 0]).sum()) / 2
    return bool(enclosed >= 0.5 and not (straddles & straddles.T).any())


def _spacing(camera: Camera) -> float:
    return max(_SPACING * max(camera.width, camera.height), 2)
