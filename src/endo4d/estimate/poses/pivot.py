"""Telling tissue that tilts from a camera that swings round it, which look alike.

A rigid scope turns about its trocar, so its axis always passes through one point. If the path does that, but for a
tilt that rises and falls with the tissue's own deformation, that tilt is the tissue's.
"""

import numpy as np
from jaxtyping import Float
from scipy.optimize import least_squares

from endo4d.estimate.poses.bundle import Bundle, Poses, lifted
from endo4d.geometry.rotation import small_motions

_MODES = 3  # of the deformation: a travelling breath has two, and a pull one
_LEAST_FRAMES, _LEAST_POINTS = 16, 20
_MOST_SWING = 9.0  # times the median deformation: tissue that hardly deforms has not tilted much either
_UNEXPLAINED = 0.35  # the most of the path's miss of the pivot that the deformation may leave


def without_the_tissues_tilt(bundle: Bundle) -> Poses:
    """For measured depth. The poses as they are, unless a pivot and the deformation explain them."""
    poses, observations = bundle.world_from_camera, bundle.observations
    moved = lifted(observations, poses, bundle.depth_scales) - bundle.points
    lasting = np.isfinite(moved[..., 0]).mean(0) > 0.4
    if len(poses) < _LEAST_FRAMES or lasting.sum() < _LEAST_POINTS or not np.isfinite(observations.depth).any(1).all():
        return poses
    modes = _modes(moved[:, lasting].reshape(len(poses), -1))
    distance, axes = np.nanmedian(observations.depth, 1)[:, None], poses[:, :3, 2]
    faced = poses[:, :3, 3] + distance * axes
    apart, middle = (faced - faced.mean(0)) / distance.mean(), poses[len(poses) // 2, :3, :3]

    def misses(pivot: Float[np.ndarray, "3"]) -> Float[np.ndarray, "frame 3"]:
        """`pivot` is a direction and an inverse distance, so that a scope that only shifts has one too."""
        through = middle @ (*pivot[:2], 1) - pivot[2] * apart
        return axes - through / np.linalg.norm(through, axis=1, keepdims=True)

    fitted = least_squares(lambda pivot: ((miss := misses(pivot)) - modes @ (modes.T @ miss)).ravel(), np.zeros(3))
    tilt = modes @ (modes.T @ misses(fitted.x))
    swing, deformation = (
        np.sqrt((tilt**2).sum(1).mean()) * distance.mean(),
        np.nanmedian(np.linalg.norm(moved[:, lasting], axis=2)),
    )
    if np.linalg.norm(fitted.fun) > _UNEXPLAINED * np.linalg.norm(tilt) or swing > _MOST_SWING * deformation:
        return poses
    turns = small_motions(np.column_stack([np.cross(tilt, axes), np.zeros_like(tilt)]))
    turns[:, :3, 3] = faced - np.einsum("nij,nj->ni", turns[:, :3, :3], faced)
    return turns @ poses


def _modes(values: Float[np.ndarray, "frame value"]) -> Float[np.ndarray, "frame mode"]:
    """The leading principal components in time, with what is NaN filled in from them."""
    known, filled = np.isfinite(values), np.nan_to_num(values)
    for _ in range(30):
        mean = filled.mean(0)
        centred = filled - mean
        modes = np.linalg.eigh(centred @ centred.T)[1][:, -_MODES:]
        filled = np.where(known, values, mean + modes @ (modes.T @ centred))
    return modes
