"""The losses on one picture: masked colour error, D-SSIM, scale-invariant depth and coverage."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float32, UInt8
from torch import Tensor

from endo4d.clips.clip import Clip
from endo4d.fit.config import LossConfig
from endo4d.fit.ssim import add_ssim_gradient, ssim_map_reference
from endo4d.render.backend import Backend
from endo4d.render.interface import COVERAGE, DEPTH, PLANES, Picture
from endo4d.simd.functions import LN2, clamp, log2
from endo4d.simd.launch import inline, kernel, launch, require, share
from endo4d.simd.memory import load_some, store_some
from endo4d.simd.vector import LANES, Vec, absolute, if_less, maximum, spread, total

SOLID = 0.1  # below this coverage a pixel's depth is a few splats' tails, and is not compared
LEAST_KNEE = 1e-12
GAIN_RANGE = 0.25, 4.0  # past these an alignment is noise, or would turn the surface inside out
ALIGNMENT_SAMPLES = 48  # along the shorter side
_RUN = 1024  # pixels summed in float32 before they join a float64 total


@dataclass(frozen=True, eq=False)
class Target:
    """One training frame as the kernels read it."""

    planes: UInt8[np.ndarray, "5 row col"]
    """Red, green, blue, 1 on tissue, and the confidence in depth."""
    depth: Float32[np.ndarray, "row col"]
    """0 = unknown."""
    depth_is_prior: bool
    tissue_pixels: int

    @classmethod
    def of(cls, clip: Clip, index: int) -> "Target":
        tissue = clip.tissue[index]
        confidence = np.full(tissue.shape, 255, np.uint8) if clip.confidence is None else clip.confidence[index]
        planes = np.stack([*clip.color[index].transpose(2, 0, 1), tissue, confidence])
        depth = np.zeros(tissue.shape, np.float32) if clip.depth is None else clip.depth[index]
        return cls(planes, depth, clip.depth_is_prior, int(tissue.sum()))


def disparity_alignment(picture: Picture, target: Target) -> tuple[float, float]:
    """The gain and offset that take rendered disparity to a prior's; (1, 0) for real depth.

    The render is mapped to the prior rather than the other way round, which a flat render would satisfy.
    """
    if not target.depth_is_prior:
        return 1.0, 0.0
    step = max(1, min(target.depth.shape) // ALIGNMENT_SAMPLES)
    drawn, wanted = picture.detach().numpy()[:, ::step, ::step], target.depth[::step, ::step]
    known = (wanted > 0) & (target.planes[3, ::step, ::step] > 0) & (drawn[COVERAGE] > SOLID)
    if not known.any():
        return 1.0, 0.0
    ours, theirs = 1 / drawn[DEPTH][known].astype(np.float64), 1 / wanted[known].astype(np.float64)
    centred = ours - ours.mean()
    gain = float((centred * theirs).sum() / max((centred * centred).sum(), 1e-300))
    gain = min(max(gain, GAIN_RANGE[0]), GAIN_RANGE[1])
    return gain, float(theirs.mean() - gain * ours.mean())


def picture_loss_reference(picture: Picture, target: Target, weights: LossConfig) -> Tensor:
    """The definition of `picture_loss`, for autograd."""
    tissue, color = torch.from_numpy(target.planes[3] > 0), picture.new_tensor(target.planes[:3]) / 255
    error = torch.nn.functional.smooth_l1_loss(picture[:DEPTH, tissue], color[:, tissue], beta=weights.color_knee)
    ssim = ssim_map_reference(picture[:DEPTH] * tissue, color * tissue)[:, tissue].mean()
    loss = (1 - weights.ssim) * error + weights.ssim * (1 - ssim) / 2
    loss = loss + weights.coverage * (1 - picture[COVERAGE, tissue]).square().mean()

    gain, offset = disparity_alignment(picture, target)
    wanted = picture.new_tensor(target.depth)
    known = tissue & (wanted > 0) & (picture[COVERAGE] > SOLID) & (gain + offset * picture[DEPTH] > 0)
    if known.any():
        d = -(gain / picture[DEPTH, known] + offset).log() - wanted[known].log()
        held = d.clamp(-weights.depth_knee, weights.depth_knee)
        trust = picture.new_tensor(target.planes[4])[known] / 255
        trust = trust / trust.sum().clamp(min=1)
        loss = loss + weights.depth * ((trust * held * (2 * d - held)).sum() - 0.5 * (trust * held).sum() ** 2)
    return loss


def picture_loss(picture: Picture, target: Target, weights: LossConfig) -> tuple[float, Picture]:
    """The loss and its gradient by the picture."""
    picture = require(picture.detach(), PLANES, *target.depth.shape)
    gradient, pixels = torch.empty_like(picture), max(target.tissue_pixels, 1)
    depth_terms = np.array([*disparity_alignment(picture, target), weights.depth_knee], np.float32)
    per_value, per_pixel = (1 - weights.ssim) / (3 * pixels), weights.coverage / pixels
    terms = np.array([max(weights.color_knee, LEAST_KNEE), per_value, per_pixel], np.float32)
    sums = np.sum(launch(_compare, picture, target.planes, target.depth, terms, depth_terms, gradient), 0)
    color_error, uncovered, known, held, squares = sums
    known = max(known, 1)
    launch(_finish_depth, picture, target.planes, depth_terms, held / known, weights.depth / known, gradient)
    loss = (
        per_value * color_error + per_pixel * uncovered + weights.depth * (squares / known - 0.5 * (held / known) ** 2)
    )
    if weights.ssim:
        scale = -weights.ssim / (6 * pixels)
        loss += weights.ssim / 2 + scale * sum(launch(add_ssim_gradient, picture, target.planes, scale, gradient))
    return float(loss), gradient


def picture_loss_on(
    backend: Backend, targets: list[Target], weights: LossConfig
) -> Callable[[Picture, Tensor], tuple[Tensor, Picture]]:
    """`picture_loss` against the target whose index a tensor holds."""
    if backend.uses_triton:
        from endo4d.fit.triton.picture_loss import PictureLoss

        return PictureLoss(targets, weights, backend.device)

    def on_cpu(picture: Picture, frame: Tensor) -> tuple[Tensor, Picture]:
        loss, gradient = picture_loss(picture, targets[int(frame)], weights)
        return torch.tensor(loss), gradient

    return on_cpu


@inline
def _hold(error: Vec, knee: float) -> Vec:
    return clamp(error, spread(-knee), spread(knee))


@kernel
def _compare(
    part: int,
    parts: int,
    picture: np.ndarray,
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
                error = (load_some(picture, here, left) - load_some(planes, here, left) * (1 / 255)) * tissue
                held = _hold(error, knee)
                color_error += held * steepness * (error - held * 0.5)
                store_some(gradient, here, left, held * steepness * per_value)
            coverage = load_some(picture, COVERAGE * size + at, left)
            gap = (1.0 - coverage) * tissue
            uncovered += gap * gap
            store_some(gradient, COVERAGE * size + at, left, gap * (-2 * per_pixel))

            drawn, wanted = load_some(picture, DEPTH * size + at, left), load_some(depth, at, left) * tissue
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
    picture: np.ndarray,
    planes: np.ndarray,
    depth_terms: np.ndarray,
    mean: float,
    weight: float,
    gradient: np.ndarray,
) -> None:
    gain, offset, knee = depth_terms[0], depth_terms[1], depth_terms[2]
    size = picture.shape[1] * picture.shape[2]
    start, stop = share(part, parts, size, LANES)
    for at in range(start, stop, LANES):
        d, drawn = load_some(gradient, DEPTH * size + at, size - at), load_some(picture, DEPTH * size + at, size - at)
        slope = _hold(d, knee) * 2.0 - if_less(absolute(d), knee, mean, 0.0)
        trust = load_some(planes, 4 * size + at, size - at) * (1 / 255)
        by_depth = slope * trust * (weight * gain) / (drawn * (drawn * offset + gain))
        store_some(gradient, DEPTH * size + at, size - at, if_less(d, np.inf, by_depth, 0.0))
