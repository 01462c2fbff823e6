"""Find which convention for camera axes a source's poses use, by how well each predicts the optical flow.

`load.py` calls this for poses that move. Errors are reprojection errors in pixels.
"""

import math

import numpy as np
from jaxtyping import Float

from endo4d.data.pose_flow import FlowPair
from endo4d.shared_options import SHARED
from endo4d.source_flags import PoseAxes

TO_OPENCV: dict[PoseAxes, Float[np.ndarray, "4 4"]] = {
    "opencv": np.eye(4),  # right, down, forward
    "llff": np.diag([1.0, 1, -1, 1])[[1, 0, 2, 3]],  # down, right, backward
    "opengl": np.diag([1.0, -1, -1, 1]),  # right, up, backward
}
"""For each convention, the matrix that converts a camera-to-world pose to OpenCV's axes: `pose @ matrix`."""

_OVERRIDE_HINT = "(--pose-axes overrides this)"
_DISAGREEMENT = "the poses disagree with the images"


def check_axes(
    poses: Float[np.ndarray, "frame 4 4"], pairs: list[FlowPair], stated: PoseAxes | None
) -> tuple[PoseAxes, str | None]:
    """Return the camera axes of poses that move, and a note for the user if there is one.

    The axes are those `stated` or, without them, those under which the poses best predict the flow of `pairs`.
    """
    if stated and not pairs:
        return stated, None

    # Errors add in quadrature, so that far pairs, where the camera outruns the tissue's motion, count most.
    def compute_errors(use_depth: bool) -> dict[PoseAxes, float]:
        return {
            axes: math.hypot(*(pair.compute_error(poses @ to_opencv, use_depth) for pair in pairs))
            for axes, to_opencv in TO_OPENCV.items()
        }

    motion = math.hypot(*(pair.motion for pair in pairs))  # the error that a camera at rest would have
    has_depth = all(pair.depth is not None for pair in pairs)
    error, caveat = compute_errors(has_depth), ""
    min_error = min(error.values())
    # Depth gives the sharper test, unless its unit is not the poses': then it predicts far too much motion, or next to
    # none.
    if not (has_depth and min_error < 1.25 * motion and min_error < SHARED.max_error_ratio * max(error.values())):
        error = compute_errors(use_depth=False)
        min_error = min(error.values())
        if min_error >= SHARED.max_error_ratio * motion and stated:
            return (
                stated,
                f"{_DISAGREEMENT}, or the camera moves less than the tissue" if min_error > 1.5 * motion + 1 else None,
            )
        if min_error >= SHARED.max_error_ratio * motion:
            return "opencv", f"the images do not confirm the poses in any axes; opencv is assumed {_OVERRIDE_HINT}"
        if has_depth and min_error < 0.3 * motion:
            caveat = ", though not with the depth: check that depth and camera positions share a unit"
    if stated:
        best = min(error, key=error.__getitem__)
        if min_error < 0.5 * error[stated] and error[stated] > 1:
            return stated, f"{_DISAGREEMENT} in {stated} axes; --pose-axes {best} fits them better"
        return stated, f"the poses fit the images{caveat}" if caveat else None
    # Some paths look alike in two conventions. OpenCV's is then preferred, as other projects' loaders assume it.
    axes = min(error, key=error.__getitem__) if min_error < SHARED.max_error_ratio * error["opencv"] else "opencv"
    return axes, f"the camera moves; poses are read in {axes} axes, which fit the images{caveat} {_OVERRIDE_HINT}"
