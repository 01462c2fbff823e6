"""The flow between consecutive frames, with which the stages of the causal pass warp their previous results."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Bool

from endo4d.estimate.flow.options import FLOW
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.optical_flow import Flow, resize_flow
from endo4d.imaging.sampling import downsample, limit_size, pixel_grid, shrink_mask, warp


@dataclass(frozen=True, eq=False)
class FrameStep:
    """The optical flow from the previous frame to the current one."""

    flow: Flow
    """The displacement of each pixel of the previous frame."""

    def on_grid(self, width: int, height: int) -> Flow:
        """Return the flow resampled to a grid of this size, in that grid's samples."""
        return resize_flow(self.flow, width, height)

    def without_tools(self, tissue: Bool[np.ndarray, "r c"]) -> "FrameStep":
        """Return a coarser step in which the tools' flow is inpainted from the surrounding `tissue`."""
        size = limit_size(self.flow.shape, max(self.flow.shape) // 8 + 1)
        clear = shrink_mask(downsample(tissue.astype(np.float32), *size) > 0.99, 1)
        return self if clear.all() or not clear.any() else FrameStep(inpaint_smoothly(self.on_grid(*size), clear))

    def warp_forward(self, values: np.ndarray, *, interpolate: bool = True) -> np.ndarray:
        """Warp a map of any size from the previous frame into the current one."""
        size, interpolation = values.shape[1::-1], cv2.INTER_LINEAR if interpolate else cv2.INTER_NEAREST
        return cv2.remap(
            values,
            resize_flow(self._backward_flow, *size) + pixel_grid(*size),
            None,
            interpolation,
            None,
            cv2.BORDER_REPLICATE,
        )

    @cached_property
    def _backward_flow(self) -> Flow:
        forward = self.on_grid(*limit_size(self.flow.shape, FLOW.inverse_side_px))
        return -warp(forward, -forward)
