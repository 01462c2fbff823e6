"""What passed over the tissue without a mask, known by hindsight: tissue was lost there, and later found again."""

import cv2
import numpy as np
from jaxtyping import Bool

from endo4d.estimate.tracks.anchor import FrameTracks
from endo4d.estimate.tracks.redetection import REDETECTION
from endo4d.estimate.tracks.texture import blurred
from endo4d.imaging.sampling import grow_mask, lands_on, rescaled, size_within, splat

_SIDE = 80
_LOST, _FOUND = 0.25, 0.75  # trust
_NEAR = 12  # frames


def find_covers(
    frames: list[FrameTracks], tissue: Bool[np.ndarray, "frame row col"]
) -> Bool[np.ndarray, "frame row col"] | None:
    """Return the parts of the `tissue` that were covered, or None if nothing kept dragging tracks away."""
    if sum(now.refound.any() for now in frames) < REDETECTION.min_dragging_frames:
        return None
    size, grid = tissue.shape[:0:-1], size_within(tissue.shape[1:], _SIDE)
    trust = np.zeros((len(frames), len(frames[-1].pixels)), np.float16)
    for index, now in enumerate(frames):
        trust[index, : len(now.trust)] = now.trust
    if not (dragged := _find_dragging(frames, trust > _FOUND)):
        return None
    times = np.arange(len(frames), dtype=np.int32)[:, None]
    last = np.maximum.accumulate(np.where(trust > _FOUND, times, -len(frames) - REDETECTION.max_cover_frames))
    following = np.minimum.accumulate(
        np.where(trust > _FOUND, times, 2 * len(frames) + REDETECTION.max_cover_frames)[::-1]
    )[::-1]
    was_covered, covers = (trust < _LOST) & (following - last <= REDETECTION.max_cover_frames), np.zeros_like(tissue)
    masks, on_covers = {}, np.zeros(trust.shape[1])
    for index, now in enumerate(frames):
        if min(abs(index - other) for other in dragged) <= _NEAR // 2:
            mine = was_covered[index, : len(now.trust)]
            masks[index] = _where_dense(rescaled(now.undragged[mine], size, grid), grid, len(frames[0].pixels))
            on_covers[: len(mine)] += lands_on(masks[index], rescaled(now.pixels, size, grid)) & (now.trust > _FOUND)
    # The cover gets key frames of its own, whose tracks outline it where the tissue's cannot.
    rides = on_covers > REDETECTION.min_riding_share * np.maximum((trust > _FOUND).sum(0), _NEAR / 2)
    for index, mask in masks.items():
        now = frames[index]
        riders = now.pixels[rides[: len(now.trust)] & (now.trust > _LOST)]
        mask = mask | _where_dense(rescaled(riders, size, grid), grid, len(frames[0].pixels))
        mask = (
            grow_mask(cv2.resize(mask.astype(np.float32), size) > 0.5, REDETECTION.cover_margin * max(size))
            & tissue[index]
        )
        covers[index] = mask & (mask.sum() < REDETECTION.max_masked_share * tissue[index].sum())
    return covers if covers.any() else None


def _find_dragging(frames: list[FrameTracks], matched: Bool[np.ndarray, "frame track"]) -> list[int]:
    """Return the frames of each spell in which many tracks are put back that match well before and after.

    Quick motion does that in a single frame, and on a blank wall tracks leap about without ever matching for long.
    """
    shares = np.zeros(len(frames))
    for index, now in enumerate(frames[1:], 1):
        own = matched[:, np.flatnonzero(now.refound)]
        was_sound = (own[max(index - _NEAR, 0) : index].sum(0) >= 3) & (own[index : index + _NEAR].mean(0) >= 0.5)
        shares[index] = (was_sound & ~own[index - 1]).sum() / len(frames[0].pixels)
    many = np.flatnonzero(shares > REDETECTION.min_dragged_share)
    return [k for k in many.tolist() if (np.abs(many - k) <= _NEAR // 2).sum() >= REDETECTION.min_dragging_frames]


def _where_dense(pixels: np.ndarray, grid: tuple[int, int], count: int) -> Bool[np.ndarray, "row col"]:
    """Return where these tracks lie half as densely as `count` of them would over the whole grid."""
    density = blurred(splat(np.ones((len(pixels), 1)), np.ones(len(pixels)), pixels, grid)[1], 1.2)
    return density > 0.5 * count / (grid[0] * grid[1])
