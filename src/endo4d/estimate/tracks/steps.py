"""The tissue's motion from one frame to the next, which predicts where each key frame's nodes are."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from endo4d.estimate.tracks.key_frame import trust_in
from endo4d.estimate.tracks.texture import FrameTexture, Plane, blurred, spread
from endo4d.imaging.optical_flow import Flow, optical_flow
from endo4d.imaging.sampling import resize, warp


@dataclass(frozen=True)
class StepOptions:
    max_unfollowed_share: float = 0.15
    """If flow does not carry the fine pattern on this share of the clear tissue, broad shapes are followed there."""


STEPS = StepOptions()


class TissueStep(NamedTuple):
    """From the frame before, on a coarse grid."""

    flow: Flow
    """In pixels of the frames."""
    followed: Plane
    """From 0 to 1: how far the pattern bears it out."""


def find_tissue_step(flow: Flow, before: FrameTexture, after: FrameTexture, trusts_flow: bool = False) -> TissueStep:
    """Near glare and tools, flow follows those, so the step is that of the tissue around."""
    size = flow.shape[1], flow.shape[0]
    followed, clear = _followed(flow, before, after), resize(before.undisturbed * after.undisturbed, *size)
    if not trusts_flow and ((1 - followed) * clear).sum() > STEPS.max_unfollowed_share * clear.sum():
        to_pixels = np.divide(before.tissue.shape, before.broad.shape).astype(np.float32)[::-1]
        broad = resize(optical_flow(before.broad, after.broad, "broad"), *size) * to_pixels
        flow = broad + followed[..., None] * (flow - broad)
    return TissueStep(spread(flow, clear**2, 1) if clear.any() else flow, followed)


def _followed(flow: Flow, before: FrameTexture, after: FrameTexture) -> Plane:
    """From 0 to 1 on the flow's grid: how far the pattern that it leads to is the same, there or nearby."""
    size = flow.shape[1], flow.shape[0]
    ours, theirs = before.pattern, warp(after.pattern, cv2.resize(flow, before.pattern.shape[::-1]))
    product, first, second = (blurred(resize(each, *size), 5) for each in (ours * theirs, ours * ours, theirs * theirs))
    return trust_in(product / np.sqrt(first * second + 1e-6))
