"""Interpolates the poses of frames that have none, such as held-out frames, from those of the training frames."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from scipy.spatial.transform import Rotation

from endo4d.estimate.poses.bundle import Poses
from endo4d.estimate.poses.options import POSES
from endo4d.geometry.timeline import KeyTimes


def interpolate_poses(
    query_times: Float[np.ndarray, " n"], times: Float[np.ndarray, " frame"], poses: Poses, distance: float
) -> Float[np.ndarray, "n 4 4"]:
    """Interpolate poses: cubically where the camera accelerates alike before and after, and linearly where it jerks.

    Past the ends it is extrapolated briefly, as far as its velocity usually persists. `distance` is that from the
    camera to the tissue.
    """
    options = POSES.interpolation
    if (poses == poses[0]).all():
        return np.repeat(poses[:1], len(query_times), 0)
    velocities = _compute_velocities(times, poses, distance)
    smoothness = _measure_smoothness(velocities)
    # On a smooth path, a small mismatch is noise, which the field has made up for and interpolates in full.
    cubic_fractions = options.max_cubic_fraction * (
        smoothness if smoothness.mean() < options.min_smoothness else (smoothness / options.min_smoothness).clip(max=1)
    )
    linear, cubic = (
        KeyTimes(tuple(times.tolist()), cubic_fraction).matrix(query_times).astype(np.float64)
        for cubic_fraction in (0, 1)
    )
    weights = linear + cubic_fractions[
        (times.searchsorted(query_times) - 1).clip(0, len(cubic_fractions) - 1), None
    ] * (cubic - linear)
    persistence = np.clip((velocities[1:] * velocities[:-1]).sum() / max((velocities[:-1] ** 2).sum(), 1e-300), 0, 1)
    for end, inner, beyond in (0, 1, times[0] - query_times), (-1, -2, query_times - times[-1]):
        extrapolation = persistence * beyond.clip(0, options.max_extrapolation_frames) / abs(times[end] - times[inner])
        weights[:, end], weights[:, inner] = weights[:, end] + extrapolation, weights[:, inner] - extrapolation
    result = np.tensordot(weights / weights.sum(1, keepdims=True), poses, 1)
    left, _, right = np.linalg.svd(result[:, :3, :3])
    result[:, :3, :3], result[:, 3] = left @ right, (0, 0, 0, 1)
    result[np.isin(query_times, times)] = poses[np.searchsorted(times, query_times[np.isin(query_times, times)])]
    return result


def is_jerky(times: Float[np.ndarray, " frame"], poses: Poses, distance: float) -> bool:
    """Return whether the camera's acceleration mostly changes from frame to frame."""
    return bool(
        _measure_smoothness(_compute_velocities(times, poses, distance)).mean() < POSES.interpolation.min_smoothness
    )


def _compute_velocities(
    times: Float[np.ndarray, " frame"], poses: Poses, distance: float
) -> Float[np.ndarray, "frame-1 4"]:
    steps = np.linalg.inv(poses[:-1]) @ poses[1:]
    rotation, translation = Rotation.from_matrix(steps[:, :3, :3]).as_rotvec(), steps[:, :3, 3] / distance
    # As motion of the image: horizontal, vertical, roll and zoom.
    velocities = np.column_stack(
        [
            translation[:, 0] + rotation[:, 1],
            translation[:, 1] - rotation[:, 0],
            0.3 * rotation[:, 2],
            0.3 * translation[:, 2],
        ]
    )
    return velocities / np.diff(times)[:, None]


def _measure_smoothness(velocities: Float[np.ndarray, "step 4"]) -> Float[np.ndarray, " step"]:
    """Return, for each step, the fraction of the acceleration at its two ends that both have in common."""
    accelerations = (
        np.pad(np.diff(velocities, axis=0), [(1, 1), (0, 0)], "edge") if len(velocities) > 1 else np.zeros((2, 4))
    )
    both = accelerations[:-1] + accelerations[1:]
    shared = np.minimum((accelerations[:-1] * both).sum(1), (accelerations[1:] * both).sum(1)).clip(0)
    return 2 * shared / np.maximum((both**2).sum(1), 1e-300)


@dataclass(frozen=True, eq=False)
class PoseInterpolation:
    """A function from the poses of the training frames to those of every frame."""

    times: Float[np.ndarray, " frame"]
    trains: Bool[np.ndarray, " frame"]
    """Which frames are training frames."""
    given: Poses | None
    """The source's own poses for every frame, if they can be trusted."""
    distance: float
    """The typical distance from the camera to the tissue."""

    def __call__(self, trained: Poses) -> Poses:
        """Return every frame's pose. With `given` poses, only the corrections to those are interpolated."""
        training_times = self.times[self.trains]
        if self.given is None:
            return interpolate_poses(self.times, training_times, trained, self.distance)
        if np.array_equal(trained, self.given[self.trains]):
            return self.given
        return self.given @ interpolate_poses(
            self.times, training_times, np.linalg.inv(self.given[self.trains]) @ trained, self.distance
        )
