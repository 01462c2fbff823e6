"""What a held-out frame scores with no model at all, from the training frames on either side of it."""

import cv2
import numpy as np

from endo4d.evaluation.scores import Color
from endo4d.imaging.optical_flow import Effort, optical_flow
from endo4d.imaging.sampling import warp


def neighbour_blend(before: Color, after: Color) -> Color:
    """Their plain mean."""
    return np.rint((before.astype(np.float32) + after) / 2).astype(np.uint8)


def flow_blend(before: Color, after: Color, effort: Effort = "quick") -> Color:
    """Both frames, warped half-way by optical flow."""
    first, second = (
        warp(one.astype(np.float32), optical_flow(one, other, effort) * np.float32(-0.5))
        for one, other in ((before, after), (after, before))
    )
    return cv2.addWeighted(first, 0.5, second, 0.5, 0, dtype=cv2.CV_8U)
