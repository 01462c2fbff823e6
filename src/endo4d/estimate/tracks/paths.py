"""The tracks of a whole clip in its frames' pixels, smoothed with hindsight."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float32

from endo4d.estimate.tracks.anchor import FrameTracks
from endo4d.estimate.tracks.anchored import LOST_PIXELS
from endo4d.estimate.tracks.covers import find_covers
from endo4d.estimate.tracks.drift import DRIFT

PerTrack = Float32[np.ndarray, "frame track"]


@dataclass(frozen=True, eq=False)
class Paths:
    """Each part is described in `FrameTracks`."""

    pixels: Float32[np.ndarray, "frame track 2"]
    variance: PerTrack
    trust: PerTrack
    drift: PerTrack
    seen: Bool[np.ndarray, "frame track"]
    covered: Bool[np.ndarray, "frame track"]
    at_edge: Bool[np.ndarray, "frame track"]
    at_break: Bool[np.ndarray, "frame track"]
    births: np.ndarray
    """The index of each track's first frame."""
    covers: Bool[np.ndarray, "frame row col"] | None
    """Where something unmasked passed over the tissue. The tracks are then better made again, with that masked."""


def smooth_paths(frames: list[FrameTracks], tissue: Bool[np.ndarray, "frame row col"]) -> Paths:
    """A Rauch-Tung-Striebel pass: what a key frame corrects on finding a track again is spread over the time before."""
    shape = len(frames), len(frames[-1].pixels)
    pixels = np.full((*shape, 2), -1e3, np.float32)
    seen, covered, at_edge, at_break = np.zeros((4, *shape), bool)
    variance, trust, drift = np.zeros((3, *shape), np.float32)
    for index in reversed(range(len(frames))):
        now, born = frames[index], len(frames[index].pixels)
        pixels[index, :born], variance[index, :born], trust[index, :born] = now.pixels, now.variance, now.trust
        drift[index, :born], covered[index, :born] = now.drift, now.covered
        at_edge[index, :born], at_break[index, :born] = now.at_edge, now.at_break
        if index + 1 < len(frames):
            later = frames[index + 1]
            expected = later.predicted_variance[:born]
            gain = (1 - now.trust) * now.variance / expected
            pixels[index, :born] += gain[:, None] * (pixels[index + 1, :born] - later.predicted[:born])
            variance[index, :born] += gain**2 * (variance[index + 1, :born] - expected)
            # A track that is confirmed a little later cannot have drifted far by now.
            step = np.linalg.norm(later.pixels[:born] - now.pixels, axis=1)
            bound = np.where(later.visible[:born], drift[index + 1, :born] + DRIFT.share * step, np.inf)
            drift[index, :born] = np.minimum(now.drift, bound)
        seen[index, :born] = now.visible & (variance[index, :born] < LOST_PIXELS**2)
    births = np.searchsorted([len(each.pixels) for each in frames], np.arange(shape[1]), "right")
    return Paths(
        pixels, variance.clip(1e-4), trust, drift, seen, covered, at_edge, at_break, births, find_covers(frames, tissue)
    )
