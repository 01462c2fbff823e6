"""What the back end's image loss is given."""

import numpy as np

from endo4d.backends.targets import LossWeights, Target
from endo4d.data.clip import DecodedClip
from endo4d.train.config import LossConfig


def targets_of(clip: DecodedClip) -> list[Target]:
    """Each frame, as the kernels read it."""
    targets = []
    for index, tissue in enumerate(clip.tissue):
        confidence = np.full(tissue.shape, 255, np.uint8) if clip.confidence is None else clip.confidence[index]
        planes = np.stack([*clip.color[index].transpose(2, 0, 1), tissue, confidence])
        depth = np.zeros(tissue.shape, np.float32) if clip.depth is None else clip.depth[index]
        targets.append(Target(planes, depth, clip.depth_is_guess, int(tissue.sum())))
    return targets


def loss_weights(clip: DecodedClip, config: LossConfig) -> LossWeights:
    """Depth counts by how it was come by."""
    measured = config.metric_depth if clip.unit == "mm" else config.depth
    return LossWeights(
        ssim=config.ssim,
        color_knee=config.color_knee,
        depth=config.prior_depth if clip.depth_is_guess else measured,
        depth_knee=config.depth_knee,
        coverage=config.coverage,
    )
