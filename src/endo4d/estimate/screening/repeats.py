"""Frames that show one image twice, as a recorder faster than its camera makes them."""

import hashlib
from dataclasses import dataclass, replace
from itertools import pairwise

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8
from scipy.ndimage import convolve1d, rank_filter

from endo4d.data.clip import DecodedClip
from endo4d.estimate.screening.padding import estimate_exposure_times
from endo4d.imaging.sampling import resize, size_within

StepFlags = Bool[np.ndarray, " step"]
StepSizes = Float[np.ndarray, " step"]
"""Both have one value for each frame but the first, of the step to it from the frame before."""


@dataclass(frozen=True)
class RepeatOptions:
    side_blocks: int = 80
    """Along the longer side. Blocks average away a codec's noise."""
    shading_blocks: float = 3.0
    """Changes that are broader than this, as a standard deviation, are the light's and not motion."""
    min_flicker: float = 0.01
    min_flicker_over_motion: float = 2.0
    """The light has changed if the broad change is above this share of the brightness, and so many times the fine."""
    motion_share_in_flicker: float = 0.3
    """Of the fine change in such a step. Clipped highlights and the codec cause the rest."""
    max_lone_change: float = 1.0
    max_series_change: float = 8.0
    """In grey levels, for a repeat by itself and for one among many. A codec's noise can be large."""
    max_share_of_usual: float = 0.12
    """A step below this share of a real one nearby is tiny."""
    max_share_of_adjacent: float = 0.55
    """A step below this share of those on both sides is a dip."""
    max_cycle_frames: int = 15
    """Dips that come round regularly, up to so far apart, are padding even if they are few."""
    min_abruptness: float = 0.75
    """The motion beside padding, over that a step further off. Where a beat turns round, it is 0.5 to 0.7."""


_DARK = 10  # grey levels, added before a ratio is taken so that noise in the dark does not count most


def without_repeats(
    clip: DecodedClip, held_out: Bool[np.ndarray, " frame"], options: RepeatOptions = RepeatOptions()
) -> tuple[DecodedClip, Bool[np.ndarray, " frame"]]:
    """The clip with each repeat at its original's time, and the frames that may train: no repeat, no held-out twin."""
    steps, is_padded = _find_repeats(clip.color, held_out, options)
    repeats = np.append(False, steps)
    original = np.flatnonzero(~repeats)[np.cumsum(~repeats) - 1]
    digests = np.array([hashlib.sha1(np.ascontiguousarray(frame).data).hexdigest() for frame in clip.color])
    twins = (np.isin(original, original[held_out]) | np.isin(digests, digests[held_out])) & ~held_out
    if repeats.any() or twins.any():
        note = f"{(repeats | twins).sum()} frames repeat another, such as {clip.frames[repeats | twins][0]}"
        clip = clip.noting(f"{note}; each image trains once, and not at all if it is held out")
    if repeats.any():
        clip = _retime(clip, repeats) if is_padded else replace(clip, clock=clip.times[original])
    return clip, ~(repeats | twins | held_out)


def _retime(clip: DecodedClip, repeats: Bool[np.ndarray, " frame"]) -> DecodedClip:
    """Put each image at the time of its exposure. Seconds keep rising, so a repeat's lie between its neighbours'."""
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
    # A held-out frame that is no twin must not sway the verdict on its neighbours.
    (changes, motions), trusted = _measure_steps(color, options), ~(held_out[1:] | held_out[:-1])
    tiny = changes < options.max_share_of_usual * rank_filter(motions * trusted, -2, 9, mode="constant")
    others = np.pad(np.where(trusted, motions, np.nan), 3, constant_values=np.nan)
    adjacent, further = np.fmin(others[2:-4], others[4:-2]), np.fmin(others[:-6], others[6:])
    dips = changes < options.max_share_of_adjacent * np.where(np.isnan(adjacent), further, adjacent)
    is_faint = changes < options.max_series_change

    def among(steps: StepFlags) -> np.ndarray:
        return convolve1d(steps.astype(int), np.ones(31, int), mode="constant")

    def series(steps: StepFlags, least: float) -> StepFlags:
        return steps & (among(steps & trusted) >= np.maximum(least * among(trusted), 2)) & is_faint

    # Where tissue slows down to turn round, steps are tiny too, but hardly less than the ones next to them.
    real, after = np.pad(motions[~tiny], 1), np.cumsum(~tiny) + 1
    is_sudden = changes < options.max_share_of_usual * np.maximum(real[after - 1], real[after])
    lone = tiny & (is_sudden | dips) & (changes < options.max_lone_change)
    repeats = exact | lone | series(tiny, 0.1) | series(dips | tiny, 0.3)
    padding = repeats | _find_regular((repeats | dips) & is_faint, changes, options.max_cycle_frames)
    is_padded = _abruptness(others[3:-3], padding) > options.min_abruptness
    return padding if is_padded else repeats, is_padded


def _find_regular(steps: StepFlags, changes: StepSizes, max_cycle: int) -> StepFlags:
    """Find four steps at equal distances, of which three are among `steps` and the fourth changes no more.

    That one is hidden because the tissue stands nearly still around it.
    """
    regular = np.zeros(len(steps), bool)
    for cycle in range(3, max_cycle + 1):
        combs = np.arange(len(steps) - 3 * cycle)[:, None] + cycle * np.arange(4)
        hits, sizes = steps[combs], changes[combs]
        regular[combs[(hits.sum(1) >= 3) & (sizes.max(1) <= (sizes * hits).max(1))]] = True
    return regular


def _abruptness(motions: StepSizes, repeats: StepFlags) -> float:
    """Compare the motion on both sides of the repeats with that a step further off. Unknown motion is NaN."""
    real, after = np.pad(motions[~repeats], 2, constant_values=np.nan), np.cumsum(~repeats)[repeats] + 2
    ratios = (real[after - 1] + real[after]) / (real[after - 2] + real[after + 1] + 1e-9)
    return float(np.nanmedian(ratios)) if np.isfinite(ratios).any() else 0.0


def _measure_steps(color: UInt8[np.ndarray, "frame row col 3"], options: RepeatOptions) -> tuple[StepSizes, StepSizes]:
    """Return each step's change in grey levels, and how much of that is surely motion and not flicker.

    Both are taken where they are largest, since a tool may move alone.
    """
    size = size_within(color.shape[1:], options.side_blocks)
    small = [resize(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY).astype(np.float32), *size) for frame in color]
    changes, motions = np.empty((2, len(color) - 1))
    for step, (before, after) in enumerate(pairwise(small)):
        changes[step] = motions[step] = cv2.blur(np.abs(after - before), (4, 4)).max()
        gain = np.log((after + _DARK) / (before + _DARK))
        broad = cv2.GaussianBlur(gain, (0, 0), options.shading_blocks)
        fine = np.abs(gain - broad)
        if np.abs(broad).mean() > max(options.min_flicker, options.min_flicker_over_motion * fine.mean()):
            motions[step] = options.motion_share_in_flicker * cv2.blur(fine * np.minimum(before, after), (4, 4)).max()
    return changes, motions
