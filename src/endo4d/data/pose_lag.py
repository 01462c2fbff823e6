"""Finds and compensates a time offset between a source's poses and its images, as a robot's or tracker's often have.

`load.py` estimates the lag and records it in the clip's provenance; the poses are resampled later.
"""

from dataclasses import replace

import numpy as np
import scipy  # `interpolate` is slow to load, and seldom needed
from jaxtyping import Float, Int

from endo4d.data.clip import DecodedClip
from endo4d.data.decoding_options import DECODING
from endo4d.data.pose_flow import FlowPair, shrink_to_grey
from endo4d.imaging.optical_flow import compute_optical_flow
from endo4d.imaging.points import sample_bilinear

Poses = Float[np.ndarray, "frame 4 4"]


def compensate_pose_lag(poses: Poses, frames: Int[np.ndarray, " frame"], lag: float) -> Poses:
    """Give each frame the pose that is listed `lag` frames later, interpolated by a cubic spline.

    Beyond the listed poses, the camera keeps its velocity. Rotations are made orthonormal again by SVD.
    """
    if not lag or len(frames) < 2:
        return poses
    spline, wanted = scipy.interpolate.CubicSpline(frames, poses), frames + lag
    listed = wanted.clip(frames[0], frames[-1])
    velocity = np.gradient(poses, frames, axis=0)[-1 if lag > 0 else 0]
    resampled = spline(listed) + (wanted - listed)[:, None, None] * velocity
    left, _, right = np.linalg.svd(resampled[:, :3, :3])
    resampled[:, :3, :3] = left @ right
    return resampled


def find_lag(clip: DecodedClip, pairs: list[FlowPair], axis_conversions: list[Float[np.ndarray, "4 4"]]) -> float:
    """Return by how many frames the clip's stored poses are late, or 0 unless the images clearly show a lag.

    One of `axis_conversions` takes the poses to OpenCV's axes. Only a change of the camera's speed reveals a lag. At a
    steady speed, a lag only moves the whole world, and does no harm.
    """
    if len(clip) < DECODING.pose_lag.min_clip_frames or not pairs:
        return 0.0
    pairs = [_subsample_matches(_add_stereo_depth(clip, pair)) for pair in pairs]
    for use_depth in [True, False][any(pair.depth is None for pair in pairs) :]:  # depth may be in another unit
        if (lag := _search_lag(clip, pairs, axis_conversions, use_depth)) is not None:
            return lag
    return 0.0


def _search_lag(
    clip: DecodedClip, pairs: list[FlowPair], axis_conversions: list[np.ndarray], use_depth: bool
) -> float | None:
    """Search whole lags, then fractions. Return 0 if none clearly helps, and None if none explains the motion."""

    options = DECODING.pose_lag

    def compute_geometric_mean(pixels: list[float]) -> float:
        return float(np.exp(np.log(np.add(pixels, options.flow_noise_px)).mean()))

    def compute_lag_error(lag: float) -> float:
        poses = compensate_pose_lag(clip.world_from_camera, clip.frames, lag)
        return min(
            compute_geometric_mean([pair.compute_error(poses @ to_opencv, use_depth) for pair in pairs])
            for to_opencv in axis_conversions
        )

    max_lag = min(options.max_lag_frames, len(clip) // 3)
    errors = {float(lag): compute_lag_error(lag) for lag in sorted(range(-max_lag, max_lag + 1), key=abs)}
    best_whole = min(errors, key=errors.__getitem__)
    errors |= {lag: compute_lag_error(lag) for lag in (best_whole + options.step_frames * np.arange(-6, 7)).tolist()}
    best = min(errors, key=errors.__getitem__)
    if errors[best] > options.max_unexplained_fraction * compute_geometric_mean([pair.motion for pair in pairs]):
        return None
    is_clear = errors[best] < min(options.max_error_ratio * errors[0], errors[0] - options.min_gain_px)
    return best if is_clear and abs(best) >= options.min_lag_frames else 0.0


def _add_stereo_depth(clip: DecodedClip, pair: FlowPair) -> FlowPair:
    """Add rough stereo depth. Without any, only the camera's rotation and direction reveal a lag, not its speed."""
    if pair.depth is not None or clip.right is None or not clip.baseline:
        return pair
    flow = compute_optical_flow(
        shrink_to_grey(clip.color[pair.frames[0]]), shrink_to_grey(clip.right[pair.frames[0]]), "rough"
    )
    disparity = -np.sign(clip.baseline) * sample_bilinear(np.ascontiguousarray(flow[..., 0]), pair.first)
    return replace(pair, depth=pair.lens.fx * abs(clip.baseline) / np.maximum(disparity, 0.1))


def _subsample_matches(pair: FlowPair) -> FlowPair:
    kept = np.linspace(0, len(pair.first) - 1, DECODING.pose_lag.points_per_pair).astype(int)
    depth = None if pair.depth is None else pair.depth[kept]
    return replace(pair, first=pair.first[kept], second=pair.second[kept], depth=depth)
