"""Pairs a right eye's video with the left's by time, interpolating by optical flow where their rates differ.

`Images.beside` calls this for two videos that both have timestamps.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int

from endo4d.data.clip import is_held_out
from endo4d.data.decoding_options import DECODING
from endo4d.data.pairing import Times, estimate_frame_period, find_nearest, pair_by_time
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.optical_flow import compute_optical_flow
from endo4d.imaging.sampling import resize, warp

Positions = Int[np.ndarray, " n"]


@dataclass(frozen=True, eq=False)
class StampedVideo:
    """All the frames of a video with their timestamps, including those that `--frames` leaves out."""

    seconds: Times
    """Each frame's time on the file's own clock, which need not start at 0."""
    read_at: Callable[[Positions], Iterator[tuple[RgbImage, ...]]]
    """Decodes the frames at increasing positions."""
    holdout: int = 0
    """One frame in this many is held out, and takes no part in aligning the videos."""


@dataclass(frozen=True, eq=False)
class RightEyePairing:
    """For each frame of the left eye, the right eye's frames that show the same instant."""

    nearest: Int[np.ndarray, " left"]
    """The position of the right frame that is nearest in time."""
    second_nearest: Int[np.ndarray, " left"]
    """The right frame on the other side of the left one's instant, if the rates differ; or else `nearest`."""
    fraction: Float[np.ndarray, " left"]
    """How far that instant lies from `nearest` to `second_nearest`, as a fraction."""
    found: Bool[np.ndarray, " left"]
    """False where the right eye has no frame of that instant."""

    def read(self, right: StampedVideo, positions: Positions) -> Iterator[RgbImage]:
        """Yield the right image for each of the left eye's increasing `positions`."""
        needed = np.union1d(self.nearest[positions], self.second_nearest[positions])
        decoded, cache = zip(needed.tolist(), right.read_at(needed), strict=True), dict[int, RgbImage]()
        for near, far, fraction in zip(
            *(each[positions] for each in (self.nearest, self.second_nearest, self.fraction)), strict=True
        ):
            cache = {position: image for position, image in cache.items() if position >= near - 1}
            while near not in cache or far not in cache:
                position, (image, *_) = next(decoded)
                cache[position] = image
            if near == far or cache[near].shape != cache[far].shape:
                yield cache[near]
            else:
                yield warp(cache[near], compute_optical_flow(cache[near], cache[far], "quick") * np.float32(-fraction))


def pair_videos(left: StampedVideo, right: StampedVideo) -> tuple[RightEyePairing, str]:
    """Pair two videos by time. Also return a note for the user, if the timestamps could not be taken as they are."""
    left_times, right_times = left.seconds, right.seconds
    period, offset = estimate_frame_period(left_times, right_times), right_times[0] - left_times[0]
    if (
        len(left_times) == len(right_times)
        and _is_evenly_spaced(left_times)
        and _is_evenly_spaced(right_times)
        and abs(np.ptp(left_times) - np.ptp(right_times)) > period
    ):
        note = "it has as many frames as the left eye, but states another rate, so they are paired in their order"
        return _match_times(left_times, left_times), note
    by_stamps, by_starts = _match_times(left_times, right_times), _match_times(left_times, right_times - offset)
    if np.array_equal(by_stamps.nearest, by_starts.nearest):
        return by_stamps, ""
    # Either one recorder started late, or the two have clocks of their own. Only the pictures can tell.
    stamps_correlation, starts_correlation = (_correlate_motion(left, right, each) for each in (by_stamps, by_starts))
    if np.isnan(stamps_correlation) or np.isnan(starts_correlation):
        trusts_stamps = 2 * by_stamps.found.sum() >= by_starts.found.sum()
    else:
        trusts_stamps = starts_correlation < stamps_correlation + DECODING.video_pairing.min_correlation_gain
    if trusts_stamps:
        return by_stamps, ""
    cause = f"its stamps start {offset:+.3f} s from the left eye's, which the pictures do not bear out"
    return by_starts, f"{cause}, so the two are taken to start together"


def _is_evenly_spaced(times: Times) -> bool:
    return bool(
        (np.abs(np.diff(times) / estimate_frame_period(times) - 1) < DECODING.timestamps.tolerance_frames).all()
    )


def _has_exposure_times(times: Times) -> bool:
    """Return whether nearly all steps are whole frames. If not, the stamps are times of arrival, not of exposure."""
    steps = np.diff(times) / estimate_frame_period(times)
    return bool(len(steps) and np.percentile(np.abs(steps - steps.round()), 90) < DECODING.timestamps.tolerance_frames)


def _match_times(left: Times, right: Times) -> RightEyePairing:
    nearest, found, period = find_nearest(right, left), np.zeros(len(left), bool), estimate_frame_period(left)
    if _has_exposure_times(left) and _has_exposure_times(right):
        lag = left - right[nearest]
        second_nearest = (nearest + np.sign(lag).astype(int)).clip(0, len(right) - 1)
        span, right_period = np.abs(right[second_nearest] - right[nearest]), estimate_frame_period(right)
        is_between = (span > 0) & (
            span < min(1.5 * right_period, DECODING.video_pairing.max_interpolated_gap_frames * period)
        )
        is_simultaneous = np.abs(lag) < DECODING.timestamps.tolerance_frames * period
        # A constant lag is left to the depth stage, which measures it in the images. A varying one is removed here.
        lags = np.abs(lag[is_between | is_simultaneous])
        if len(lags) and np.ptp(lags) > DECODING.timestamps.tolerance_frames * period:
            is_interpolated = is_between & ~is_simultaneous
            fraction = np.divide(np.abs(lag), span, out=np.zeros(len(left)), where=is_interpolated)
            return RightEyePairing(
                nearest, np.where(is_interpolated, second_nearest, nearest), fraction, is_between | is_simultaneous
            )
    paired, partners = pair_by_time(left, right)
    nearest[paired], found[paired] = partners, True
    nearest = np.maximum.accumulate(nearest)
    return RightEyePairing(nearest, nearest, np.zeros(len(left)), found)


def _correlate_motion(left: StampedVideo, right: StampedVideo, pairing: RightEyePairing) -> float:
    """Correlate how much each eye changes from frame to frame. Return NaN if they share too few, or do not move."""
    options = DECODING.video_pairing
    left_positions = np.flatnonzero(pairing.found)
    left_positions = left_positions[~is_held_out(left_positions, left.holdout)][: options.probe_frames]
    right_positions, first = np.unique(pairing.nearest[left_positions], return_index=True)
    if len(right_positions) < options.probe_frames // 6:
        return np.nan

    def measure_changes(video: StampedVideo, positions: Positions) -> list[float]:
        images = (eyes[0] for eyes in video.read_at(positions))
        size = options.probe_side_px, options.probe_side_px
        return [cv2.absdiff(*pair).mean() for pair in pairwise(resize(image, *size) for image in images)]

    both = np.array([measure_changes(left, left_positions[first]), measure_changes(right, right_positions)])
    return float(np.corrcoef(both)[0, 1]) if both.std(1).all() else np.nan
