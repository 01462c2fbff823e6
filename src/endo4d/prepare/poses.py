"""The camera's path, from optical flow and depth.

Points of a key frame are followed until too few are left, and each frame's pose is the one that explains the most
rigid part of their motion. Deforming tissue moves unevenly, or leaves part of the view still; a camera does neither.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32
from scipy.spatial.transform import Rotation

from endo4d.clips.clip import Clip
from endo4d.clips.pixels import resize_depth
from endo4d.geometry.camera import Camera
from endo4d.prepare.flow import optical_flow
from endo4d.prepare.pixels import lands_on, resize, sample, shrink_mask, size_within
from endo4d.prepare.report import Done

Pose = Float[np.ndarray, "4 4"]

_SIDE, _STRIDE = 320, 6  # lengths below are pixels at this size
_LEAST_POINTS, _LEAST_KEPT = 12, 0.6
_FARTHEST = 0.1  # of the longer side, before a new key frame
_NOISE = 0.15
_AT_REST, _LEAST_MOTION = 10, 0.5  # a percentile of the points, and how far even those go if the camera moves
_PLAINLY, _PROBABLY = 0.17, 0.3
"""The share of the motion that a moving camera leaves unexplained: somewhere in the clip, and then in any stretch."""
_DEPTH_WEIGHT = 0.6  # measured depth errs more than flow does


@dataclass(frozen=True, eq=False)
class Path:
    world_from_camera: Float[np.ndarray, "frame 4 4"]
    """The first is the identity, and so is every one if the camera is still."""
    depth_scales: Float[np.ndarray, " frame"]
    """What puts each frame's prior in the first one's unit; 1 for measured depth."""
    lost: list[int]
    """Indices of frames that could not be matched to the one before, and keep its pose."""

    @property
    def is_still(self) -> bool:
        return bool((self.world_from_camera == np.eye(4)).all())


@dataclass(frozen=True, eq=False)
class _Frame:
    color: np.ndarray
    clear: Bool[np.ndarray, "row col"]
    depth: Float32[np.ndarray, "row col"]
    known: Bool[np.ndarray, "row col"]


@dataclass(frozen=True, eq=False)
class _Step:
    """One frame against its key frame."""

    from_key: Pose
    depth_scale: float
    moved: float
    at_rest: float
    unexplained: float


def estimate_path(clip: Clip, done: Done) -> Path:
    """`clip` holds training frames only, with depth."""
    lens = clip.lens.moved_to(np.eye(4)).resized(*size_within(clip.tissue.shape[1:], _SIDE))
    stretches, key = dict[int, list[_Step]](), 0
    while key < len(clip) - 1:
        stretches[key] = _follow(clip, lens, key, done)
        key += max(len(stretches[key]), 1)
    done(len(clip), len(clip))

    poses, scales = np.tile(np.eye(4), (len(clip), 1, 1)), np.ones(len(clip))
    plainly_moves = any(_camera_moves(steps, _PLAINLY) for steps in stretches.values())
    for key, steps in stretches.items() if plainly_moves else ():
        poses[key:], scales[key:] = poses[key].copy(), scales[key]
        for index, step in enumerate(steps if _camera_moves(steps, _PROBABLY) else [], key + 1):
            to_key = np.linalg.inv(step.from_key)
            to_key[:3, 3] *= scales[key]
            poses[index], scales[index] = poses[key] @ to_key, scales[key] * step.depth_scale
    return Path(poses, scales, [key + 1 for key, steps in stretches.items() if not steps])


def _camera_moves(steps: list[_Step], most_unexplained: float) -> bool:
    if not steps:
        return False
    measures = np.array([(step.moved, step.at_rest, step.unexplained) for step in steps])
    moved, at_rest, unexplained = measures[measures[:, 0] >= 0.7 * measures[:, 0].max()].mean(0)
    return bool(at_rest > _LEAST_MOTION and unexplained < most_unexplained * np.sqrt(moved * at_rest))


def _small(clip: Clip, lens: Camera, index: int) -> _Frame:
    assert clip.depth is not None
    size = lens.width, lens.height
    color, depth = resize(clip.color[index], *size), resize_depth(clip.depth[index], *size)
    clear = shrink_mask(resize(clip.tissue[index].astype(np.float32), *size) > 0.99, lens.width / 64)
    return _Frame(color, clear, depth, shrink_mask(depth > 0, 1))


def _follow(clip: Clip, lens: Camera, key: int, done: Done) -> list[_Step]:
    before = _small(clip, lens, key)
    stride = max(round(_STRIDE * lens.width / _SIDE), 1)
    start = lens.pixel_grid()[stride // 2 :: stride, stride // 2 :: stride].reshape(-1, 2)
    # Flow on blank tissue is a guess, and glare moves with the light.
    texture = cv2.blur(np.abs(cv2.Laplacian(cv2.blur(before.color[..., 1], (3, 3)), cv2.CV_32F)), (9, 9))
    usable = before.clear & before.known & (before.color.min(2) < 230)
    start = start[lands_on(usable & (texture >= np.percentile(texture[usable | ~usable.any()], 25)), start)]
    points, now, count = lens.unproject(start, sample(before.depth, start)), start, len(start)
    steps, pose = list[_Step](), np.eye(4)
    for index in range(key + 1, len(clip)):
        frame = _small(clip, lens, index)
        ahead = sample(optical_flow(before.color, frame.color, quick=True), now)
        back = sample(optical_flow(frame.color, before.color, quick=True), now + ahead)
        kept = np.linalg.norm(ahead + back, axis=1) < 0.5 + 0.1 * np.linalg.norm(ahead, axis=1)
        kept &= lands_on(frame.clear, now + ahead)
        if kept.sum() < max(_LEAST_POINTS, (0.3 if steps else 0.05) * count):
            break
        start, points, now, before = start[kept], points[kept], (now + ahead)[kept], frame
        depth = np.where(lands_on(frame.known, now), sample(frame.depth, now), np.nan)
        pose, errors = _robust_pose(lens, points, now, None if clip.depth_is_prior else depth, pose)
        ratios = ((points @ pose[2, :3] + pose[2, 3]) / depth)[depth > 0]
        scale = float(np.median(ratios).clip(0.5, 2)) if clip.depth_is_prior and len(ratios) else 1.0
        moved = np.linalg.norm(now - start, axis=1)
        steps.append(
            _Step(pose, scale, np.percentile(moved, 50), np.percentile(moved, _AT_REST), float(np.median(errors)))
        )
        done(index, len(clip))
        if len(now) < _LEAST_KEPT * count or steps[-1].moved > _FARTHEST * max(lens.width, lens.height):
            break
    return steps


def _robust_pose(
    lens: Camera,
    points: Float[np.ndarray, "n 3"],
    pixels: Float[np.ndarray, "n 2"],
    depth: Float[np.ndarray, " n"] | None,
    pose: Pose,
) -> tuple[Pose, Float[np.ndarray, " n"]]:
    """The motion that takes `points` to `pixels` and `depth` (NaN = unknown), and each point's miss in pixels.

    Gauss-Newton, with weights that close in on the points that fit best.
    """
    size = np.median(points[:, 2])
    wanted = (pixels - (lens.cx, lens.cy)) / (lens.fx, lens.fy)
    for turn in range(12):
        local = (points @ pose[:3, :3].T + pose[:3, 3]) / size
        z = np.maximum(local[:, 2], 0.02)
        x, y, zero = local[:, 0] / z, local[:, 1] / z, np.zeros_like(z)
        misses = np.stack([wanted[:, 0] - x, wanted[:, 1] - y, zero], 1)
        if depth is not None:
            misses[:, 2] = _DEPTH_WEIGHT * np.nan_to_num(np.log(depth / size / z))
        errors = np.linalg.norm(misses[:, :2], axis=1) * lens.fx
        slopes = np.array(
            [
                [-x * y, 1 + x * x, -y, 1 / z, zero, -x / z],
                [-1 - y * y, x * y, x, zero, 1 / z, -y / z],
                [y, -x, zero, zero, zero, 1 / z],
            ]
        ).transpose(2, 0, 1)
        slopes[:, 2] *= 0 if depth is None else _DEPTH_WEIGHT * np.isfinite(depth)[:, None]
        spread = 2 * np.percentile(errors, 70 if turn < 4 else 40) + _NOISE
        weights = 1 / (1 + np.column_stack([errors, errors, np.hypot(errors, misses[:, 2] * lens.fx)]) ** 2 / spread**2)
        rows, targets = (slopes * weights[..., None]).reshape(-1, 6), (misses * weights).ravel()
        normal = rows.T @ rows
        change = np.linalg.solve(normal + 1e-6 * np.trace(normal) * np.eye(6), rows.T @ targets)
        step = np.eye(4)
        step[:3, :3], step[:3, 3] = Rotation.from_rotvec(change[:3]).as_matrix(), change[3:] * size
        pose = step @ pose
    return pose, errors
