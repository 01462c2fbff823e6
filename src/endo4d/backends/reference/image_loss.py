"""The losses on one image: masked colour error, D-SSIM, scale-invariant depth and coverage."""

import numpy as np
import torch
from torch import Tensor

from endo4d.backends.gaussians import COVERAGE, DEPTH, ImagePlanes
from endo4d.backends.reference.ssim import ssim_map_reference
from endo4d.backends.targets import LossWeights, Target

SOLID = 0.1  # below this coverage a pixel's depth is a few splats' tails, and is not compared
LEAST_KNEE = 1e-12
GAIN_RANGE = 0.25, 4.0  # past these an alignment is noise, or would turn the surface inside out
ALIGNMENT_SAMPLES = 48  # along the shorter side


def disparity_alignment(image: ImagePlanes, target: Target) -> tuple[float, float]:
    """The gain and offset that take rendered disparity to a prior's; (1, 0) for real depth.

    The render is mapped to the prior rather than the other way round, which a flat render would satisfy.
    """
    if not target.depth_is_prior:
        return 1.0, 0.0
    step = max(1, min(target.depth.shape) // ALIGNMENT_SAMPLES)
    drawn, wanted = image.detach().numpy()[:, ::step, ::step], target.depth[::step, ::step]
    known = (wanted > 0) & (target.planes[3, ::step, ::step] > 0) & (drawn[COVERAGE] > SOLID)
    if not known.any():
        return 1.0, 0.0
    ours, theirs = 1 / drawn[DEPTH][known].astype(np.float64), 1 / wanted[known].astype(np.float64)
    centred = ours - ours.mean()
    gain = float((centred * theirs).sum() / max((centred * centred).sum(), 1e-300))
    gain = min(max(gain, GAIN_RANGE[0]), GAIN_RANGE[1])
    return gain, float(theirs.mean() - gain * ours.mean())


def image_loss_reference(image: ImagePlanes, target: Target, weights: LossWeights) -> Tensor:
    """The definition of `image_loss`, for autograd."""
    tissue, color = torch.from_numpy(target.planes[3] > 0), image.new_tensor(target.planes[:3]) / 255
    error = torch.nn.functional.smooth_l1_loss(image[:DEPTH, tissue], color[:, tissue], beta=weights.color_knee)
    ssim = ssim_map_reference(image[:DEPTH] * tissue, color * tissue)[:, tissue].mean()
    loss = (1 - weights.ssim) * error + weights.ssim * (1 - ssim) / 2
    loss = loss + weights.coverage * (1 - image[COVERAGE, tissue]).square().mean()

    gain, offset = disparity_alignment(image, target)
    wanted = image.new_tensor(target.depth)
    known = tissue & (wanted > 0) & (image[COVERAGE] > SOLID) & (gain + offset * image[DEPTH] > 0)
    if known.any():
        d = -(gain / image[DEPTH, known] + offset).log() - wanted[known].log()
        held = d.clamp(-weights.depth_knee, weights.depth_knee)
        trust = image.new_tensor(target.planes[4])[known] / 255
        trust = trust / trust.sum().clamp(min=1)
        loss = loss + weights.depth * ((trust * held * (2 * d - held)).sum() - 0.5 * (trust * held).sum() ** 2)
    return loss
