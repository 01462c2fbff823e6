"""Checking poses against optical flow, which also tells which way their camera axes point."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float, Int

from endo4d.data.clip import DecodedClip
from endo4d.data.provenance import PoseAxes
from endo4d.geometry.camera import Camera
from endo4d.imaging.optical_flow import optical_flow

TO_OPENCV: dict[PoseAxes, Float[np.ndarray, "4 4"]] = {
    "opencv": np.eye(4),  # right, down, forward
    "llff": np.diag([1.0, 1, -1, 1])[[1, 0, 2, 3]],  # down, right, backward
    "opengl": np.diag([1.0, -1, -1, 1]),  # right, up, backward
}
"""Multiply a camera-to-world pose by this on the right."""

FLOW_SIZE = (320, 256)
SAMPLE_STRIDE = 4
PAIRS_PER_GAP = 3
FRAME_GAPS = (1, 4, 16, 64)
ROUND_TRIP_PIXELS = 2
MIN_MATCHES = 100
CLEARLY_LESS = 0.85
OVERRIDE = "(--pose-axes overrides this)"
DISAGREE = "the poses disagree with the images"


@dataclass(frozen=True)
class _Matches:
    """Tissue followed from one frame to another, in pixels of `FLOW_SIZE`."""

    second_from_first: Float[np.ndarray, "4 4"]
    first: Float[np.ndarray, "n 2"]
    second: Float[np.ndarray, "n 2"]
    depth: Float[np.ndarray, " n"] | None


def check_axes(
    clip: DecodedClip, training: Int[np.ndarray, " n"], stated: PoseAxes | None
) -> tuple[PoseAxes, str | None]:
    """The axes of a clip whose poses are as stored: those stated, or else those that fit. Also a note for the user."""
    poses = clip.world_from_camera[training]
    if np.allclose(poses, poses[0], rtol=0, atol=1e-9):
        return stated or "opencv", None
    lens = clip.lens.resized(*FLOW_SIZE)
    pairs = [pair for first, second in _moving_pairs(clip, training) if (pair := _follow(clip, lens, first, second))]

    if stated and not pairs:
        return stated, None

    # Summed in squares, so that far pairs, where the camera outruns the tissue's own motion, count most.
    def errors(use_depth: bool) -> dict[PoseAxes, float]:
        return {axes: math.hypot(*(_error(pair, lens, axes, use_depth) for pair in pairs)) for axes in TO_OPENCV}

    motion = math.hypot(*(np.median(np.linalg.norm(pair.second - pair.first, axis=1)) for pair in pairs))
    has_depth = all(pair.depth is not None for pair in pairs)
    error, caveat = errors(has_depth), ""
    least = min(error.values())
    # Depth is the sharper test. In another unit than the poses, it predicts far too much motion or next to none.
    if not (has_depth and least < 1.25 * motion and least < CLEARLY_LESS * max(error.values())):
        error = errors(use_depth=False)
        least = min(error.values())
        if least >= CLEARLY_LESS * motion and stated:
            return stated, f"{DISAGREE}, or the camera moves less than the tissue" if least > 1.5 * motion + 1 else None
        if least >= CLEARLY_LESS * motion:
            return "opencv", f"the images do not confirm the poses in any axes; opencv is assumed {OVERRIDE}"
        if has_depth and least < 0.3 * motion:
            caveat = ", though not with the depth: check that depth and camera positions share a unit"
    if stated:
        best = min(error, key=error.__getitem__)
        if least < 0.5 * error[stated] and error[stated] > 1:
            return stated, f"{DISAGREE} in {stated} axes; --pose-axes {best} fits them better"
        return stated, f"the poses fit the images{caveat}" if caveat else None
    # Some paths look alike in two conventions, and the field's loaders assume OpenCV's.
    axes = min(error, key=error.__getitem__) if least < CLEARLY_LESS * error["opencv"] else "opencv"
    return axes, f"the camera moves; poses are read in {axes} axes, which fit the images{caveat} {OVERRIDE}"


def _moving_pairs(clip: DecodedClip, training: Int[np.ndarray, " n"]) -> list[tuple[int, int]]:
    """Spread over the part of the clip where the camera moves: near pairs for fast motion, far ones for slow."""
    chosen: list[tuple[int, int]] = []
    for gap in {min(gap, len(training) - 1) for gap in FRAME_GAPS}:
        pairs = np.column_stack([training[:-gap], training[gap:]])
        change = np.abs(np.diff(clip.world_from_camera[pairs], axis=1)).max(axis=(1, 2, 3))
        pairs = pairs[change > 0.1 * change.max(initial=0)]
        spread = np.linspace(0, len(pairs) - 1, min(PAIRS_PER_GAP, len(pairs))).astype(int)
        chosen += map(tuple, pairs[spread])
    return chosen


def _follow(clip: DecodedClip, lens: Camera, first: int, second: int) -> _Matches | None:
    def sampled(image: np.ndarray) -> np.ndarray:
        small = cv2.resize(image.astype(np.float32), FLOW_SIZE, interpolation=cv2.INTER_NEAREST_EXACT)
        return small[::SAMPLE_STRIDE, ::SAMPLE_STRIDE]

    before, after = (
        cv2.resize(cv2.cvtColor(clip.color[index], cv2.COLOR_RGB2GRAY), FLOW_SIZE, interpolation=cv2.INTER_AREA)
        for index in (first, second)
    )
    start = lens.pixel_grid()[::SAMPLE_STRIDE, ::SAMPLE_STRIDE]
    end = start + optical_flow(before, after, "rough")[::SAMPLE_STRIDE, ::SAMPLE_STRIDE]
    back = cv2.remap(optical_flow(after, before, "rough"), end[..., 0], end[..., 1], cv2.INTER_LINEAR)
    returns = np.linalg.norm(end + back - start, axis=-1) < ROUND_TRIP_PIXELS
    lit = sampled(before) > 10  # a black border stays put whatever the camera does
    candidates = lit & (sampled(clip.tissue[first] & clip.tissue[second]) > 0)
    depth = None
    if clip.depth is not None and not clip.depth_is_prior:
        depth = sampled(clip.depth[first])
        candidates &= depth > 0
    usable = candidates & returns
    if usable.sum() < max(MIN_MATCHES, 0.25 * candidates.sum()):
        return None
    second_from_first = np.linalg.inv(clip.world_from_camera[second]) @ clip.world_from_camera[first]
    return _Matches(second_from_first, start[usable], end[usable], None if depth is None else depth[usable])


def _error(pair: _Matches, lens: Camera, axes: PoseAxes, use_depth: bool) -> float:
    """The median distance in pixels between where the poses put each point and where flow found it."""
    motion = TO_OPENCV[axes].T @ pair.second_from_first @ TO_OPENCV[axes]
    ones = np.ones(len(pair.first))
    rays, shift = lens.unproject(pair.first, ones) @ motion[:3, :3].T, motion[:3, 3]
    if use_depth and pair.depth is not None:
        disparity = 1 / pair.depth
    else:
        # Any depth in front of the camera may explain the match. The epipolar line alone cannot tell forward from back.
        found = lens.unproject(pair.second, ones)
        slope, offset = np.cross(found, shift), np.cross(found, rays)
        disparity = np.maximum(-(slope * offset).sum(1) / np.maximum((slope**2).sum(1), 1e-30), 0)
    with np.errstate(all="ignore"):
        predicted, _ = lens.project(rays + disparity[:, None] * shift)
    return float(np.median(np.fmin(np.linalg.norm(predicted - pair.second, axis=1), FLOW_SIZE[0])))
