"""Geometry for lengths and areas along the tissue.

Each measurement lays a grid of pixels on one frame's image. The caller follows those pixels' tissue in 3D, and the
functions here measure the moved grid.
"""

from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial import Delaunay

from endo4d.geometry.camera import Camera
from endo4d.measurement.options import MEASUREMENT


def build_path_grid(ends: Float[np.ndarray, "2 2"], camera: Camera) -> Float[np.ndarray, "station lane 2"]:
    """Return pixels at even steps (stations) on lanes parallel to the line between `ends`, the middle lane."""
    options = MEASUREMENT.surface
    line = ends[1] - ends[0]
    along = np.linspace(0, 1, max(round(np.hypot(*line) / _choose_spacing_px(camera)), 2) + 1)[:, None, None]
    sideways = np.linspace(-options.max_detour_fraction, options.max_detour_fraction, options.geodesic_lanes)[
        :, None
    ] * (-line[1], line[0])
    return (ends[0] + along * line + sideways).clip(-0.5, (camera.width - 0.5, camera.height - 0.5))


def sample_line(corners: Float[np.ndarray, "corner 2"], camera: Camera) -> Float[np.ndarray, "sample 2"]:
    """Return evenly spaced pixels along a polyline, including its corners."""
    steps = (
        np.linspace(start, end, max(round(np.hypot(*(end - start)) / _choose_spacing_px(camera)), 1), endpoint=False)
        for start, end in pairwise(corners)
    )
    return np.vstack([*steps, corners[-1]])


def measure_shortest_path(grid: Float[np.ndarray, "time station lane 3"]) -> Float[np.ndarray, " time"]:
    """Return the length of the shortest path between the middle lane's ends at each time, by dynamic programming."""
    options = MEASUREMENT.surface
    max_lane_change = max(options.max_lane_change, options.geodesic_lanes // grid.shape[1])
    sources = (np.arange(options.geodesic_lanes)[:, None] + np.arange(-max_lane_change, max_lane_change + 1)).clip(
        0, options.geodesic_lanes - 1
    )
    best = np.full((len(grid), options.geodesic_lanes), np.inf)
    best[:, options.geodesic_lanes // 2] = 0
    for before, after in zip(grid.swapaxes(0, 1), grid.swapaxes(0, 1)[1:], strict=False):
        best = (best[:, sources] + np.linalg.norm(after[:, :, None] - before[:, sources], axis=3)).min(2)
    return best[:, options.geodesic_lanes // 2]


def triangulate_polygon(
    corners: Float[np.ndarray, "corner 2"], camera: Camera
) -> tuple[Float[np.ndarray, "node 2"], Int[np.ndarray, "triangle 3"]]:
    """Return the pixels and Delaunay triangles that fill a polygon, which need not be convex."""
    from matplotlib.path import Path  # only areas wait for this import

    low, high, outline = corners.min(0), corners.max(0), Path(corners)
    step = min(_choose_spacing_px(camera), float((high - low).max()) / 4)
    # The outline is sampled more densely than the inside, so that no triangle crosses it.
    rim = [
        np.linspace(start, end, int(4 * np.hypot(*(end - start)) / step) + 1, endpoint=False)
        for start, end in zip(corners, np.roll(corners, -1, 0), strict=True)
    ]
    grid = np.mgrid[low[0] + step / 2 : high[0] : step, low[1] + step / 2 : high[1] : step].reshape(2, -1).T
    nodes = np.concatenate([*rim, grid[outline.contains_points(grid)]])
    triangles = Delaunay(nodes).simplices
    return nodes, triangles[outline.contains_points(nodes[triangles].mean(1))]


def measure_mesh_area(nodes: Float[np.ndarray, "node 3"], triangles: Int[np.ndarray, "triangle 3"]) -> float:
    """Return the total area of the triangles."""
    first, second, third = nodes[triangles.T].astype(np.float64)
    return float(np.linalg.norm(np.cross(second - first, third - first), axis=1).sum() / 2)


def is_simple_polygon(corners: Float[np.ndarray, "corner 2"]) -> bool:
    """Return whether a polygon encloses some area, and its outline never crosses itself."""
    starts = corners - corners.mean(0)
    ends = np.roll(starts, -1, 0)

    def side(points: np.ndarray) -> Float[np.ndarray, "edge point"]:
        (dx, dy), (x, y) = (ends - starts).T[..., None], np.moveaxis(points - starts[:, None], 2, 0)
        return dx * y - dy * x

    straddles: Bool[np.ndarray, "edge edge"] = side(starts) * side(ends) < 0
    enclosed = abs((starts[:, 0] * ends[:, 1] - starts[:, 1] * ends[:, 0]).sum()) / 2
    return bool(enclosed >= 0.5 and not (straddles & straddles.T).any())


def _choose_spacing_px(camera: Camera) -> float:
    return max(MEASUREMENT.surface.spacing_fraction * max(camera.width, camera.height), 2)
