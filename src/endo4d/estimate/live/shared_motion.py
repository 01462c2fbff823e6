"""Decides, from past frames alone, whether motion that all the tissue shares is the camera's or the tissue's.

Motion that stays small and comes back is taken for breath or pulse. A live run passes each estimated pose through here
before it reports it. Error bars cover the other interpretations: that more of the motion is the camera's, or less.
"""

from collections import deque
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float

from endo4d.estimate.live.options import LIVE_ESTIMATION
from endo4d.estimate.poses.options import POSES
from endo4d.estimate.poses.rigid_motion import Pose
from endo4d.estimate.poses.shared_motion import (
    compute_drift_variances,
    compute_offset_to_trend,
    is_breathing,
    is_small_motion,
)
from endo4d.geometry.rotation import interpolate_pose
from endo4d.shared_options import SHARED


@dataclass(frozen=True, eq=False)
class MotionAmbiguity:
    """The uncertainty that the estimated camera path leaves in one frame's world positions."""

    motions: Float[np.ndarray, "reading 4 4"] = field(default_factory=lambda: np.eye(4)[None])
    """The transforms from the run's world to that of each other interpretation of the shared motion."""
    drift: float = 0.0
    """The variance that the path itself has accumulated, in each axis."""

    def furthest(self, positions: Float[np.ndarray, "n 3"]) -> Float[np.ndarray, "n 3"]:
        """Return, for each axis, the furthest that any other interpretation moves these positions."""
        return np.abs(positions @ self.motions[:, :3, :3].mT + self.motions[:, None, :3, 3] - positions).max(0)


class LiveSharedMotion:
    """The reported pose: it follows the estimated path, but is held still while that path only looks like breathing."""

    def __init__(self, pose: Pose) -> None:
        self.world_from_camera, self.ambiguity = pose, MotionAmbiguity()
        self.is_held = False
        self.is_ambiguous = False
        """Whether all the tissue in view has ever moved alike, so that the motion is ambiguous."""
        self._first, self._held_at, self._has_travelled = pose, pose, False
        self._recent = deque([pose], round(POSES.shared_motion.breath_s * SHARED.usual_fps) + 1)

    def advance(self, path: Pose, furthest: Pose, distance: float) -> None:
        """Update the reported pose and its ambiguity.

        `path` is the next estimated pose, and `furthest` the pose that explains all shared motion, even where that is
        unclear. `distance` is that from the camera to the tissue.
        """
        before = self._recent[-1]
        self._recent.append(path)
        self.is_ambiguous |= not np.allclose(furthest, self._first)
        if not self.is_ambiguous:
            return
        recent, drift = np.stack(self._recent), self.ambiguity.drift
        if self.is_held:
            self.is_held = is_small_motion(np.stack([self._held_at, path]), distance)
            if not self.is_held:
                self._recent = deque([path], self._recent.maxlen)
        elif is_breathing(recent, distance):
            self.is_held, self._held_at = True, path
        if not self.is_held:
            followed = self.world_from_camera @ np.linalg.inv(before) @ path
            self.world_from_camera = interpolate_pose(followed, path, LIVE_ESTIMATION.pose.catch_up_fraction)
            drift += float(compute_drift_variances(recent[-2:], distance)[0])

        self._has_travelled |= not is_small_motion(np.stack([self._first, path]), distance)
        steady = self._first
        if self._has_travelled:
            steady, seconds = path.copy(), np.arange(len(recent)) / SHARED.usual_fps
            steady[:3, 3] += compute_offset_to_trend(recent, seconds, distance, len(recent) - 1)
        self.ambiguity = MotionAmbiguity(
            np.stack([path, furthest, steady]) @ np.linalg.inv(self.world_from_camera), drift
        )
