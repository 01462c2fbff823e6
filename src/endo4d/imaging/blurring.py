"""Gaussian blurs of images and grids: plain, weighted, and of values that are known only at scattered points."""

from collections.abc import Callable

import cv2
import numpy as np
from jaxtyping import Float, Float32

from endo4d.imaging.sampling import Plane, splat_points

Channels = Float32[np.ndarray, "row col channel"]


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
    # A channel at a time, since NumPy is five times slower along a short last axis.
    weighted = cv2.merge([*(channel * weight for channel in cv2.split(values)), weight])
    (*near, near_weight), (*wide, wide_weight) = (cv2.split(blur(weighted, each)) for each in (sigma, 6 * sigma))
    near_weight, wide_weight = near_weight + 0.02, wide_weight + 1e-3
    means = [(one + 0.02 * other / wide_weight) / near_weight for one, other in zip(near, wide, strict=True)]
    return cv2.merge(means).reshape(values.shape)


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
