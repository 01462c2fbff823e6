"""Tells tissue that tilts from a camera that swings around it, which look alike. It runs after bundle adjustment.

A rigid scope pivots about its trocar, so its axis always passes through one point. If the estimated path does that,
except for a tilt that rises and falls with the tissue's own deformation, that tilt is the tissue's.
"""

import numpy as np
import scipy
from jaxtyping import Float

from endo4d.estimate.poses.bundle import Bundle, Poses, unproject_observations
from endo4d.estimate.poses.options import POSES
from endo4d.geometry.rotation import twists_to_matrices


def remove_tissue_tilt(bundle: Bundle) -> Poses:
    """Return the poses without the tissue's tilt, or unchanged unless a pivot and the deformation explain them.

    The bundle must have measured depth.
    """
    options = POSES.pivot
    poses, observations = bundle.world_from_camera, bundle.observations
    displacements = unproject_observations(observations, poses, bundle.depth_scales) - bundle.points
    lasting = np.isfinite(displacements[..., 0]).mean(0) > 0.4
    if (
        len(poses) < options.min_frames
        or lasting.sum() < options.min_points
        or not np.isfinite(observations.depth).any(1).all()
    ):
        return poses
    modes = _find_temporal_modes(displacements[:, lasting].reshape(len(poses), -1))
    distance, axes = np.nanmedian(observations.depth, 1)[:, None], poses[:, :3, 2]
    look_at = poses[:, :3, 3] + distance * axes
    offsets, middle_rotation = (look_at - look_at.mean(0)) / distance.mean(), poses[len(poses) // 2, :3, :3]

    def axis_residuals(pivot: Float[np.ndarray, "3"]) -> Float[np.ndarray, "frame 3"]:
        """Return how far each optical axis is from the direction through the pivot.

        `pivot` is a direction and an inverse distance, so that a scope that only translates has one too.
        """
        through = middle_rotation @ (*pivot[:2], 1) - pivot[2] * offsets
        return axes - through / np.linalg.norm(through, axis=1, keepdims=True)

    fitted = scipy.optimize.least_squares(
        lambda pivot: ((residual := axis_residuals(pivot)) - modes @ (modes.T @ residual)).ravel(), np.zeros(3)
    )
    tilt = modes @ (modes.T @ axis_residuals(fitted.x))
    swing, deformation = (
        np.sqrt((tilt**2).sum(1).mean()) * distance.mean(),
        np.nanmedian(np.linalg.norm(displacements[:, lasting], axis=2)),
    )
    if (
        np.linalg.norm(fitted.fun) > options.max_unexplained_fraction * np.linalg.norm(tilt)
        or swing > options.max_swing_ratio * deformation
    ):
        return poses
    corrections = twists_to_matrices(np.column_stack([np.cross(tilt, axes), np.zeros_like(tilt)]))
    corrections[:, :3, 3] = look_at - np.einsum("nij,nj->ni", corrections[:, :3, :3], look_at)
    return corrections @ poses


def _find_temporal_modes(values: Float[np.ndarray, "frame value"]) -> Float[np.ndarray, "frame mode"]:
    """Return the leading principal components in time. NaNs are imputed from them iteratively."""
    known, filled = np.isfinite(values), np.nan_to_num(values)
    for _ in range(30):
        mean = filled.mean(0)
        centred = filled - mean
        modes = np.linalg.eigh(centred @ centred.T)[1][:, -POSES.pivot.deformation_modes :]
        filled = np.where(known, values, mean + modes @ (modes.T @ centred))
    return modes
