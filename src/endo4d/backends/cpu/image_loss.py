"""The image loss and its gradient, in one pass."""

import numpy as np
import torch

from endo4d.backends.cpu.simd.compiling import inline, kernel
from endo4d.backends.cpu.simd.functions import LN2, clamp, log2
from endo4d.backends.cpu.simd.launch import launch, share
from endo4d.backends.cpu.simd.memory import load_some, store_some
from endo4d.backends.cpu.simd.vector import LANES, Vec, absolute, if_less, maximum, spread, total
from endo4d.backends.cpu.ssim import add_ssim_gradient
from endo4d.backends.gaussians import COVERAGE, DEPTH, PLANES, ImagePlanes
from endo4d.backends.reference.image_loss import LEAST_KNEE, SOLID, disparity_alignment
from endo4d.backends.shapes import require
from endo4d.backends.targets import LossWeights, Target

_RUN = 1024  # pixels summed in float32 before they join a float64 total


def image_loss(image: ImagePlanes, target: Target, weights: LossWeights) -> tuple[float, ImagePlanes]:
    """The loss and its gradient by the image."""
    image = require(image.detach(), PLANES, *target.depth.shape)
    gradient, pixels = torch.empty_like(image), max(target.tissue_pixels, 1)
    depth_terms = np.array([*disparity_alignment(image, target), weights.depth_knee], np.float32)
    per_value, per_pixel = (1 - weights.ssim) / (3 * pixels), weights.coverage / pixels
    terms = np.array([max(weights.color_knee, LEAST_KNEE), per_value, per_pixel], np.float32)
    sums = np.sum(launch(_compare, image, target.planes, target.depth, terms, depth_terms, gradient), 0)
    color_error, uncovered, known, held, squares = sums
    known = max(known, 1)
    launch(_finish_depth, image, target.planes, depth_terms, held / known, weights.depth / known, gradient)
    loss = (
        per_value * color_error + per_pixel * uncovered + weights.depth * (squares / known - 0.5 * (held / known) ** 2)
    )
    if weights.ssim:
        scale = -weights.ssim / (6 * pixels)
        loss += weights.ssim / 2 + scale * sum(launch(add_ssim_gradient, image, target.planes, scale, gradient))
    return float(loss), gradient


@inline
def _hold(error: Vec, knee: float) -> Vec:
    return clamp(error, spread(-knee), spread(knee))


@kernel
def _compare(
    part: int,
    parts: int,
    image: np.ndarray,
    planes: np.ndarray,
    depth: np.ndarray,
    terms: np.ndarray,
    depth_terms: np.ndarray,
    gradient: np.ndarray,
) -> np.ndarray:
    """Sums for the loss, and all of its gradient but depth's: that plane gets the log error, or NaN where unknown."""
    knee, per_value, per_pixel, gain, offset = terms[0], terms[1], terms[2], depth_terms[0], depth_terms[1]
    size, sums, steepness = depth.size, np.zeros(5), np.float32(1) / knee
    start, stop = share(part, parts, size, _RUN)
    for run in range(start, stop, _RUN):
        color_error = uncovered = known = held_sum = squares = spread(0.0)
        for at in range(run, min(run + _RUN, stop), LANES):
            left = size - at
            tissue = load_some(planes, 3 * size + at, left)
            for channel in range(DEPTH):
                here = channel * size + at
                error = (load_some(image, here, left) - load_some(planes, here, left) * (1 / 255)) * tissue
                held = _hold(error, knee)
                color_error += held * steepness * (error - held * 0.5)
                store_some(gradient, here, left, held * steepness * per_value)
            coverage = load_some(image, COVERAGE * size + at, left)
            gap = (1.0 - coverage) * tissue
            uncovered += gap * gap
            store_some(gradient, COVERAGE * size + at, left, gap * (-2 * per_pixel))

            drawn, wanted = load_some(image, DEPTH * size + at, left), load_some(depth, at, left) * tissue
            ratio = if_less(SOLID, coverage, maximum(drawn * offset + gain, 0.0) * wanted / drawn, 0.0)
            d = if_less(0.0, ratio, log2(ratio) * -LN2, 0.0)
            held = _hold(d, depth_terms[2])
            trust = if_less(0.0, ratio, load_some(planes, 4 * size + at, left) * (1 / 255), 0.0)
            known, held_sum, squares = known + trust, held_sum + trust * held, squares + trust * held * (d + d - held)
            store_some(gradient, DEPTH * size + at, left, if_less(0.0, ratio, d, np.nan))
        for k, summed in enumerate((color_error, uncovered, known, held_sum, squares)):
            sums[k] += total(summed)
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
    gain, offset, knee = depth_terms[0], depth_terms[1], depth_terms[2]
    size = image.shape[1] * image.shape[2]
    start, stop = share(part, parts, size, LANES)
    for at in range(start, stop, LANES):
        d, drawn = load_some(gradient, DEPTH * size + at, size - at), load_some(image, DEPTH * size + at, size - at)
        slope = _hold(d, knee) * 2.0 - if_less(absolute(d), knee, mean, 0.0)
        trust = load_some(planes, 4 * size + at, size - at) * (1 / 255)
        by_depth = slope * trust * (weight * gain) / (drawn * (drawn * offset + gain))
        store_some(gradient, DEPTH * size + at, size - at, if_less(d, np.inf, by_depth, 0.0))
