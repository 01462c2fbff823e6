"""What a held-out frame scores with no model at all, from the training frames on either side of it."""

import numpy as np

from endo4d.evaluation.scores import Color
from endo4d.imaging.optical_flow import optical_flow
from endo4d.imaging.sampling import sample


def neighbour_blend(before: Color, after: Color) -> Color:
    """Their plain mean."""
    return np.rint((before.astype(np.float32) + after) / 2).astype(np.uint8)


def flow_blend(before: Color, after: Color) -> Color:
    """Both frames, warped half-way by optical flow."""
    rows, columns = np.indices(before.shape[:2], np.float32)
    warped = [
        sample(
            one.astype(np.float32),
            (np.stack([columns, rows], 2) - optical_flow(one, other, "quick") / 2).reshape(-1, 2),
        )
        for one, other in ((before, after), (after, before))
    ]
    return np.rint((warped[0] + warped[1]) / 2).astype(np.uint8).reshape(before.shape)
