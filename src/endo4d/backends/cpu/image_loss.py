"""`Backend.image_loss` on the CPU, which computes the loss and its gradient together, without autograd.

The terms are a Huber colour error, D-SSIM, (1 - coverage) squared and a scale-invariant Huber error in log depth. A
knee is a Huber threshold. A target's `planes` are RGB, the tissue mask and the confidence in depth.
"""

import numpy as np
import torch

from endo4d.backends.cpu.simd.functions import LN2, clamp, log2
from endo4d.backends.cpu.simd.launch import launch, split_range
from endo4d.backends.cpu.simd.memory import load_partial, store_partial
from endo4d.backends.cpu.simd.vector import LANES, Vec, absolute, broadcast, if_less, maximum, sum_lanes
from endo4d.backends.cpu.ssim import add_ssim_gradient
from endo4d.backends.gaussians import COVERAGE, DEPTH, PLANES, ImagePlanes
from endo4d.backends.reference.image_loss import MIN_DEPTH_COVERAGE, MIN_KNEE, fit_disparity_alignment
from endo4d.backends.shapes import require
from endo4d.backends.targets import LossWeights, Target
from endo4d.compiling import inline, kernel

_CHUNK = 1024  # pixels summed in float32 before they join a float64 total


def image_loss(image: ImagePlanes, target: Target, weights: LossWeights) -> tuple[float, ImagePlanes]:
    """Return the loss of a rendering against one frame, on tissue only, and its gradient with respect to the image."""
    image = require(image.detach(), PLANES, *target.depth.shape)
    gradient, pixels = torch.empty_like(image), max(target.tissue_pixels, 1)
    depth_terms = np.array([*fit_disparity_alignment(image, target), weights.depth_knee], np.float32)
    color_weight, coverage_weight = (1 - weights.ssim) / (3 * pixels), weights.coverage / pixels
    color_terms = np.array([max(weights.color_knee, MIN_KNEE), color_weight, coverage_weight], np.float32)
    sums = np.sum(launch(_compare, image, target.planes, target.depth, color_terms, depth_terms, gradient), 0)
    color_error, uncovered, confidence_sum, clamped_sum, squares = sums
    confidence_sum = max(confidence_sum, 1)
    launch(
        _finish_depth,
        image,
        target.planes,
        depth_terms,
        clamped_sum / confidence_sum,
        weights.depth / confidence_sum,
        gradient,
    )
    loss = (
        color_weight * color_error
        + coverage_weight * uncovered
        + weights.depth * (squares / confidence_sum - 0.5 * (clamped_sum / confidence_sum) ** 2)
    )
    if weights.ssim:
        scale = -weights.ssim / (6 * pixels)
        loss += weights.ssim / 2 + scale * sum(launch(add_ssim_gradient, image, target.planes, scale, gradient))
    return float(loss), gradient


@inline
def _clamp_error(error: Vec, knee: float) -> Vec:
    return clamp(error, broadcast(-knee), broadcast(knee))


@kernel
def _compare(
    part: int,
    parts: int,
    image: np.ndarray,
    planes: np.ndarray,
    depth: np.ndarray,
    color_terms: np.ndarray,
    depth_terms: np.ndarray,
    gradient: np.ndarray,
) -> np.ndarray:
    """Return the loss's partial sums, and write the gradient of colour and coverage.

    Depth's gradient needs the mean error, so its plane gets the log error for now, or NaN where depth is unknown.
    """
    knee, color_weight, coverage_weight, gain, offset = (
        color_terms[0],
        color_terms[1],
        color_terms[2],
        depth_terms[0],
        depth_terms[1],
    )
    size, sums, inverse_knee = depth.size, np.zeros(5), np.float32(1) / knee
    start, stop = split_range(part, parts, size, _CHUNK)
    for chunk in range(start, stop, _CHUNK):
        color_error = uncovered = confidence_sum = clamped_sum = squares = broadcast(0.0)
        for pixel in range(chunk, min(chunk + _CHUNK, stop), LANES):
            remaining = size - pixel
            tissue = load_partial(planes, 3 * size + pixel, remaining)
            for channel in range(DEPTH):
                here = channel * size + pixel
                error = (
                    load_partial(image, here, remaining) - load_partial(planes, here, remaining) * (1 / 255)
                ) * tissue
                clamped = _clamp_error(error, knee)
                color_error += clamped * inverse_knee * (error - clamped * 0.5)
                store_partial(gradient, here, remaining, clamped * inverse_knee * color_weight)
            coverage = load_partial(image, COVERAGE * size + pixel, remaining)
            gap = (1.0 - coverage) * tissue
            uncovered += gap * gap
            store_partial(gradient, COVERAGE * size + pixel, remaining, gap * (-2 * coverage_weight))

            rendered_depth, target_depth = (
                load_partial(image, DEPTH * size + pixel, remaining),
                load_partial(depth, pixel, remaining) * tissue,
            )
            ratio = if_less(
                MIN_DEPTH_COVERAGE,
                coverage,
                maximum(rendered_depth * offset + gain, 0.0) * target_depth / rendered_depth,
                0.0,
            )
            log_error = if_less(0.0, ratio, log2(ratio) * -LN2, 0.0)
            clamped = _clamp_error(log_error, depth_terms[2])
            confidence = if_less(0.0, ratio, load_partial(planes, 4 * size + pixel, remaining) * (1 / 255), 0.0)
            confidence_sum, clamped_sum, squares = (
                confidence_sum + confidence,
                clamped_sum + confidence * clamped,
                squares + confidence * clamped * (log_error + log_error - clamped),
            )
            store_partial(gradient, DEPTH * size + pixel, remaining, if_less(0.0, ratio, log_error, np.nan))
        for k, summed in enumerate((color_error, uncovered, confidence_sum, clamped_sum, squares)):
            sums[k] += sum_lanes(summed)
    return sums


@kernel
def _finish_depth(
    part: int,
    parts: int,
    image: np.ndarray,
    planes: np.ndarray,
    depth_terms: np.ndarray,
    mean: float,
    weight: float,
    gradient: np.ndarray,
) -> None:
    """Replace the log errors in the gradient's depth plane with the gradient, given their clamped `mean`."""
    gain, offset, knee = depth_terms[0], depth_terms[1], depth_terms[2]
    size = image.shape[1] * image.shape[2]
    start, stop = split_range(part, parts, size, LANES)
    for pixel in range(start, stop, LANES):
        log_error, rendered_depth = (
            load_partial(gradient, DEPTH * size + pixel, size - pixel),
            load_partial(image, DEPTH * size + pixel, size - pixel),
        )
        d_error = _clamp_error(log_error, knee) * 2.0 - if_less(absolute(log_error), knee, mean, 0.0)
        confidence = load_partial(planes, 4 * size + pixel, size - pixel) * (1 / 255)
        d_depth = d_error * confidence * (weight * gain) / (rendered_depth * (rendered_depth * offset + gain))
        store_partial(gradient, DEPTH * size + pixel, size - pixel, if_less(log_error, np.inf, d_depth, 0.0))
