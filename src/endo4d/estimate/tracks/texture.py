"""Turns a frame into the tracker's input: the tissue's own pattern, without shading, exposure or glare."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Bool, Float32, UInt8

from endo4d.estimate.tracks.options import TRACKING
from endo4d.imaging.blurring import gaussian_blur
from endo4d.imaging.broad import BroadImage, to_broad
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.sampling import Plane, shrink_mask
from endo4d.shared_options import SHARED


@dataclass(frozen=True, eq=False)
class FrameTexture:
    """A frame's band-passed, brightness-normalised green channel, with masks of where it can be matched."""

    pattern: Plane
    """The local contrast, from -1 to 1. It is 0 where the pixel is not `clear`."""
    clear: Plane
    """1 on tissue that shows its own pattern, and 0 on tools, glare and depth edges."""
    tissue: Bool[np.ndarray, "row col"]
    undisturbed: Plane
    """1 on tissue that is well away from tools and glare, and otherwise 0."""
    color: RgbImage

    @cached_property
    def clear_pattern(self) -> Plane:
        """The pattern with NaN where it is not `clear`, so that one warp carries both the pattern and its mask."""
        return np.where(self.clear > 0, self.pattern, np.float32(np.nan))

    @cached_property
    def broad(self) -> BroadImage:
        """A small copy that shows only broad shapes, for flow on tissue without fine texture."""
        return to_broad(self.color, self.tissue)

    @classmethod
    def of(
        cls, color: RgbImage, tissue: Bool[np.ndarray, "row col"], edges: Bool[np.ndarray, "row col"] | None = None
    ) -> "FrameTexture":
        """Compute a frame's texture. `edges` in depth are masked out, since an outline belongs to neither side."""
        options = TRACKING.texture
        red, green, blue = cv2.split(color)
        glare = cv2.min(cv2.min(red, green), blue) > SHARED.glare_levels
        clear = (shrink_mask(tissue, options.tool_margin_px) & shrink_mask(~glare, options.glare_margin_px)).astype(
            np.float32
        )
        if edges is not None:
            clear *= ~edges
        grey = cv2.GaussianBlur(green.astype(np.float32), (0, 0), options.fine_sigma_px)
        # Average clear pixels only, or glare would leave a dark ring that moves with it.
        brightness = gaussian_blur(grey * clear, options.coarse_sigma_px) / (
            gaussian_blur(clear, options.coarse_sigma_px) + 1e-4
        )
        undisturbed = (shrink_mask(tissue, options.tool_halo_px) & shrink_mask(~glare, options.glare_halo_px)).astype(
            np.float32
        )
        return cls(
            np.tanh((grey - brightness) / (options.max_contrast_fraction * (brightness + options.dark_levels))) * clear,
            clear,
            tissue,
            undisturbed,
            color,
        )


def to_uint8(pattern: Plane) -> UInt8[np.ndarray, "row col"]:
    """Map a pattern from [-1, 1] to the 8-bit image that DIS flow needs."""
    return cv2.convertScaleAbs(pattern, alpha=127, beta=128)


def squared_length(vectors: Float32[np.ndarray, "row col 2"]) -> Plane:
    """Return each vector's squared length. `cv2.magnitude` is avoided: its last digit depends on memory alignment."""
    return vectors[..., 0] ** 2 + vectors[..., 1] ** 2
