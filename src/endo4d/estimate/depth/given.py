"""Depth that came with a stereo source, checked and corrected by the right eye."""

from dataclasses import replace

import cv2
import numpy as np
from jaxtyping import Float32, UInt8

from endo4d.backends.threads import side_by_side
from endo4d.data.clip import DecodedClip
from endo4d.data.pixels import resize_depth, resize_tissue
from endo4d.data.provenance import EyeOffsets
from endo4d.estimate.depth.matcher import STEREO, StereoMatcher, from_the_left, matching_size, refine, unmatchable
from endo4d.estimate.depth.right_eye import disparity_of, shared_tissue
from endo4d.estimate.depth.stereo import aligned_right
from endo4d.imaging.sampling import resize, size_within
from endo4d.progress import Done

_FRAMES, _EVERY = 4, 4
_SURE, _LEAST_MATCHED = 0.5, 0.12  # a confidence; the share of the tissue that must have it
_AGREES = 0.01  # of the width: the median miss in disparity, past which depth and eyes do not belong together
_SAME_BASELINE, _LEAST_SHIFT = 0.1, 0.85
_POOLED, _DOUBT = 4.0, 0.03  # pixels; the weight of the given depth against a perfect match
_LEAST_CONFIDENCE = 0.5


def with_inferred_rig(clip: DecodedClip) -> DecodedClip:
    """With the baseline, in the depth's unit, that takes the depth to the eyes' disparity; or without the right eye."""
    assert clip.depth is not None
    offsets = clip.provenance.right_eye or EyeOffsets()
    chosen, pairs = clip.spread(_FRAMES).tolist(), []
    matches = side_by_side(lambda index: StereoMatcher().match(clip.color[index], aligned_right(clip, index)), chosen)
    for index, matched in zip(chosen, matches, strict=True):
        disparity, confidence = (
            resize(each, *clip.tissue.shape[:0:-1]) for each in (matched.disparity, matched.confidence)
        )
        known = clip.tissue[index] & (clip.depth[index] > 0) & (confidence > _SURE)
        pairs.append(np.stack([clip.lens.fx / clip.depth[index][known], disparity[known]])[:, ::_EVERY])
    nearness, disparity = np.concatenate(pairs, 1)
    unused = "the right eye is not used: {}; check that it is rectified, and that the left eye comes first"
    if len(nearness) * _EVERY <= _LEAST_MATCHED * clip.tissue[chosen].sum():
        return replace(clip, right=None).noting(unused.format("it does not match the left"))

    def miss(baseline: float, shift: float) -> float:
        return float(np.median(np.abs(baseline * nearness - shift - disparity)))

    baseline, shift = float(np.median(disparity / nearness)), 0.0
    (near_low, near_high), (low, high) = np.percentile([nearness, disparity], [15, 85], axis=1).T
    if not clip.baseline and near_high > 1.05 * near_low:  # the eyes' principal points may differ
        slope = float((high - low) / (near_high - near_low))
        offset = float(np.median(slope * nearness - disparity))
        if miss(slope, offset) < _LEAST_SHIFT * miss(baseline, 0):
            baseline, shift = slope, offset
    if baseline * (clip.baseline or 1) <= 0 or miss(baseline, shift) > _AGREES * clip.lens.width:
        return replace(clip, right=None).noting(unused.format("its disparity does not follow the given depth"))
    if clip.baseline and clip.unit == "mm":
        if abs(baseline / clip.baseline - 1) < _SAME_BASELINE:
            baseline = clip.baseline
        else:
            clip = clip.noting(
                f"the given depth is {baseline / clip.baseline:.3g} times what the eyes and their calibration show, "
                "so its millimetres are in doubt; check --depth-scale"
            )
    offsets = replace(offsets, x=shift / clip.lens.width)
    return replace(clip, baseline=baseline, provenance=replace(clip.provenance, right_eye=offsets))


def with_corrected_depth(clip: DecodedClip, done: Done) -> DecodedClip:
    """Depth follows the eyes where they have texture to match, and stays as given elsewhere."""
    assert clip.depth is not None
    depth, confidence = np.empty_like(clip.depth), np.empty(clip.depth.shape, np.uint8)
    for index, found in enumerate(side_by_side(lambda index: _corrected(clip, index), range(len(clip)))):
        depth[index], confidence[index] = found
        done(index + 1, len(clip))
    about = f"{clip.about.get('depth', 'given')}; corrected by the right eye (--stereo none keeps it as it is)"
    return replace(clip, depth=depth, confidence=confidence).noting(depth=about)


def _corrected(clip: DecodedClip, index: int) -> tuple[Float32[np.ndarray, "row col"], UInt8[np.ndarray, "row col"]]:
    assert clip.depth is not None
    assert clip.baseline
    assert clip.provenance.right_eye
    left, depth = clip.color[index], clip.depth[index]
    eyes, size, grid = (
        (cv2.extractChannel(left, 1), aligned_right(clip, index)),
        depth.shape[::-1],
        matching_size(depth.shape),
    )
    scale, small = grid[0] / size[0], [resize(eye, *grid) for eye in eyes]
    given = disparity_of(resize_depth(depth, *grid), clip.baseline * clip.lens.fx * scale)
    # On the small images first, where a step reaches twice as far.
    coarse = resize(given, *size_within(given.shape, max(grid) // 2))
    matched = given + resize(refine(small[0], small[1], coarse, 3)[0] - coarse, *grid)
    matched, alike = refine(*eyes, matched / scale, 1)
    tissue, matched = resize_tissue(clip.tissue[index], grid), matched * scale
    shared = from_the_left(shared_tissue(tissue, given)[0].astype(np.float32), given) > 0.99
    usable = (
        shared & tissue & ~unmatchable(resize(left, *grid)) & (from_the_left(small[1], matched) < STEREO.glare_levels)
    )
    weight = alike.clip(0, 1) ** 2 * usable
    total, weight = (cv2.GaussianBlur(each, (0, 0), _POOLED * scale) for each in (weight * (matched - given), weight))
    nearer = resize(np.maximum(1 + total / (weight + _DOUBT) / np.where(given != 0, given, np.inf), 0.5), *size)
    confidence = resize((_LEAST_CONFIDENCE + weight).clip(0, 1), *size) * (depth > 0)
    return depth / nearer, np.rint(255 * confidence).astype(np.uint8)
