"""A depth prior from brightness, for clips with no depth, no stereo and no depth network.

The light sits at the camera and falls off with the square of distance, so dim tissue is far. Dark or tilted tissue is
dim too, so the prior is only a plausible shape, with no scale.
"""

from typing import TYPE_CHECKING

import cv2
import numpy as np
from jaxtyping import Bool, Float32, UInt8

from endo4d.backends.threads import map_in_parallel
from endo4d.data.clip import DecodedClip
from endo4d.estimate.depth.options import DEPTH
from endo4d.estimate.depth.protocol import FoundDepth
from endo4d.geometry.camera import Camera
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.sampling import limit_size, resize
from endo4d.progress import StageProgress

if TYPE_CHECKING:  # live tracking starts without waiting for PyTorch
    from endo4d.estimate.context import Context


def guess_depth_from_shading(
    color: UInt8[np.ndarray, "row col 3"], tissue: Bool[np.ndarray, "row col"], lens: Camera
) -> Float32[np.ndarray, "row col"]:
    """Guess one frame's depth from its brightness, with a median of about 1 on tissue. `lens` may be of any size."""
    options = DEPTH.shading
    height, width = tissue.shape
    size = limit_size(tissue.shape, options.grid_side_samples)
    # The brightest channel varies least with the kind of tissue. Highlights are bright in every channel.
    channels = cv2.split(resize(color, *size).astype(np.float32) / 255)
    usable = (resize(tissue.astype(np.float32), *size) > 0.99) & (np.minimum.reduce(channels) < 0.85)
    if not usable.any():
        return np.ones(tissue.shape, np.float32)
    darkness = inpaint_smoothly(-np.log(np.maximum(np.maximum.reduce(channels), 0.1)), usable)
    mottling = np.abs(_blur(darkness, 1) - _blur(darkness, 4))[usable].mean()
    without_spots = _take_medians(darkness, options.median_size_samples)
    smooth = np.mean([_blur(without_spots, sigma) for sigma in options.blur_sigmas_samples], 0)
    smooth = min(options.gain / (1 + (mottling / options.half_gain_contrast) ** 2), options.max_gain) * (
        smooth - np.median(smooth[usable])
    )
    lens = lens.resized(*size)
    tan_squared = (((lens.pixel_grid() - (lens.cx, lens.cy)) / (lens.fx, lens.fy)) ** 2).sum(2)
    log_depth = (
        options.max_log_depth * np.tanh(smooth / options.max_log_depth)
        - options.off_axis_power * np.log1p(tan_squared) / 2
    )
    return resize(np.exp(log_depth - np.median(log_depth[usable])).astype(np.float32), width, height)


def _take_medians(values: np.ndarray, side: int) -> np.ndarray:
    """Return the local medians to 1/255 of the values' range, since only bytes have a quick filter of this size."""
    step = max(np.ptp(values) / 255, np.float32(1e-9))
    return values.min() + step * cv2.medianBlur(np.rint((values - values.min()) / step).astype(np.uint8), side | 1)


def _blur(values: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(values, (0, 0), sigma, borderType=cv2.BORDER_REPLICATE)


def estimate_depth_by_shading(clip: DecodedClip, context: "Context", done: StageProgress) -> FoundDepth:
    """Guess every frame's depth from its shading. A `DepthEstimator` that needs no network."""
    depth = np.empty(clip.tissue.shape, np.float32)
    frames = map_in_parallel(
        lambda k: guess_depth_from_shading(clip.color[k], clip.tissue[k], clip.lens), range(len(clip))
    )
    for index, guessed in enumerate(frames):
        depth[index] = guessed
        done(index + 1, len(clip))
    return FoundDepth(depth, False, "guessed from shading")
