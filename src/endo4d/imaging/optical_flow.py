"""Dense optical flow between two images, by OpenCV's DIS (dense inverse search)."""

from typing import Literal

import cv2
import numpy as np
from jaxtyping import Float32, UInt8

Flow = Float32[np.ndarray, "row col 2"]
"""The displacement of each pixel, as (dx, dy)."""
Effort = Literal["rough", "brisk", "quick", "full", "broad"]
"""The presets of DIS, from the fastest to the most accurate. The last has larger patches, for the tiny images of
`broad.py`."""

_MIN_SIDE_PX = 32  # DIS needs space for a patch on its coarsest level


def compute_optical_flow(
    source: UInt8[np.ndarray, "row col *channel"],
    target: UInt8[np.ndarray, "row col *channel"],
    effort: Effort = "full",
) -> Flow:
    """Return the flow from `source` to `target`, which are RGB or grey."""
    height, width = source.shape[:2]
    below, right = max(_MIN_SIDE_PX - height, 0), max(_MIN_SIDE_PX - width, 0)
    greys = (image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (source, target))
    first, second = (cv2.copyMakeBorder(grey, 0, below, 0, right, cv2.BORDER_REPLICATE) for grey in greys)
    preset = cv2.DISOPTICAL_FLOW_PRESET_FAST if effort == "rough" else cv2.DISOPTICAL_FLOW_PRESET_MEDIUM
    solver = cv2.DISOpticalFlow.create(preset)
    if effort == "brisk":
        solver.setPatchStride(4)
        solver.setGradientDescentIterations(12)
        solver.setVariationalRefinementIterations(2)
    if effort == "broad":
        solver.setPatchSize(12)
        solver.setPatchStride(4)
    if min(height, width) < 400 and effort in ("full", "broad"):  # the preset stops at half size, which is too coarse
        solver.setFinestScale(0)
    return solver.calc(first, second, None)[:height, :width]  # type: ignore[call-overload]


def resize_flow(flow: Flow, width: int, height: int) -> Flow:
    """Return the flow resized to another grid, with its vectors in that grid's pixels."""
    return cv2.multiply(cv2.resize(flow, (width, height)), (width / flow.shape[1], height / len(flow), 0, 0))
