"""The causal pass that `live`, `prepare` and `fit` share: stereo matching, depth filtering and 2D tracking.

Each stage starts from its result for the previous frame, and sees no later frame. `live/estimator.py` feeds the pass
frames as they arrive, and `clip_pass.py` feeds it those of a whole clip.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from endo4d.data.pixels import drop_depth_outliers, resize_tissue
from endo4d.estimate.depth.matcher import Grey, StereoMatch, StereoMatcher
from endo4d.estimate.depth.options import DEPTH
from endo4d.estimate.depth.surface import SurfaceFilter, suppress_tool_depth
from endo4d.estimate.flow.step import FrameStep
from endo4d.estimate.masks.shapes import Mask
from endo4d.estimate.options import CAUSAL_PASS
from endo4d.estimate.tracks.anchored import AnchoredTracker, TrackerProfile
from endo4d.estimate.tracks.depth_edges import Relief
from endo4d.estimate.tracks.surfaces import grid_size
from endo4d.estimate.tracks.texture import FrameTexture
from endo4d.geometry.camera import Camera
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.sampling import Plane, resize, resize_known


@dataclass(frozen=True, eq=False)
class DepthObservation:
    """One frame's measured depth, on the coarse grid of the causal pass."""

    depth: Plane
    confidence: Plane
    """From 0 (unknown) to 1."""
    noise: float
    """The standard deviation of one confident measurement, as a fraction of the depth."""
    tissue: Mask

    @property
    def is_enough_to_start(self) -> bool:
        """Whether enough of the tissue has depth to initialise the depth filter."""
        return bool(
            (self.confidence > DEPTH.matcher.min_confidence).sum() > CAUSAL_PASS.min_known_fraction * self.tissue.sum()
        )


class CausalPass:
    """The stereo matcher, depth filter and tracker for one unbroken run of frames, which must come in order.

    The tracker may run on another thread than the rest.
    """

    def __init__(self, lens: Camera, baseline: float | None, profile: TrackerProfile) -> None:
        """Without a `baseline`, stereo depth has no scale. A negative one means that the second eye is on the left."""
        self._lens, self._baseline, self.grid = lens, baseline, grid_size(lens)
        self.matcher, self.surface = StereoMatcher(is_swapped=(baseline or 0) < 0), SurfaceFilter()
        self.tracker = AnchoredTracker(lens.width, lens.height, profile)

    def match_eyes(self, left: RgbImage, right: Grey, step: FrameStep | None) -> StereoMatch:
        """Match the stereo pair. `right` must already be aligned with `left` in its rows and in time."""
        return self.matcher.match(left, right, step.warp_forward if step else None)

    def measure_matched(self, matched: StereoMatch, tissue: Mask) -> DepthObservation:
        """Convert a stereo match to depth on the grid, discounting depth that bleeds from tools onto the tissue."""
        depth, confidence = matched.depth(self._lens, self._baseline), matched.confidence
        if depth.shape[::-1] != self.grid:
            depth, confidence = resize_known(depth, *self.grid), resize(confidence, *self.grid)
        tissue, noise = (
            resize_tissue(tissue, self.grid),
            CAUSAL_PASS.disparity_std_px / max(abs(matched.median_disparity), 1),
        )
        confidence = suppress_tool_depth(depth, confidence**2 * (depth > 0), tissue)
        return DepthObservation(
            depth, confidence, float(np.hypot(noise, CAUSAL_PASS.given_depth_std_fraction / 2)), tissue
        )

    def measure_given(self, depth: Plane | None, tissue: Mask) -> DepthObservation:
        """Resample the source's own depth map, of any size, to the grid. None stands for a frame without one."""
        tissue = resize_tissue(tissue, self.grid)
        depth = np.zeros(tissue.shape, np.float32) if depth is None else resize_known(depth, *self.grid)
        depth = drop_depth_outliers(depth, tissue)
        return DepthObservation(
            depth, (tissue & (depth > 0)).astype(np.float32), CAUSAL_PASS.given_depth_std_fraction, tissue
        )

    def update_surface(self, measured: DepthObservation, step: FrameStep | None) -> Relief:
        """Fuse a measurement into the filtered depth, and return that depth with its edges.

        `step` is the tissue's flow, without the tools'. In the first frame, some depth must be known.
        """
        return self.surface.update_from_measurement(measured.depth, measured.confidence, measured.noise, step)


def extract_texture(color: RgbImage, tissue: Mask, relief: Relief | None) -> FrameTexture:
    """Return the tracker's input for a frame: its texture, with tools, glare and depth edges masked out."""
    if relief and relief.cuts.exist:
        return FrameTexture.of(color, tissue, cv2.resize(relief.edges.view(np.uint8), tissue.shape[::-1]) > 0)
    return FrameTexture.of(color, tissue)
