"""The reference for the structural similarity (SSIM) in the image loss, and the constants that the kernels share."""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

RADIUS = 5
_gaussian = np.exp(-((np.arange(2 * RADIUS + 1) - RADIUS) ** 2) / (2 * 1.5**2))
WINDOW = (_gaussian / _gaussian.sum()).astype(np.float32)
C1, C2 = 0.01**2, 0.03**2


def ssim_map_reference(x: Float[Tensor, "3 row col"], y: Float[Tensor, "3 row col"]) -> Float[Tensor, "3 row col"]:
    """Return SSIM at each pixel and channel, with an 11x11 Gaussian window of sigma 1.5 and zeros outside the image."""
    window = x.new_tensor(WINDOW)

    def blur(image: Tensor) -> Tensor:
        across = torch.conv2d(image[:, None], window.view(1, 1, 1, -1), padding=(0, RADIUS))
        return torch.conv2d(across, window.view(1, 1, -1, 1), padding=(RADIUS, 0))[:, 0]

    mean_x, mean_y = blur(x), blur(y)
    squares, product = mean_x**2 + mean_y**2, mean_x * mean_y
    structure = (2 * (blur(x * y) - product) + C2) / (blur(x * x + y * y) - squares + C2)
    return (2 * product + C1) / (squares + C1) * structure
