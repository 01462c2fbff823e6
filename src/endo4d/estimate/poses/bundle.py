"""Bundle adjustment of all poses and points on pixels and log depth, in which the stillest tissue counts most.

`camera_path.py` calls it to refine the poses that were chained from keyframe to keyframe, and to check given ones.
A depth prior is monocular depth without a scale, so it weighs less and gets a free scale in each frame.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from jaxtyping import Float

from endo4d.estimate.poses.observations import Observations
from endo4d.estimate.poses.options import POSES
from endo4d.geometry.rotation import twists_to_matrices

Poses = Float[np.ndarray, "frame 4 4"]
"""The world-from-camera matrix of each frame."""

_UNKNOWNS_PER_FRAME = 7  # rotation, translation, and the scale of the frame's depth


@dataclass(frozen=True, eq=False)
class Bundle:
    """The result of bundle adjustment, with the observations that it was fitted to."""

    observations: Observations
    world_from_camera: Poses
    points: Float[np.ndarray, "point 3"]
    depth_scales: Float[np.ndarray, " frame"]
    """The factor that takes each frame's depth to the world's unit. It is fitted only for a depth prior."""


def compute_pose_jacobian(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> Float[np.ndarray, "n 3 6"]:
    """Return the Jacobian of (X / Z, Y / Z, log Z) by a small rotation and translation in the camera's axes.

    `x` and `y` are normalised image coordinates, and `z` is the depth.
    """
    zero = np.zeros_like(z)
    rows = [
        [-x * y, 1 + x * x, -y, 1 / z, zero, -x / z],
        [-1 - y * y, x * y, x, zero, 1 / z, -y / z],
        [y, -x, zero, zero, zero, 1 / z],
    ]
    return np.array(rows).transpose(2, 0, 1)


def unproject_observations(
    observations: Observations, poses: Poses, scales: Float[np.ndarray, " frame"]
) -> Float[np.ndarray, "frame point 3"]:
    """Return each observation's position in the world, or NaN where it has no depth."""
    local = observations.lens.unproject(observations.pixels, observations.depth * scales[:, None])
    return local @ poses[:, :3, :3].mT + poses[:, None, :3, 3]


def adjust_bundle(
    observations: Observations, poses: Poses, scales: Float[np.ndarray, " frame"], depth_is_prior: bool
) -> Bundle:
    """Refine poses, depth scales and points by Gauss-Newton with IRLS weights. The first frame stays fixed."""
    options = POSES.bundle
    lens, (frame, point) = observations.lens, observations.seen.nonzero()
    frames, count = observations.depth.shape
    scene_scale = float(np.nanmedian(observations.depth * scales[:, None]))
    points, views = (
        (np.nanmedian(unproject_observations(observations, poses, scales), 0) - poses[0, :3, 3]) / scene_scale,
        poses.copy(),
    )
    views[:, :3, 3] = (views[:, :3, 3] - poses[0, :3, 3]) / scene_scale
    views, log_scales = np.linalg.inv(views), np.log(scales / scene_scale)
    observed = (observations.pixels[frame, point] - (lens.cx, lens.cy)) / (lens.fx, lens.fy)
    log_depth = np.log(observations.depth[frame, point])
    depth_weights = (options.prior_depth_weight if depth_is_prior else options.depth_weight) * np.isfinite(log_depth)
    bounds, view_counts = np.searchsorted(frame, np.arange(frames + 1)), np.bincount(point, minlength=count)
    for _ in range(options.iterations):
        rotations = views[frame, :3, :3]
        local = np.einsum("nij,nj->ni", rotations, points[point]) + views[frame, :3, 3]
        z = np.maximum(local[:, 2], 0.02)
        x, y = local[:, 0] / z, local[:, 1] / z
        depth_residuals = np.nan_to_num(log_depth + log_scales[frame] - np.log(z))
        residuals = np.column_stack([observed[:, 0] - x, observed[:, 1] - y, depth_weights * depth_residuals])
        squares = (residuals**2).sum(1) * lens.fx**2
        # A point that has been seen only briefly has had no chance to show that it moves.
        typical_square = np.median(squares) + options.noise_px**2
        point_variance = (np.bincount(point, squares, count) + 4 * typical_square) / (
            view_counts + 4
        ) + options.noise_px**2
        weights = np.sqrt(typical_square / (point_variance[point] + squares / 4))[:, None]

        pose_jacobian = np.zeros((len(z), 3, _UNKNOWNS_PER_FRAME))
        pose_jacobian[..., :6], pose_jacobian[:, 2, 6] = compute_pose_jacobian(x, y, z), -float(depth_is_prior)
        pose_jacobian[:, 2] *= depth_weights[:, None]
        pose_jacobian, residuals = pose_jacobian * weights[..., None], residuals * weights
        pose_updates, point_updates = _solve_normal_equations(
            pose_jacobian, pose_jacobian[..., 3:6] @ rotations, residuals, frame, point, bounds, count
        )
        views, log_scales, points = (
            twists_to_matrices(pose_updates[:, :6]) @ views,
            log_scales + pose_updates[:, 6],
            points + point_updates,
        )
    adjusted = np.linalg.inv(views)
    adjusted[:, :3, 3] = adjusted[:, :3, 3] * scene_scale + poses[0, :3, 3]
    adjusted[0] = poses[0]
    return Bundle(observations, adjusted, points * scene_scale + poses[0, :3, 3], np.exp(log_scales) * scene_scale)


def _solve_normal_equations(
    pose_jacobian: Float[np.ndarray, "n 3 7"],
    point_jacobian: Float[np.ndarray, "n 3 3"],
    residuals: Float[np.ndarray, "n 3"],
    frame: np.ndarray,
    point: np.ndarray,
    bounds: np.ndarray,
    count: int,
) -> tuple[Float[np.ndarray, "frame 7"], Float[np.ndarray, "point 3"]]:
    """Return the pose and point updates, by the Schur complement.

    Observations are sorted by frame, `bounds` delimits each frame's, and `count` is the number of points.
    """
    frames = len(bounds) - 1

    def sum_per_point(values: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(point, each, count) for each in values.reshape(len(point), -1).T], 1)

    blocks = sum_per_point(point_jacobian.mT @ point_jacobian).reshape(count, 3, 3)
    blocks += (1e-6 * np.trace(blocks, axis1=1, axis2=2)[:, None, None] + 1e-9) * np.eye(3)
    whiten = np.linalg.inv(np.linalg.cholesky(blocks))
    point_rhs = (whiten @ sum_per_point(point_jacobian.mT @ residuals[..., None])[..., None]).ravel()
    coupling = np.zeros((frames, _UNKNOWNS_PER_FRAME, count, 3))
    coupling[frame, :, point] = pose_jacobian.mT @ (point_jacobian @ whiten[point].mT)
    flat = coupling.reshape(frames * _UNKNOWNS_PER_FRAME, -1)
    normal, rhs = -(flat @ flat.T), -(flat @ point_rhs)
    for index, (start, stop) in enumerate(pairwise(bounds)):
        rows, block = (
            pose_jacobian[start:stop].reshape(-1, _UNKNOWNS_PER_FRAME),
            slice(index * _UNKNOWNS_PER_FRAME, (index + 1) * _UNKNOWNS_PER_FRAME),
        )
        normal[block, block] += rows.T @ rows
        rhs[block] += rows.T @ residuals[start:stop].ravel()
    # The damping holds frames that share no point with the first where they are.
    free, pose_updates = slice(_UNKNOWNS_PER_FRAME, None), np.zeros(len(rhs))
    pose_updates[free] = np.linalg.solve(
        normal[free, free] + 1e-4 * np.eye(len(pose_updates) - _UNKNOWNS_PER_FRAME), rhs[free]
    )
    point_updates = whiten.mT @ (point_rhs - pose_updates @ flat).reshape(count, 3, 1)
    return pose_updates.reshape(frames, _UNKNOWNS_PER_FRAME), point_updates[..., 0].clip(-0.2, 0.2)
