"""Baselines for the image scores: a frame interpolated from the training frames on either side, with no model."""

import cv2
import numpy as np
from jaxtyping import UInt16

from endo4d.evaluation.scores import Color
from endo4d.imaging.optical_flow import Effort, compute_optical_flow
from endo4d.imaging.sampling import warp

_STEPS_PER_LEVEL = 256  # rounding twice would handicap the baseline, and floats take twice the memory


def blend_neighbours(before: Color, after: Color) -> Color:
    """Return the mean of the two frames."""
    return cv2.addWeighted(before, 0.5, after, 0.5, 0)


def blend_by_flow(before: Color, after: Color, effort: Effort = "quick") -> Color:
    """Return the mean of the two frames, each warped half-way to the other by optical flow."""

    def warp_half_way(one: Color, other: Color) -> UInt16[np.ndarray, "row col 3"]:
        flow = compute_optical_flow(one, other, effort)
        flow *= -0.5
        return warp(one * np.uint16(_STEPS_PER_LEVEL), flow)

    weight = 0.5 / _STEPS_PER_LEVEL
    first, second = warp_half_way(before, after), warp_half_way(after, before)
    return cv2.addWeighted(first, weight, second, weight, 0, dtype=cv2.CV_8U)
