"""Whose motion it is that all the tissue shares, decided from the past alone. See `poses/shared_motion.py`."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float

from endo4d.estimate.poses.rigid_motion import Pose
from endo4d.estimate.poses.shared_motion import (
    SHARED_MOTION,
    drift_variances,
    is_breathing,
    shift_to_trend,
    stays_small,
)
from endo4d.geometry.rotation import pose_between

_CATCH_UP = 0.15  # of the way back to the estimated path, in each frame after the camera was held


@dataclass(frozen=True, eq=False)
class OpenMotion:
    """What the estimated path leaves open about the world in one frame."""

    motions: Float[np.ndarray, "reading 4 4"] = field(default_factory=lambda: np.eye(4)[None])
    """From the run's world to that of each other reading."""
    drift: float = 0.0
    """The path's own variance in each axis."""

    def furthest(self, positions: Float[np.ndarray, "n 3"]) -> Float[np.ndarray, "n 3"]:
        """Return, for each axis, how far any other reading puts the points from these positions."""
        return np.abs(positions @ self.motions[:, :3, :3].mT + self.motions[:, None, :3, 3] - positions).max(0)


class LiveSharedMotion:
    """The camera follows the estimated path, but is held from when that path comes back until it leaves."""

    def __init__(self, pose: Pose) -> None:
        self.world_from_camera, self.left_open = pose, OpenMotion()
        self.is_held = False
        self.is_open = False
        """Whether all the tissue in view has ever moved alike."""
        self._first, self._held_at, self._has_travelled = pose, pose, False
        self._recent = deque([pose], round(SHARED_MOTION.breath_seconds * SHARED_MOTION.usual_fps) + 1)

    def advance(self, path: Pose, furthest: Pose, distance: float) -> None:
        """Take the next pose of the `path`, and the one that explains all shared motion, even where that is unclear."""
        before = self._recent[-1]
        self._recent.append(path)
        self.is_open |= not np.allclose(furthest, self._first)
        if not self.is_open:
            return
        recent, drift = np.stack(self._recent), self.left_open.drift
        if self.is_held:
            self.is_held = stays_small(np.stack([self._held_at, path]), distance)
            if not self.is_held:
                self._recent = deque([path], self._recent.maxlen)
        elif is_breathing(recent, distance):
            self.is_held, self._held_at = True, path
        if not self.is_held:
            followed = self.world_from_camera @ np.linalg.inv(before) @ path
            self.world_from_camera = pose_between(followed, path, _CATCH_UP)
            drift += float(drift_variances(recent[-2:], distance)[0])

        self._has_travelled |= not stays_small(np.stack([self._first, path]), distance)
        steady = self._first
        if self._has_travelled:
            steady, seconds = path.copy(), np.arange(len(recent)) / SHARED_MOTION.usual_fps
            steady[:3, 3] += shift_to_trend(recent, seconds, distance, len(recent) - 1)
        self.left_open = OpenMotion(np.stack([path, furthest, steady]) @ np.linalg.inv(self.world_from_camera), drift)
