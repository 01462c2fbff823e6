"""Matching frames by their broad shapes, for where fine pattern fails: blank walls, blur, smoke and large steps."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float32, UInt8

from endo4d.imaging.optical_flow import optical_flow
from endo4d.imaging.sampling import fill, pixel_grid, reduced, size_within, warp

BroadImage = UInt8[np.ndarray, "row col"]


@dataclass(frozen=True)
class BroadOptions:
    side_px: int = 80
    """Frames are shrunk to this, where sensor noise and a codec's blocks, which stay on the screen, have gone."""
    shading_px: float = 9.6
    """The standard deviation, at that size, over which brightness is taken for the light's and not the tissue's."""
    faint_contrast: float = 0.05
    """As a share of the brightness. Stronger shapes are levelled, or a burnt-out wall would outweigh a dark lumen."""
    dark_levels: float = 12.0
    """This is added to grey levels before their logarithm, or noise in the dark would look like shapes."""
    min_correlation: float = 0.6
    """Two frames with this much show the same place. Frames of different recordings reach 0.39."""
    min_overlap: float = 0.4
    """They must also share this much of the view."""


BROAD = BroadOptions()


def to_broad(color: UInt8[np.ndarray, "r c 3"], usable: Bool[np.ndarray, "r c"] | None = None) -> BroadImage:
    """Return a small grey image that hardly changes with the light. What is not `usable` is filled in smoothly."""
    size = size_within(color.shape, BROAD.side_px)
    logs = np.log(reduced(cv2.cvtColor(color, cv2.COLOR_RGB2GRAY).astype(np.float32), *size) + BROAD.dark_levels)
    if usable is not None:
        logs = fill(logs, reduced(usable.astype(np.float32), *size) > 0.99)
    shapes = _blur(logs, 0.7) - _blur(logs, BROAD.shading_px)
    contrast = np.sqrt(_blur(shapes * shapes, 2 * BROAD.shading_px) + BROAD.faint_contrast**2)
    return cv2.convertScaleAbs(np.tanh(shapes / (2 * contrast)), alpha=127, beta=128)


def share_shapes(before: BroadImage, after: BroadImage) -> bool:
    """Return whether an affine motion lays one on the other. Free flow would make any two frames look alike."""
    pixels, some = pixel_grid(*before.shape[::-1]), np.s_[::6, ::6]
    starts, ends = (each[some].reshape(-1, 2) for each in (pixels, pixels + optical_flow(before, after, "broad")))
    if len(starts) < 4 or (motion := cv2.estimateAffine2D(starts, ends, method=cv2.LMEDS)[0]) is None:
        return False
    landed = cv2.transform(pixels, motion)
    if (shared := ((landed > 0) & (landed < pixels[-1, -1])).all(2)).mean() < BROAD.min_overlap:
        return False
    shapes = _find_shapes(before)[shared], warp(_find_shapes(after), landed - pixels)[shared]
    one, other = (np.tanh(each / (2 * np.abs(each).mean() + 0.1)) for each in shapes)
    return bool(one @ other > BROAD.min_correlation * np.sqrt(one @ one * (other @ other)))


def _find_shapes(image: BroadImage) -> Float32[np.ndarray, "row col"]:
    levels = image.astype(np.float32)
    return cv2.GaussianBlur(levels, (0, 0), 1.5) - cv2.GaussianBlur(levels, (0, 0), 6)


def _blur(image: Float32[np.ndarray, "row col"], sigma: float) -> Float32[np.ndarray, "row col"]:
    return cv2.GaussianBlur(image, (0, 0), sigma, borderType=cv2.BORDER_REPLICATE)
