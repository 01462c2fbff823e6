"""Depth from a rectified pair, by semi-global matching."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32, UInt8

from endo4d.backends.threads import side_by_side
from endo4d.data.clip import DecodedClip
from endo4d.data.pixels import without_absurd
from endo4d.estimate.depth.protocol import FoundDepth
from endo4d.estimate.depth.right_eye import in_step
from endo4d.estimate.tracks.texture import Plane, blurred
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.sampling import fill, grow_mask, reduced, resize, shrink_mask, size_within, warp
from endo4d.progress import Done

if TYPE_CHECKING:  # live tracking starts without waiting for PyTorch
    from endo4d.estimate.context import Context

Disparity = Float32[np.ndarray, "row col"]
"""In pixels: a point's x in the left eye minus its x in the right. NaN = unknown."""


@dataclass(frozen=True)
class StereoOptions:
    matching_side_px: int = 180
    """Larger frames are matched at this size, or at half their own. Refined on their own pixels, that is as good."""
    max_step_px: float = 2.0
    """Where disparity steps by more at that size, enlarging would blend two layers, so depth stays unknown."""
    range_side_px: int = 96
    """The range of disparities is found first, at this size."""
    rounds: int = 3
    """Of refining. The matcher favours whole pixels, which leaves terraces, and these level them."""
    pooled_px: float = 3.0
    """The sigma over which the eyes are compared in those rounds."""
    row_frames: int = 3
    """The rows' offset is the rig's, so it is the median of this many frames of a clip."""


STEREO = StereoOptions()
_COARSE_SIDE = 200
_BLOCK = 5
_ROUND_TRIP = 1.5  # pixels
_HIGHLIGHT, _DARK = 235, 12  # grey levels: glare lies elsewhere in each eye, and black matches anything
_LEAST_MATCHES = 12
_IN_LINE = 0.3  # pixels


def stereo_depth(
    left: RgbImage, right: RgbImage, focal_baseline: float | None, rows: Float[np.ndarray, "3"] | None = None
) -> tuple[Float32[np.ndarray, "row col"], UInt8[np.ndarray, "row col"]]:
    """Depth (0 = unknown) and confidence (0 to 255). `focal_baseline` is in pixels times mm.

    Without it, depth holds only up to an affine map of its inverse. It is negative if `right` lies to the left.
    `rows` are the `row_offsets`, if they are known.
    """
    right = _in_line(right, row_offsets(left, right) if rows is None else rows)
    if focal_baseline and focal_baseline < 0:
        depth, sure = stereo_depth(cv2.flip(left, 1), cv2.flip(right, 1), -focal_baseline, np.zeros(3))
        return depth[:, ::-1].copy(), sure[:, ::-1].copy()
    disparity, confidence = match(left, right)
    if focal_baseline is None and np.isfinite(disparity).any():
        disparity = disparity - np.nanmedian(disparity) + left.shape[1]
    known = disparity > 0.5
    depth = np.divide(focal_baseline or left.shape[1], disparity, out=np.zeros_like(disparity), where=known)
    return depth, np.rint(255 * confidence * known).astype(np.uint8)


def match(left: RgbImage, right: RgbImage) -> tuple[Disparity, Float32[np.ndarray, "row col"]]:
    """Disparity along the rows as they are, and a confidence from 0 to 1."""
    height, width = left.shape[:2]
    size = size_within(left.shape, STEREO.range_side_px)
    coarse = _both_ways(reduced(left, *size), reduced(right, *size), -size[0] // 4, size[0] // 3)[0] * width / size[0]
    if np.isfinite(coarse).sum() < _LEAST_MATCHES:
        return np.full((height, width), np.nan, np.float32), np.zeros((height, width), np.float32)
    low, high = np.nanpercentile(coarse, [0.5, 99.5])
    margin = 0.15 * (high - low) + width / 100
    size = matching_size(left.shape)
    scale, small = size[0] / width, [resize(eye, *size) for eye in (left, right)]
    disparity, slip = _both_ways(small[0], small[1], int(scale * (low - margin)), int(scale * (high + margin)) + 1)
    matched = np.isfinite(disparity)
    disparity = fill(np.nan_to_num(disparity), matched)
    if scale < 1:
        matched &= cv2.morphologyEx(disparity, cv2.MORPH_GRADIENT, np.ones((3, 3))) < STEREO.max_step_px
    disparity, alike = refine(left, right, disparity / np.float32(scale), STEREO.rounds)
    matched &= ~unmatchable(from_the_left(small[1], disparity * np.float32(scale)))
    confidence = alike.clip(0.1, 1) / (1 + np.nan_to_num(slip) ** 2)
    disparity, share, confidence = (
        resize(each, width, height) for each in (disparity, matched.astype(np.float32), confidence)
    )
    known = (share > 0.5) & ~unmatchable(left)
    return np.where(known, disparity, np.float32(np.nan)), confidence * known


def matching_size(shape: tuple[int, ...]) -> tuple[int, int]:
    """Return the width and height of the grid on which eyes of this shape are matched."""
    return size_within(shape, max(STEREO.matching_side_px, max(shape[:2]) // 2))


def rough_disparity(left: np.ndarray, right: np.ndarray) -> Disparity:
    """Smooth, and known everywhere. The images are RGB or grey."""
    size = size_within(left.shape, _COARSE_SIDE)
    coarse = _both_ways(resize(left, *size), resize(right, *size), -size[0] // 4, size[0] // 3)[0]
    coarse = cv2.medianBlur(fill(np.nan_to_num(coarse), np.isfinite(coarse)), 5)
    return resize(cv2.GaussianBlur(coarse, (0, 0), 2), *left.shape[1::-1]) * np.float32(left.shape[1] / size[0])


def _both_ways(left: RgbImage, right: RgbImage, least: int, most: int) -> tuple[Disparity, Disparity]:
    """Disparity where the right eye's agrees, and by how much they differ."""
    left, right = (eye[..., 1] if eye.ndim == 3 else eye for eye in (left, right))
    forward, back = (
        semi_global(left, right, least, most),
        semi_global(right[:, ::-1], left[:, ::-1], least, most)[:, ::-1],
    )
    rows, columns = np.indices(forward.shape)
    there = np.rint(columns - np.nan_to_num(forward)).astype(int)
    slip = np.abs(forward - back[rows, there.clip(0, forward.shape[1] - 1)])
    return np.where((slip <= _ROUND_TRIP) & (there >= 0) & (there < forward.shape[1]), forward, np.nan), slip


def semi_global(left: np.ndarray, right: np.ndarray, least: int, most: int) -> Disparity:
    """One way only, within this range, of grey images."""
    count, width = 16 * ((most - least) // 16 + 1), left.shape[1]
    # OpenCV leaves out every column in which some disparity would fall off the image.
    before, after = max(least + count, 0) + _BLOCK, max(-least, 0) + _BLOCK
    padded = [np.pad(eye, [(0, 0), (before, after)], "edge") for eye in (left, right)]
    matcher = cv2.StereoSGBM.create(
        least,
        count,
        _BLOCK,
        P1=24 * _BLOCK**2,
        P2=192 * _BLOCK**2,
        disp12MaxDiff=count,
        preFilterCap=31,
        uniquenessRatio=3,
        speckleWindowSize=left.size // 3000,
        speckleRange=1,
        mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
    )
    sixteenths = matcher.compute(*padded)[:, before : before + width]
    return np.where(sixteenths >= 16 * least, sixteenths / np.float32(16), np.nan)


def _in_line(right: RgbImage, plane: Float[np.ndarray, "3"] | None) -> RgbImage:
    """The right eye, moved up or down onto the left's rows. Calibrations age, and some pairs never had one."""
    if plane is None or not plane.any():
        return right
    moved = np.array([[1, 0, 0], plane + np.array([0, 1, 0])])
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(right, moved, right.shape[1::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)


def row_offsets(left: RgbImage, right: RgbImage) -> Float[np.ndarray, "3"] | None:
    """How far down the right eye's features lie, as factors of x, y and 1; None if that is unknown."""
    finder = cv2.SIFT.create(600, contrastThreshold=0.01)
    (here, ours), (there, theirs) = (finder.detectAndCompute(eye[..., 1].copy(), None) for eye in (left, right))
    if min(len(here), len(there)) < _LEAST_MATCHES:
        return None
    pairs = [a for a, b in cv2.BFMatcher().knnMatch(ours, theirs, 2) if a.distance < 0.75 * b.distance]
    if len(pairs) < _LEAST_MATCHES:
        return None
    target = np.array([(there[pair.trainIdx].pt[0], here[pair.queryIdx].pt[1], 1) for pair in pairs])
    offsets = np.array([there[pair.trainIdx].pt[1] for pair in pairs]) - target[:, 1]
    plane = _robust_plane(target, offsets)
    return 0 * plane if np.abs(target @ plane).max() < _IN_LINE else plane


def _robust_plane(points: Float[np.ndarray, "n 3"], values: Float[np.ndarray, " n"]) -> Float[np.ndarray, "3"]:
    plane = np.array([0, 0, np.median(values)])
    for _ in range(10):
        errors = np.abs(values - points @ plane)
        weights = 1 / (1 + (errors / (2 * np.median(errors) + 0.1)) ** 2)
        plane = np.linalg.lstsq(points * weights[:, None], values * weights)[0]
    return plane


def unmatchable(image: RgbImage) -> Bool[np.ndarray, "row col"]:
    """Glare and black."""
    red, green, blue = cv2.split(image)
    glare = grow_mask(np.minimum(np.minimum(red, green), blue) > _HIGHLIGHT, max(image.shape) / 400)
    return glare | (cv2.blur(np.maximum(np.maximum(red, green), blue), (_BLOCK, _BLOCK)) < _DARK)


def textured_tissue(
    grey: UInt8[np.ndarray, "row col"], tissue: Float32[np.ndarray, "row col"]
) -> Bool[np.ndarray, "row col"]:
    """The half of the tissue that shows a step up or down most plainly."""
    texture = cv2.blur(np.abs(cv2.Sobel(grey, cv2.CV_32F, 0, 1)).clip(0, 40), (9, 9))
    used = shrink_mask(tissue > 0.99, 4)
    return used & (texture >= np.median(texture[used])) if used.any() else used


def from_the_left(right: np.ndarray, disparity: Disparity) -> np.ndarray:
    """The right eye's image, moved onto the left's pixels."""
    return warp(right, np.dstack([-disparity, np.zeros_like(disparity)]))


def _texture(image: RgbImage) -> Float32[np.ndarray, "row col"]:
    """Return the fine detail of green, capped so that glare does not outweigh the tissue's."""
    green = cv2.extractChannel(image, 1).astype(np.float32)
    return 8 * np.tanh((green - blurred(green, 3)) / 8)


def refine(left: RgbImage, right: RgbImage, disparity: Disparity, rounds: int) -> tuple[Disparity, Plane]:
    """Return the disparity after rounds of smoothing and a Lucas-Kanade step, and the eyes' local correlation.

    Both lie on the grid of `disparity`, which may be coarser than the images, and is in the images' pixels. The
    correlation falls towards 0 where there is no texture to match.
    """
    (height, width), grid = left.shape[:2], disparity.shape[::-1]
    scale, ours, theirs = grid[0] / width, _texture(left), _texture(right)
    slope = cv2.Sobel(ours, cv2.CV_32F, 1, 0, scale=1 / 8)

    def pooled(values: Plane) -> Plane:
        return cv2.GaussianBlur(resize(values, *grid), (0, 0), STEREO.pooled_px * scale)

    for _ in range(rounds):
        disparity = cv2.bilateralFilter(disparity, 2 * round(4 * scale) + 1, 1.5, STEREO.pooled_px * scale)
        miss = (seen := from_the_left(theirs, resize(disparity, width, height))) - ours
        weight = slope / (1 + miss * miss / 9)
        disparity = disparity + (pooled(weight * miss) / (pooled(weight * slope) + 0.2)).clip(-0.5, 0.5)
    return disparity, pooled(ours * seen) / np.sqrt((pooled(ours * ours) + 1) * (pooled(seen * seen) + 1))


def matched_depth(
    clip: DecodedClip, index: int, rows: Float[np.ndarray, "3"] | None = None
) -> tuple[Float32[np.ndarray, "row col"], UInt8[np.ndarray, "row col"]]:
    """One stereo frame's depth and confidence."""
    depth, confidence = stereo_depth(
        clip.color[index], in_step(clip, index), clip.baseline and clip.baseline * clip.lens.fx, rows
    )
    return without_absurd(depth, clip.tissue[index]), confidence


def stereo_estimate(clip: DecodedClip, context: "Context", done: Done) -> FoundDepth:
    """A `DepthEstimator` for a clip with a right eye."""
    planes = side_by_side(
        lambda k: row_offsets(clip.color[k], in_step(clip, k)), clip.spread(STEREO.row_frames).tolist()
    )
    rows = np.median([plane for plane in planes if plane is not None] or [np.zeros(3)], axis=0)
    depth, confidence = np.empty(clip.tissue.shape, np.float32), np.empty(clip.tissue.shape, np.uint8)
    for index, found in enumerate(side_by_side(lambda index: matched_depth(clip, index, rows), range(len(clip)))):
        depth[index], confidence[index] = found
        done(index + 1, len(clip))
    about = f"matched between the eyes, on {known_share(clip, depth):.0%} of the tissue"
    return FoundDepth(depth, bool(clip.baseline), about, confidence)


def known_share(clip: DecodedClip, depth: Float32[np.ndarray, "frame row col"]) -> float:
    """Of the clip's tissue."""
    return float((clip.tissue & (depth > 0)).sum() / max(clip.tissue.sum(), 1))
