"""Decides whether motion that all the tissue in view shares is the camera's or the tissue's, and bounds the error.

Images cannot tell a scope that moves from tissue that moves as a whole. Breath and pulse stay small and come back, so
such motion is taken for the tissue's, and any other for the camera's. Error bars cover the interpretation that was not
chosen. Throughout, `distance` is that from the camera to the tissue.
"""

import numpy as np
from jaxtyping import Float

from endo4d.estimate.poses.options import POSES

Poses = Float[np.ndarray, "frame 4 4"]
"""The world-from-camera matrix of each frame."""


def is_small_motion(poses: Poses, distance: float) -> bool:
    """Return whether the tissue itself could have made all the motion that the `poses` explain."""
    return bool(np.ptp(_measure_excursions(poses, distance)) <= POSES.shared_motion.max_excursion_fraction)


def is_breathing(poses: Poses, distance: float) -> bool:
    """Return whether the motion that the `poses` explain stays small and comes back."""
    excursions = _measure_excursions(poses, distance)
    rise, fall = (
        (excursions - np.minimum.accumulate(excursions)).max(),
        (np.maximum.accumulate(excursions) - excursions).max(),
    )
    return bool(
        0 < np.ptp(excursions) <= POSES.shared_motion.max_excursion_fraction
        and min(rise, fall) >= POSES.shared_motion.min_return_fraction * np.ptp(excursions)
    )


def hold_camera_steady(poses: Poses, seconds: Float[np.ndarray, " frame"], distance: float) -> Poses:
    """Return each frame's transform to the world in which as much of the motion as is plausible is the tissue's.

    A small path may be the tissue's altogether. Of a longer one, what departs from its trend may be.
    """
    if is_small_motion(poses, distance):
        return poses[0] @ np.linalg.inv(poses)
    motions = np.tile(np.eye(4), (len(poses), 1, 1))
    motions[:, :3, 3] = [compute_offset_to_trend(poses, seconds, distance, now) for now in range(len(poses))]
    return motions


def compute_offset_to_trend(
    poses: Poses, seconds: Float[np.ndarray, " frame"], distance: float, now: int
) -> Float[np.ndarray, "3"]:
    """Return the offset from the point that frame `now` looks at to that point's linear trend over one breath."""
    breath = POSES.shared_motion.breath_s
    start = min(max(seconds[now] - breath / 2, seconds[0]), seconds[-1] - breath)
    near = (seconds >= start) & (seconds <= start + breath + 1e-6)
    positions, times = _look_at(poses[near], distance), seconds[near] - seconds[now]
    trend = np.linalg.lstsq(np.column_stack([np.ones(len(times)), times]), positions)[0][0]
    offset, max_offset = trend - _look_at(poses[now], distance), POSES.shared_motion.max_excursion_fraction * distance
    return offset * max_offset / max(float(np.linalg.norm(offset)), max_offset)


def compute_drift_variances(poses: Poses, distance: float) -> Float[np.ndarray, " step"]:
    """Return what each step of an estimated path adds to the variance of world positions, in each axis."""
    steps = (
        np.linalg.norm(np.diff(positions, axis=0), axis=1) for positions in (_look_at(poses, distance), poses[:, :3, 3])
    )
    return POSES.shared_motion.drift_factor**2 * distance * np.maximum(*steps)


def _look_at(poses: Float[np.ndarray, "*n 4 4"], distance: float) -> Float[np.ndarray, "*n 3"]:
    return poses[..., :3, 3] + distance * poses[..., :3, 2]


def _measure_excursions(poses: Poses, distance: float) -> Float[np.ndarray, " frame"]:
    """Return how far the tissue in view has moved along its main direction of motion, as a fraction of its distance."""
    probes = distance * np.array([[0.4, 0, 1], [-0.2, 0.35, 1], [-0.2, -0.35, 1]])
    positions = (probes @ poses[:, :3, :3].mT + poses[:, None, :3, 3]).reshape(len(poses), -1)
    positions = (positions - positions.mean(0)) / (distance * np.sqrt(len(probes)))
    return positions @ np.linalg.eigh(positions.T @ positions)[1][:, -1]
