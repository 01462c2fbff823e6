"""A change of frame and scale."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float


@dataclass(frozen=True, eq=False)
class Similarity:
    """A point is scaled, and then moved rigidly."""

    motion: Float[np.ndarray, "4 4"] = field(default_factory=lambda: np.eye(4))
    scale: float = 1.0

    @classmethod
    def taking(cls, pose: Float[np.ndarray, "4 4"], to: Float[np.ndarray, "4 4"], scale: float) -> "Similarity":
        return cls(to @ np.linalg.inv(cls(scale=scale).of_poses(pose)), scale)

    @property
    def rotation(self) -> Float[np.ndarray, "3 3"]:
        return self.motion[:3, :3]

    @property
    def changes_nothing(self) -> bool:
        return self.scale == 1 and bool((self.motion == np.eye(4)).all())

    def after(self, first: "Similarity") -> "Similarity":
        return Similarity(self.of_poses(first.motion), self.scale * first.scale)

    def of_points(self, points: Float[np.ndarray, "*n 3"]) -> Float[np.ndarray, "*n 3"]:
        return self.scale * points @ self.rotation.T + self.motion[:3, 3]

    def of_poses(self, poses: Float[np.ndarray, "*n 4 4"]) -> Float[np.ndarray, "*n 4 4"]:
        scaled = np.array(poses, np.float64)
        scaled[..., :3, 3] *= self.scale
        return self.motion @ scaled
