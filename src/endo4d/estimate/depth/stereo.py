"""The steps on either side of stereo matching: align a clip's right eye, and turn disparity into full-size depth."""

import cv2
import numpy as np
from jaxtyping import Float32, UInt8

from endo4d.data.clip import DecodedClip
from endo4d.data.pixels import drop_depth_outliers, resize_tissue
from endo4d.estimate.depth.eye_offsets import estimate_row_offsets
from endo4d.estimate.depth.matcher import Grey, StereoMatch, StereoMatcher
from endo4d.estimate.depth.options import DEPTH
from endo4d.estimate.depth.right_eye import align_right_rows, synchronise_right_eye
from endo4d.imaging.sampling import resize, resize_known

DepthAndConfidence = tuple[Float32[np.ndarray, "row col"], UInt8[np.ndarray, "row col"]]
"""A depth map, with 0 for unknown, and its confidence from 0 to 255."""


def match_single_frame(clip: DecodedClip, index: int) -> DepthAndConfidence:
    """Return one frame's stereo depth and confidence, without help from the frames before it."""
    matcher = StereoMatcher(is_swapped=(clip.baseline or 0) < 0)
    return upsample_depth(matcher.match(clip.color[index], align_right_eye(clip, index)), clip, index)


def align_right_eye(clip: DecodedClip, index: int) -> Grey:
    """Return the right eye's green channel, resampled to the left eye's instant and rows."""
    right = cv2.extractChannel(synchronise_right_eye(clip, index), 1)
    return align_right_rows(right, clip.provenance.right_eye or estimate_row_offsets(clip.color[index, ..., 1], right))


def upsample_depth(matched: StereoMatch, clip: DecodedClip, index: int) -> DepthAndConfidence:
    """Return a match's depth and confidence at the frame's size.

    Depth stays unknown at a step in disparity, where upsampling would blend two layers.
    """
    depth, size = matched.depth(clip.lens, clip.baseline), clip.tissue.shape[:0:-1]
    grid = depth.shape[1], depth.shape[0]
    if grid != size:
        disparity_step = cv2.morphologyEx(matched.disparity, cv2.MORPH_GRADIENT, np.ones((3, 3)))
        depth *= disparity_step < DEPTH.matcher.max_step_px * size[0] / grid[0]
    depth = resize_known(drop_depth_outliers(depth, resize_tissue(clip.tissue[index], grid)), size[0], size[1], 0.7)
    return depth, cv2.convertScaleAbs(resize(matched.confidence, *size), alpha=255) * (depth > 0)


def measure_known_fraction(clip: DecodedClip, depth: Float32[np.ndarray, "frame row col"]) -> float:
    """Return the fraction of the clip's tissue pixels at which `depth` is known."""
    known = sum(np.count_nonzero(tissue & (frame > 0)) for tissue, frame in zip(clip.tissue, depth, strict=True))
    return int(known) / max(int(np.count_nonzero(clip.tissue)), 1)
