"""The right eye's video at the instants of the left eye's frames."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int

from endo4d.data.clip import is_held_out
from endo4d.data.pairing import IN_STEP, Times, find_nearest, frame_period, pair_by_time
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.optical_flow import optical_flow
from endo4d.imaging.sampling import resize, warp

Positions = Int[np.ndarray, " n"]


@dataclass(frozen=True)
class PairingOptions:
    max_bridged_frames: float = 2.5
    """Right frames that are further apart than so many left ones are too unlike to interpolate between."""
    probe_frames: int = 48
    """So many frames are compared to choose between two starts: about two heartbeats."""
    probe_side_px: int = 64
    """They are reduced to this, which averages away the noise that the eyes do not share."""
    min_correlation_gain: float = 0.1
    """The pictures overrule the stamps only if their motion correlates so much better."""


@dataclass(frozen=True, eq=False)
class StampedVideo:
    """All frames of a video, whichever were asked for."""

    seconds: Times
    """On the file's own clock, which need not start at 0."""
    read_at: Callable[[Positions], Iterator[tuple[RgbImage, ...]]]
    """Decodes the frames at rising positions."""
    holdout: int = 0


@dataclass(frozen=True, eq=False)
class Partners:
    """The right eye's frame for each of the left eye's."""

    nearest: Int[np.ndarray, " left"]
    towards: Int[np.ndarray, " left"]
    """The frame on the other side of the left one's instant, where the eyes run at different rates; else `nearest`."""
    share: Float[np.ndarray, " left"]
    """How far that instant lies from `nearest` to `towards`."""
    found: Bool[np.ndarray, " left"]
    """False where the right eye has no frame of that instant."""

    def read(self, right: StampedVideo, positions: Positions) -> Iterator[RgbImage]:
        """Yield the right image for each of the left eye's rising `positions`."""
        needed = np.union1d(self.nearest[positions], self.towards[positions])
        decoded, held = zip(needed.tolist(), right.read_at(needed), strict=True), dict[int, RgbImage]()
        for near, far, share in zip(
            *(each[positions] for each in (self.nearest, self.towards, self.share)), strict=True
        ):
            held = {position: image for position, image in held.items() if position >= near - 1}
            while near not in held or far not in held:
                position, (image, *_) = next(decoded)
                held[position] = image
            if near == far or held[near].shape != held[far].shape:
                yield held[near]
            else:
                yield warp(held[near], optical_flow(held[near], held[far], "quick") * np.float32(-share))


def find_partners(
    left: StampedVideo,
    right: StampedVideo,
    options: PairingOptions = PairingOptions(),
) -> tuple[Partners, str]:
    """Pair two videos by time. Also return a note, if their stamps could not be taken as they are."""
    ours, theirs = left.seconds, right.seconds
    period, offset = frame_period(ours, theirs), theirs[0] - ours[0]
    if len(ours) == len(theirs) and _is_even(ours) and _is_even(theirs) and abs(np.ptp(ours) - np.ptp(theirs)) > period:
        note = "it has as many frames as the left eye, but states another rate, so they are paired in their order"
        return _match(ours, ours, options), note
    by_stamps, by_starts = _match(ours, theirs, options), _match(ours, theirs - offset, options)
    if np.array_equal(by_stamps.nearest, by_starts.nearest):
        return by_stamps, ""
    # Either one recorder started late, or the two have clocks of their own. Only the pictures can tell.
    stamps_fit, starts_fit = (_correlate_motion(left, right, each, options) for each in (by_stamps, by_starts))
    if np.isnan(stamps_fit) or np.isnan(starts_fit):
        trusts_stamps = 2 * by_stamps.found.sum() >= by_starts.found.sum()
    else:
        trusts_stamps = starts_fit < stamps_fit + options.min_correlation_gain
    if trusts_stamps:
        return by_stamps, ""
    cause = f"its stamps start {offset:+.3f} s from the left eye's, which the pictures do not bear out"
    return by_starts, f"{cause}, so the two are taken to start together"


def _is_even(times: Times) -> bool:
    return bool((np.abs(np.diff(times) / frame_period(times) - 1) < IN_STEP).all())


def _ticks_steadily(times: Times) -> bool:
    """Whether nearly all steps are whole frames. If not, the stamps are times of arrival, and not of exposure."""
    steps = np.diff(times) / frame_period(times)
    return bool(len(steps) and np.percentile(np.abs(steps - steps.round()), 90) < IN_STEP)


def _match(left: Times, right: Times, options: PairingOptions) -> Partners:
    nearest, found, period = find_nearest(right, left), np.zeros(len(left), bool), frame_period(left)
    if _ticks_steadily(left) and _ticks_steadily(right):
        lag = left - right[nearest]
        towards = (nearest + np.sign(lag).astype(int)).clip(0, len(right) - 1)
        span, usual = np.abs(right[towards] - right[nearest]), frame_period(right)
        is_between = (span > 0) & (span < min(1.5 * usual, options.max_bridged_frames * period))
        is_level = np.abs(lag) < IN_STEP * period
        # A steady lag is left to the depth stage, which measures it in the pictures. One that varies must go now.
        lags = np.abs(lag[is_between | is_level])
        if len(lags) and np.ptp(lags) > IN_STEP * period:
            moves = is_between & ~is_level
            share = np.divide(np.abs(lag), span, out=np.zeros(len(left)), where=moves)
            return Partners(nearest, np.where(moves, towards, nearest), share, is_between | is_level)
    paired, partners = pair_by_time(left, right)
    nearest[paired], found[paired] = partners, True
    nearest = np.maximum.accumulate(nearest)
    return Partners(nearest, nearest, np.zeros(len(left)), found)


def _correlate_motion(left: StampedVideo, right: StampedVideo, partners: Partners, options: PairingOptions) -> float:
    """Correlate how much each eye changes from frame to frame. NaN if they share too few frames, or do not move."""
    ours = np.flatnonzero(partners.found)
    ours = ours[~is_held_out(ours, left.holdout)][: options.probe_frames]
    theirs, first = np.unique(partners.nearest[ours], return_index=True)
    if len(theirs) < options.probe_frames // 6:
        return np.nan

    def changes(video: StampedVideo, positions: Positions) -> list[float]:
        images = (eyes[0] for eyes in video.read_at(positions))
        size = options.probe_side_px, options.probe_side_px
        return [cv2.absdiff(*pair).mean() for pair in pairwise(resize(image, *size) for image in images)]

    both = np.array([changes(left, ours[first]), changes(right, theirs)])
    return float(np.corrcoef(both)[0, 1]) if both.std(1).all() else np.nan
