"""Matches points between the stored eyes, and from one sampled frame to the next, by optical flow.

No calibration is assumed, so that `evidence.py` can test any on the same matches.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float, Float32, UInt8

from endo4d.data.images import Eyes
from endo4d.data.rig.options import RigCheckOptions
from endo4d.imaging.optical_flow import Flow, compute_optical_flow
from endo4d.imaging.points import rescale_pixels
from endo4d.imaging.sampling import downsample, limit_size, pixel_grid, warp

Grey = UInt8[np.ndarray, "row col"]
StereoPixels = Float[np.ndarray, "eye row col 2"]
"""A grid of points in the first eye and in the second, in stored pixels; NaN where there is no match."""


@dataclass(frozen=True, eq=False)
class StereoSample:
    """The matches between the eyes in one sampled frame."""

    frame: int
    """The frame's position in the source."""
    pixels: StereoPixels
    brightness: Float[np.ndarray, "row col"]
    """The logarithm of the first eye's grey level at each point."""


@dataclass(frozen=True, eq=False)
class TrackedSample:
    """The grid points of the sample `start`, found again in both eyes of the later `frame`."""

    start: StereoSample
    frame: int
    pixels: StereoPixels


class EyeMatcher:
    """Takes stereo frames in order, and collects their matches in `samples` and their motion in `tracked`."""

    def __init__(self, options: RigCheckOptions) -> None:
        self._options = options
        self._recent: list[tuple[StereoSample, Grey]] = []
        self.samples: list[StereoSample] = []
        self.tracked: list[TrackedSample] = []

    def add(self, frame: int, eyes: Eyes) -> None:
        """Match a frame's eyes, and track the last two samples' points into it. Too few matches add nothing."""
        size, options = (eyes[0].shape[1], eyes[0].shape[0]), self._options
        small = limit_size(eyes[0].shape, options.matching.side_px)
        colors = [downsample(eye, *small) for eye in eyes]
        left, right = (_normalise_lighting(color) for color in colors)
        stereo_flow = _compute_verified_flow(left, right, options)
        on_grid = (slice(options.matching.grid_spacing_px // 2, None, options.matching.grid_spacing_px),) * 2

        def locate_in_both_eyes(flow: Flow | None) -> StereoPixels:
            first = pixel_grid(*small) + (0 if flow is None else flow)
            second = first + (stereo_flow if flow is None else warp(stereo_flow, np.nan_to_num(flow)))
            return rescale_pixels(np.stack([first[on_grid], second[on_grid]]), small, size).astype(np.float64)

        light = cv2.blur(colors[0].max(2), (options.matching.grid_spacing_px,) * 2)[on_grid]
        sample = StereoSample(frame, locate_in_both_eyes(None), np.log(light + 1.0))
        if count_matches(sample.pixels) < options.matching.min_matches:
            return
        for before, image in self._recent:
            pixels = locate_in_both_eyes(_compute_verified_flow(image, left, options))
            if count_matches(pixels + before.pixels) >= options.matching.min_matches:
                self.tracked.append(TrackedSample(before, frame, pixels))
        self.samples.append(sample)
        self._recent = [*self._recent[-1:], (sample, left)]

    def keep_last(self, count: int) -> None:
        """Forget the samples before the last `count`, and the points that were tracked from them."""
        self.samples = self.samples[-count:]
        self.tracked = [track for track in self.tracked if track.start in self.samples]


def match_eyes(frames: Iterable[tuple[int, Eyes]], options: RigCheckOptions) -> EyeMatcher:
    """Return a matcher that has seen these frames, each given with its position in the source."""
    matcher = EyeMatcher(options)
    for frame, eyes in frames:
        matcher.add(frame, eyes)
    return matcher


def count_matches(pixels: StereoPixels) -> int:
    """Return how many of the points were found in both eyes."""
    return int(np.isfinite(pixels).all((0, 3)).sum())


def _normalise_lighting(color: UInt8[np.ndarray, "row col 3"]) -> Grey:
    """Keep the texture, and remove exposure, vignetting and most of the glare, which differ between the eyes."""
    logs = np.log(color[..., 1].astype(np.float32) + 12)
    return cv2.convertScaleAbs(np.tanh(4 * (logs - cv2.blur(logs, (25, 25)))), alpha=127, beta=128)


def _compute_verified_flow(source: Grey, target: Grey, options: RigCheckOptions) -> Flow:
    """Return the flow where it passes a forward-backward check and the patches correlate, and NaN elsewhere."""
    translation = _estimate_translation(source, target)
    target = cv2.warpAffine(target, np.column_stack([np.eye(2), -translation]), source.shape[::-1], borderValue=(128,))
    forward = compute_optical_flow(source, target, "quick")
    round_trip = np.linalg.norm(forward + warp(compute_optical_flow(target, source, "quick"), forward), axis=2)
    source_detail, target_detail = _band_pass(source), warp(_band_pass(target), forward, border=0)
    covariance, source_variance, target_variance = (
        cv2.blur(a * b, (13, 13))
        for a, b in ((source_detail, target_detail), (source_detail, source_detail), (target_detail, target_detail))
    )
    correlation = covariance / np.sqrt((source_variance + 2) * (target_variance + 2))
    is_valid = (round_trip < options.matching.max_round_trip_px) & (correlation > options.matching.min_correlation)
    return np.where(is_valid[..., None], forward + translation, np.float32(np.nan))


def _estimate_translation(source: Grey, target: Grey) -> Float32[np.ndarray, "2"]:
    """Return the view's translation in whole pixels, by ZNCC of its middle. It may exceed the range of flow."""
    small_source, small_target = (cv2.pyrDown(cv2.pyrDown(image)) for image in (source, target))
    top, left = len(small_source) // 4, small_source.shape[1] // 3
    middle = small_source[top : len(small_source) - top, left : small_source.shape[1] - left]
    best_position = cv2.minMaxLoc(cv2.matchTemplate(small_target, middle, cv2.TM_CCOEFF_NORMED))[3]
    return 4 * np.subtract(best_position, (left, top), dtype=np.float32)


def _band_pass(grey: Grey) -> Float32[np.ndarray, "row col"]:
    values = grey.astype(np.float32)
    return cv2.blur(values, (3, 3)) - cv2.blur(values, (9, 9))
