"""The colour or opacity that some Gaussians take when they are seen from elsewhere than the endoscope.

Specular highlights belong to the endoscope's view, not to the tissue. So do shreds: stray Gaussians that hang behind a
lifted organ. Training finds both, and `Scene` fades them out as the viewpoint moves to the side.
"""

from dataclasses import dataclass, replace
from math import acos, dist, pi

import numpy as np
import torch
from jaxtyping import Bool, Float, Float32, Int, UInt8
from torch import Tensor

from endo4d.backends.gaussians import COLOR, OPACITY, Rows
from endo4d.data.clip import DecodedClip
from endo4d.geometry.timeline import bracket_time
from endo4d.model.options import MODEL


@dataclass(frozen=True, eq=False)
class SideAppearance:
    """The values that replace some Gaussians' colour or opacity in views from the side, and when they apply."""

    gaussians: Int[Tensor, " changed"]
    """The indices of the Gaussians that look different from the side at some time."""
    matte: Float[Tensor, "changed column"]
    """Their values from the side: three channels of diffuse colour, or one logit of opacity."""
    lit: UInt8[Tensor, "frame byte"]
    """Packed bits, one for each of those Gaussians, set in the frames in which its value applies."""
    times: Float[Tensor, " frame"]
    sights: Float[Tensor, "frame 2 3"]
    """Each frame's line of sight: the position of the endoscope, and that of the tissue ahead of it."""

    @classmethod
    def of(
        cls, clip: DecodedClip, lit: Bool[np.ndarray, "frame gaussian"], values: Float[np.ndarray, "gaussian column"]
    ) -> "SideAppearance":
        """Build the appearance in which Gaussians take `values` from the side, in the frames where `lit` is true."""
        changed = np.flatnonzero(lit.any(0))
        cameras, axes = clip.world_from_camera[:, :3, 3], clip.world_from_camera[:, :3, 2]
        sights = np.stack([cameras, cameras + axes * clip.distances[:, None]], 1).astype(np.float32)
        parts = changed, values[changed].astype(np.float32), np.packbits(lit[:, changed], axis=1), clip.times, sights
        return cls(*map(torch.tensor, parts))

    def to(self, device: torch.device) -> "SideAppearance":
        """Return a copy with the tensors that `apply` reads on this device. The others stay on the host."""
        return replace(self, gaussians=self.gaussians.to(device), matte=self.matte.to(device))

    def compute_blend_weights(
        self, time: float, viewpoint: Float[np.ndarray, "3"]
    ) -> Float32[np.ndarray, " changed"] | None:
        """Return how far each Gaussian is blended to its side value, from 0 to 1; None near the endoscope's view."""
        # In plain floats, since NumPy would hand the interpreter to another thread at each small product.
        (endoscope, tissue), eye = self.sight_at(time).tolist(), viewpoint.tolist()
        own, other = dist(endoscope, tissue), dist(eye, tissue)
        cosine = (own**2 + other**2 - dist(endoscope, eye) ** 2) / (2 * own * other or 1)
        degrees = acos(min(max(cosine, -1), 1)) * 180 / pi
        if not degrees > MODEL.side_fade_start_deg:
            return None
        return self.lit_at(time) * np.float32(
            min((degrees - MODEL.side_fade_start_deg) / (MODEL.side_fade_end_deg - MODEL.side_fade_start_deg), 1)
        )

    def sight_at(self, time: float) -> Float32[np.ndarray, "2 3"]:
        """Return the line of sight at this time, linearly interpolated."""
        before, after, fraction = bracket_time(self.times.numpy(), time)
        sights = self.sights.numpy()
        return sights[before] + fraction * (sights[after] - sights[before])

    def lit_at(self, time: float) -> Bool[np.ndarray, " changed"]:
        """Return which Gaussians' side values apply at this time. Between two frames, either frame's bit counts."""
        before, after, _ = bracket_time(self.times.numpy(), time)
        return np.unpackbits(self.lit.numpy()[before] | self.lit.numpy()[after], count=len(self.gaussians)).view(bool)

    def apply(self, rows: Rows, weights: Float[Tensor, " changed"]) -> None:
        """Blend the Gaussians' rows towards their side values by these weights, in place."""
        columns = COLOR if self.matte.shape[1] == 3 else slice(OPACITY, OPACITY + 1)
        rows[self.gaussians, columns] = rows[self.gaussians, columns].lerp(self.matte, weights[:, None])
