"""Smooths the forward pass's 2D tracks backwards in time, and gathers them into arrays for the whole clip."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float32

from endo4d.estimate.tracks.anchor import FrameTracks
from endo4d.estimate.tracks.occluders import find_occluders
from endo4d.estimate.tracks.options import TRACKING

PerTrack = Float32[np.ndarray, "frame track"]
"""One value for each frame and track."""


@dataclass(frozen=True, eq=False)
class PixelTracks:
    """The 2D tracks of a whole clip. Before its first frame, a track is unseen and far outside the image."""

    pixels: Float32[np.ndarray, "frame track 2"]
    variance: PerTrack
    """The variance of `pixels` along each axis, in pixels squared."""
    confidence: PerTrack
    """How much the track looks as it did in its keyframe, from 0 to 1."""
    drift: PerTrack
    """A further standard deviation, in pixels, from motion that no keyframe confirmed."""
    seen: Bool[np.ndarray, "frame track"]
    """Whether the track is visible, and its variance small enough to locate it."""
    covered: Bool[np.ndarray, "frame track"]
    """Whether another layer of tissue hides the track."""
    at_edge: Bool[np.ndarray, "frame track"]
    """Whether the track is near a depth edge."""
    at_break: Bool[np.ndarray, "frame track"]
    """Whether a tear or a depth edge separates the track from a neighbour."""
    births: np.ndarray
    """The index of each track's first frame."""
    occluders: Bool[np.ndarray, "frame row col"] | None
    """Where something unmasked passed over the tissue, if anywhere. It is then better to mask that and track again."""


def smooth_tracks(frames: list[FrameTracks], tissue: Bool[np.ndarray, "frame row col"]) -> PixelTracks:
    """Run a Rauch-Tung-Striebel smoother, which spreads each correction by a keyframe over the frames before it."""
    shape = len(frames), len(frames[-1].pixels)
    pixels = np.full((*shape, 2), -1e3, np.float32)
    seen, covered, at_edge, at_break = np.zeros((4, *shape), bool)
    variance, confidence, drift = (np.zeros(shape, np.float32) for _ in range(3))
    for index in reversed(range(len(frames))):
        now, count = frames[index], len(frames[index].pixels)
        pixels[index, :count], variance[index, :count], confidence[index, :count] = (
            now.pixels,
            now.variance,
            now.confidence,
        )
        drift[index, :count], covered[index, :count] = now.drift, now.covered
        at_edge[index, :count], at_break[index, :count] = now.at_edge, now.at_break
        if index + 1 < len(frames):
            later = frames[index + 1]
            predicted_variance = later.predicted_variance[:count]
            # The better a track matches its keyframe in this frame, the less later frames may move it.
            gain = (1 - now.confidence) * now.variance / predicted_variance
            pixels[index, :count] += gain[:, None] * (pixels[index + 1, :count] - later.predicted[:count])
            variance[index, :count] += gain**2 * (variance[index + 1, :count] - predicted_variance)
            # A track that is confirmed a little later cannot have drifted far by now.
            step = np.linalg.norm(later.pixels[:count] - now.pixels, axis=1)
            bound = np.where(
                later.visible[:count], drift[index + 1, :count] + TRACKING.drift.std_fraction * step, np.inf
            )
            drift[index, :count] = np.minimum(now.drift, bound)
        seen[index, :count] = now.visible & (variance[index, :count] < TRACKING.nodes.max_std_px**2)
    births = np.searchsorted([len(each.pixels) for each in frames], np.arange(shape[1]), "right")
    return PixelTracks(
        pixels,
        variance.clip(1e-4),
        confidence,
        drift,
        seen,
        covered,
        at_edge,
        at_break,
        births,
        find_occluders(frames, tissue),
    )
