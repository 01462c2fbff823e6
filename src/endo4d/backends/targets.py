"""What the image loss compares a rendering with, and how."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float32, UInt8


@dataclass(frozen=True, eq=False)
class Target:
    """One training frame as the kernels read it."""

    planes: UInt8[np.ndarray, "5 row col"]
    """Red, green, blue, 1 on tissue, and the confidence in depth."""
    depth: Float32[np.ndarray, "row col"]
    """0 = unknown."""
    depth_is_prior: bool
    tissue_pixels: int


@dataclass(frozen=True)
class LossWeights:
    """Each is the setting of the same name under `loss`."""

    ssim: float
    color_knee: float
    depth: float
    depth_knee: float
    coverage: float
