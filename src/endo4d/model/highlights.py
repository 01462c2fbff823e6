"""Highlights belong to the endoscope's view, not to the tissue. From elsewhere, the tissue's own colour shows."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Bool, Float, Float32, Int, UInt8
from torch import Tensor

from endo4d.backends.gaussians import COLOR, Rows

KEPT_DEGREES, GONE_DEGREES = 7.0, 14.0  # the other eye of a stereo endoscope lies within the first


@dataclass(frozen=True, eq=False)
class Highlights:
    gaussians: Int[Tensor, " glossy"]
    """Those that lie in a highlight at some time."""
    matte: Float[Tensor, "glossy 3"]
    """Their colours without it."""
    lit: UInt8[Tensor, "frame byte"]
    """A bit for each of them."""
    times: Float[Tensor, " frame"]
    sights: Float[Tensor, "frame 2 3"]
    """The endoscope's place, and that of the tissue ahead of it."""

    def tensors(self) -> dict[str, Tensor]:
        return {f"highlights.{name}": tensor for name, tensor in vars(self).items()}

    def to(self, device: torch.device) -> "Highlights":
        """The host works out the `shares`."""
        return replace(self, gaussians=self.gaussians.to(device), matte=self.matte.to(device))

    def shares(self, time: float, viewpoint: Float[np.ndarray, "3"]) -> Float32[np.ndarray, " glossy"] | None:
        """How far each turns matte; None if none does."""
        eye, tissue = self.sight_at(time)
        own, other = eye - tissue, viewpoint - tissue
        degrees = np.degrees(np.arctan2(np.linalg.norm(np.cross(own, other)), own @ other))
        if not degrees > KEPT_DEGREES:
            return None
        return self.lit_at(time) * np.float32(min((degrees - KEPT_DEGREES) / (GONE_DEGREES - KEPT_DEGREES), 1))

    def sight_at(self, time: float) -> Float32[np.ndarray, "2 3"]:
        before, after, share = self._around(time)
        sights = self.sights.numpy()
        return sights[before] + share * (sights[after] - sights[before])

    def lit_at(self, time: float) -> Bool[np.ndarray, " glossy"]:
        """Between frames, in either."""
        before, after, _ = self._around(time)
        return np.unpackbits(self.lit.numpy()[before] | self.lit.numpy()[after], count=len(self.gaussians)).view(bool)

    def _around(self, time: float) -> tuple[int, int, float]:
        place = float(np.interp(time, self.times.numpy(), range(len(self.times))))
        return int(np.floor(place)), int(np.ceil(place)), place % 1

    def remove(self, rows: Rows, shares: Float[Tensor, " glossy"]) -> None:
        rows[self.gaussians, COLOR] = rows[self.gaussians, COLOR].lerp(self.matte, shares[:, None])
