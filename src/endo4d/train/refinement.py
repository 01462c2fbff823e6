"""Refine the training frames' camera poses by Adam on the image loss.

The trainer calls this after each step. A pose is only six numbers, so the host updates it.
"""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from endo4d.backends.pose_gradient import compute_pose_gradient
from endo4d.data.clip import DecodedClip
from endo4d.geometry.camera import Camera
from endo4d.geometry.rotation import twists_to_matrices
from endo4d.train.options import TRAINING


@dataclass(frozen=True, eq=False)
class PoseRefinement:
    """Each pose's correction and its Adam state. Checkpoints store the fields under these names."""

    twist_from_pixels: Float[Tensor, "6 6"]
    """The matrix that takes a correction to a twist (rotation, then translation) in the camera's axes."""
    values: Float[Tensor, "frame 6"]
    """The corrections, each scaled to the pixels of image motion that it causes."""
    moments: Float[Tensor, "frame 2 6"]
    """Adam's first and second moments."""
    visits: Float[Tensor, " frame"]
    """The number of steps that each pose has taken."""

    @classmethod
    def from_clip(cls, clip: DecodedClip, distance: float) -> "PoseRefinement":
        """Return zero corrections that rotate about the tissue, which is `distance` in front of the camera.

        A rotation about the camera's own centre would move the image almost as a translation does.
        """
        focal, radius = clip.lens.fx, max(clip.lens.width, clip.lens.height) / 4
        basis = np.diag([1 / radius] * 3 + [1 / focal, 1 / focal, 1 / radius])
        basis[4, 0], basis[3, 1] = 1 / radius, -1 / radius
        basis[3:] *= distance
        return cls(torch.tensor(basis), *(torch.zeros(len(clip), *shape).double() for shape in [(6,), (2, 6), ()]))

    def corrected(self, pose: Float[np.ndarray, "*n 4 4"], index: int | slice) -> Float[np.ndarray, "*n 4 4"]:
        """Return the poses of the frames at `index` with their corrections applied."""
        return pose @ twists_to_matrices((self.values[index] @ self.twist_from_pixels.T).numpy())

    def step(self, index: int, camera: Camera, moments: Float[np.ndarray, " moment"], rate: float) -> None:
        """Take one Adam step on a pose. `moments` are not Adam's, but sums over the Gaussians of their gradients."""
        gradient = compute_pose_gradient(moments, camera) @ self.twist_from_pixels.numpy()
        self.visits[index] += 1
        averages, betas = self.moments[index].numpy(), np.array(TRAINING.pose_adam_betas)[:, None]
        averages += (1 - betas) * ([gradient, gradient**2] - averages)
        mean, square = averages / (1 - betas ** float(self.visits[index]))
        self.values[index].numpy()[:] -= rate * mean / (np.sqrt(square) + 1e-30)
