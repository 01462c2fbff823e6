"""Stereo matching of a rectified pair, frame after frame. The causal pass and the depth stage call it.

Semi-global matching (SGM) on a coarse grid finds the disparity. Its steps are sharpened, and Lucas-Kanade on the full
images refines it. Most frames skip the search, and start from the previous frame's disparity, warped by optical flow.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Bool

from endo4d.estimate.depth.options import DEPTH
from endo4d.estimate.depth.steps import Grey, sharpen_steps
from endo4d.geometry.camera import Camera
from endo4d.imaging.diffusion import diffuse_on_grid
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.robust import median
from endo4d.imaging.sampling import Plane, downsample, grow_mask, limit_size, resize, warp
from endo4d.shared_options import SHARED

_BLOCK_SIZE = DEPTH.matcher.block_size_samples


@dataclass(frozen=True, eq=False)
class StereoMatch:
    """The result of matching one pair. Both maps lie on the matcher's grid."""

    disparity: Plane
    """A point's x in the left eye minus its x in the right, in pixels of the full images. It has no gaps."""
    confidence: Plane
    """The confidence in each disparity, from 0 (unknown) to 1."""

    @cached_property
    def median_disparity(self) -> float:
        """The median of the confident disparities, or 1 if there are none."""
        known = self.disparity[::3, ::3][self.confidence[::3, ::3] > DEPTH.matcher.min_confidence]
        return median(known) if len(known) else 1.0

    def depth(self, lens: Camera, baseline: float | None) -> Plane:
        """Return depth in the baseline's unit, with 0 for unknown.

        Without a baseline, the inverse of the result is right only up to a gain and an offset.
        """
        median_disparity = self.median_disparity
        if baseline:
            disparity, min_disparity = (
                self.disparity * np.float32(np.sign(baseline)),
                max(0.5, abs(median_disparity) / 8),
            )
        else:
            disparity, min_disparity = self.disparity + np.float32(lens.width / 4 - median_disparity), 0.5
        known = (disparity > min_disparity) & (self.confidence > DEPTH.matcher.min_confidence)
        return np.float32(lens.fx * abs(baseline or 1)) / np.maximum(disparity, min_disparity) * known


class StereoMatcher:
    """A stereo matcher that starts from its last result, so it must be given consecutive frames in order."""

    def __init__(self, is_swapped: bool = False) -> None:
        """Start without history. `is_swapped` says that the second eye lies to the left, so disparity is negative."""
        self._is_swapped, self._count = is_swapped, 0
        self._last: Plane | None = None
        self._search_similarity = 0.0
        self._disparity_range: tuple[int, int] | None = None

    def match(self, left: RgbImage, right: Grey, carry: Callable[[Plane], Plane] | None = None) -> StereoMatch:
        """Match the left image with `right`, the green channel of the other eye.

        `carry` warps a map of the previous frame to this one. Without it, the frame is searched from scratch.
        """
        options = DEPTH.matcher
        left_green, grid = cv2.extractChannel(left, 1), choose_matching_size(left.shape)
        scale, found = np.float32(left.shape[1] / grid[0]), None
        coarse_left, coarse_right = resize(left_green, *grid), resize(right, *grid)

        def refine(start: Plane) -> tuple[Plane, Plane]:
            sharpened = sharpen_steps(start / scale, coarse_left, coarse_right, self._is_swapped)
            return refine_disparity(left_green, right, sharpened * scale, 1)

        self._count += 1
        if carry and self._last is not None and self._count % options.search_interval_frames != 3:
            start, matched = cv2.split(carry(self._last))
            found = refine(start)
        if found is None or found[1].mean() < options.min_similarity_ratio * self._search_similarity:
            # A scheduled search reuses the last range of disparities, except for one in each `range_interval_frames`.
            is_routine = found is None and self._count % options.range_interval_frames >= options.search_interval_frames
            disparity_range = self._disparity_range if carry and is_routine else None
            coarse = search_disparity(coarse_left, coarse_right, self._is_swapped, disparity_range)
            self._disparity_range = _find_disparity_range(-coarse if self._is_swapped else coarse, grid[0])
            matched = np.isfinite(coarse).astype(np.float32)
            # Twice, since the search is too rough to tell which layer matches better.
            found = refine(refine(inpaint_smoothly(np.nan_to_num(coarse) * scale, matched > 0))[0])
            self._search_similarity = float(found[1].mean())
        disparity, similarity = found
        self._last = cv2.merge([disparity, matched])
        glare = warp_right_to_left(coarse_right, disparity / scale) > SHARED.glare_levels
        usable = (matched > 0.5) & ~find_unmatchable(resize(left, *grid)) & ~glare
        return StereoMatch(disparity, similarity.clip(0, 1) * usable)


def choose_matching_size(shape: tuple[int, ...]) -> tuple[int, int]:
    """Return the width and height of the grid on which eyes of this shape are matched."""
    return limit_size(shape, max(DEPTH.matcher.matching_side_px, max(shape[:2]) // 2))


def search_disparity(
    left: Grey, right: Grey, is_swapped: bool = False, disparity_range: tuple[int, int] | None = None
) -> Plane:
    """Return the disparity by SGM, with NaN where the left-right check fails.

    Without a `disparity_range`, one is first found on smaller images.
    """
    if is_swapped:
        return -search_disparity(cv2.flip(left, 1), cv2.flip(right, 1), disparity_range=disparity_range)[:, ::-1]
    if not disparity_range:
        size, width = limit_size(left.shape, DEPTH.matcher.range_side_px), left.shape[1]
        coarse = _match_with_left_right_check(
            downsample(left, *size), downsample(right, *size), -size[0] // 4, size[0] // 3
        )
        disparity_range = _find_disparity_range(coarse * width / size[0], width)
    return (
        _match_with_left_right_check(left, right, *disparity_range)
        if disparity_range
        else np.full(left.shape, np.nan, np.float32)
    )


def _find_disparity_range(disparity: Plane, width: int) -> tuple[int, int] | None:
    """Return the lowest and highest disparity to search, with a margin; None if too few disparities are known."""
    if len(known := disparity[np.isfinite(disparity)]) < DEPTH.matcher.min_matches:
        return None
    low, high = np.percentile(known[:: len(known) // 5000 + 1], [0.5, 99.5])
    margin = 0.15 * (high - low) + width / 100
    return int(low - margin), int(high + margin) + 1


def _match_with_left_right_check(left: Grey, right: Grey, min_disparity: int, max_disparity: int) -> Plane:
    """Run SGM from each eye, and return the left eye's disparity, with NaN where the two disagree."""
    forward = _run_sgm(left, right, min_disparity, max_disparity)
    back = cv2.flip(_run_sgm(cv2.flip(right, 1), cv2.flip(left, 1), min_disparity, max_disparity), 1)
    right_columns = np.rint(np.arange(left.shape[1]) - np.nan_to_num(forward)).astype(int)
    error = np.abs(forward - np.take_along_axis(back, right_columns.clip(0, left.shape[1] - 1), 1))
    return np.where(
        (error <= DEPTH.matcher.max_left_right_error_px) & (right_columns >= 0) & (right_columns < left.shape[1]),
        forward,
        np.nan,
    )


def _run_sgm(left: Grey, right: Grey, min_disparity: int, max_disparity: int) -> Plane:
    """Return the disparity from OpenCV's semi-global block matcher, with NaN where it finds none."""
    count, width = 16 * ((max_disparity - min_disparity) // 16 + 1), left.shape[1]
    # OpenCV leaves out every column in which some disparity would fall off the image.
    before, after = max(min_disparity + count, 0) + _BLOCK_SIZE, max(-min_disparity, 0) + _BLOCK_SIZE
    padded = [cv2.copyMakeBorder(eye, 0, 0, before, after, cv2.BORDER_REPLICATE) for eye in (left, right)]
    matcher = cv2.StereoSGBM.create(
        min_disparity,
        count,
        _BLOCK_SIZE,
        P1=24 * _BLOCK_SIZE**2,
        P2=192 * _BLOCK_SIZE**2,
        disp12MaxDiff=count,
        preFilterCap=31,
        uniquenessRatio=3,
        speckleWindowSize=left.size // 3000,
        speckleRange=1,
        mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
    )
    sixteenths = matcher.compute(*padded)[:, before : before + width]
    return np.where(sixteenths >= 16 * min_disparity, sixteenths / np.float32(16), np.nan)


def refine_disparity(left: Grey, right: Grey, disparity: Plane, iterations: int) -> tuple[Plane, Plane]:
    """Refine a disparity map by Lucas-Kanade steps, and return it with the eyes' similarity before the last step.

    Both lie on the grid of `disparity`, which may be coarser than the images; its values are in the images' pixels.
    Steps are pooled by edge-aware diffusion, which reaches further where the texture is weak. The similarity is at most
    1, and falls to 0 where there is no texture.
    """
    options = DEPTH.matcher
    left_detail, right_detail = _band_pass(left), _band_pass(right)
    gradient = cv2.Sobel(left_detail, cv2.CV_32F, 1, 0, scale=1 / 8)

    def to_grid(values: Plane) -> Plane:
        return resize(values, *disparity.shape[::-1])

    gradient_energy, left_energy = (
        to_grid(gradient * gradient),
        cv2.blur(to_grid(left_detail * left_detail), options.similarity_window_samples) + np.float32(0.3),
    )
    for _ in range(iterations):
        disparity = cv2.medianBlur(disparity, 5)
        steps = (np.square(np.diff(disparity, axis=axis) / np.float32(options.edge_step_px)) for axis in (1, 0))
        across, down = (1 / (1 + step * step) for step in steps)
        warped = warp_right_to_left(right_detail, resize(disparity, *left.shape[::-1]))
        residual = warped - left_detail
        residual_energy = cv2.blur(to_grid(residual * residual), options.similarity_window_samples)
        weight, gradient_residual = (
            1 / (residual_energy + np.float32(0.5)),
            to_grid(gradient * residual).clip(-2 * gradient_energy, 2 * gradient_energy),
        )
        sums = cv2.merge([(gradient_energy * disparity + gradient_residual) * weight, gradient_energy * weight])
        pooled = diffuse_on_grid(sums, across, down, options.pooling_sigma_samples)
        widely_pooled = diffuse_on_grid(pooled, across, down, options.wide_pooling_sigma_samples)
        total, total_weight = cv2.split(pooled + options.wide_pooling_weight * widely_pooled)
        disparity = (total + np.float32(1e-4) * disparity) / (total_weight + np.float32(1e-4))
    return disparity, 1 - (residual_energy + np.float32(0.3)) / (
        left_energy + cv2.blur(to_grid(warped * warped), options.similarity_window_samples)
    )


def _band_pass(grey: Grey) -> Plane:
    """Return the fine texture, clipped so that glare does not outweigh the tissue."""
    values, limit = grey.astype(np.float32), DEPTH.matcher.max_texture_levels
    return (cv2.GaussianBlur(values, (3, 3), 0) - cv2.blur(values, (9, 9))).clip(-limit, limit)


def warp_right_to_left(right: np.ndarray, disparity: Plane) -> np.ndarray:
    """Warp an image or map of the right eye onto the left eye's pixels."""
    return warp(right, cv2.merge([-disparity, np.zeros_like(disparity)]))


def find_unmatchable(image: RgbImage) -> Bool[np.ndarray, "row col"]:
    """Return the mask of pixels that are glare or too dark to match."""
    red, green, blue = cv2.split(image)
    glare = grow_mask(cv2.min(cv2.min(red, green), blue) > SHARED.glare_levels, max(image.shape) / 400)
    return glare | (cv2.blur(cv2.max(cv2.max(red, green), blue), (_BLOCK_SIZE, _BLOCK_SIZE)) < SHARED.dark_levels)
