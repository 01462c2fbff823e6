"""A frame as a tracker should see it: the tissue's own pattern, without shading, exposure or glare."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Bool, Float32, UInt8

from endo4d.imaging.broad import BroadImage, to_broad
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.sampling import shrink_mask

Plane = Float32[np.ndarray, "row col"]

_FINE, _COARSE = 0.8, 5.0  # pixels: the band that is kept
_DARK = 25.0  # grey levels; below this, contrast is mostly noise
_CONTRAST = 0.09  # of the local brightness; stronger edges count no more than this
_GLARE = 215  # in all three colours
_GLARE_REACH, _TOOL_REACH = 2, 3
_GLARE_HALO, _TOOL_HALO = 4, 12  # pixels: within these, flow and pattern partly follow the glare or the tool


@dataclass(frozen=True, eq=False)
class FrameTexture:
    pattern: Plane
    """From -1 to 1; 0 where it is not `clear`."""
    clear: Plane
    """1 on tissue that shows its own pattern, and else 0."""
    tissue: Bool[np.ndarray, "row col"]
    undisturbed: Plane
    """1 where it is `clear`, and no tool or glare is near."""
    color: RgbImage

    @cached_property
    def clear_pattern(self) -> Plane:
        """NaN where it is not `clear`, which so stays known through one warp."""
        return np.where(self.clear > 0, self.pattern, np.float32(np.nan))

    @cached_property
    def broad(self) -> BroadImage:
        return to_broad(self.color, self.tissue)

    @classmethod
    def of(
        cls, color: RgbImage, tissue: Bool[np.ndarray, "row col"], edges: Bool[np.ndarray, "row col"] | None = None
    ) -> "FrameTexture":
        """An outline at `edges` in depth belongs to neither side's pattern."""
        red, green, blue = cv2.split(color)
        glare = cv2.min(cv2.min(red, green), blue) > _GLARE
        clear = (shrink_mask(tissue, _TOOL_REACH) & shrink_mask(~glare, _GLARE_REACH)).astype(np.float32)
        if edges is not None:
            clear *= ~edges
        grey = cv2.GaussianBlur(green.astype(np.float32), (0, 0), _FINE)
        # Of clear pixels alone, or glare would leave a dark ring that moves with it.
        around = blurred(grey * clear, _COARSE) / (blurred(clear, _COARSE) + 1e-4)
        undisturbed = (shrink_mask(tissue, _TOOL_HALO) & shrink_mask(~glare, _GLARE_HALO)).astype(np.float32)
        return cls(np.tanh((grey - around) / (_CONTRAST * (around + _DARK))) * clear, clear, tissue, undisturbed, color)


def as_bytes(pattern: Plane) -> UInt8[np.ndarray, "row col"]:
    """For DIS flow."""
    return cv2.convertScaleAbs(pattern, alpha=127, beta=128)


def squared_length(shifts: Float32[np.ndarray, "row col 2"]) -> Plane:
    """Not by `cv2.magnitude`, whose last digit depends on where the array lies in memory."""
    return shifts[..., 0] ** 2 + shifts[..., 1] ** 2


def blurred(values: Float32[np.ndarray, "row col *channel"], sigma: float) -> Float32[np.ndarray, "row col *channel"]:
    """About a Gaussian. A wide one is taken on a smaller copy."""
    height, width = values.shape[:2]
    if sigma < 3 or min(height, width) < 4:
        return cv2.GaussianBlur(values, (0, 0), sigma, borderType=cv2.BORDER_REPLICATE)
    half = cv2.resize(values, ((width + 1) // 2, (height + 1) // 2))
    return cv2.resize(blurred(half, sigma / 2), (width, height))


def spread(
    values: Float32[np.ndarray, "row col channel"],
    weight: Plane,
    sigma: float,
    blur: Callable[[np.ndarray, float], np.ndarray] = blurred,
) -> Float32[np.ndarray, "row col channel"]:
    """A weighted mean over about `sigma`, which reaches further where the weights are 0, and then fades to 0."""
    both = np.dstack([values * weight[..., None], weight])
    near, wide = blur(both, sigma), blur(both, 6 * sigma)
    return (near[..., :-1] + 0.02 * wide[..., :-1] / (wide[..., -1:] + 1e-3)) / (near[..., -1:] + 0.02)
