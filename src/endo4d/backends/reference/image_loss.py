"""The reference for `Backend.image_loss`: masked colour error, D-SSIM, scale-invariant depth error and coverage.

A knee is a Huber threshold. A target's `planes` are RGB, the tissue mask and the confidence in depth.
"""

import numpy as np
import torch
from torch import Tensor

from endo4d.backends.gaussians import COVERAGE, DEPTH, ImagePlanes
from endo4d.backends.options import BACKEND
from endo4d.backends.reference.ssim import ssim_map_reference
from endo4d.backends.targets import LossWeights, Target

MIN_DEPTH_COVERAGE = 0.1  # below this coverage a pixel's depth is a few splats' tails, and is not compared
MIN_KNEE = 1e-12  # the kernels divide by the Huber threshold, which may be set to 0


def fit_disparity_alignment(image: ImagePlanes, target: Target) -> tuple[float, float]:
    """Fit the gain and offset that map rendered disparity to a prior's, by least squares; (1, 0) for measured depth.

    The render is mapped to the prior rather than the other way round, which a flat render would satisfy.
    """
    if not target.depth_is_prior:
        return 1.0, 0.0
    step = max(1, min(target.depth.shape) // BACKEND.disparity_alignment_samples)
    rendered, target_depth = image.detach().numpy()[:, ::step, ::step], target.depth[::step, ::step]
    known = (target_depth > 0) & (target.planes[3, ::step, ::step] > 0) & (rendered[COVERAGE] > MIN_DEPTH_COVERAGE)
    if not known.any():
        return 1.0, 0.0
    disparity, prior_disparity = (
        1 / rendered[DEPTH][known].astype(np.float64),
        1 / target_depth[known].astype(np.float64),
    )
    centred = disparity - disparity.mean()
    gain = float((centred * prior_disparity).sum() / max((centred * centred).sum(), 1e-300))
    gain = min(max(gain, BACKEND.disparity_gain_range[0]), BACKEND.disparity_gain_range[1])
    return gain, float(prior_disparity.mean() - gain * disparity.mean())


def image_loss_reference(image: ImagePlanes, target: Target, weights: LossWeights) -> Tensor:
    """Return the loss of a rendering against one frame, on tissue only, as a scalar that autograd can differentiate."""
    tissue, color = torch.from_numpy(target.planes[3] > 0), image.new_tensor(target.planes[:3]) / 255
    error = torch.nn.functional.smooth_l1_loss(image[:DEPTH, tissue], color[:, tissue], beta=weights.color_knee)
    ssim = ssim_map_reference(image[:DEPTH] * tissue, color * tissue)[:, tissue].mean()
    loss = (1 - weights.ssim) * error + weights.ssim * (1 - ssim) / 2
    loss = loss + weights.coverage * (1 - image[COVERAGE, tissue]).square().mean()

    gain, offset = fit_disparity_alignment(image, target)
    target_depth = image.new_tensor(target.depth)
    known = tissue & (target_depth > 0) & (image[COVERAGE] > MIN_DEPTH_COVERAGE) & (gain + offset * image[DEPTH] > 0)
    if known.any():
        log_error = -(gain / image[DEPTH, known] + offset).log() - target_depth[known].log()
        clamped = log_error.clamp(-weights.depth_knee, weights.depth_knee)
        confidence = image.new_tensor(target.planes[4])[known] / 255
        confidence = confidence / confidence.sum().clamp(min=1)
        loss = loss + weights.depth * (
            (confidence * clamped * (2 * log_error - clamped)).sum() - 0.5 * (confidence * clamped).sum() ** 2
        )
    return loss
