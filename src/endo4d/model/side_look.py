"""What only the endoscope's own view should show. From elsewhere, some Gaussians take another colour or opacity.

Highlights belong to that view, and not to the tissue. So do the shreds that hang behind a lifted organ.
"""

from dataclasses import dataclass, replace
from math import acos, ceil, pi, sqrt

import numpy as np
import torch
from jaxtyping import Bool, Float, Float32, Int, UInt8
from torch import Tensor

from endo4d.backends.gaussians import COLOR, OPACITY, Rows
from endo4d.data.clip import DecodedClip

KEPT_DEGREES, GONE_DEGREES = 7.0, 14.0  # the other eye of a stereo endoscope lies within the first


@dataclass(frozen=True, eq=False)
class SideLook:
    gaussians: Int[Tensor, " changed"]
    """Those that look different from the side at some time."""
    matte: Float[Tensor, "changed column"]
    """How they look from there: three colours, or one logit of opacity."""
    lit: UInt8[Tensor, "frame byte"]
    """A bit for each of them, which is set in the frames where that holds."""
    times: Float[Tensor, " frame"]
    sights: Float[Tensor, "frame 2 3"]
    """The endoscope's place, and that of the tissue ahead of it."""

    @classmethod
    def of(
        cls, clip: DecodedClip, lit: Bool[np.ndarray, "frame gaussian"], values: Float[np.ndarray, "gaussian column"]
    ) -> "SideLook":
        """Return the look in which Gaussians take `values` in the frames where they are `lit`."""
        changed = np.flatnonzero(lit.any(0))
        eyes, axes = clip.world_from_camera[:, :3, 3], clip.world_from_camera[:, :3, 2]
        sights = np.stack([eyes, eyes + axes * clip.distances[:, None]], 1).astype(np.float32)
        parts = changed, values[changed].astype(np.float32), np.packbits(lit[:, changed], axis=1), clip.times, sights
        return cls(*map(torch.tensor, parts))

    def to(self, device: torch.device) -> "SideLook":
        """The host works out the `shares`."""
        return replace(self, gaussians=self.gaussians.to(device), matte=self.matte.to(device))

    def shares(self, time: float, viewpoint: Float[np.ndarray, "3"]) -> Float32[np.ndarray, " changed"] | None:
        """Return how far each takes its look from the side; None if none does."""
        eye, tissue = self.sight_at(time)
        own, other = eye - tissue, viewpoint - tissue
        cosine = float(own @ other) / (sqrt(float(own @ own) * float(other @ other)) or 1)
        degrees = acos(min(max(cosine, -1), 1)) * 180 / pi
        if not degrees > KEPT_DEGREES:
            return None
        return self.lit_at(time) * np.float32(min((degrees - KEPT_DEGREES) / (GONE_DEGREES - KEPT_DEGREES), 1))

    def sight_at(self, time: float) -> Float32[np.ndarray, "2 3"]:
        before, after, share = self._around(time)
        sights = self.sights.numpy()
        return sights[before] + share * (sights[after] - sights[before])

    def lit_at(self, time: float) -> Bool[np.ndarray, " changed"]:
        """Between frames, in either."""
        before, after, _ = self._around(time)
        return np.unpackbits(self.lit.numpy()[before] | self.lit.numpy()[after], count=len(self.gaussians)).view(bool)

    def _around(self, time: float) -> tuple[int, int, float]:
        place = float(np.interp(time, self.times.numpy(), np.arange(self.times.shape[0])))
        return int(place), ceil(place), place % 1

    def apply(self, rows: Rows, shares: Float[Tensor, " changed"]) -> None:
        """Change the rows, in place."""
        columns = COLOR if self.matte.shape[1] == 3 else slice(OPACITY, OPACITY + 1)
        rows[self.gaussians, columns] = rows[self.gaussians, columns].lerp(self.matte, shares[:, None])
