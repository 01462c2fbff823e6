"""Finds, with hindsight, occluders that had no mask: tissue was lost beneath them and later redetected.

An occluder drags tracks along with its flow, until the tracker finds their tissue again and puts them back. This runs
after the tracker's forward pass, so that `fit` and `prepare` can mask the occluders and track the clip again.
"""

import cv2
import numpy as np
from jaxtyping import Bool

from endo4d.estimate.tracks.anchor import FrameTracks
from endo4d.estimate.tracks.options import TRACKING
from endo4d.imaging.blurring import gaussian_blur
from endo4d.imaging.points import is_on_mask, rescale_pixels, splat_points
from endo4d.imaging.sampling import grow_mask, limit_size


def find_occluders(
    frames: list[FrameTracks], tissue: Bool[np.ndarray, "frame row col"]
) -> Bool[np.ndarray, "frame row col"] | None:
    """Return a mask of the `tissue` that was occluded in each frame, or None if nothing kept dragging tracks away."""
    options = TRACKING.occluders
    if sum(tracks.redetected.any() for tracks in frames) < options.min_dragging_frames:
        return None
    size, grid = tissue.shape[:0:-1], limit_size(tissue.shape[1:], options.grid_side_px)
    confidence = np.zeros((len(frames), len(frames[-1].pixels)), np.float16)
    for index, tracks in enumerate(frames):
        confidence[index, : len(tracks.confidence)] = tracks.confidence
    if not (dragged := _find_dragging(frames, confidence > options.matched_confidence)):
        return None
    times = np.arange(len(frames), dtype=np.int32)[:, None]
    last_match = np.maximum.accumulate(
        np.where(confidence > options.matched_confidence, times, -len(frames) - options.max_occlusion_frames)
    )
    next_match = np.minimum.accumulate(
        np.where(confidence > options.matched_confidence, times, 2 * len(frames) + options.max_occlusion_frames)[::-1]
    )[::-1]
    was_occluded, occluders = (
        (confidence < options.lost_confidence) & (next_match - last_match <= options.max_occlusion_frames),
        np.zeros_like(tissue),
    )
    masks, matches_on_occluder = {}, np.zeros(confidence.shape[1])
    for index, tracks in enumerate(frames):
        if min(abs(index - other) for other in dragged) <= options.window_frames // 2:
            occluded_now = was_occluded[index, : len(tracks.confidence)]
            masks[index] = _find_dense_region(
                rescale_pixels(tracks.undragged[occluded_now], size, grid), grid, len(frames[0].pixels)
            )
            matches_on_occluder[: len(occluded_now)] += is_on_mask(
                masks[index], rescale_pixels(tracks.pixels, size, grid)
            ) & (tracks.confidence > options.matched_confidence)
    # The occluder gets keyframes of its own, whose tracks outline it where the tissue's cannot.
    is_on_occluder = matches_on_occluder > options.min_riding_fraction * np.maximum(
        (confidence > options.matched_confidence).sum(0), options.window_frames / 2
    )
    for index, mask in masks.items():
        tracks = frames[index]
        occluder_pixels = tracks.pixels[
            is_on_occluder[: len(tracks.confidence)] & (tracks.confidence > options.lost_confidence)
        ]
        mask = mask | _find_dense_region(rescale_pixels(occluder_pixels, size, grid), grid, len(frames[0].pixels))
        mask = (
            grow_mask(cv2.resize(mask.astype(np.float32), size) > 0.5, options.margin_fraction * max(size))
            & tissue[index]
        )
        occluders[index] = mask & (mask.sum() < options.max_masked_fraction * tissue[index].sum())
    return occluders if occluders.any() else None


def _find_dragging(frames: list[FrameTracks], matched: Bool[np.ndarray, "frame track"]) -> list[int]:
    """Return the frames of each episode in which many tracks are redetected that match well before and after.

    An episode needs several frames, since quick motion has that effect in one. Tracks must match well, since on a blank
    wall they jump about without ever matching for long.
    """
    options = TRACKING.occluders
    fractions = np.zeros(len(frames))
    for index, tracks in enumerate(frames[1:], 1):
        history = matched[:, np.flatnonzero(tracks.redetected)]
        is_reliable = (history[max(index - options.window_frames, 0) : index].sum(0) >= 3) & (
            history[index : index + options.window_frames].mean(0) >= 0.5
        )
        fractions[index] = (is_reliable & ~history[index - 1]).sum() / len(frames[0].pixels)
    candidates = np.flatnonzero(fractions > options.min_dragged_fraction)
    return [
        k
        for k in candidates.tolist()
        if (np.abs(candidates - k) <= options.window_frames // 2).sum() >= options.min_dragging_frames
    ]


def _find_dense_region(pixels: np.ndarray, grid: tuple[int, int], count: int) -> Bool[np.ndarray, "row col"]:
    """Return where these tracks lie at least half as densely as `count` tracks would over the whole grid."""
    density = gaussian_blur(splat_points(np.ones((len(pixels), 1)), np.ones(len(pixels)), pixels, grid)[1], 1.2)
    return density > 0.5 * count / (grid[0] * grid[1])
