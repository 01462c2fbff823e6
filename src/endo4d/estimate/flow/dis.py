"""The built-in flow."""

import cv2
import numpy as np

from endo4d.data.clip import DecodedClip
from endo4d.estimate.flow.protocol import SHARED_SIDE
from endo4d.imaging.optical_flow import Flow, optical_flow
from endo4d.imaging.sampling import reduced, resize, size_within, warp

_LEAP = 3.0  # grid samples


class DisFlow:
    """It works at the size asked for, which is far quicker than shrinking one large flow."""

    def __init__(self) -> None:
        self._kept: dict[tuple[int, int, tuple[int, int]], Flow] = {}

    def between(self, clip: DecodedClip, first: int, second: int, size: tuple[int, int] | None = None) -> Flow:
        """See `FlowEstimator`."""
        if size is None:
            return optical_flow(clip.color[first], clip.color[second])
        if (key := (int(clip.frames[first]), int(clip.frames[second]), size)) in self._kept:
            return self._kept[key]
        before, after = (reduced(cv2.cvtColor(clip.color[k], cv2.COLOR_RGB2GRAY), *size) for k in (first, second))
        flow = optical_flow(before, after, "brisk")
        # Only the stages of one eye ask twice, and seldom for flow backwards.
        if max(size) <= SHARED_SIDE and first < second and clip.right is None and not clip.has_measured_depth:
            self._kept[key] = flow
        return flow

    def on_grid(self, clip: DecodedClip, first: int, second: int, expected: Flow) -> Flow:
        """Where the camera leaps, the second frame is first warped by its motion, so that only the tissue's is left."""
        (height, width), size = expected.shape[:2], size_within(clip.tissue.shape[1:], SHARED_SIDE)
        to_grid = np.array([width / size[0], height / size[1]], np.float32)
        if np.percentile(np.abs(expected[::2, ::2]), 90) < _LEAP:
            return resize(self.between(clip, first, second, size), width, height) * to_grid
        before, after = (resize(clip.color[index], *size) for index in (first, second))
        rest = (
            resize(optical_flow(before, warp(after, resize(expected / to_grid, *size)), "quick"), width, height)
            * to_grid
        )
        return rest + warp(expected, rest)

    def forget(self) -> None:
        """See `FlowEstimator`."""
        self._kept.clear()
