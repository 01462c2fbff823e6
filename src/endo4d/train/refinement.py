"""Refining the training frames' poses by the images. It is a few numbers a frame, so the host does it."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from endo4d.backends.pose_gradient import pose_gradient
from endo4d.data.clip import DecodedClip
from endo4d.geometry.camera import Camera
from endo4d.geometry.rotation import small_motions

_BETAS = 0.5, 0.9  # a frame is visited only a few dozen times


@dataclass(frozen=True, eq=False)
class Refinement:
    """Each pose's correction, and Adam's state for it, in pixels of what the correction moves."""

    twist_from_pixels: Float[Tensor, "6 6"]
    values: Float[Tensor, "frame 6"]
    moments: Float[Tensor, "frame 2 6"]
    visits: Float[Tensor, " frame"]

    @classmethod
    def of(cls, clip: DecodedClip, distance: float) -> "Refinement":
        """It turns about the tissue. About the lens, a turn and a shift would do nearly the same."""
        focal, radius = clip.lens.fx, max(clip.lens.width, clip.lens.height) / 4
        basis = np.diag([1 / radius] * 3 + [1 / focal, 1 / focal, 1 / radius])
        basis[4, 0], basis[3, 1] = 1 / radius, -1 / radius
        basis[3:] *= distance
        return cls(torch.tensor(basis), *(torch.zeros(len(clip), *shape).double() for shape in [(6,), (2, 6), ()]))

    def corrected(self, pose: Float[np.ndarray, "*n 4 4"], index: int | slice) -> Float[np.ndarray, "*n 4 4"]:
        return pose @ small_motions((self.values[index] @ self.twist_from_pixels.T).numpy())

    def step(self, index: int, camera: Camera, moments: Float[np.ndarray, " moment"], rate: float) -> None:
        gradient = pose_gradient(moments, camera) @ self.twist_from_pixels.numpy()
        self.visits[index] += 1
        averages, betas = self.moments[index].numpy(), np.array(_BETAS)[:, None]
        averages += (1 - betas) * ([gradient, gradient**2] - averages)
        mean, square = averages / (1 - betas ** float(self.visits[index]))
        self.values[index].numpy()[:] -= rate * mean / (np.sqrt(square) + 1e-30)
