"""Detect frames that repeat the image before, such as the padding of a recorder that is faster than its camera.

This runs before the estimators, so that each image trains only once and a held-out image never does.
"""

import hashlib
from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8
from scipy.ndimage import convolve1d, rank_filter

from endo4d.data.clip import DecodedClip
from endo4d.estimate.screening.options import SCREENING, RepeatOptions
from endo4d.estimate.screening.padding import estimate_exposure_times
from endo4d.imaging.sampling import limit_size, resize

StepFlags = Bool[np.ndarray, " step"]
"""A flag for each step, which is the change from one frame to the next."""
StepSizes = Float[np.ndarray, " step"]
"""A size for each step, in grey levels."""


def exclude_repeats(
    clip: DecodedClip, held_out: Bool[np.ndarray, " frame"], options: RepeatOptions = SCREENING.repeats
) -> tuple[DecodedClip, Bool[np.ndarray, " frame"]]:
    """Return the clip with each repeat at its original's time, and the mask of frames that may train.

    A frame may not train if it is a repeat, is held out, or shows the same image as a held-out frame.
    """
    steps, is_padded = _find_repeats(clip.color, held_out, options)
    repeats = np.append(False, steps)
    original = np.flatnonzero(~repeats)[np.cumsum(~repeats) - 1]
    copies = np.isin(original, original[held_out]) & ~held_out
    if held_out.any():
        digests = np.array([hashlib.sha1(np.ascontiguousarray(frame).data).hexdigest() for frame in clip.color])
        copies |= np.isin(digests, digests[held_out]) & ~held_out
    if repeats.any() or copies.any():
        repeated = clip.frames[repeats | copies]
        note = f"an image is repeated in {len(repeated)} of the frames, such as {repeated[0]}"
        clip = clip.with_notes(f"{note}; each image trains once, and not at all if it is held out")
    if repeats.any():
        clip = _retime(clip, repeats) if is_padded else replace(clip, clock=clip.times[original])
    return clip, ~(repeats | copies | held_out)


def _retime(clip: DecodedClip, repeats: Bool[np.ndarray, " frame"]) -> DecodedClip:
    """Move each image to the time of its exposure. `seconds` must keep rising, so a repeat's are interpolated."""
    stored = clip.times[~repeats]
    exposed, seconds = estimate_exposure_times(stored), clip.seconds
    if not clip.is_part:  # windows must agree where they overlap, so only a whole clip keeps its first time
        exposed = exposed - exposed[0] + stored[0]
    if seconds is not None:
        moved = clip.times + np.interp(clip.times, stored, exposed - stored)
        seconds = seconds[0] + (moved - clip.times[0]) * np.ptp(seconds) / np.ptp(clip.times)
    return replace(clip, clock=exposed[np.cumsum(~repeats) - 1], seconds=seconds)


def _find_repeats(
    color: UInt8[np.ndarray, "frame row col 3"], held_out: Bool[np.ndarray, " frame"], options: RepeatOptions
) -> tuple[StepFlags, bool]:
    """Return the steps that repeat an image, and whether they interrupt the motion as padding does."""
    exact = np.array([np.array_equal(before, after) for before, after in pairwise(color)], bool)
    if len(color) < 3:
        return exact, False
    # A held-out frame must not sway the verdict on its neighbours, unless it is a copy of one.
    (changes, motions), trusted = _measure_steps(color, options), ~(held_out[1:] | held_out[:-1])
    # A tiny step is far below the real motion nearby. A dip is only well below the steps on both sides of it.
    tiny = changes < options.max_tiny_step_ratio * rank_filter(motions * trusted, -2, 9, mode="constant")
    others = np.pad(np.where(trusted, motions, np.nan), 3, constant_values=np.nan)
    adjacent, further = np.fmin(others[2:-4], others[4:-2]), np.fmin(others[:-6], others[6:])
    dips = changes < options.max_dip_ratio * np.where(np.isnan(adjacent), further, adjacent)
    is_faint = changes < options.max_series_change_levels

    def count_nearby(steps: StepFlags) -> np.ndarray:
        return convolve1d(steps.astype(int), np.ones(31, int), mode="constant")

    def find_series(steps: StepFlags, min_fraction: float) -> StepFlags:
        return steps & (count_nearby(steps & trusted) >= np.maximum(min_fraction * count_nearby(trusted), 2)) & is_faint

    # Where tissue slows down to reverse, steps are tiny too, but hardly smaller than the ones next to them.
    real, after = np.pad(motions[~tiny], 1), np.cumsum(~tiny) + 1
    is_sudden = changes < options.max_tiny_step_ratio * np.maximum(real[after - 1], real[after])
    lone = tiny & (is_sudden | dips) & (changes < options.max_lone_change_levels)
    repeats = exact | lone | find_series(tiny, 0.1) | find_series(dips | tiny, 0.3)
    padding = repeats | _find_regular((repeats | dips) & is_faint, changes, options.max_cycle_frames)
    is_padded = _measure_abruptness(others[3:-3], padding) > options.min_abruptness
    return padding if is_padded else repeats, is_padded


def _find_regular(steps: StepFlags, changes: StepSizes, max_cycle: int) -> StepFlags:
    """Flag each four evenly spaced steps of which three are among `steps`, and the fourth changes no more than they.

    The fourth is a repeat that went unnoticed because the tissue stands nearly still around it.
    """
    regular = np.zeros(len(steps), bool)
    for cycle in range(3, max_cycle + 1):
        combs = np.arange(len(steps) - 3 * cycle)[:, None] + cycle * np.arange(4)
        hits, sizes = steps[combs], changes[combs]
        regular[combs[(hits.sum(1) >= 3) & (sizes.max(1) <= (sizes * hits).max(1))]] = True
    return regular


def _measure_abruptness(motions: StepSizes, repeats: StepFlags) -> float:
    """Return the median ratio of the motion beside a repeat to that a step further off. NaN marks unknown motion."""
    real, after = np.pad(motions[~repeats], 2, constant_values=np.nan), np.cumsum(~repeats)[repeats] + 2
    ratios = (real[after - 1] + real[after]) / (real[after - 2] + real[after + 1] + 1e-9)
    return float(np.nanmedian(ratios)) if np.isfinite(ratios).any() else 0.0


def _measure_steps(color: UInt8[np.ndarray, "frame row col 3"], options: RepeatOptions) -> tuple[StepSizes, StepSizes]:
    """Return each step's change in grey levels, and how much of that is surely motion and not flicker.

    Both are taken where they are largest, since a tool may move alone.
    """
    size = limit_size(color.shape[1:], options.side_blocks)
    small = [resize(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY).astype(np.float32), *size) for frame in color]
    changes, motions = np.empty((2, len(color) - 1))
    for step, (before, after) in enumerate(pairwise(small)):
        changes[step] = motions[step] = cv2.blur(np.abs(after - before), (4, 4)).max()
        gain = np.log((after + options.dark_offset_levels) / (before + options.dark_offset_levels))
        broad = cv2.GaussianBlur(gain, (0, 0), options.shading_sigma_blocks)
        fine = np.abs(gain - broad)
        if np.abs(broad).mean() > max(options.min_flicker_fraction, options.min_flicker_over_motion * fine.mean()):
            motions[step] = (
                options.motion_fraction_in_flicker * cv2.blur(fine * np.minimum(before, after), (4, 4)).max()
            )
    return changes, motions
