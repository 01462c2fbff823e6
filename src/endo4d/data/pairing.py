"""Pairs the images of two eyes by their timestamps, for ROS bags and for pairs of videos."""

import numpy as np
from jaxtyping import Float, Int

from endo4d.data.decoding_options import DECODING

Times = Float[np.ndarray, " image"]
"""Increasing timestamps, in seconds."""


def estimate_frame_period(*eyes: Times) -> float:
    """Return the median time between the fastest eye's images, or 0.1 s if no eye has two images."""
    return min((float(np.median(np.diff(times))) for times in eyes if len(times) > 1), default=0.1)


def find_nearest(candidates: Times, times: Times) -> Int[np.ndarray, " image"]:
    """Return, for each of `times`, the index of the nearest timestamp in `candidates`."""
    return (candidates[:-1] + np.diff(candidates) / 2).searchsorted(times)


def pair_by_time(left: Times, right: Times) -> tuple[Int[np.ndarray, " pair"], Int[np.ndarray, " pair"]]:
    """Return the left and right indices of the images that are mutually nearest, and at most half a frame apart.

    A constant lag of less than a frame, found as a circular mean, is subtracted first. At a lag of about half a frame,
    rounding would otherwise alternate between the image before and the one after.
    """
    period = estimate_frame_period(left, right)
    phase = np.exp(2j * np.pi * (right[find_nearest(right, left)] - left) / period).mean()
    if abs(phase) > DECODING.timestamps.min_phase_coherence:
        right = right - period * np.angle(phase) / (2 * np.pi)
    partners = find_nearest(right, left)
    is_mutual = find_nearest(left, right)[partners] == np.arange(len(left))
    kept = np.flatnonzero(is_mutual & (np.abs(right[partners] - left) <= period / 2))
    return kept, partners[kept]
