"""Align a monocular depth prior: from frame to frame, and with the unit of the camera poses.

A prior is guessed depth without a scale. The depth stage aligns it, and pose estimation corrects it once more with the
points of its bundle adjustment.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Float, Float32

from endo4d.data.clip import DecodedClip
from endo4d.estimate.depth.options import DEPTH
from endo4d.estimate.flow.protocol import FlowEstimator
from endo4d.estimate.poses.bundle import Bundle
from endo4d.geometry.camera import Camera
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.points import is_on_mask, sample_bilinear
from endo4d.imaging.sampling import limit_size, resize, warp

DepthMaps = Float32[np.ndarray, "frame row col"]


def align_disparities(clip: DecodedClip, disparities: DepthMaps, flow: FlowEstimator) -> DepthMaps:
    """Convert disparity maps that each have their own gain and offset into depth that is consistent over time.

    NaN marks unknown disparity. The depth has a median of about 1, and is 0 where it is unknown.
    """
    size, depths = limit_size(clip.tissue.shape[1:], DEPTH.alignment.side_px), np.zeros_like(disparities)
    last_index, last_map = 0, None
    for index, disparity in enumerate(disparities):
        known = clip.tissue[index] & np.isfinite(disparity)
        if not known.any():
            continue
        low, middle, high = np.percentile(disparity[known], [5, 50, 95])
        normalised = (
            1
            + DEPTH.alignment.nominal_disparity_range
            * (disparity - middle)
            / max(high - low, 1e-6 * abs(middle), 1e-12)
        ).astype(np.float32)
        small = resize(np.where(known, normalised, np.float32(np.nan)), *size)
        gain, offset = (
            (1, 0)
            if last_map is None
            else _match_quartiles(small, warp(last_map, flow.between(clip, index, last_index, size)))
        )
        last_index, last_map = index, small * gain + offset
        depths[index] = np.where(known, 1 / (normalised * gain + offset).clip(0.25, 4), 0)
    return depths


def _match_quartiles(current: Float32[np.ndarray, "r c"], previous: Float32[np.ndarray, "r c"]) -> tuple[float, float]:
    """Return the gain and offset that take `current` most of the way to the quartiles of `previous`."""
    if (both := np.isfinite(current + previous)).mean() < 0.05:
        return 1, 0
    (low, middle, high), (target_low, target_middle, target_high) = (
        np.percentile(values[both], [25, 50, 75]) for values in (current, previous)
    )
    gain = float(np.clip((target_high - target_low + 1e-6) / (high - low + 1e-6), 0.25, 4))
    return 1 + DEPTH.alignment.previous_frame_weight * (gain - 1), DEPTH.alignment.previous_frame_weight * float(
        target_middle - gain * middle
    )


def scale_prior_to_poses(clip: DecodedClip, flow: FlowEstimator) -> DecodedClip:
    """Scale the clip's prior to the unit of its poses: by its sparse points if there are enough, else by parallax."""
    assert clip.depth is not None
    factors = [_fit_scale_to_points(clip, index) for index in range(len(clip))] if clip.points is not None else []
    if not (found := [factor for factor in factors if factor is not None]):
        scale = np.float32(_estimate_scale_from_parallax(clip, clip.depth, flow))
        return clip if scale == 1 else replace(clip, depth=clip.depth * scale)
    median_factor, (height, width) = np.float32(np.median(found)), clip.depth.shape[1:]
    depth = [
        each * (median_factor if scale_map is None else resize(scale_map, width, height))
        for each, scale_map in zip(clip.depth, factors, strict=True)
    ]
    return replace(clip, depth=np.stack(depth))


def _fit_scale_to_points(clip: DecodedClip, index: int) -> Float32[np.ndarray, "cell cell"] | None:
    """Return a smooth scale map that fits the frame's prior to the sparse points in view; None if they are too few."""
    assert clip.depth is not None and clip.points is not None
    with np.errstate(all="ignore"):
        pixels, depth = clip.camera(index).project(clip.points)
    usable = is_on_mask(clip.tissue[index] & (clip.depth[index] > 0), pixels) & (depth > 0)
    if usable.sum() < DEPTH.alignment.min_points:
        return None
    log_ratios = np.log(depth[usable] / np.maximum(sample_bilinear(clip.depth[index], pixels[usable]), 1e-9))
    return _interpolate_scale_map(clip.lens, pixels[usable], log_ratios)


def fit_prior_to_bundle(depth: DepthMaps, bundle: Bundle) -> DepthMaps:
    """Multiply each frame's prior by a smooth scale map, so that it passes through the bundle's 3D points."""
    observations, corrected = bundle.observations, depth * bundle.depth_scales[:, None, None].astype(np.float32)
    for index, pose in enumerate(bundle.world_from_camera):
        ratios = observations.lens.moved_to(pose).project(bundle.points)[1] / observations.depth[index]
        if (usable := ratios > 0).sum() >= DEPTH.alignment.min_points:
            factor = _interpolate_scale_map(
                observations.lens, observations.pixels[index, usable], np.log(ratios[usable])
            )
            corrected[index] = depth[index] * resize(factor, *depth.shape[:0:-1])
    return corrected


def _interpolate_scale_map(
    lens: Camera, pixels: Float[np.ndarray, "n 2"], log_ratios: Float[np.ndarray, " n"]
) -> Float32[np.ndarray, "cell cell"]:
    """Return a coarse grid of scale factors: the median of the log ratios in each cell, with empty cells filled in."""
    options = DEPTH.alignment
    cells = ((pixels + 0.5) / (lens.width, lens.height) * options.correction_grid_cells).astype(int).clip(
        0, options.correction_grid_cells - 1
    ) @ (1, options.correction_grid_cells)
    grid = np.full((options.correction_grid_cells, options.correction_grid_cells), np.nan, np.float32)
    for cell in np.unique(cells):  # a stray point, or one behind the surface, is outvoted or held near the rest
        grid.flat[cell] = np.clip(np.median(log_ratios[cells == cell]), *np.median(log_ratios) + np.array([-0.7, 0.7]))
    return np.exp(inpaint_smoothly(np.nan_to_num(grid), np.isfinite(grid)))


def _estimate_scale_from_parallax(clip: DecodedClip, depth: DepthMaps, flow: FlowEstimator) -> float:
    """Return the scale of the prior that best predicts the optical flow, where the camera travels most."""
    positions = clip.world_from_camera[:, :3, 3]
    travel, max_coordinate = np.linalg.norm(np.diff(positions, axis=0), axis=1), float(np.abs(positions).max())
    fallback_scale = max(1.0, max_coordinate / 10)  # far from the origin, a scene of size 1 would be lost to float32
    pairs = [
        i for i in np.argsort(-travel, kind="stable")[:5] if travel[i] > 1e-6 * fallback_scale and (depth[i] > 0).any()
    ]
    if not pairs:
        return fallback_scale
    scales = travel.max() * np.geomspace(2, 5000, 160)
    errors = np.zeros(len(scales))
    for i in pairs:
        usable = clip.tissue[i] & (depth[i] > 0)
        rows, columns = (axis[:: max(usable.sum() // 2000, 1)] for axis in usable.nonzero())
        pixels = np.stack([columns, rows], 1).astype(np.float64)
        flowed = pixels + flow.between(clip, i, i + 1)[rows, columns]
        for k, scale in enumerate(scales if len(pixels) else ()):
            expected, _ = clip.camera(i + 1).project(clip.camera(i).unproject(pixels, depth[i, rows, columns] * scale))
            errors[k] += np.median(np.linalg.norm(expected - flowed, axis=1))
    # The largest scale stands for no parallax at all, which is what a still camera's jittery poses show.
    return float(scales[errors.argmin()]) if errors.min() < 0.8 * errors[-1] else max(fallback_scale, float(scales[-1]))
