"""Frames that show one image twice, as a recorder faster than its camera makes them."""

import hashlib
from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8
from scipy.ndimage import convolve1d, rank_filter

from endo4d.data.clip import DecodedClip
from endo4d.imaging.sampling import resize, size_within

_SIDE = 80  # blocks along the longer side, which average away a codec's noise
_ALONE, _IN_A_SERIES = 1.0, 8.0  # the most grey levels that a repeat changes by; a codec's noise can be large
_OF_USUAL, _OF_ADJACENT = 0.12, 0.55  # its share of a real step nearby, and of the steps on either side


def without_repeats(
    clip: DecodedClip, held_out: Bool[np.ndarray, " frame"]
) -> tuple[DecodedClip, Bool[np.ndarray, " frame"]]:
    """The clip with each repeat at its original's time, and the frames that may train: no repeat, no held-out twin."""
    repeats = np.append(False, _repeats_the_last(clip.color, held_out))
    original = np.flatnonzero(~repeats)[np.cumsum(~repeats) - 1]
    digests = np.array([hashlib.sha1(np.ascontiguousarray(frame).data).hexdigest() for frame in clip.color])
    twins = (np.isin(original, original[held_out]) | np.isin(digests, digests[held_out])) & ~held_out
    if repeats.any() or twins.any():
        note = f"{(repeats | twins).sum()} frames repeat another, such as {clip.frames[repeats | twins][0]}"
        clip = clip.noting(f"{note}; each image trains once, and not at all if it is held out")
    return replace(clip, clock=clip.times[original]) if repeats.any() else clip, ~(repeats | twins | held_out)


def _repeats_the_last(
    color: UInt8[np.ndarray, "frame row col 3"], held_out: Bool[np.ndarray, " frame"]
) -> Bool[np.ndarray, " frame-1"]:
    exact = np.array([np.array_equal(before, after) for before, after in pairwise(color)], bool)
    if len(color) < 3:
        return exact
    # A held-out frame that is no twin must not sway the verdict on its neighbours.
    changes, trusted = _changes(color), ~(held_out[1:] | held_out[:-1])
    tiny = changes < _OF_USUAL * rank_filter(changes * trusted, -2, 9, mode="constant")
    others = np.pad(np.where(trusted, changes, np.nan), 3, constant_values=np.nan)
    adjacent, further = np.fmin(others[2:-4], others[4:-2]), np.fmin(others[:-6], others[6:])
    dips = changes < _OF_ADJACENT * np.where(np.isnan(adjacent), further, adjacent)

    def among(steps: np.ndarray) -> np.ndarray:
        return convolve1d(steps.astype(int), np.ones(31, int), mode="constant")

    def series(steps: np.ndarray, least: float) -> np.ndarray:
        return steps & (among(steps & trusted) >= np.maximum(least * among(trusted), 2)) & (changes < _IN_A_SERIES)

    return exact | (tiny & (changes < _ALONE)) | series(tiny, 0.1) | series(dips | tiny, 0.3)


def _changes(color: UInt8[np.ndarray, "frame row col 3"]) -> Float[np.ndarray, " frame-1"]:
    """Where each step changes most, since a tool may move alone."""
    size = size_within(color.shape[1:], _SIDE)
    small = np.stack([resize(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY).astype(np.float32), *size) for frame in color])
    return np.array([cv2.blur(step, (4, 4)).max() for step in np.abs(np.diff(small, axis=0))])
