"""The inputs of `Backend.image_loss`: the frames to compare a rendering with, and the weights of the terms."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float32, UInt8


@dataclass(frozen=True, eq=False)
class Target:
    """One training frame as the kernels read it."""

    planes: UInt8[np.ndarray, "5 row col"]
    """Red, green, blue, a mask that is 1 on tissue, and the confidence in depth from 0 to 255."""
    depth: Float32[np.ndarray, "row col"]
    """Depth along the camera's z; 0 where it is unknown."""
    depth_is_prior: bool
    """Whether depth holds only up to an affine map of disparity, as a monocular network's does."""
    tissue_pixels: int
    """The number of pixels in the mask, over which the loss is averaged."""


@dataclass(frozen=True)
class LossWeights:
    """The weights of the image loss. Each field is the setting of the same name under `loss`."""

    ssim: float
    """The fraction of the appearance loss that is D-SSIM; the rest is the colour error."""
    color_knee: float
    """The Huber threshold below which colour errors count quadratically; 0 gives L1."""
    depth: float
    """The weight of the scale-invariant error in log depth."""
    depth_knee: float
    """The Huber threshold above which errors in log depth count linearly."""
    coverage: float
    """The weight of (1 - coverage) squared, on tissue."""
