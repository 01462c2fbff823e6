"""How well given poses predict the optical flow between frames."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float, Int, UInt8

from endo4d.data.clip import DecodedClip
from endo4d.geometry.camera import Camera
from endo4d.imaging.optical_flow import optical_flow

FLOW_SIZE = (320, 256)
SAMPLE_STRIDE = 4
PAIRS_PER_GAP = 3
FRAME_GAPS = (1, 4, 16, 64)
ROUND_TRIP_PIXELS = 2
MIN_MATCHES = 100


@dataclass(frozen=True)
class FlowPair:
    """Tissue followed from one frame to another, in pixels of `FLOW_SIZE`."""

    frames: tuple[int, int]
    """Indices into the clip."""
    lens: Camera
    first: Float[np.ndarray, "n 2"]
    second: Float[np.ndarray, "n 2"]
    depth: Float[np.ndarray, " n"] | None

    @property
    def motion(self) -> float:
        return float(np.median(np.linalg.norm(self.second - self.first, axis=1)))

    def error(self, world_from_camera: Float[np.ndarray, "frame 4 4"], use_depth: bool) -> float:
        """The median distance in pixels between where the poses put each point and where flow found it."""
        motion = np.linalg.inv(world_from_camera[self.frames[1]]) @ world_from_camera[self.frames[0]]
        lens = self.lens
        ones = np.ones(len(self.first))
        rays, shift = lens.unproject(self.first, ones) @ motion[:3, :3].T, motion[:3, 3]
        if use_depth and self.depth is not None:
            disparity = 1 / self.depth
        else:
            # Any depth ahead may explain the match. The epipolar line alone cannot tell forward from back.
            found = lens.unproject(self.second, ones)
            slope, offset = np.cross(found, shift), np.cross(found, rays)
            disparity = np.maximum(-(slope * offset).sum(1) / np.maximum((slope**2).sum(1), 1e-30), 0)
        with np.errstate(all="ignore"):
            predicted, _ = lens.project(rays + disparity[:, None] * shift)
        return float(np.median(np.fmin(np.linalg.norm(predicted - self.second, axis=1), FLOW_SIZE[0])))


def flow_pairs(clip: DecodedClip, training: Int[np.ndarray, " n"]) -> list[FlowPair]:
    """A few, where the clip's poses move."""
    lens = clip.lens.resized(*FLOW_SIZE)
    return [pair for first, second in _moving_pairs(clip, training) if (pair := _follow(clip, lens, first, second))]


def small_grey(color: UInt8[np.ndarray, "row col 3"]) -> UInt8[np.ndarray, "r c"]:
    """At `FLOW_SIZE`."""
    return cv2.resize(cv2.cvtColor(color, cv2.COLOR_RGB2GRAY), FLOW_SIZE, interpolation=cv2.INTER_AREA)


def _moving_pairs(clip: DecodedClip, training: Int[np.ndarray, " n"]) -> list[tuple[int, int]]:
    """Spread over the part of the clip where the camera moves: near pairs for fast motion, far ones for slow."""
    chosen: list[tuple[int, int]] = []
    for gap in {min(gap, len(training) - 1) for gap in FRAME_GAPS}:
        pairs = np.column_stack([training[:-gap], training[gap:]])
        change = np.abs(np.diff(clip.world_from_camera[pairs], axis=1)).max(axis=(1, 2, 3))
        pairs = pairs[change > 0.1 * change.max(initial=0)]
        spread = np.linspace(0, len(pairs) - 1, min(PAIRS_PER_GAP, len(pairs))).astype(int)
        chosen += map(tuple, pairs[spread])
    return chosen


def _follow(clip: DecodedClip, lens: Camera, first: int, second: int) -> FlowPair | None:
    def sampled(image: np.ndarray) -> np.ndarray:
        small = cv2.resize(image.astype(np.float32), FLOW_SIZE, interpolation=cv2.INTER_NEAREST_EXACT)
        return small[::SAMPLE_STRIDE, ::SAMPLE_STRIDE]

    before, after = small_grey(clip.color[first]), small_grey(clip.color[second])
    start = lens.pixel_grid()[::SAMPLE_STRIDE, ::SAMPLE_STRIDE]
    end = start + optical_flow(before, after, "rough")[::SAMPLE_STRIDE, ::SAMPLE_STRIDE]
    back = cv2.remap(optical_flow(after, before, "rough"), end[..., 0], end[..., 1], cv2.INTER_LINEAR)
    returns = np.linalg.norm(end + back - start, axis=-1) < ROUND_TRIP_PIXELS
    lit = sampled(before) > 10  # a black border stays put whatever the camera does
    candidates = lit & (sampled(clip.tissue[first] & clip.tissue[second]) > 0)
    depth = None
    if clip.depth is not None and not clip.depth_is_prior:
        depth = sampled(clip.depth[first])
        candidates &= depth > 0
    usable = candidates & returns
    if usable.sum() < max(MIN_MATCHES, 0.25 * candidates.sum()):
        return None
    return FlowPair((first, second), lens, start[usable], end[usable], None if depth is None else depth[usable])
