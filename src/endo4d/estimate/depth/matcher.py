"""Matching the eyes of a rectified pair, frame after frame.

A semi-global search on a coarse grid finds the disparity, and Lucas-Kanade steps on the images refine it. In most
frames the search is left out, and the last frame's disparity, carried by flow, is refined instead.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Bool, UInt8

from endo4d.backends.cpu.diffusion import diffused
from endo4d.estimate.tracks.texture import Plane
from endo4d.geometry.camera import Camera
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.robust import median
from endo4d.imaging.sampling import fill, grow_mask, reduced, resize, size_within, warp

Grey = UInt8[np.ndarray, "row col"]


@dataclass(frozen=True)
class StereoOptions:
    matching_side_px: int = 160
    """Larger frames are searched at this size, or at half their own. Refined on their own pixels, that is as good."""
    range_side_px: int = 96
    """The range of disparities is found first, at this size."""
    search_every: int = 4
    """Frames. A layer that comes into view has no disparity to start from, and waits for the next search."""
    range_every: int = 24
    """Frames. In between, a search keeps near the range of disparities that the last one found."""
    min_kept_likeness: float = 0.8
    """If refining leaves less than this share of the likeness that the last search had, it searches at once."""
    round_trip_px: float = 1.5
    """On the grid. A match is dropped if the right eye's own search lands further away."""
    step_px: float = 1.0
    """Neighbours on the grid whose disparities differ by this are half joined, so that layers stay apart."""
    pooled_samples: float = 2.5
    """The sigma over which the eyes are compared in refining."""
    wide_samples: float = 8.0
    """Where the pattern is weak, this wider sigma decides."""
    max_step_px: float = 2.0
    """On the grid. Where disparity steps by more, enlarging would blend two layers."""
    min_confidence: float = 0.1
    """With less likeness between the eyes, depth is unknown."""
    glare_levels: int = 235
    """In all three colours. Glare lies elsewhere in each eye."""
    black_levels: int = 12
    """Darker tissue matches anything."""


STEREO = StereoOptions()
_BLOCK, _JUDGED_OVER, _LEAST_MATCHES = 5, (7, 7), 12  # samples of the grid


@dataclass(frozen=True, eq=False)
class Matched:
    """Both maps lie on the matcher's grid."""

    disparity: Plane
    """A point's x in the left eye minus its x in the right, in pixels of the images. It is filled in everywhere."""
    confidence: Plane
    """From 0, unknown, to 1."""

    @cached_property
    def usual_disparity(self) -> float:
        known = self.disparity[::3, ::3][self.confidence[::3, ::3] > STEREO.min_confidence]
        return median(known) if len(known) else 1.0

    def depth(self, lens: Camera, baseline: float | None) -> Plane:
        """Return it in the baseline's unit, with 0 for unknown. Without one, its inverse holds up to an affine map."""
        usual = self.usual_disparity
        if baseline:
            disparity, least = self.disparity * np.float32(np.sign(baseline)), max(0.5, abs(usual) / 8)
        else:
            disparity, least = self.disparity + np.float32(lens.width / 4 - usual), 0.5
        known = (disparity > least) & (self.confidence > STEREO.min_confidence)
        return np.float32(lens.fx * abs(baseline or 1)) / np.maximum(disparity, least) * known


class StereoMatcher:
    """It takes the frames of one stretch in order."""

    def __init__(self, is_swapped: bool = False) -> None:
        """If the eyes are swapped, disparities are negative."""
        self._is_swapped, self._count = is_swapped, 0
        self._last: Plane | None = None
        self._usual = 0.0
        self._span: tuple[int, int] | None = None

    def match(self, left: RgbImage, right: Grey, carry: Callable[[Plane], Plane] | None = None) -> Matched:
        """`right` is the green of the other eye. `carry` moves a map of the last frame to this one, if it follows."""
        ours, grid = cv2.extractChannel(left, 1), matching_size(left.shape)
        scale, found = np.float32(left.shape[1] / grid[0]), None
        self._count += 1
        if carry and self._last is not None and self._count % STEREO.search_every != 3:
            start, matched = cv2.split(carry(self._last))
            found = refine(ours, right, start, 1)
        if found is None or found[1].mean() < STEREO.min_kept_likeness * self._usual:
            is_routine = found is None and self._count % STEREO.range_every >= STEREO.search_every
            span = self._span if carry and is_routine else None
            coarse = search(resize(ours, *grid), resize(right, *grid), self._is_swapped, span)
            self._span = _span_of(-coarse if self._is_swapped else coarse, grid[0])
            matched = np.isfinite(coarse).astype(np.float32)
            found = refine(ours, right, fill(np.nan_to_num(coarse) * scale, matched > 0), 2)
            self._usual = float(found[1].mean())
        disparity, likeness = found
        self._last = cv2.merge([disparity, matched])
        glare = from_the_left(resize(right, *grid), disparity / scale) > STEREO.glare_levels
        usable = (matched > 0.5) & ~unmatchable(resize(left, *grid)) & ~glare
        return Matched(disparity, likeness.clip(0, 1) * usable)


def matching_size(shape: tuple[int, ...]) -> tuple[int, int]:
    """Return the width and height of the grid on which eyes of this shape are matched."""
    return size_within(shape, max(STEREO.matching_side_px, max(shape[:2]) // 2))


def search(left: Grey, right: Grey, is_swapped: bool = False, span: tuple[int, int] | None = None) -> Plane:
    """Return the disparity, and NaN where the eyes do not agree on it. Its `span` is found first, if none is given."""
    if is_swapped:
        return -search(cv2.flip(left, 1), cv2.flip(right, 1), span=span)[:, ::-1]
    if not span:
        size, width = size_within(left.shape, STEREO.range_side_px), left.shape[1]
        coarse = _both_ways(reduced(left, *size), reduced(right, *size), -size[0] // 4, size[0] // 3)
        span = _span_of(coarse * width / size[0], width)
    return _both_ways(left, right, *span) if span else np.full(left.shape, np.nan, np.float32)


def _span_of(disparity: Plane, width: int) -> tuple[int, int] | None:
    if len(known := disparity[np.isfinite(disparity)]) < _LEAST_MATCHES:
        return None
    low, high = np.percentile(known[:: len(known) // 5000 + 1], [0.5, 99.5])
    margin = 0.15 * (high - low) + width / 100
    return int(low - margin), int(high + margin) + 1


def _both_ways(left: Grey, right: Grey, least: int, most: int) -> Plane:
    forward = _semi_global(left, right, least, most)
    back = cv2.flip(_semi_global(cv2.flip(right, 1), cv2.flip(left, 1), least, most), 1)
    there = np.rint(np.arange(left.shape[1]) - np.nan_to_num(forward)).astype(int)
    slip = np.abs(forward - np.take_along_axis(back, there.clip(0, left.shape[1] - 1), 1))
    return np.where((slip <= STEREO.round_trip_px) & (there >= 0) & (there < left.shape[1]), forward, np.nan)


def _semi_global(left: Grey, right: Grey, least: int, most: int) -> Plane:
    count, width = 16 * ((most - least) // 16 + 1), left.shape[1]
    # OpenCV leaves out every column in which some disparity would fall off the image.
    before, after = max(least + count, 0) + _BLOCK, max(-least, 0) + _BLOCK
    padded = [cv2.copyMakeBorder(eye, 0, 0, before, after, cv2.BORDER_REPLICATE) for eye in (left, right)]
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


def refine(left: Grey, right: Grey, disparity: Plane, rounds: int) -> tuple[Plane, Plane]:
    """Return the disparity after rounds of a Lucas-Kanade step, and the eyes' likeness before the last, up to 1.

    Both lie on the grid of `disparity`, which may be coarser than the images, and is in the images' pixels. A step
    is pooled further where the pattern is weak, but across no edge. The likeness falls to 0 where there is no pattern.
    """
    ours, theirs = _detail(left), _detail(right)
    slope = cv2.Sobel(ours, cv2.CV_32F, 1, 0, scale=1 / 8)

    def on_grid(values: Plane) -> Plane:
        return resize(values, *disparity.shape[::-1])

    strength, power = on_grid(slope * slope), cv2.blur(on_grid(ours * ours), _JUDGED_OVER) + np.float32(0.3)
    for _ in range(rounds):
        disparity = cv2.medianBlur(disparity, 5)
        steps = (np.square(np.diff(disparity, axis=axis) / np.float32(STEREO.step_px)) for axis in (1, 0))
        links = [1 / (1 + step * step) for step in steps]
        seen = from_the_left(theirs, resize(disparity, *left.shape[::-1]))
        miss = seen - ours
        unlike = cv2.blur(on_grid(miss * miss), _JUDGED_OVER)
        weight, pull = 1 / (unlike + np.float32(0.5)), on_grid(slope * miss).clip(-2 * strength, 2 * strength)
        sums = np.stack([(strength * disparity + pull) * weight, strength * weight])
        near = diffused(sums, *(each * np.float32(STEREO.pooled_samples**2 / 4) for each in links))
        total, share = near + 0.15 * diffused(near, *(each * np.float32(STEREO.wide_samples**2 / 4) for each in links))
        disparity = (total + np.float32(1e-4) * disparity) / (share + np.float32(1e-4))
    return disparity, 1 - (unlike + np.float32(0.3)) / (power + cv2.blur(on_grid(seen * seen), _JUDGED_OVER))


def _detail(grey: Grey) -> Plane:
    """Return the fine pattern, capped so that glare does not outweigh the tissue's."""
    values = grey.astype(np.float32)
    return (cv2.GaussianBlur(values, (3, 3), 0) - cv2.blur(values, (9, 9))).clip(-6, 6)


def from_the_left(right: np.ndarray, disparity: Plane) -> np.ndarray:
    """Return the right eye's image, moved onto the left's pixels."""
    return warp(right, cv2.merge([-disparity, np.zeros_like(disparity)]))


def unmatchable(image: RgbImage) -> Bool[np.ndarray, "row col"]:
    """Return where there is glare or black."""
    red, green, blue = cv2.split(image)
    glare = grow_mask(cv2.min(cv2.min(red, green), blue) > STEREO.glare_levels, max(image.shape) / 400)
    return glare | (cv2.blur(cv2.max(cv2.max(red, green), blue), (_BLOCK, _BLOCK)) < STEREO.black_levels)
