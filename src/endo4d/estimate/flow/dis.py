"""The built-in optical flow: OpenCV's Dense Inverse Search (DIS)."""

import cv2
import numpy as np

from endo4d.data.clip import DecodedClip
from endo4d.estimate.flow.options import FLOW
from endo4d.imaging.optical_flow import Flow, compute_optical_flow
from endo4d.imaging.sampling import downsample, limit_size, resize, warp


class DisFlow:
    """A `FlowEstimator` that runs DIS at the requested size, which is far quicker than shrinking one large flow."""

    def __init__(self) -> None:
        self._cache: dict[tuple[int, int, tuple[int, int]], Flow] = {}

    def between(self, clip: DecodedClip, first: int, second: int, size: tuple[int, int] | None = None) -> Flow:
        """Return the flow from index `first` to index `second`, at `size` (by default the clip's)."""
        if size is None:
            return compute_optical_flow(clip.color[first], clip.color[second])
        if (key := (int(clip.frames[first]), int(clip.frames[second]), size)) in self._cache:
            return self._cache[key]
        before, after = (downsample(cv2.cvtColor(clip.color[k], cv2.COLOR_RGB2GRAY), *size) for k in (first, second))
        flow = compute_optical_flow(before, after, "brisk")
        # Only the monocular stages ask twice, and seldom for backward flow.
        if max(size) <= FLOW.cached_side_px and first < second and clip.right is None and not clip.has_measured_depth:
            self._cache[key] = flow
        return flow

    def on_grid(self, clip: DecodedClip, first: int, second: int, expected: Flow) -> Flow:
        """Return the flow on the grid of `expected`, the flow that the camera's motion alone would cause.

        If the camera jumps, the second frame is first warped by `expected`, so that DIS need only find the tissue's
        motion.
        """
        (height, width), size = expected.shape[:2], limit_size(clip.tissue.shape[1:], FLOW.cached_side_px)
        to_grid = np.array([width / size[0], height / size[1]], np.float32)
        if np.percentile(np.abs(expected[::2, ::2]), 90) < FLOW.min_prewarp_samples:
            return resize(self.between(clip, first, second, size), width, height) * to_grid
        before, after = (resize(clip.color[index], *size) for index in (first, second))
        residual = (
            resize(compute_optical_flow(before, warp(after, resize(expected / to_grid, *size)), "quick"), width, height)
            * to_grid
        )
        return residual + warp(expected, residual)

    def forget(self) -> None:
        """Free the cache."""
        self._cache.clear()
