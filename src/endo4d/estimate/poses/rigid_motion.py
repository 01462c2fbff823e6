"""Fits the rigid part of the motion between two frames, and tests whether it is the camera's.

`camera_path.py` and `live/pose.py` both use it, between a keyframe and each later frame.
"""

import numpy as np
from jaxtyping import Float

from endo4d.estimate.poses.bundle import compute_pose_jacobian
from endo4d.estimate.poses.options import POSES
from endo4d.geometry.camera import Camera
from endo4d.geometry.rotation import twists_to_matrices
from endo4d.imaging.robust import median, percentile

Pose = Float[np.ndarray, "4 4"]
"""A rigid transform, as a homogeneous matrix."""


def is_camera_motion(
    median_motion: float,
    stillest_motion: float,
    median_error: float,
    max_unexplained: float = POSES.rigid.max_unexplained_fraction,
) -> bool:
    """Return whether the whole view moves, and rigidly enough for the motion to be the camera's.

    The first three arguments are in pixels: the median motion, that of the stillest points, and the median reprojection
    error of `fit_robust_pose`.
    """
    return bool(
        stillest_motion > POSES.rigid.min_motion_px
        and median_error < max_unexplained * np.sqrt(median_motion * stillest_motion)
    )


def fit_robust_pose(
    lens: Camera,
    points: Float[np.ndarray, "n 3"],
    pixels: Float[np.ndarray, "n 2"],
    depth: Float[np.ndarray, " n"] | None,
    pose: Pose,
    iterations: int = 12,
) -> tuple[Pose, Float[np.ndarray, " n"]]:
    """Fit the rigid motion that takes `points` to `pixels` and `depth` (NaN = unknown), starting from `pose`.

    This is Gauss-Newton with IRLS weights, whose scale closes in on the points that fit best. Return the motion, and
    each point's reprojection error in pixels.
    """
    options = POSES.bundle
    scene_scale = median(points[:, 2])
    observed = (pixels - (lens.cx, lens.cy)) / (lens.fx, lens.fy)
    for iteration in range(iterations):
        local = (points @ pose[:3, :3].T + pose[:3, 3]) / scene_scale
        z = np.maximum(local[:, 2], 0.02)
        x, y, zero = local[:, 0] / z, local[:, 1] / z, np.zeros_like(z)
        residuals = np.stack([observed[:, 0] - x, observed[:, 1] - y, zero], 1)
        if depth is not None:
            residuals[:, 2] = options.depth_weight * np.nan_to_num(np.log(depth / scene_scale / z))
        errors = np.linalg.norm(residuals[:, :2], axis=1) * lens.fx
        jacobian = compute_pose_jacobian(x, y, z)
        jacobian[:, 2] *= 0 if depth is None else options.depth_weight * np.isfinite(depth)[:, None]
        robust_scale = 2 * percentile(errors, 70 if iteration < iterations / 3 else 40) + options.noise_px
        weights = 1 / (
            1 + np.column_stack([errors, errors, np.hypot(errors, residuals[:, 2] * lens.fx)]) ** 2 / robust_scale**2
        )
        rows, targets = (jacobian * weights[..., None]).reshape(-1, 6), (residuals * weights).ravel()
        normal = rows.T @ rows
        update = np.linalg.solve(normal + 1e-6 * np.trace(normal) * np.eye(6), rows.T @ targets)
        pose = twists_to_matrices(update * (1, 1, 1, scene_scale, scene_scale, scene_scale)) @ pose
    return pose, errors
