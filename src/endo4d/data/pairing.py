"""Which images of two eyes belong together, by their timestamps. Bags and pairs of videos both pair so."""

import numpy as np
from jaxtyping import Float, Int

Times = Float[np.ndarray, " image"]
"""Rising, in seconds."""

IN_STEP = 0.1
"""Images that are less than this share of a frame apart count as exposed together."""
_STEADY = 0.5  # the length of the mean of unit vectors, above which the eyes keep one phase


def frame_period(*eyes: Times) -> float:
    """Return the usual time between images, of the fastest eye; 0.1 s if none has two."""
    return min((float(np.median(np.diff(times))) for times in eyes if len(times) > 1), default=0.1)


def find_nearest(among: Times, times: Times) -> Int[np.ndarray, " image"]:
    """Return, for each of `times`, the index of the nearest of `among`."""
    return (among[:-1] + np.diff(among) / 2).searchsorted(times)


def pair_by_time(left: Times, right: Times) -> tuple[Int[np.ndarray, " pair"], Int[np.ndarray, " pair"]]:
    """Return the indices of the images that are each other's nearest, and at most half a frame apart.

    A steady lag of less than a frame is taken off first. At about half a frame, rounding would otherwise choose
    now the image before and now the one after.
    """
    period = frame_period(left, right)
    phase = np.exp(2j * np.pi * (right[find_nearest(right, left)] - left) / period).mean()
    if abs(phase) > _STEADY:
        right = right - period * np.angle(phase) / (2 * np.pi)
    partners = find_nearest(right, left)
    is_mutual = find_nearest(left, right)[partners] == np.arange(len(left))
    kept = np.flatnonzero(is_mutual & (np.abs(right[partners] - left) <= period / 2))
    return kept, partners[kept]
