"""Motion that all the tissue in view shares: whether it is the camera's or the tissue's, and how far that is open.

Images cannot tell a scope that moves from tissue that moves as a whole. Breath and pulse stay small and come back, so
such motion is taken for the tissue's, and any other for the camera's. Error bars cover the reading that was not taken.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

Poses = Float[np.ndarray, "frame 4 4"]
"""World from camera."""


@dataclass(frozen=True)
class SharedMotionOptions:
    max_excursion: float = 0.15
    """As a share of the tissue's distance: 10 mm at the usual one, which is how far quiet breathing moves an organ."""
    min_return: float = 0.5
    """Motion comes back if it goes this share of its range in each direction."""
    breath_seconds: float = 4.0
    """A path's trend over this long holds nothing of a breath."""
    usual_fps: float = 25.0
    """For a source without timestamps."""
    reading_margin: float = 1.06
    """Another reading is an estimate too, from a smooth field that falls short of the tracks by a few percent."""
    first_pose_std: float = 0.001
    """As a share of the distance. Training moves each estimated pose by a fraction of a pixel, the first included."""
    drift: float = 0.017
    """An estimated path's standard deviation in each axis, over the root of its length times the tissue's distance.

    On the phantom, 100 mm at a distance of 60 mm are found to 1.2 to 2.8 mm.
    """


SHARED_MOTION = SharedMotionOptions()


def stays_small(poses: Poses, distance: float) -> bool:
    """Return whether tissue at this `distance` could have made all the motion that the `poses` explain."""
    return bool(np.ptp(_excursions(poses, distance)) <= SHARED_MOTION.max_excursion)


def is_breathing(poses: Poses, distance: float) -> bool:
    """Return whether the motion that the `poses` explain stays small and comes back."""
    along = _excursions(poses, distance)
    rise, fall = (along - np.minimum.accumulate(along)).max(), (np.maximum.accumulate(along) - along).max()
    return bool(
        0 < np.ptp(along) <= SHARED_MOTION.max_excursion and min(rise, fall) >= SHARED_MOTION.min_return * np.ptp(along)
    )


def hold_camera_steady(poses: Poses, seconds: Float[np.ndarray, " frame"], distance: float) -> Poses:
    """Return, for each frame, the motion that takes the world to the one in which the tissue moves all that it can.

    A small path may be the tissue's altogether. Of a longer one, what departs from its trend may be.
    """
    if stays_small(poses, distance):
        return poses[0] @ np.linalg.inv(poses)
    motions = np.tile(np.eye(4), (len(poses), 1, 1))
    motions[:, :3, 3] = [shift_to_trend(poses, seconds, distance, now) for now in range(len(poses))]
    return motions


def shift_to_trend(
    poses: Poses, seconds: Float[np.ndarray, " frame"], distance: float, now: int
) -> Float[np.ndarray, "3"]:
    """Return the step from where frame `now` looks to the straight line through the places of one breath round it."""
    breath = SHARED_MOTION.breath_seconds
    start = min(max(seconds[now] - breath / 2, seconds[0]), seconds[-1] - breath)
    near = (seconds >= start) & (seconds <= start + breath + 1e-6)
    places, since = _look_at(poses[near], distance), seconds[near] - seconds[now]
    trend = np.linalg.lstsq(np.column_stack([np.ones(len(since)), since]), places)[0][0]
    shift, most = trend - _look_at(poses[now], distance), SHARED_MOTION.max_excursion * distance
    return shift * most / max(float(np.linalg.norm(shift)), most)


def drift_variances(poses: Poses, distance: float) -> Float[np.ndarray, " step"]:
    """Return what each step of an estimated path adds to the variance of the world, in each axis."""
    steps = (np.linalg.norm(np.diff(places, axis=0), axis=1) for places in (_look_at(poses, distance), poses[:, :3, 3]))
    return SHARED_MOTION.drift**2 * distance * np.maximum(*steps)


def _look_at(poses: Float[np.ndarray, "*n 4 4"], distance: float) -> Float[np.ndarray, "*n 3"]:
    return poses[..., :3, 3] + distance * poses[..., :3, 2]


def _excursions(poses: Poses, distance: float) -> Float[np.ndarray, " frame"]:
    """Return how far the view's tissue has moved along its main direction of motion, as a share of its distance."""
    ahead = distance * np.array([[0.4, 0, 1], [-0.2, 0.35, 1], [-0.2, -0.35, 1]])
    places = (ahead @ poses[:, :3, :3].mT + poses[:, None, :3, 3]).reshape(len(poses), -1)
    places = (places - places.mean(0)) / (distance * np.sqrt(len(ahead)))
    return places @ np.linalg.eigh(places.T @ places)[1][:, -1]
