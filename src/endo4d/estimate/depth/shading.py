"""A guess at depth from brightness, for clips that have none.

The light sits at the camera and falls off with the square of distance, so dim tissue is far. Dark or tilted tissue
is dim too: the guess gives a plausible shape, with no scale.
"""

from typing import TYPE_CHECKING

import cv2
import numpy as np
from jaxtyping import Bool, Float32, UInt8
from scipy.ndimage import median_filter

from endo4d.backends.threads import side_by_side
from endo4d.data.clip import DecodedClip
from endo4d.estimate.depth.protocol import FoundDepth
from endo4d.geometry.camera import Camera
from endo4d.imaging.sampling import fill, resize, size_within
from endo4d.progress import Done

if TYPE_CHECKING:  # live tracking starts without waiting for PyTorch
    from endo4d.estimate.context import Context

_GRID = 80  # samples along the longer side; finer changes of brightness are texture, not shape
_BLURS = 3.0, 10.0
_SPOT = 11  # dark spots narrower than about half of this are pigment, not pits
_REACH = 0.9  # in log depth; tissue darker than this explains is more likely dark than far
# Log depth for each unit of log darkness, on tissue of one colour; and the fine contrast that halves it. Pigment
# shows at every scale, so mottled tissue says less by its broad shading too.
_GAIN, _MOST_GAIN, _MOTTLED = 1.8, 1.4, 0.045
_OFF_AXIS = 1.3  # the power of the cosine: 1 takes distance to z, and the rest is the beam's and the lens's fall-off


def shading_depth(
    color: UInt8[np.ndarray, "row col 3"], tissue: Bool[np.ndarray, "row col"], lens: Camera
) -> Float32[np.ndarray, "row col"]:
    """With a median of about 1 on tissue. `lens` may be of any size."""
    height, width = tissue.shape
    size = size_within(tissue.shape, _GRID)
    # The brightest channel varies least with the kind of tissue. Highlights are bright in every channel.
    small = resize(color, *size).astype(np.float32) / 255
    usable = (resize(tissue.astype(np.float32), *size) > 0.99) & (small.min(2) < 0.85)
    if not usable.any():
        return np.ones(tissue.shape, np.float32)
    darkness = fill(-np.log(np.maximum(small.max(2), 0.1)), usable)
    mottling = np.abs(_blurred(darkness, 1) - _blurred(darkness, 4))[usable].mean()
    without_spots = median_filter(darkness, _SPOT, mode="nearest")
    smooth = np.mean([_blurred(without_spots, sigma) for sigma in _BLURS], 0)
    smooth = min(_GAIN / (1 + (mottling / _MOTTLED) ** 2), _MOST_GAIN) * (smooth - np.median(smooth[usable]))
    lens = lens.resized(*size)
    aside = (((lens.pixel_grid() - (lens.cx, lens.cy)) / (lens.fx, lens.fy)) ** 2).sum(2)
    logs = _REACH * np.tanh(smooth / _REACH) - _OFF_AXIS * np.log1p(aside) / 2
    return resize(np.exp(logs - np.median(logs[usable])).astype(np.float32), width, height)


def _blurred(values: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(values, (0, 0), sigma, borderType=cv2.BORDER_REPLICATE)


def shading_estimate(clip: DecodedClip, context: "Context", done: Done) -> FoundDepth:
    """A `DepthEstimator` without a network."""
    depth = np.empty(clip.tissue.shape, np.float32)
    frames = side_by_side(lambda k: shading_depth(clip.color[k], clip.tissue[k], clip.lens), range(len(clip)))
    for index, guessed in enumerate(frames):
        depth[index] = guessed
        done(index + 1, len(clip))
    return FoundDepth(depth, False, "guessed from shading")
