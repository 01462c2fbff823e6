"""Removes outliers and noise from measured depth before tracks are lifted to 3D, since either would read as motion."""

import cv2
import numpy as np
from jaxtyping import Bool, Float32

from endo4d.estimate.tracks.options import TRACKING


def reject_depth_outliers(
    depth: Float32[np.ndarray, "row col"], known: Bool[np.ndarray, "row col"]
) -> tuple[Bool[np.ndarray, "row col"], float]:
    """Return the known pixels that agree with their local median, and a robust estimate of the noise in log depth."""
    local_median = cv2.medianBlur(depth * known, 5)
    has_neighbours = known & (cv2.blur(known * np.uint8(250), (5, 5)) > 200)
    if not has_neighbours.any():
        return known, 0.0
    errors = np.abs(np.log(np.divide(depth, local_median, out=np.ones_like(depth), where=has_neighbours)))
    noise = 1.48 * float(np.median(errors[has_neighbours][::7]))  # from median absolute to standard deviation
    if (
        outliers := errors > max(TRACKING.surfaces.outlier_stds * noise, TRACKING.surfaces.min_outlier_log_depth)
    ).mean() < 0.002:
        return known & ~outliers, noise
    # With many outliers, pixels at the edge of the known region cannot be trusted either.
    return has_neighbours & ~outliers, noise


def denoise_depth(depth: Float32[np.ndarray, "row col"], noise: float, focal: float) -> Float32[np.ndarray, "row col"]:
    """Apply a bilateral filter as wide as `noise`, in log depth, calls for. Steps well above the noise survive."""
    sigma = min(
        noise * focal / TRACKING.surfaces.target_noise_fraction / (2 * np.sqrt(np.pi)),
        TRACKING.surfaces.max_blur_samples,
    )
    return depth if sigma < 0.5 else np.exp(cv2.bilateralFilter(np.log(depth), 0, 6 * noise, sigma))
