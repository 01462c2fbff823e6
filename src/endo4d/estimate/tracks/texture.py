"""Turns a frame into the tracker's input: the tissue's own pattern, without shading, exposure or glare.

The blurs that the rest of the tracker uses are here too.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Bool, Float32, UInt8

from endo4d.estimate.tracks.options import TRACKING
from endo4d.imaging.broad import BroadImage, to_broad
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.sampling import shrink_mask
from endo4d.shared_options import SHARED

Plane = Float32[np.ndarray, "row col"]
"""A single-channel float image, or one value for each node of a grid."""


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


def gaussian_blur(
    values: Float32[np.ndarray, "row col *channel"], sigma: float
) -> Float32[np.ndarray, "row col *channel"]:
    """Apply an approximate Gaussian blur. A wide one is computed on a downsampled copy."""
    height, width = values.shape[:2]
    if sigma < 3 or min(height, width) < 4:
        return cv2.GaussianBlur(values, (0, 0), sigma, borderType=cv2.BORDER_REPLICATE)
    half = cv2.resize(values, ((width + 1) // 2, (height + 1) // 2))
    return cv2.resize(gaussian_blur(half, sigma / 2), (width, height))


def weighted_blur(
    values: Float32[np.ndarray, "row col channel"],
    weight: Plane,
    sigma: float,
    blur: Callable[[np.ndarray, float], np.ndarray] = gaussian_blur,
) -> Float32[np.ndarray, "row col channel"]:
    """Return the weighted local mean over about `sigma` (normalised convolution).

    Where the nearby weights are 0, a wider mean takes over, and beyond that the result fades to 0.
    """
    weighted = np.dstack([values * weight[..., None], weight])
    near, wide = blur(weighted, sigma), blur(weighted, 6 * sigma)
    return (near[..., :-1] + 0.02 * wide[..., :-1] / (wide[..., -1:] + 1e-3)) / (near[..., -1:] + 0.02)
