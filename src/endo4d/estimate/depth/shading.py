"""A guess at depth from brightness, for clips that have none.

The light sits at the camera and falls off with the square of distance, so dim tissue is far. Dark or tilted tissue
is dim too: the guess gives a plausible shape, with no scale.
"""

from typing import TYPE_CHECKING

import cv2
import numpy as np
from jaxtyping import Bool, Float32, UInt8
from scipy.ndimage import median_filter

from endo4d.data.clip import DecodedClip
from endo4d.estimate.depth.protocol import FoundDepth
from endo4d.imaging.sampling import fill, resize
from endo4d.progress import Done

if TYPE_CHECKING:  # live tracking starts without waiting for PyTorch
    from endo4d.estimate.context import Context

_GRID = 80  # samples along the longer side; finer changes of brightness are texture, not shape
_BLUR = 3.0
_SPOT = 11  # dark spots narrower than about half of this are pigment, not pits
_REACH = 0.6  # in log depth; tissue darker than this explains is more likely dark than far
_GAMMA = 2.2


def shading_depth(
    color: UInt8[np.ndarray, "row col 3"], tissue: Bool[np.ndarray, "row col"]
) -> Float32[np.ndarray, "row col"]:
    """With a median of about 1 on tissue."""
    height, width = tissue.shape
    size = [max(round(side * min(_GRID / max(height, width), 1)), 1) for side in (width, height)]
    # The brightest channel varies least with the kind of tissue. Highlights are bright in every channel.
    small = resize(color, *size).astype(np.float32) / 255
    usable = (resize(tissue.astype(np.float32), *size) > 0.99) & (small.min(2) < 0.85)
    if not usable.any():
        return np.ones(tissue.shape, np.float32)
    log_depth = -_GAMMA / 2 * np.log(np.maximum(small.max(2), 0.1))
    without_spots = median_filter(fill(log_depth, usable), _SPOT, mode="nearest")
    smooth = cv2.GaussianBlur(without_spots, (0, 0), _BLUR, borderType=cv2.BORDER_REPLICATE)
    return resize(np.exp(_REACH * np.tanh((smooth - np.median(smooth[usable])) / _REACH)), width, height)


def shading_estimate(clip: DecodedClip, context: "Context", done: Done) -> FoundDepth:
    """A `DepthEstimator` without a network."""
    depth = np.empty(clip.tissue.shape, np.float32)
    for index in range(len(clip)):
        depth[index] = shading_depth(clip.color[index], clip.tissue[index])
        done(index + 1, len(clip))
    return FoundDepth(depth, False, "guessed from shading")
