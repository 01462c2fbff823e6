"""Checking poses against optical flow, which also tells which way their camera axes point."""

import math

import numpy as np
from jaxtyping import Float

from endo4d.data.pose_flow import FlowPair
from endo4d.data.provenance import PoseAxes

TO_OPENCV: dict[PoseAxes, Float[np.ndarray, "4 4"]] = {
    "opencv": np.eye(4),  # right, down, forward
    "llff": np.diag([1.0, 1, -1, 1])[[1, 0, 2, 3]],  # down, right, backward
    "opengl": np.diag([1.0, -1, -1, 1]),  # right, up, backward
}
"""Multiply a camera-to-world pose by this on the right."""

CLEARLY_LESS = 0.85
OVERRIDE = "(--pose-axes overrides this)"
DISAGREE = "the poses disagree with the images"


def check_axes(
    poses: Float[np.ndarray, "frame 4 4"], pairs: list[FlowPair], stated: PoseAxes | None
) -> tuple[PoseAxes, str | None]:
    """The axes of stored poses that move: those stated, or else those that fit. Also a note for the user."""
    if stated and not pairs:
        return stated, None

    # Summed in squares, so that far pairs, where the camera outruns the tissue's own motion, count most.
    def errors(use_depth: bool) -> dict[PoseAxes, float]:
        return {
            axes: math.hypot(*(pair.error(poses @ turn, use_depth) for pair in pairs))
            for axes, turn in TO_OPENCV.items()
        }

    motion = math.hypot(*(pair.motion for pair in pairs))
    has_depth = all(pair.depth is not None for pair in pairs)
    error, caveat = errors(has_depth), ""
    least = min(error.values())
    # Depth is the sharper test. In another unit than the poses, it predicts far too much motion or next to none.
    if not (has_depth and least < 1.25 * motion and least < CLEARLY_LESS * max(error.values())):
        error = errors(use_depth=False)
        least = min(error.values())
        if least >= CLEARLY_LESS * motion and stated:
            return stated, f"{DISAGREE}, or the camera moves less than the tissue" if least > 1.5 * motion + 1 else None
        if least >= CLEARLY_LESS * motion:
            return "opencv", f"the images do not confirm the poses in any axes; opencv is assumed {OVERRIDE}"
        if has_depth and least < 0.3 * motion:
            caveat = ", though not with the depth: check that depth and camera positions share a unit"
    if stated:
        best = min(error, key=error.__getitem__)
        if least < 0.5 * error[stated] and error[stated] > 1:
            return stated, f"{DISAGREE} in {stated} axes; --pose-axes {best} fits them better"
        return stated, f"the poses fit the images{caveat}" if caveat else None
    # Some paths look alike in two conventions, and the field's loaders assume OpenCV's.
    axes = min(error, key=error.__getitem__) if least < CLEARLY_LESS * error["opencv"] else "opencv"
    return axes, f"the camera moves; poses are read in {axes} axes, which fit the images{caveat} {OVERRIDE}"
