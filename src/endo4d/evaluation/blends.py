"""Baselines for the image scores: a frame interpolated from the training frames on either side, with no model."""

import cv2
import numpy as np

from endo4d.evaluation.scores import Color
from endo4d.imaging.optical_flow import Effort, compute_optical_flow
from endo4d.imaging.sampling import warp


def blend_neighbours(before: Color, after: Color) -> Color:
    """Return the mean of the two frames."""
    return cv2.addWeighted(before, 0.5, after, 0.5, 0)


def blend_by_flow(before: Color, after: Color, effort: Effort = "quick") -> Color:
    """Return the mean of the two frames, each warped half-way to the other by optical flow."""
    first, second = (
        warp(one.astype(np.float32), compute_optical_flow(one, other, effort) * np.float32(-0.5))
        for one, other in ((before, after), (after, before))
    )
    return cv2.addWeighted(first, 0.5, second, 0.5, 0, dtype=cv2.CV_8U)
