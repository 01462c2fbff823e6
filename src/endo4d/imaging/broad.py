"""Match frames by their broad (low-frequency) shapes, where fine texture fails: blank walls, blur, smoke, big steps."""

import cv2
import numpy as np
from jaxtyping import Bool, Float32, UInt8

from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.optical_flow import compute_optical_flow
from endo4d.imaging.options import IMAGING, BroadOptions
from endo4d.imaging.sampling import downsample, limit_size, pixel_grid, warp
from endo4d.shared_options import SHARED

BroadImage = UInt8[np.ndarray, "row col"]
"""A small, band-passed grey image with normalised contrast, as `to_broad` returns."""

BROAD: BroadOptions = IMAGING.broad


def to_broad(color: UInt8[np.ndarray, "r c 3"], usable: Bool[np.ndarray, "r c"] | None = None) -> BroadImage:
    """Return a small grey image that hardly changes with the lighting. Pixels that are not `usable` are filled in."""
    size = limit_size(color.shape, BROAD.side_px)
    log_grey = np.log(
        downsample(cv2.cvtColor(color, cv2.COLOR_RGB2GRAY).astype(np.float32), *size) + SHARED.dark_levels
    )
    if usable is not None:
        log_grey = inpaint_smoothly(log_grey, downsample(usable.astype(np.float32), *size) > 0.99)
    shapes = _blur(log_grey, 0.7) - _blur(log_grey, BROAD.shading_std_px)
    contrast = np.sqrt(_blur(shapes * shapes, 2 * BROAD.shading_std_px) + BROAD.faint_contrast**2)
    return cv2.convertScaleAbs(np.tanh(shapes / (2 * contrast)), alpha=127, beta=128)


def has_same_broad_shapes(before: BroadImage, after: BroadImage) -> bool:
    """Return whether the two images correlate once an affine map, fitted to their optical flow, aligns them.

    Warping by the flow itself would make any two frames look alike.
    """
    pixels, subsample = pixel_grid(*before.shape[::-1]), np.s_[::6, ::6]
    starts, ends = (
        each[subsample].reshape(-1, 2) for each in (pixels, pixels + compute_optical_flow(before, after, "broad"))
    )
    if len(starts) < 4 or (motion := cv2.estimateAffine2D(starts, ends, method=cv2.LMEDS)[0]) is None:
        return False
    mapped = cv2.transform(pixels, motion)
    if (overlap := ((mapped > 0) & (mapped < pixels[-1, -1])).all(2)).mean() < BROAD.min_overlap_fraction:
        return False
    shapes = _band_pass(before)[overlap], warp(_band_pass(after), mapped - pixels)[overlap]
    one, other = (np.tanh(each / (2 * np.abs(each).mean() + 0.1)) for each in shapes)
    return bool(one @ other > BROAD.min_correlation * np.sqrt(one @ one * (other @ other)))


def _band_pass(image: BroadImage) -> Float32[np.ndarray, "row col"]:
    levels = image.astype(np.float32)
    return cv2.GaussianBlur(levels, (0, 0), 1.5) - cv2.GaussianBlur(levels, (0, 0), 6)


def _blur(image: Float32[np.ndarray, "row col"], sigma: float) -> Float32[np.ndarray, "row col"]:
    return cv2.GaussianBlur(image, (0, 0), sigma, borderType=cv2.BORDER_REPLICATE)
