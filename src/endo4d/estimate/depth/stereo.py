"""The depth of a stereo clip's frames, from the matcher's disparity."""

import cv2
import numpy as np
from jaxtyping import Float32, UInt8

from endo4d.data.clip import DecodedClip
from endo4d.data.pixels import resize_tissue, without_absurd
from endo4d.estimate.depth.eye_offsets import match_rows
from endo4d.estimate.depth.matcher import STEREO, Grey, Matched, StereoMatcher
from endo4d.estimate.depth.right_eye import in_line, in_step
from endo4d.imaging.sampling import resize, resize_known

DepthAndConfidence = tuple[Float32[np.ndarray, "row col"], UInt8[np.ndarray, "row col"]]
"""Depth is 0 where it is unknown, and confidence is from 0 to 255."""


def matched_depth(clip: DecodedClip, index: int) -> DepthAndConfidence:
    """Match one frame by itself."""
    matcher = StereoMatcher(is_swapped=(clip.baseline or 0) < 0)
    return full_depth(matcher.match(clip.color[index], aligned_right(clip, index)), clip, index)


def aligned_right(clip: DecodedClip, index: int) -> Grey:
    """Return the green of the right eye, at the left's instant and on its rows."""
    right = cv2.extractChannel(in_step(clip, index), 1)
    return in_line(right, clip.provenance.right_eye or match_rows(clip.color[index, ..., 1], right))


def full_depth(matched: Matched, clip: DecodedClip, index: int) -> DepthAndConfidence:
    """Return a frame's maps at its own size. Enlarging would blend two layers, so depth stays unknown at a step."""
    depth, size = matched.depth(clip.lens, clip.baseline), clip.tissue.shape[:0:-1]
    grid = depth.shape[1], depth.shape[0]
    if grid != size:
        rise = cv2.morphologyEx(matched.disparity, cv2.MORPH_GRADIENT, np.ones((3, 3)))
        depth *= rise < STEREO.max_step_px * size[0] / grid[0]
    depth = resize_known(without_absurd(depth, resize_tissue(clip.tissue[index], grid)), size[0], size[1], 0.7)
    return depth, cv2.convertScaleAbs(resize(matched.confidence, *size), alpha=255) * (depth > 0)


def known_share(clip: DecodedClip, depth: Float32[np.ndarray, "frame row col"]) -> float:
    """Return the share of the clip's tissue that has this depth."""
    known = sum(np.count_nonzero(tissue & (frame > 0)) for tissue, frame in zip(clip.tissue, depth, strict=True))
    return int(known) / max(int(np.count_nonzero(clip.tissue)), 1)
