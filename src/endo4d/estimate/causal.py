"""The causal pass that `live`, `prepare` and `fit` run: the eyes, the surface and the tracks, a frame at a time.

Each stage starts from its last answer, and sees no later frame. `live/follower.py` feeds it the frames as they come,
and `clip_pass.py` those of a whole clip.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from endo4d.data.pixels import resize_tissue, without_absurd
from endo4d.estimate.depth.matcher import STEREO, Grey, Matched, StereoMatcher
from endo4d.estimate.depth.surface import SurfaceFilter, without_ghosts
from endo4d.estimate.flow.step import FrameStep
from endo4d.estimate.masks.shapes import Mask
from endo4d.estimate.tracks.anchored import AnchoredTracker, Thoroughness
from endo4d.estimate.tracks.depth_edges import Relief
from endo4d.estimate.tracks.surfaces import grid_size
from endo4d.estimate.tracks.texture import FrameTexture, Plane
from endo4d.geometry.camera import Camera
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.sampling import resize, resize_known

_DISPARITY_NOISE, _GIVEN_NOISE = 0.1, 0.004  # pixels; a share of the depth
_LEAST_KNOWN = 0.1  # of the tissue


@dataclass(frozen=True, eq=False)
class Measured:
    """One frame's depth on the pass's grid."""

    depth: Plane
    confidence: Plane
    """From 0, unknown, to 1."""
    noise: float
    """That of one sure measurement, as a share of the depth."""
    tissue: Mask

    @property
    def is_enough_to_start(self) -> bool:
        """Whether a surface can start from it."""
        return bool((self.confidence > STEREO.min_confidence).sum() > _LEAST_KNOWN * self.tissue.sum())


class CausalPass:
    """It takes the frames of one stretch in order. The tracker may run on another thread than the rest."""

    def __init__(self, lens: Camera, baseline: float | None, thoroughness: Thoroughness) -> None:
        """Without a `baseline`, matched depth has no scale. It is negative if the second eye lies to the left."""
        self._lens, self._baseline, self.grid = lens, baseline, grid_size(lens)
        self.matcher, self.surface = StereoMatcher(is_swapped=(baseline or 0) < 0), SurfaceFilter()
        self.tracker = AnchoredTracker(lens.width, lens.height, thoroughness)

    def match_eyes(self, left: RgbImage, right: Grey, step: FrameStep | None) -> Matched:
        """`right` is in line and in step with `left`."""
        return self.matcher.match(left, right, step.carried if step else None)

    def measure_matched(self, matched: Matched, tissue: Mask) -> Measured:
        """Return the depth that the eyes show."""
        depth, confidence = matched.depth(self._lens, self._baseline), matched.confidence
        if depth.shape[::-1] != self.grid:
            depth, confidence = resize_known(depth, *self.grid), resize(confidence, *self.grid)
        tissue, noise = resize_tissue(tissue, self.grid), _DISPARITY_NOISE / max(abs(matched.usual_disparity), 1)
        confidence = without_ghosts(depth, confidence**2 * (depth > 0), tissue)
        return Measured(depth, confidence, float(np.hypot(noise, _GIVEN_NOISE / 2)), tissue)

    def measure_given(self, depth: Plane | None, tissue: Mask) -> Measured:
        """Return the source's own depth, of any size. A frame may lack it."""
        tissue = resize_tissue(tissue, self.grid)
        depth = np.zeros(tissue.shape, np.float32) if depth is None else resize_known(depth, *self.grid)
        depth = without_absurd(depth, tissue)
        return Measured(depth, (tissue & (depth > 0)).astype(np.float32), _GIVEN_NOISE, tissue)

    def update_surface(self, measured: Measured, step: FrameStep | None) -> Relief:
        """`step` is the tissue's. In the first frame, some depth must be known."""
        return self.surface.measured(measured.depth, measured.confidence, measured.noise, step)


def texture_of(color: RgbImage, tissue: Mask, relief: Relief | None) -> FrameTexture:
    """Return a frame as the tracker takes it."""
    if relief and relief.cuts.exist:
        return FrameTexture.of(color, tissue, cv2.resize(relief.edges.view(np.uint8), tissue.shape[::-1]) > 0)
    return FrameTexture.of(color, tissue)
