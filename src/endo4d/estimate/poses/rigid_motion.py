"""The rigid part of the motion between two frames, and whether it is the camera's."""

import numpy as np
from jaxtyping import Float

from endo4d.estimate.poses.bundle import DEPTH_WEIGHT, NOISE, slopes_by_pose
from endo4d.geometry.camera import Camera
from endo4d.geometry.rotation import small_motions
from endo4d.imaging.robust import median, percentile

Pose = Float[np.ndarray, "4 4"]

LEAST_POINTS, LEAST_KEPT = 12, 0.6
FARTHEST = 0.1
"""Of the longer side, before a new key frame."""
AT_REST = 10
"""A percentile of the points."""
_LEAST_MOTION = 0.5  # pixels that even those go if the camera moves
PLAINLY = 0.17
"""The most of the motion that a moving camera leaves unexplained."""


def is_the_cameras(moved: float, at_rest: float, unexplained: float, most: float = PLAINLY) -> bool:
    """From the median motion, that of the points most `AT_REST`, and the median miss of `robust_pose`, in pixels."""
    return bool(at_rest > _LEAST_MOTION and unexplained < most * np.sqrt(moved * at_rest))


def robust_pose(
    lens: Camera,
    points: Float[np.ndarray, "n 3"],
    pixels: Float[np.ndarray, "n 2"],
    depth: Float[np.ndarray, " n"] | None,
    pose: Pose,
    rounds: int = 12,
) -> tuple[Pose, Float[np.ndarray, " n"]]:
    """The motion that takes `points` to `pixels` and `depth` (NaN = unknown), and each point's miss in pixels.

    Gauss-Newton, with weights that close in on the points that fit best.
    """
    size = median(points[:, 2])
    wanted = (pixels - (lens.cx, lens.cy)) / (lens.fx, lens.fy)
    for turn in range(rounds):
        local = (points @ pose[:3, :3].T + pose[:3, 3]) / size
        z = np.maximum(local[:, 2], 0.02)
        x, y, zero = local[:, 0] / z, local[:, 1] / z, np.zeros_like(z)
        misses = np.stack([wanted[:, 0] - x, wanted[:, 1] - y, zero], 1)
        if depth is not None:
            misses[:, 2] = DEPTH_WEIGHT * np.nan_to_num(np.log(depth / size / z))
        errors = np.linalg.norm(misses[:, :2], axis=1) * lens.fx
        slopes = slopes_by_pose(x, y, z)
        slopes[:, 2] *= 0 if depth is None else DEPTH_WEIGHT * np.isfinite(depth)[:, None]
        spread = 2 * percentile(errors, 70 if turn < rounds / 3 else 40) + NOISE
        weights = 1 / (1 + np.column_stack([errors, errors, np.hypot(errors, misses[:, 2] * lens.fx)]) ** 2 / spread**2)
        rows, targets = (slopes * weights[..., None]).reshape(-1, 6), (misses * weights).ravel()
        normal = rows.T @ rows
        change = np.linalg.solve(normal + 1e-6 * np.trace(normal) * np.eye(6), rows.T @ targets)
        pose = small_motions(change * (1, 1, 1, size, size, size)) @ pose
    return pose, errors
