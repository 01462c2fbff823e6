"""Measured depth without its stray pixels and grain, either of which would read as motion."""

import cv2
import numpy as np
from jaxtyping import Bool, Float32

_DEVIATIONS, _LEAST_STRAY = 4, 0.02  # in log depth
_WANTED = 0.15  # the noise that may stay, against the width of a sample
_MOST_BLUR = 5.0


def without_outliers(
    depth: Float32[np.ndarray, "row col"], known: Bool[np.ndarray, "row col"]
) -> tuple[Bool[np.ndarray, "row col"], float]:
    """The known pixels that agree with those round them, and their noise in log depth."""
    middle = cv2.medianBlur(depth * known, 5)
    judged = known & (cv2.blur(known * np.uint8(250), (5, 5)) > 200)
    if not judged.any():
        return known, 0.0
    errors = np.abs(np.log(np.divide(depth, middle, out=np.ones_like(depth), where=judged)))
    noise = 1.48 * float(np.median(errors[judged][::7]))
    if (stray := errors > max(_DEVIATIONS * noise, _LEAST_STRAY)).mean() < 0.002:
        return known & ~stray, noise
    # Where there are many, pixels at the edge of what is known cannot be vouched for either.
    return judged & ~stray, noise


def denoised(depth: Float32[np.ndarray, "row col"], noise: float, focal: float) -> Float32[np.ndarray, "row col"]:
    """Smoothed as much as `noise`, in log depth, calls for. Steps well above it stay."""
    blur = min(noise * focal / _WANTED / (2 * np.sqrt(np.pi)), _MOST_BLUR)
    return depth if blur < 0.5 else np.exp(cv2.bilateralFilter(np.log(depth), 0, 6 * noise, blur))
