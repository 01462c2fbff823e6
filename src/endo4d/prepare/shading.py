"""A guess at depth from brightness, for clips that have none.

The light sits at the camera and falls off with the square of distance, so dim tissue is far. Dark or tilted tissue
is dim too: the guess gives a plausible shape, with no scale.
"""

from dataclasses import replace

import cv2
import numpy as np
from jaxtyping import Bool, Float32, UInt8
from scipy.ndimage import median_filter

from endo4d.clips.clip import Clip
from endo4d.prepare.flow import optical_flow
from endo4d.prepare.pixels import fill, resize

_GRID = 80  # samples along the longer side; finer changes of brightness are texture, not shape
_BLUR = 3.0
_SPOT = 11  # dark spots narrower than about half of this are pigment, not pits
_REACH = 0.6  # in log depth; tissue darker than this explains is more likely dark than far
_GAMMA = 2.2


def shading_depth(
    color: UInt8[np.ndarray, "row col 3"], tissue: Bool[np.ndarray, "row col"]
) -> Float32[np.ndarray, "row col"]:
    """With a median of about 1 on tissue."""
    height, width = tissue.shape
    size = [max(round(side * min(_GRID / max(height, width), 1)), 1) for side in (width, height)]
    # The brightest channel varies least with the kind of tissue. Highlights are bright in every channel.
    small = resize(color, *size).astype(np.float32) / 255
    usable = (resize(tissue.astype(np.float32), *size) > 0.99) & (small.min(2) < 0.85)
    if not usable.any():
        return np.ones(tissue.shape, np.float32)
    log_depth = -_GAMMA / 2 * np.log(np.maximum(small.max(2), 0.1))
    without_spots = median_filter(fill(log_depth, usable), _SPOT, mode="nearest")
    smooth = cv2.GaussianBlur(without_spots, (0, 0), _BLUR, borderType=cv2.BORDER_REPLICATE)
    return resize(np.exp(_REACH * np.tanh((smooth - np.median(smooth[usable])) / _REACH)), width, height)


def with_depth(clip: Clip) -> Clip:
    """The clip, with depth on some tissue: its own, or else the shading prior. Pass training frames only."""
    if clip.depth is not None and (clip.tissue & (clip.depth > 0)).any():
        if not clip.depth_is_prior:
            return clip
        depth = np.stack([_tamed(*frame) for frame in zip(clip.depth, clip.tissue, strict=True)])
    else:
        depth = np.stack([shading_depth(*frame) for frame in zip(clip.color, clip.tissue, strict=True)])
    clip = replace(clip, depth=depth, depth_is_prior=True, unit="relative")
    depth *= _scale_from_parallax(clip, depth)
    return clip


def _tamed(
    depth: Float32[np.ndarray, "row col"], tissue: Bool[np.ndarray, "row col"]
) -> Float32[np.ndarray, "row col"]:
    """A network's depth is known only up to an affine map of disparity: take the one with a usual range."""
    known = tissue & (depth > 0)
    if not known.any():
        return np.zeros_like(depth)
    disparity = np.divide(1, depth, out=np.zeros_like(depth), where=known)
    low, middle, high = np.percentile(disparity[known], [5, 50, 95])
    usual = 1 + 0.5 * (disparity - middle) / max(high - low, 1e-6 * middle)
    return np.where(known, 1 / usual.clip(0.25, 4), 0).astype(np.float32)


def _scale_from_parallax(clip: Clip, depth: Float32[np.ndarray, "frame row col"]) -> float:
    """The factor that puts a prior in the unit of the poses, as far as parallax tells it."""
    positions = clip.world_from_camera[:, :3, 3]
    travel, reach = np.linalg.norm(np.diff(positions, axis=0), axis=1), float(np.abs(positions).max())
    unknown = max(1.0, reach / 10)  # far from the origin, a scene of size 1 would be lost to float32
    pairs = [i for i in np.argsort(-travel, kind="stable")[:5] if travel[i] > 1e-6 * unknown and (depth[i] > 0).any()]
    if not pairs:
        return unknown
    scales = travel.max() * np.geomspace(2, 5000, 160)
    errors = np.zeros(len(scales))
    for i in pairs:
        usable = clip.tissue[i] & (depth[i] > 0)
        rows, columns = (axis[:: max(usable.sum() // 2000, 1)] for axis in usable.nonzero())
        pixels = np.stack([columns, rows], 1).astype(np.float64)
        landed = pixels + optical_flow(clip.color[i], clip.color[i + 1])[rows, columns]
        for k, scale in enumerate(scales if len(pixels) else ()):
            expected, _ = clip.camera(i + 1).project(clip.camera(i).unproject(pixels, depth[i, rows, columns] * scale))
            errors[k] += np.median(np.linalg.norm(expected - landed, axis=1))
    # The largest scale stands for no parallax at all, which is what a still camera's jittery poses show.
    return float(scales[errors.argmin()]) if errors.min() < 0.8 * errors[-1] else max(unknown, float(scales[-1]))
