"""Making guessed depth agree: from frame to frame, and with the unit of the poses."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float, Float32

from endo4d.data.clip import DecodedClip
from endo4d.estimate.flow.protocol import FlowEstimator
from endo4d.estimate.poses.bundle import Bundle
from endo4d.geometry.camera import Camera
from endo4d.imaging.sampling import fill, lands_on, resize, sample, size_within, warp

DepthMaps = Float32[np.ndarray, "frame row col"]

_SIDE = 160
_RANGE = 0.5  # of disparity, from its 5th to its 95th percentile, against its median
_MEMORY = 0.9  # the rest of each frame's alignment is to the usual range, which stops drift
_CELLS, _LEAST_POINTS = 12, 8


def aligned(clip: DecodedClip, disparities: DepthMaps, flow: FlowEstimator) -> DepthMaps:
    """Depth from disparities that each have a gain and offset of their own (NaN = unknown), about 1 at the median."""
    size, depths = size_within(clip.tissue.shape[1:], _SIDE), np.zeros_like(disparities)
    last, last_map = 0, None
    for index, disparity in enumerate(disparities):
        known = clip.tissue[index] & np.isfinite(disparity)
        if not known.any():
            continue
        low, middle, high = np.percentile(disparity[known], [5, 50, 95])
        usual = (1 + _RANGE * (disparity - middle) / max(high - low, 1e-6 * abs(middle), 1e-12)).astype(np.float32)
        small = resize(np.where(known, usual, np.float32(np.nan)), *size)
        gain, offset = (
            (1, 0) if last_map is None else _onto(small, warp(last_map, flow.between(clip, index, last, size)))
        )
        last, last_map = index, small * gain + offset
        depths[index] = np.where(known, 1 / (usual * gain + offset).clip(0.25, 4), 0)
    return depths


def _onto(ours: Float32[np.ndarray, "r c"], theirs: Float32[np.ndarray, "r c"]) -> tuple[float, float]:
    """The gain and offset that give the tissue in both the same quartiles, mostly."""
    if (both := np.isfinite(ours + theirs)).mean() < 0.05:
        return 1, 0
    (a, middle, b), (c, wanted, d) = (np.percentile(values[both], [25, 50, 75]) for values in (ours, theirs))
    gain = float(np.clip((d - c + 1e-6) / (b - a + 1e-6), 0.25, 4))
    return 1 + _MEMORY * (gain - 1), _MEMORY * float(wanted - gain * middle)


def in_the_poses_unit(clip: DecodedClip, flow: FlowEstimator) -> DecodedClip:
    """For a prior: by the sparse points if there are enough, or else by parallax."""
    assert clip.depth is not None
    factors = [_to_points(clip, index) for index in range(len(clip))] if clip.points is not None else []
    if not (found := [factor for factor in factors if factor is not None]):
        return replace(clip, depth=clip.depth * np.float32(_scale_from_parallax(clip, clip.depth, flow)))
    usual, (height, width) = np.float32(np.median(found)), clip.depth.shape[1:]
    depth = [
        each * (usual if by is None else resize(by, width, height))
        for each, by in zip(clip.depth, factors, strict=True)
    ]
    return replace(clip, depth=np.stack(depth))


def _to_points(clip: DecodedClip, index: int) -> Float32[np.ndarray, "cell cell"] | None:
    """A smooth factor that takes the frame's prior through the sparse points in its view."""
    assert clip.depth is not None and clip.points is not None
    with np.errstate(all="ignore"):
        pixels, depth = clip.camera(index).project(clip.points)
    usable = lands_on(clip.tissue[index] & (clip.depth[index] > 0), pixels) & (depth > 0)
    if usable.sum() < _LEAST_POINTS:
        return None
    logs = np.log(depth[usable] / np.maximum(sample(clip.depth[index], pixels[usable]), 1e-9))
    return _smooth_factor(clip.lens, pixels[usable], logs)


def through_the_bundle(depth: DepthMaps, bundle: Bundle) -> DepthMaps:
    """A prior, bent through the points that parallax has placed."""
    observations, bent = bundle.observations, depth * bundle.depth_scales[:, None, None].astype(np.float32)
    for index, pose in enumerate(bundle.world_from_camera):
        ratios = observations.lens.moved_to(pose).project(bundle.points)[1] / observations.depth[index]
        if (usable := ratios > 0).sum() >= _LEAST_POINTS:
            factor = _smooth_factor(observations.lens, observations.pixels[index, usable], np.log(ratios[usable]))
            bent[index] = depth[index] * resize(factor, *depth.shape[:0:-1])
    return bent


def _smooth_factor(
    lens: Camera, pixels: Float[np.ndarray, "n 2"], logs: Float[np.ndarray, " n"]
) -> Float32[np.ndarray, "cell cell"]:
    cells = ((pixels + 0.5) / (lens.width, lens.height) * _CELLS).astype(int).clip(0, _CELLS - 1) @ (
        1,
        _CELLS,
    )
    grid = np.full((_CELLS, _CELLS), np.nan, np.float32)
    for cell in np.unique(cells):  # a stray point, or one behind the surface, is outvoted or held near the rest
        grid.flat[cell] = np.clip(np.median(logs[cells == cell]), *np.median(logs) + np.array([-0.7, 0.7]))
    return np.exp(fill(np.nan_to_num(grid), np.isfinite(grid)))


def _scale_from_parallax(clip: DecodedClip, depth: DepthMaps, flow: FlowEstimator) -> float:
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
        landed = pixels + flow.between(clip, i, i + 1)[rows, columns]
        for k, scale in enumerate(scales if len(pixels) else ()):
            expected, _ = clip.camera(i + 1).project(clip.camera(i).unproject(pixels, depth[i, rows, columns] * scale))
            errors[k] += np.median(np.linalg.norm(expected - landed, axis=1))
    # The largest scale stands for no parallax at all, which is what a still camera's jittery poses show.
    return float(scales[errors.argmin()]) if errors.min() < 0.8 * errors[-1] else max(unknown, float(scales[-1]))
