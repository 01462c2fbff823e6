"""Prepare the targets and the weights of the image loss, which a back end's kernel computes."""

import cv2
import numpy as np

from endo4d.backends.targets import LossWeights, Target
from endo4d.data.clip import DecodedClip
from endo4d.train.config import LossConfig


def make_target(clip: DecodedClip, index: int) -> Target:
    """Return a frame in the kernels' layout: planes of red, green, blue, tissue and depth confidence, and the depth."""
    planes = np.empty((5, *clip.tissue.shape[1:]), np.uint8)
    cv2.split(clip.color[index], list(planes[:3]))
    planes[3], planes[4] = clip.tissue[index], 255 if clip.confidence is None else clip.confidence[index]
    depth = np.zeros(planes.shape[1:], np.float32) if clip.depth is None else clip.depth_at(index)
    return Target(planes, depth, clip.depth_is_guess, int(np.count_nonzero(planes[3])))


def choose_loss_weights(clip: DecodedClip, config: LossConfig) -> LossWeights:
    """Return the weights of the image loss. That of depth depends on whether it is metric, relative or a guess."""
    measured = config.metric_depth if clip.unit == "mm" else config.depth
    return LossWeights(
        ssim=config.ssim,
        color_knee=config.color_knee,
        depth=config.prior_depth if clip.depth_is_guess else measured,
        depth_knee=config.depth_knee,
        coverage=config.coverage,
    )
