"""Poses that are out of step with their images, as a robot's or a tracker's often are."""

from dataclasses import replace

import numpy as np
import scipy  # `interpolate` is slow to load, and seldom needed
from jaxtyping import Float, Int

from endo4d.data.clip import DecodedClip
from endo4d.data.pose_flow import FlowPair, small_grey
from endo4d.imaging.optical_flow import optical_flow
from endo4d.imaging.sampling import sample

Poses = Float[np.ndarray, "frame 4 4"]

_MOST_LAG, _FINE = 12, 0.125  # frames
_LEAST_LAG, _LEAST_FRAMES, _POINTS = 0.375, 6, 200
_CLEARLY, _LEAST_GAIN = 0.65, 0.1  # a lag counts if it leaves this share of the error, and gains this many pixels
_EXPLAINED = 0.4  # and if it leaves at most this share of the motion
_FLOOR = 0.05  # pixels; flow is no better


def in_step(poses: Poses, frames: Int[np.ndarray, " frame"], lag: float) -> Poses:
    """Each frame takes the pose that is listed `lag` frames later. Past the last, the camera keeps its speed."""
    if not lag or len(frames) < 2:
        return poses
    curve, wanted = scipy.interpolate.CubicSpline(frames, poses), frames + lag
    listed = wanted.clip(frames[0], frames[-1])
    speed = np.gradient(poses, frames, axis=0)[-1 if lag > 0 else 0]
    found = curve(listed) + (wanted - listed)[:, None, None] * speed
    left, _, right = np.linalg.svd(found[:, :3, :3])
    found[:, :3, :3] = left @ right
    return found


def find_lag(clip: DecodedClip, pairs: list[FlowPair], turns: list[Float[np.ndarray, "4 4"]]) -> float:
    """Of the clip's stored poses, which one of `turns` takes to OpenCV's axes. 0 unless the images clearly show one.

    Only a change of the camera's speed shows it. At a steady speed a lag only moves the whole world, and does no harm.
    """
    if len(clip) < _LEAST_FRAMES or not pairs:
        return 0.0
    pairs = [_thinned(_with_stereo_depth(clip, pair)) for pair in pairs]
    for use_depth in [True, False][any(pair.depth is None for pair in pairs) :]:  # depth may be in another unit
        if (lag := _best_lag(clip, pairs, turns, use_depth)) is not None:
            return lag
    return 0.0


def _best_lag(clip: DecodedClip, pairs: list[FlowPair], turns: list[np.ndarray], use_depth: bool) -> float | None:
    """None if no lag explains the motion."""

    def typical(pixels: list[float]) -> float:
        return float(np.exp(np.log(np.add(pixels, _FLOOR)).mean()))

    def error(lag: float) -> float:
        poses = in_step(clip.world_from_camera, clip.frames, lag)
        return min(typical([pair.error(poses @ turn, use_depth) for pair in pairs]) for turn in turns)

    most = min(_MOST_LAG, len(clip) // 3)
    errors = {float(lag): error(lag) for lag in sorted(range(-most, most + 1), key=abs)}
    whole = min(errors, key=errors.__getitem__)
    errors |= {lag: error(lag) for lag in (whole + _FINE * np.arange(-6, 7)).tolist()}
    best = min(errors, key=errors.__getitem__)
    if errors[best] > _EXPLAINED * typical([pair.motion for pair in pairs]):
        return None
    is_clear = errors[best] < min(_CLEARLY * errors[0], errors[0] - _LEAST_GAIN)
    return best if is_clear and abs(best) >= _LEAST_LAG else 0.0


def _with_stereo_depth(clip: DecodedClip, pair: FlowPair) -> FlowPair:
    """Rough, but without depth only the camera's turning and direction could show a lag, and not its speed."""
    if pair.depth is not None or clip.right is None or not clip.baseline:
        return pair
    flow = optical_flow(small_grey(clip.color[pair.frames[0]]), small_grey(clip.right[pair.frames[0]]), "rough")
    disparity = -np.sign(clip.baseline) * sample(np.ascontiguousarray(flow[..., 0]), pair.first)
    return replace(pair, depth=pair.lens.fx * abs(clip.baseline) / np.maximum(disparity, 0.1))


def _thinned(pair: FlowPair) -> FlowPair:
    some = np.linspace(0, len(pair.first) - 1, _POINTS).astype(int)
    depth = None if pair.depth is None else pair.depth[some]
    return replace(pair, first=pair.first[some], second=pair.second[some], depth=depth)
