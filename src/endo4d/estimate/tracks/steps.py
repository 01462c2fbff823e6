"""The tissue's motion from one frame to the next, with which the tracker predicts its nodes before matching."""

from typing import NamedTuple

import cv2
import numpy as np

from endo4d.estimate.tracks.keyframe import correlation_to_confidence
from endo4d.estimate.tracks.options import TRACKING
from endo4d.estimate.tracks.texture import FrameTexture
from endo4d.imaging.blurring import gaussian_blur, weighted_blur
from endo4d.imaging.optical_flow import Flow, compute_optical_flow
from endo4d.imaging.sampling import Plane, resize, warp


class TissueStep(NamedTuple):
    """The tissue's motion since the previous frame, on a coarse grid."""

    flow: Flow
    """The displacement, in the frames' pixels."""
    flow_confidence: Plane
    """How well the two frames' band-passed images correlate under the uncorrected optical flow, from 0 to 1."""


def find_tissue_step(flow: Flow, before: FrameTexture, after: FrameTexture, trusts_flow: bool = False) -> TissueStep:
    """Turn optical flow into the tissue's motion.

    Near glare and tools, flow follows those, so it is inpainted from the tissue around. Where it fails on the fine
    pattern, the flow of broad shapes replaces it, unless `trusts_flow`.
    """
    size = flow.shape[1], flow.shape[0]
    confidence, clear = (
        _compute_flow_confidence(flow, before, after),
        resize(before.undisturbed * after.undisturbed, *size),
    )
    if not trusts_flow and ((1 - confidence) * clear).sum() > TRACKING.matching.max_flow_failure_fraction * clear.sum():
        to_pixels = np.divide(before.tissue.shape, before.broad.shape).astype(np.float32)[::-1]
        broad = resize(compute_optical_flow(before.broad, after.broad, "broad"), *size) * to_pixels
        flow = broad + confidence[..., None] * (flow - broad)
    return TissueStep(weighted_blur(flow, clear**2, 1) if clear.any() else flow, confidence)


def _compute_flow_confidence(flow: Flow, before: FrameTexture, after: FrameTexture) -> Plane:
    """Return a confidence from 0 to 1 on the flow's grid, from the local correlation of the patterns that it pairs."""
    size = flow.shape[1], flow.shape[0]
    source, warped = before.pattern, warp(after.pattern, cv2.resize(flow, before.pattern.shape[::-1]))
    product, first, second = (
        gaussian_blur(resize(each, *size), 5) for each in (source * warped, source * source, warped * warped)
    )
    return correlation_to_confidence(product / np.sqrt(first * second + 1e-6))
