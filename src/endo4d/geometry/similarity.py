"""Similarity transforms (scale, rotation and translation), such as those that place a run's windows in one world."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float

from endo4d.geometry.rotation import interpolate_pose


@dataclass(frozen=True, eq=False)
class Similarity:
    """A transform that scales a point about the origin, and then applies the rigid `motion`."""

    motion: Float[np.ndarray, "4 4"] = field(default_factory=lambda: np.eye(4))
    scale: float = 1.0

    @classmethod
    def from_pose_pair(cls, pose: Float[np.ndarray, "4 4"], to: Float[np.ndarray, "4 4"], scale: float) -> "Similarity":
        """Return the similarity with this scale that maps the camera pose `pose` onto the pose `to`."""
        return cls(to @ np.linalg.inv(cls(scale=scale).transform_poses(pose)), scale)

    @property
    def rotation(self) -> Float[np.ndarray, "3 3"]:
        return self.motion[:3, :3]

    @property
    def is_identity(self) -> bool:
        """Whether this is exactly the identity."""
        return self.scale == 1 and bool((self.motion == np.eye(4)).all())

    def after(self, first: "Similarity") -> "Similarity":
        """Return the composition that applies `first` and then this similarity."""
        return Similarity(self.transform_poses(first.motion), self.scale * first.scale)

    def inverse(self) -> "Similarity":
        """Return the similarity that undoes this one."""
        return Similarity(Similarity(scale=1 / self.scale).transform_poses(np.linalg.inv(self.motion)), 1 / self.scale)

    def interpolate(self, other: "Similarity", fraction: float) -> "Similarity":
        """Return the similarity at `fraction` between this one and `other`. Scale is interpolated geometrically."""
        return Similarity(
            interpolate_pose(self.motion, other.motion, fraction), self.scale ** (1 - fraction) * other.scale**fraction
        )

    def transform_points(self, points: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n 3"]:
        """Return the transformed points."""
        return self.scale * points @ self.rotation.T + self.motion[:3, 3]

    def transform_poses(self, poses: Float[np.ndarray, "*n 4 4"]) -> Float[np.ndarray, "*n 4 4"]:
        """Return the transformed camera-to-world poses. Only their positions are scaled, so they stay rigid."""
        scaled = np.array(poses, np.float64)
        scaled[..., :3, 3] *= self.scale
        return self.motion @ scaled


@dataclass(frozen=True, eq=False)
class Easing:
    """A similarity that is interpolated between `ends` at two `times`, and is constant before and after them."""

    times: tuple[float, float]
    ends: tuple[Similarity, Similarity]

    def at(self, time: float) -> Similarity:
        """Return the similarity at this time."""
        return self.ends[0].interpolate(self.ends[1], float(np.interp(time, self.times, (0, 1))))


def fit_rigid(
    points: Float[np.ndarray, "n 3"], targets: Float[np.ndarray, "n 3"], weights: Float[np.ndarray, " n"] | None = None
) -> Similarity:
    """Return the rotation and translation that map the points onto the targets by weighted least squares (Kabsch)."""
    weights = np.ones(len(points)) if weights is None else weights
    centroid, target_centroid = (np.average(each, 0, weights) for each in (points, targets))
    u, _, vt = np.linalg.svd((targets - target_centroid).T @ ((points - centroid) * weights[:, None]))
    motion = np.eye(4)
    motion[:3, :3] = u * (1, 1, np.linalg.det(u @ vt)) @ vt
    motion[:3, 3] = target_centroid - motion[:3, :3] @ centroid
    return Similarity(motion)
