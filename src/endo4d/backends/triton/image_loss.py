"""`Backend.image_loss` in Triton, which computes the loss and its gradient together, without autograd.

The terms are a Huber colour error, D-SSIM, (1 - coverage) squared and a scale-invariant Huber error in log depth. A
knee is a Huber threshold. A target's `planes` are RGB, the tissue mask and the confidence in depth.
"""

from collections.abc import Sequence
from math import log

import numpy as np
import torch
import triton
import triton.language as tl
from jaxtyping import Float, Int, UInt8
from torch import Tensor

from endo4d.backends.gaussians import COVERAGE, DEPTH, PLANES, ImagePlanes
from endo4d.backends.options import BACKEND
from endo4d.backends.reference.image_loss import MIN_DEPTH_COVERAGE, MIN_KNEE
from endo4d.backends.replay import get_device_constant
from endo4d.backends.shapes import require
from endo4d.backends.targets import LossWeights, Target
from endo4d.backends.triton.launch import kernel, launch, pick_block_size
from endo4d.backends.triton.ssim import add_ssim_gradient

_MIN_DEPTH_COVERAGE, _LN2 = tl.constexpr(MIN_DEPTH_COVERAGE), tl.constexpr(log(2))
_BLOCK = pick_block_size(1024, 16384)


class DeviceImageLoss:
    """The image loss as a callable, which keeps every target frame on the device."""

    def __init__(self, targets: Sequence[Target], weights: LossWeights, device: torch.device) -> None:
        self._weights, self._depth_is_prior = weights, targets[0].depth_is_prior
        self._planes, self._depth, self._per_pixel = (
            torch.from_numpy(np.stack(arrays)).to(device)
            for arrays in zip(
                *((t.planes, t.depth, np.float32(1 / max(t.tissue_pixels, 1))) for t in targets), strict=True
            )
        )

    def __call__(self, image: ImagePlanes, frame: Int[Tensor, " 1"]) -> tuple[Float[Tensor, ""], ImagePlanes]:
        """Return the loss against target number `frame`, and its gradient with respect to the image."""
        weights, planes, depth, per_pixel = (
            self._weights,
            self._planes[frame][0],
            self._depth[frame][0],
            self._per_pixel[frame],
        )
        image, size = require(image.detach(), PLANES, *depth.shape), depth.numel()
        alignment = (
            _fit_alignment(image, planes, depth)
            if self._depth_is_prior
            else get_device_constant((1.0, 0.0), depth.device)
        )
        gradient, partial_sums, loss = (
            torch.empty_like(image),
            image.new_empty(4, -(-size // _BLOCK)),
            image.new_empty(()),
        )
        inputs = image, planes, depth, alignment
        terms = (
            max(weights.color_knee, MIN_KNEE),
            (1 - weights.ssim) / 3,
            float(weights.coverage),
            float(weights.depth_knee),
        )
        launch(_compare, size, _BLOCK, *inputs, per_pixel, gradient, partial_sums, *terms, size)
        launch(
            _finish, size, _BLOCK, *inputs, partial_sums.sum(1), gradient, loss, float(weights.depth), terms[-1], size
        )
        if weights.ssim:
            scale = per_pixel * (-weights.ssim / 6)
            loss += scale[0] * add_ssim_gradient(image, planes, scale, gradient) + weights.ssim / 2
        return loss, gradient


def _fit_alignment(
    image: ImagePlanes, planes: UInt8[Tensor, "5 row col"], depth: Float[Tensor, "row col"]
) -> Float[Tensor, " 2"]:
    """Fit the gain and offset that map rendered disparity to a prior's, as `fit_disparity_alignment` does.

    It weights pixels rather than selecting them, since the host would have to wait for the size of a selection.
    """
    step = max(1, min(depth.shape) // BACKEND.disparity_alignment_samples)
    rendered, target_depth = image[:, ::step, ::step], depth[::step, ::step]
    known = (target_depth > 0) & (planes[3, ::step, ::step] > 0) & (rendered[COVERAGE] > MIN_DEPTH_COVERAGE)
    disparities = torch.where(known, torch.stack([rendered[DEPTH], target_depth]).double().reciprocal(), 0)
    means = disparities.sum((1, 2)) / known.sum().clamp(min=1)
    variance, covariance = ((disparities[0] - means[0]) * known * (disparities - means[:, None, None])).sum((1, 2))
    gain = (covariance / variance.clamp(min=1e-300)).clamp(*BACKEND.disparity_gain_range).where(known.any(), 1)
    return torch.stack([gain, means[1] - gain * means[0]]).float()


@triton.jit
def _compute_depth_error(
    image: tl.tensor, planes: tl.tensor, depth: tl.tensor, alignment: tl.tensor, pixel: tl.tensor, size: tl.tensor
) -> tuple:
    """Return the error in log depth, its confidence, and its derivative by rendered depth; all 0 where unknown."""
    valid, gain = pixel < size, tl.load(alignment)
    rendered, target_depth = tl.load(image + 3 * size + pixel, valid, 0.0), tl.load(depth + pixel, valid, 0.0)
    shifted = rendered * tl.load(alignment + 1) + gain
    known = (
        (tl.load(image + 4 * size + pixel, valid, 0.0) > _MIN_DEPTH_COVERAGE) & (shifted > 0.0) & (target_depth > 0.0)
    )
    known &= tl.load(planes + 3 * size + pixel, valid, 0) > 0
    confidence = tl.load(planes + 4 * size + pixel, known, 0).to(tl.float32) * (1 / 255)
    error = tl.where(known, -tl.log2(shifted * target_depth / rendered) * _LN2, 0.0)
    return error, confidence, tl.where(known, gain / (rendered * shifted), 0.0)


@kernel
def _compare(
    image: tl.tensor,
    planes: tl.tensor,
    depth: tl.tensor,
    alignment: tl.tensor,
    per_pixel: tl.tensor,
    gradient: tl.tensor,
    partial_sums: tl.tensor,
    knee: float,
    color_weight: float,
    coverage_weight: float,
    depth_knee: float,
    size: int,
    BLOCK: tl.constexpr,
) -> None:
    """Write the gradient of colour and coverage, and this block's part of the four sums that `_finish` needs."""
    pixel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    valid = pixel < size
    pixel_weight = tl.load(planes + 3 * size + pixel, valid, 0).to(tl.float32) * tl.load(per_pixel)
    gap = 1.0 - tl.load(image + 4 * size + pixel, valid, 0.0)
    tl.store(gradient + 4 * size + pixel, gap * pixel_weight * coverage_weight * -2.0, valid)
    loss = gap * gap * coverage_weight
    for channel in tl.static_range(3):
        here = channel * size + pixel
        error = tl.load(image + here, valid, 0.0) - tl.load(planes + here, valid, 0).to(tl.float32) * (1 / 255)
        clamped = tl.minimum(tl.maximum(error, -knee), knee)
        loss += clamped / knee * (error - clamped * 0.5) * color_weight
        tl.store(gradient + here, clamped / knee * pixel_weight * color_weight, valid)
    log_error, confidence, _ = _compute_depth_error(image, planes, depth, alignment, pixel, size)
    clamped = tl.minimum(tl.maximum(log_error, -depth_knee), depth_knee)
    terms = (
        loss * pixel_weight,
        confidence,
        confidence * clamped,
        confidence * clamped * (log_error + log_error - clamped),
    )
    for k in tl.static_range(4):
        tl.store(partial_sums + k * tl.num_programs(0) + tl.program_id(0), tl.sum(terms[k]))


@kernel
def _finish(
    image: tl.tensor,
    planes: tl.tensor,
    depth: tl.tensor,
    alignment: tl.tensor,
    sums: tl.tensor,
    gradient: tl.tensor,
    loss: tl.tensor,
    weight: float,
    knee: float,
    size: int,
    BLOCK: tl.constexpr,
) -> None:
    """Write depth's gradient, which needs the mean error, and the loss without its SSIM term."""
    pixel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    confidence_sum = tl.maximum(tl.load(sums + 1), 1.0)
    mean = tl.load(sums + 2) / confidence_sum
    log_error, confidence, error_per_depth = _compute_depth_error(image, planes, depth, alignment, pixel, size)
    d_error = tl.minimum(tl.maximum(log_error, -knee), knee) * 2.0 - tl.where(tl.abs(log_error) < knee, mean, 0.0)
    tl.store(
        gradient + 3 * size + pixel, d_error * confidence * error_per_depth * (weight / confidence_sum), pixel < size
    )
    tl.store(
        loss, tl.load(sums) + (tl.load(sums + 3) / confidence_sum - mean * mean * 0.5) * weight, tl.program_id(0) == 0
    )
