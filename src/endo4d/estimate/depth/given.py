"""Check and correct the depth maps that came with a stereo source, using its right eye. Called by the depth stage."""

from dataclasses import replace

import cv2
import numpy as np
from jaxtyping import Float32, UInt8

from endo4d.backends.threads import map_in_parallel
from endo4d.data.clip import DecodedClip
from endo4d.data.pixels import resize_depth, resize_tissue
from endo4d.data.provenance import EyeOffsets
from endo4d.estimate.depth.matcher import (
    StereoMatcher,
    choose_matching_size,
    find_unmatchable,
    refine_disparity,
    warp_right_to_left,
)
from endo4d.estimate.depth.options import DEPTH
from endo4d.estimate.depth.right_eye import depth_to_disparity, find_shared_tissue
from endo4d.estimate.depth.stereo import align_right_eye
from endo4d.imaging.sampling import limit_size, resize
from endo4d.progress import StageProgress
from endo4d.shared_options import SHARED


def infer_baseline(clip: DecodedClip) -> DecodedClip:
    """Return the clip with the baseline, in the depth's unit, that converts its depth to the eyes' disparity.

    If no baseline does, the right eye is dropped with a warning.
    """
    options = DEPTH.given
    assert clip.depth is not None
    offsets = clip.provenance.right_eye or EyeOffsets()
    chosen, pairs = clip.sample_indices(options.sample_frames).tolist(), []
    matches = map_in_parallel(
        lambda index: StereoMatcher().match(clip.color[index], align_right_eye(clip, index)), chosen
    )
    for index, matched in zip(chosen, matches, strict=True):
        disparity, confidence = (
            resize(each, *clip.tissue.shape[:0:-1]) for each in (matched.disparity, matched.confidence)
        )
        known = clip.tissue[index] & (clip.depth[index] > 0) & (confidence > options.min_match_confidence)
        pairs.append(np.stack([clip.lens.fx / clip.depth[index][known], disparity[known]])[:, :: options.sample_stride])
    focal_over_depth, disparity = np.concatenate(pairs, 1)
    unused = "the right eye is not used: {}; check that it is rectified, and that the left eye comes first"
    if len(focal_over_depth) * options.sample_stride <= DEPTH.min_matched_fraction * clip.tissue[chosen].sum():
        return replace(clip, right=None).with_notes(unused.format("it does not match the left"))

    def median_error(baseline: float, principal_offset: float) -> float:
        return float(np.median(np.abs(baseline * focal_over_depth - principal_offset - disparity)))

    baseline, principal_offset = float(np.median(disparity / focal_over_depth)), 0.0
    (near_low, near_high), (low, high) = np.percentile([focal_over_depth, disparity], [15, 85], axis=1).T
    if not clip.baseline and near_high > 1.05 * near_low:  # the eyes' principal points may differ
        slope = float((high - low) / (near_high - near_low))
        offset = float(np.median(slope * focal_over_depth - disparity))
        if median_error(slope, offset) < SHARED.max_error_ratio * median_error(baseline, 0):
            baseline, principal_offset = slope, offset
    if (
        baseline * (clip.baseline or 1) <= 0
        or median_error(baseline, principal_offset) > options.max_disparity_error_fraction * clip.lens.width
    ):
        return replace(clip, right=None).with_notes(unused.format("its disparity does not follow the given depth"))
    if clip.baseline and clip.unit == "mm":
        if abs(baseline / clip.baseline - 1) < options.baseline_tolerance_fraction:
            baseline = clip.baseline
        else:
            clip = clip.with_notes(
                f"the given depth is {baseline / clip.baseline:.3g} times what the eyes and their calibration show, "
                "so its millimetres are in doubt; check --depth-scale"
            )
    offsets = replace(offsets, x=principal_offset / clip.lens.width)
    return replace(clip, baseline=baseline, provenance=replace(clip.provenance, right_eye=offsets))


def correct_given_depth(clip: DecodedClip, done: StageProgress) -> DecodedClip:
    """Return the clip with its depth moved to the stereo match where there is texture, and kept as given elsewhere."""
    assert clip.depth is not None
    depth, confidence = np.empty_like(clip.depth), np.empty(clip.depth.shape, np.uint8)
    for index, found in enumerate(map_in_parallel(lambda index: _correct_frame(clip, index), range(len(clip)))):
        depth[index], confidence[index] = found
        done(index + 1, len(clip))
    about = f"{clip.about.get('depth', 'given')}; corrected by the right eye (--stereo none keeps it as it is)"
    return replace(clip, depth=depth, confidence=confidence).with_notes(depth=about)


def _correct_frame(
    clip: DecodedClip, index: int
) -> tuple[Float32[np.ndarray, "row col"], UInt8[np.ndarray, "row col"]]:
    """Return one frame's corrected depth, and its confidence from 0 to 255."""
    options = DEPTH.given
    assert clip.depth is not None
    assert clip.baseline
    assert clip.provenance.right_eye
    left, depth = clip.color[index], clip.depth[index]
    eyes, size, grid = (
        (cv2.extractChannel(left, 1), align_right_eye(clip, index)),
        depth.shape[::-1],
        choose_matching_size(depth.shape),
    )
    scale, small = grid[0] / size[0], [resize(eye, *grid) for eye in eyes]
    given = depth_to_disparity(resize_depth(depth, *grid), clip.baseline * clip.lens.fx * scale)
    # Refine on the small images first, where a Lucas-Kanade step reaches twice as far.
    coarse = resize(given, *limit_size(given.shape, max(grid) // 2))
    matched = given + resize(refine_disparity(small[0], small[1], coarse, 3)[0] - coarse, *grid)
    matched, similarity = refine_disparity(*eyes, matched / scale, 1)
    tissue, matched = resize_tissue(clip.tissue[index], grid), matched * scale
    shared = warp_right_to_left(find_shared_tissue(tissue, given)[0].astype(np.float32), given) > 0.99
    usable = (
        shared
        & tissue
        & ~find_unmatchable(resize(left, *grid))
        & (warp_right_to_left(small[1], matched) < SHARED.glare_levels)
    )
    weight = similarity.clip(0, 1) ** 2 * usable
    total, weight = (
        cv2.GaussianBlur(each, (0, 0), options.correction_sigma_px * scale)
        for each in (weight * (matched - given), weight)
    )
    disparity_ratio = resize(
        np.maximum(1 + total / (weight + options.given_depth_weight) / np.where(given != 0, given, np.inf), 0.5), *size
    )
    confidence = resize((options.base_confidence + weight).clip(0, 1), *size) * (depth > 0)
    return depth / disparity_ratio, np.rint(255 * confidence).astype(np.uint8)
