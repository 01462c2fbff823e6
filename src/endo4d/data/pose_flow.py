"""Measures how well a source's own poses predict the optical flow between its frames.

`axes.py` uses this to find the poses' axes, and `pose_lag.py` to find their time offset.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float, Int, UInt8

from endo4d.data.clip import DecodedClip
from endo4d.data.decoding_options import DECODING
from endo4d.geometry.camera import Camera
from endo4d.imaging.optical_flow import compute_optical_flow


@dataclass(frozen=True)
class FlowPair:
    """Points on tissue that optical flow matched between two frames, in the pixels of the reduced images."""

    frames: tuple[int, int]
    """The two frames' indices into the clip."""
    lens: Camera
    """The camera of the reduced images."""
    first: Float[np.ndarray, "n 2"]
    second: Float[np.ndarray, "n 2"]
    depth: Float[np.ndarray, " n"] | None
    """The points' measured depth in the first frame, if the clip has any."""

    @property
    def motion(self) -> float:
        """The median length of the flow, in pixels."""
        return float(np.median(np.linalg.norm(self.second - self.first, axis=1)))

    def compute_error(self, world_from_camera: Float[np.ndarray, "frame 4 4"], use_depth: bool) -> float:
        """Return the median reprojection error, in pixels, of the matches under these poses.

        Without depth, each point takes the depth in front of the camera that best explains its match.
        """
        second_from_first = np.linalg.inv(world_from_camera[self.frames[1]]) @ world_from_camera[self.frames[0]]
        lens = self.lens
        ones = np.ones(len(self.first))
        rays, translation = lens.unproject(self.first, ones) @ second_from_first[:3, :3].T, second_from_first[:3, 3]
        if use_depth and self.depth is not None:
            disparity = 1 / self.depth
        else:
            # Triangulate, in front of the camera only: the epipolar line alone cannot tell forward from backward.
            matched_rays = lens.unproject(self.second, ones)
            jacobian, residual = np.cross(matched_rays, translation), np.cross(matched_rays, rays)
            disparity = np.maximum(-(jacobian * residual).sum(1) / np.maximum((jacobian**2).sum(1), 1e-30), 0)
        with np.errstate(all="ignore"):
            predicted, _ = lens.project(rays + disparity[:, None] * translation)
        return float(np.median(np.fmin(np.linalg.norm(predicted - self.second, axis=1), DECODING.pose_flow.size_px[0])))


def match_frame_pairs(clip: DecodedClip, training: Int[np.ndarray, " n"]) -> list[FlowPair]:
    """Match a few pairs of training frames between which the clip's poses move."""
    lens = clip.lens.resized(*DECODING.pose_flow.size_px)
    return [
        pair
        for first, second in _choose_moving_pairs(clip, training)
        if (pair := _match_pair(clip, lens, first, second))
    ]


def shrink_to_grey(color: UInt8[np.ndarray, "row col 3"]) -> UInt8[np.ndarray, "r c"]:
    """Return the image in grey, at the size at which flow is computed."""
    return cv2.resize(cv2.cvtColor(color, cv2.COLOR_RGB2GRAY), DECODING.pose_flow.size_px, interpolation=cv2.INTER_AREA)


def _choose_moving_pairs(clip: DecodedClip, training: Int[np.ndarray, " n"]) -> list[tuple[int, int]]:
    """Choose pairs evenly over where the camera moves: near pairs for fast motion, and far ones for slow."""
    chosen: list[tuple[int, int]] = []
    for gap in {min(gap, len(training) - 1) for gap in DECODING.pose_flow.gaps_frames}:
        pairs = np.column_stack([training[:-gap], training[gap:]])
        change = np.abs(np.diff(clip.world_from_camera[pairs], axis=1)).max(axis=(1, 2, 3))
        pairs = pairs[change > 0.1 * change.max(initial=0)]
        picks = np.linspace(0, len(pairs) - 1, min(DECODING.pose_flow.pairs_per_gap, len(pairs))).astype(int)
        chosen += map(tuple, pairs[picks])
    return chosen


def _match_pair(clip: DecodedClip, lens: Camera, first: int, second: int) -> FlowPair | None:
    """Match lit tissue between two frames, with a forward-backward check. Return None if too few points pass."""

    options = DECODING.pose_flow

    def subsample(image: np.ndarray) -> np.ndarray:
        small = cv2.resize(image.astype(np.float32), options.size_px, interpolation=cv2.INTER_NEAREST_EXACT)
        return small[:: options.stride_px, :: options.stride_px]

    before, after = shrink_to_grey(clip.color[first]), shrink_to_grey(clip.color[second])
    start = lens.pixel_grid()[:: options.stride_px, :: options.stride_px]
    end = start + compute_optical_flow(before, after, "rough")[:: options.stride_px, :: options.stride_px]
    back = cv2.remap(compute_optical_flow(after, before, "rough"), end[..., 0], end[..., 1], cv2.INTER_LINEAR)
    is_consistent = np.linalg.norm(end + back - start, axis=-1) < options.max_round_trip_px
    lit = subsample(before) > 10  # a black border stays put whatever the camera does
    candidates = lit & (subsample(clip.tissue[first] & clip.tissue[second]) > 0)
    depth = None
    if clip.depth is not None and not clip.depth_is_prior:
        depth = subsample(clip.depth[first])
        candidates &= depth > 0
    usable = candidates & is_consistent
    if usable.sum() < max(options.min_matches, 0.25 * candidates.sum()):
        return None
    return FlowPair((first, second), lens, start[usable], end[usable], None if depth is None else depth[usable])
