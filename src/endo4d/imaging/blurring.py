"""Gaussian blurs of images and grids: plain, weighted, and of values that are known only at scattered points."""

from collections.abc import Callable

import cv2
import numpy as np
from jaxtyping import Float, Float32

from endo4d.compiling import kernel, to_plain_array
from endo4d.imaging.points import splat_points
from endo4d.imaging.sampling import Plane

Channels = Float32[np.ndarray, "row col channel"]

_WIDE_WEIGHT, _FADING_WEIGHT = np.float32(0.02), np.float32(1e-3)


def gaussian_blur(
    values: Float32[np.ndarray, "row col *channel"], sigma: float
) -> Float32[np.ndarray, "row col *channel"]:
    """Apply an approximate Gaussian blur. A wide one is computed on a downsampled copy."""
    height, width = values.shape[:2]
    if sigma < 3 or min(height, width) < 4:
        return cv2.GaussianBlur(values, (0, 0), sigma, borderType=cv2.BORDER_REPLICATE)
    half = cv2.resize(values, ((width + 1) // 2, (height + 1) // 2))
    return cv2.resize(gaussian_blur(half, sigma / 2), (width, height))


def weighted_blur(
    values: Channels, weight: Plane, sigma: float, blur: Callable[[Channels, float], Channels] = gaussian_blur
) -> Channels:
    """Return the weighted local mean over about `sigma` (normalised convolution).

    Where the nearby weights are 0, a wider mean takes over, and beyond that the result fades to 0.
    """
    if values.shape[:2] != weight.shape:
        raise ValueError(f"weights of {weight.shape} do not fit values of {values.shape}")
    weighted = _premultiply(*(to_plain_array(each, np.float32) for each in (np.atleast_3d(values), weight)))
    return _normalise(blur(weighted, sigma), blur(weighted, 6 * sigma)).reshape(values.shape)


@kernel
def _premultiply(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the weighted channels, and then the weight."""
    height, width, channels = values.shape
    weighted = np.empty((height, width, channels + 1), np.float32)
    for i in range(height):
        for channel in range(channels):
            for j in range(width):
                weighted[i, j, channel] = values[i, j, channel] * weight[i, j]
        for j in range(width):
            weighted[i, j, channels] = weight[i, j]
    return weighted


@kernel
def _normalise(near: np.ndarray, wide: np.ndarray) -> np.ndarray:
    """Return the means from two blurs of `_premultiply`'s result. The wide one counts as a little near weight."""
    height, width, channels = near.shape[0], near.shape[1], near.shape[2] - 1
    means = np.empty((height, width, channels), np.float32)
    of_near, of_wide = np.empty(width, np.float32), np.empty(width, np.float32)
    for i in range(height):
        for j in range(width):
            of_near[j] = np.float32(1) / (near[i, j, channels] + _WIDE_WEIGHT)
            of_wide[j] = _WIDE_WEIGHT / (wide[i, j, channels] + _FADING_WEIGHT)
        for channel in range(channels):
            for j in range(width):
                means[i, j, channel] = (near[i, j, channel] + of_wide[j] * wide[i, j, channel]) * of_near[j]
    return means


def average_points(
    values: Float[np.ndarray, "n channel"],
    weights: Float[np.ndarray, " n"],
    pixels: Float[np.ndarray, "n 2"],
    size: tuple[int, int],
    sigma: float,
) -> tuple[Channels, Plane]:
    """Return an image of the weighted mean of the points within about `sigma`, and one of the weight behind each mean.

    The mean is 0 where no point is near.
    """
    total, weight = splat_points(values, weights, pixels, size)
    density = gaussian_blur(weight, sigma)
    return gaussian_blur(total, sigma).reshape(total.shape) / (density[..., None] + np.float32(1e-9)), density
