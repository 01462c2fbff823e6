"""The flow from one frame to the next, as the stages of the causal pass use it to carry their last answers."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Bool

from endo4d.imaging.optical_flow import Flow, resize_flow
from endo4d.imaging.sampling import fill, pixel_grid, reduced, shrink_mask, size_within, warp

_BACK_SIDE = 80


@dataclass(frozen=True, eq=False)
class FrameStep:
    flow: Flow
    """From the frame before."""

    def on_grid(self, width: int, height: int) -> Flow:
        """In the grid's own samples."""
        return resize_flow(self.flow, width, height)

    def of_tissue(self, tissue: Bool[np.ndarray, "r c"]) -> "FrameStep":
        """Coarser, and with the motion of the tissue around them in the place of the tools'."""
        size = size_within(self.flow.shape, max(self.flow.shape) // 8 + 1)
        clear = shrink_mask(reduced(tissue.astype(np.float32), *size) > 0.99, 1)
        return self if clear.all() or not clear.any() else FrameStep(fill(self.on_grid(*size), clear))

    def carried(self, values: np.ndarray, *, blend: bool = True) -> np.ndarray:
        """A map of the frame before, of any size, where its tissue is now."""
        size, how = values.shape[1::-1], cv2.INTER_LINEAR if blend else cv2.INTER_NEAREST
        return cv2.remap(
            values, resize_flow(self._back, *size) + pixel_grid(*size), None, how, None, cv2.BORDER_REPLICATE
        )

    @cached_property
    def _back(self) -> Flow:
        forward = self.on_grid(*size_within(self.flow.shape, _BACK_SIDE))
        return -warp(forward, -forward)
