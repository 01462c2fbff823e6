"""The image loss on Triton kernels, with every frame kept on the device."""

from collections.abc import Sequence
from math import log

import numpy as np
import torch
import triton
import triton.language as tl
from jaxtyping import Float, Int, UInt8
from torch import Tensor

from endo4d.backends.gaussians import COVERAGE, DEPTH, PLANES, ImagePlanes
from endo4d.backends.reference.image_loss import ALIGNMENT_SAMPLES, GAIN_RANGE, LEAST_KNEE, SOLID
from endo4d.backends.replay import constant
from endo4d.backends.shapes import require
from endo4d.backends.targets import LossWeights, Target
from endo4d.backends.triton.launch import block, kernel, launch
from endo4d.backends.triton.ssim import add_ssim_gradient

_SOLID, _LN2 = tl.constexpr(SOLID), tl.constexpr(log(2))
_BLOCK = block(1024, 16384)


class DeviceImageLoss:
    """An `ImageLoss`."""

    def __init__(self, targets: Sequence[Target], weights: LossWeights, device: torch.device) -> None:
        self._weights, self._depth_is_prior = weights, targets[0].depth_is_prior
        self._planes, self._depth, self._per_pixel = (
            torch.from_numpy(np.stack(parts)).to(device)
            for parts in zip(
                *((t.planes, t.depth, np.float32(1 / max(t.tissue_pixels, 1))) for t in targets), strict=True
            )
        )

    def __call__(self, image: ImagePlanes, frame: Int[Tensor, " 1"]) -> tuple[Float[Tensor, ""], ImagePlanes]:
        weights, planes, depth, per_pixel = (
            self._weights,
            self._planes[frame][0],
            self._depth[frame][0],
            self._per_pixel[frame],
        )
        image, size = require(image.detach(), PLANES, *depth.shape), depth.numel()
        aligned = _alignment(image, planes, depth) if self._depth_is_prior else constant((1.0, 0.0), depth.device)
        gradient, parts, loss = (
            torch.empty_like(image),
            image.new_empty(4, -(-size // _BLOCK)),
            image.new_empty(()),
        )
        inputs = image, planes, depth, aligned
        terms = (
            max(weights.color_knee, LEAST_KNEE),
            (1 - weights.ssim) / 3,
            float(weights.coverage),
            float(weights.depth_knee),
        )
        launch(_compare, size, _BLOCK, *inputs, per_pixel, gradient, parts, *terms, size)
        launch(_finish, size, _BLOCK, *inputs, parts.sum(1), gradient, loss, float(weights.depth), terms[-1], size)
        if weights.ssim:
            scale = per_pixel * (-weights.ssim / 6)
            loss += scale[0] * add_ssim_gradient(image, planes, scale, gradient) + weights.ssim / 2
        return loss, gradient


def _alignment(
    image: ImagePlanes, planes: UInt8[Tensor, "5 row col"], depth: Float[Tensor, "row col"]
) -> Float[Tensor, " 2"]:
    """`disparity_alignment`, by weights rather than by selection, whose size the host would have to wait for."""
    step = max(1, min(depth.shape) // ALIGNMENT_SAMPLES)
    drawn, wanted = image[:, ::step, ::step], depth[::step, ::step]
    known = (wanted > 0) & (planes[3, ::step, ::step] > 0) & (drawn[COVERAGE] > SOLID)
    both = torch.where(known, torch.stack([drawn[DEPTH], wanted]).double().reciprocal(), 0)
    means = both.sum((1, 2)) / known.sum().clamp(min=1)
    spread, together = ((both[0] - means[0]) * known * (both - means[:, None, None])).sum((1, 2))
    gain = (together / spread.clamp(min=1e-300)).clamp(*GAIN_RANGE)
    return torch.stack([gain, means[1] - gain * means[0]]).float()


@triton.jit
def _depth_error(
    image: tl.tensor, planes: tl.tensor, depth: tl.tensor, aligned: tl.tensor, at: tl.tensor, size: tl.tensor
) -> tuple:
    """The error in log depth, the trust in it, and its derivative by rendered depth; all 0 where it is unknown."""
    real, gain = at < size, tl.load(aligned)
    drawn, wanted = tl.load(image + 3 * size + at, real, 0.0), tl.load(depth + at, real, 0.0)
    shifted = drawn * tl.load(aligned + 1) + gain
    known = (tl.load(image + 4 * size + at, real, 0.0) > _SOLID) & (shifted > 0.0) & (wanted > 0.0)
    known &= tl.load(planes + 3 * size + at, real, 0) > 0
    trust = tl.load(planes + 4 * size + at, known, 0).to(tl.float32) * (1 / 255)
    error = tl.where(known, -tl.log2(shifted * wanted / drawn) * _LN2, 0.0)
    return error, trust, tl.where(known, gain / (drawn * shifted), 0.0)


@kernel
def _compare(
    image: tl.tensor,
    planes: tl.tensor,
    depth: tl.tensor,
    aligned: tl.tensor,
    per_pixel: tl.tensor,
    gradient: tl.tensor,
    parts: tl.tensor,
    knee: float,
    color_weight: float,
    coverage_weight: float,
    depth_knee: float,
    size: int,
    BLOCK: tl.constexpr,
) -> None:
    """All of the gradient but depth's, and this block's part of four sums."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    real = at < size
    share = tl.load(planes + 3 * size + at, real, 0).to(tl.float32) * tl.load(per_pixel)
    gap = 1.0 - tl.load(image + 4 * size + at, real, 0.0)
    tl.store(gradient + 4 * size + at, gap * share * coverage_weight * -2.0, real)
    loss = gap * gap * coverage_weight
    for channel in tl.static_range(3):
        here = channel * size + at
        error = tl.load(image + here, real, 0.0) - tl.load(planes + here, real, 0).to(tl.float32) * (1 / 255)
        held = tl.minimum(tl.maximum(error, -knee), knee)
        loss += held / knee * (error - held * 0.5) * color_weight
        tl.store(gradient + here, held / knee * share * color_weight, real)
    d, trust, _ = _depth_error(image, planes, depth, aligned, at, size)
    held = tl.minimum(tl.maximum(d, -depth_knee), depth_knee)
    terms = loss * share, trust, trust * held, trust * held * (d + d - held)
    for k in tl.static_range(4):
        tl.store(parts + k * tl.num_programs(0) + tl.program_id(0), tl.sum(terms[k]))


@kernel
def _finish(
    image: tl.tensor,
    planes: tl.tensor,
    depth: tl.tensor,
    aligned: tl.tensor,
    sums: tl.tensor,
    gradient: tl.tensor,
    loss: tl.tensor,
    weight: float,
    knee: float,
    size: int,
    BLOCK: tl.constexpr,
) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    known = tl.maximum(tl.load(sums + 1), 1.0)
    mean = tl.load(sums + 2) / known
    d, trust, by_depth = _depth_error(image, planes, depth, aligned, at, size)
    slope = tl.minimum(tl.maximum(d, -knee), knee) * 2.0 - tl.where(tl.abs(d) < knee, mean, 0.0)
    tl.store(gradient + 3 * size + at, slope * trust * by_depth * (weight / known), at < size)
    tl.store(loss, tl.load(sums) + (tl.load(sums + 3) / known - mean * mean * 0.5) * weight, tl.program_id(0) == 0)
