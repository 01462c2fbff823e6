"""Matches between the stored eyes, and from one moment to the next. They assume no calibration."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float, Float32, UInt8

from endo4d.data.images import Eyes
from endo4d.data.rig.options import RigCheckOptions
from endo4d.imaging.optical_flow import Flow, optical_flow
from endo4d.imaging.sampling import pixel_grid, reduced, rescaled, size_within, warp

Grey = UInt8[np.ndarray, "row col"]
StereoPixels = Float[np.ndarray, "eye row col 2"]
"""A grid of points in the first eye and in the second, in stored pixels; NaN where there is no match."""


@dataclass(frozen=True, eq=False)
class Moment:
    """The matches between the eyes in one frame."""

    frame: int
    pixels: StereoPixels
    brightness: Float[np.ndarray, "row col"]
    """The logarithm of the first eye's grey level at each point."""


@dataclass(frozen=True, eq=False)
class Motion:
    """The tissue of one moment's grid, found again in both eyes of a later frame."""

    start: Moment
    frame: int
    pixels: StereoPixels


class EyeMatcher:
    """Takes stereo frames in order, and gathers their matches."""

    def __init__(self, options: RigCheckOptions) -> None:
        self._options = options
        self._recent: list[tuple[Moment, Grey]] = []
        self.moments: list[Moment] = []
        self.motions: list[Motion] = []

    def add(self, frame: int, eyes: Eyes) -> None:
        """Match the eyes, and follow the last two moments' tissue into them."""
        size, options = (eyes[0].shape[1], eyes[0].shape[0]), self._options
        small = size_within(eyes[0].shape, options.side_px)
        colors = [reduced(eye, *small) for eye in eyes]
        left, right = (_without_lighting(color) for color in colors)
        across = _verified_flow(left, right, options)
        on_grid = (slice(options.grid_px // 2, None, options.grid_px),) * 2

        def in_both_eyes(flow: Flow | None) -> StereoPixels:
            first = pixel_grid(*small) + (0 if flow is None else flow)
            second = first + (across if flow is None else warp(across, np.nan_to_num(flow)))
            return rescaled(np.stack([first[on_grid], second[on_grid]]), small, size).astype(np.float64)

        light = cv2.blur(colors[0].max(2), (options.grid_px,) * 2)[on_grid]
        moment = Moment(frame, in_both_eyes(None), np.log(light + 1.0))
        if count_matches(moment.pixels) < options.min_matches:
            return
        for before, image in self._recent:
            pixels = in_both_eyes(_verified_flow(image, left, options))
            if count_matches(pixels + before.pixels) >= options.min_matches:
                self.motions.append(Motion(before, frame, pixels))
        self.moments.append(moment)
        self._recent = [*self._recent[-1:], (moment, left)]

    def keep_last(self, count: int) -> None:
        """Forget the moments before the last `count`, and the motions that start in them."""
        self.moments = self.moments[-count:]
        self.motions = [motion for motion in self.motions if motion.start in self.moments]


def match_eyes(frames: Iterable[tuple[int, Eyes]], options: RigCheckOptions) -> EyeMatcher:
    """Return a matcher that has seen these frames, each given with its position in the source."""
    matcher = EyeMatcher(options)
    for frame, eyes in frames:
        matcher.add(frame, eyes)
    return matcher


def count_matches(pixels: StereoPixels) -> int:
    """Return how many of the points were found in both eyes."""
    return int(np.isfinite(pixels).all((0, 3)).sum())


def _without_lighting(color: UInt8[np.ndarray, "row col 3"]) -> Grey:
    """Keep the pattern, and drop exposure, vignetting and most of the weight of glare, which differ between eyes."""
    logs = np.log(color[..., 1].astype(np.float32) + 12)
    return cv2.convertScaleAbs(np.tanh(4 * (logs - cv2.blur(logs, (25, 25)))), alpha=127, beta=128)


def _verified_flow(source: Grey, target: Grey, options: RigCheckOptions) -> Flow:
    """Return the flow where it leads back again and the patches are alike, and NaN elsewhere."""
    shift = _overall_shift(source, target)
    target = cv2.warpAffine(target, np.column_stack([np.eye(2), -shift]), source.shape[::-1], borderValue=(128,))
    ahead = optical_flow(source, target, "quick")
    round_trip = np.linalg.norm(ahead + warp(optical_flow(target, source, "quick"), ahead), axis=2)
    ours, theirs = _detail(source), warp(_detail(target), ahead, border=0)
    both, first, second = (cv2.blur(a * b, (13, 13)) for a, b in ((ours, theirs), (ours, ours), (theirs, theirs)))
    correlation = both / np.sqrt((first + 2) * (second + 2))
    sound = (round_trip < options.max_round_trip_px) & (correlation > options.min_correlation)
    return np.where(sound[..., None], ahead + shift, np.float32(np.nan))


def _overall_shift(source: Grey, target: Grey) -> Float32[np.ndarray, "2"]:
    """Return the whole pixels by which the middle of the view moves, which may be further than flow can reach."""
    ours, theirs = (cv2.pyrDown(cv2.pyrDown(image)) for image in (source, target))
    top, left = len(ours) // 4, ours.shape[1] // 3
    middle = ours[top : len(ours) - top, left : ours.shape[1] - left]
    place = cv2.minMaxLoc(cv2.matchTemplate(theirs, middle, cv2.TM_CCOEFF_NORMED))[3]
    return 4 * np.subtract(place, (left, top), dtype=np.float32)


def _detail(grey: Grey) -> Float32[np.ndarray, "row col"]:
    values = grey.astype(np.float32)
    return cv2.blur(values, (3, 3)) - cv2.blur(values, (9, 9))
