"""Optical flow between two frames."""

import cv2
import numpy as np
from jaxtyping import Float32, UInt8

_LEAST_SIDE = 32  # DIS needs room for a patch on its coarsest level


def optical_flow(
    source: UInt8[np.ndarray, "row col 3"], target: UInt8[np.ndarray, "row col 3"], quick: bool = False
) -> Float32[np.ndarray, "row col 2"]:
    """Where each pixel of `source` goes in `target`, as (dx, dy), by OpenCV's DIS."""
    height, width = source.shape[:2]
    below, right = max(_LEAST_SIDE - height, 0), max(_LEAST_SIDE - width, 0)
    first, second = (
        cv2.copyMakeBorder(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), 0, below, 0, right, cv2.BORDER_REPLICATE)
        for image in (source, target)
    )
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    if min(height, width) < 400 and not quick:  # the preset stops at half size, which is too coarse for small frames
        solver.setFinestScale(0)
    return solver.calc(first, second, None)[:height, :width]  # type: ignore[call-overload]
