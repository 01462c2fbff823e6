"""The camera's path, from the tracks and their depth.

Each frame first gets the pose that explains the most rigid part of the motion since a key frame. Deforming tissue
moves unevenly, or leaves part of the view still; a camera does neither. If it moves, all poses are then adjusted
together.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy  # `signal` is slow to load, and seldom needed
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from endo4d.data.clip import DecodedClip
from endo4d.estimate.clip_pass import follow_clip
from endo4d.estimate.context import Context
from endo4d.estimate.poses.bundle import Bundle, Poses, adjust
from endo4d.estimate.poses.observations import Observations
from endo4d.estimate.poses.pivot import without_the_tissues_tilt
from endo4d.estimate.poses.rigid_motion import (
    AT_REST,
    FARTHEST,
    LEAST_KEPT,
    LEAST_POINTS,
    PLAINLY,
    Pose,
    is_the_cameras,
    robust_pose,
)
from endo4d.estimate.poses.shared_motion import is_breathing
from endo4d.geometry.rotation import small_motions
from endo4d.imaging.robust import median, percentile
from endo4d.progress import Done, quietly

_MOST_OBSERVATIONS, _MOST_POINTS = 80_000, 2500  # in the adjustment
_STEADY_FRAMES, _SMOOTHER = 11, 0.4
_LISTED_FRAMES = 4
_LEAST_SPREAD = 0.5  # any small piece of tissue moves rigidly, so it says nothing of the camera
# Shares of the motion that go unexplained. Real moving cameras leave up to 0.1, and a beating heart as little as 0.17.
_BEYOND_DOUBT, _LIKELY = 0.12, 0.145
_PERHAPS = 0.45  # what a camera leaves that moves over strongly deforming tissue


@dataclass(frozen=True, eq=False)
class CameraPath:
    world_from_camera: Poses
    """The first is the identity, and so is every one if the camera is still."""
    lost: list[int]
    """Indices of frames that could not be matched to the one before, and keep its pose."""
    bundle: Bundle | None = None
    is_doubtful: bool = False
    """Whether the camera moves was a close call."""
    is_breathing: bool = False
    """The view moves rigidly, but little and back again, which was taken for the tissue's motion."""

    @property
    def is_still(self) -> bool:
        return self.bundle is None


@dataclass(frozen=True, eq=False)
class _Step:
    """One frame against its key frame."""

    from_key: Pose
    depth_scale: float
    moved: float
    at_rest: float
    unexplained: float
    spread: float
    """Of its points over the image, against that of a frame with a clear view."""


def observe(clip: DecodedClip, context: Context, done: Done) -> Observations:
    """Return the tracks of a clip that holds training frames only, with depth."""
    return Observations.of(clip, follow_clip(clip, context, done))


def estimate_path(clip: DecodedClip, context: Context, done: Done) -> CameraPath:
    """`clip` holds training frames only, with depth."""
    observations = observe(clip, context, done)
    stretches = _stretches(observations, clip.depth_is_prior)
    lost = [key + 1 for key, steps in stretches.items() if not steps]
    is_doubtful = _camera_moves(stretches, PLAINLY) and not _camera_moves(stretches, _BEYOND_DOUBT)
    still = np.tile(np.eye(4), (len(clip), 1, 1))
    if not _camera_moves(stretches, _PERHAPS):
        return CameraPath(still, lost)
    poses, scales = _chain(stretches, len(clip))
    comes_back = is_breathing(poses, float(np.nanmedian(observations.depth)))
    if not _camera_moves(stretches, _LIKELY):
        return CameraPath(still, lost, is_doubtful=is_doubtful or not comes_back)
    if comes_back:
        return CameraPath(still, lost, is_breathing=True)
    bundle = adjust(_enough(observations), poses, scales, clip.depth_is_prior)
    poses = bundle.world_from_camera if clip.depth_is_prior else without_the_tissues_tilt(bundle)
    return CameraPath(np.linalg.inv(poses[0]) @ poses, lost, bundle, is_doubtful)


def without_jitter(clip: DecodedClip, context: Context, done: Done) -> Poses | None:
    """Given poses, corrected if the images show a far smoother path. They still decide its slow course."""
    poses = clip.world_from_camera
    if len(clip) < _STEADY_FRAMES:
        return None
    observations = _enough(observe(clip, context, done))
    if observations.seen.sum(1).min() < LEAST_POINTS:
        return None
    seen = adjust(observations, poses, np.ones(len(clip)), clip.depth_is_prior).world_from_camera
    ahead = np.nanmedian(observations.depth) * np.array([[0.4, 0, 1], [-0.4, 0, 1], [0, 0.4, 1]])
    given, found = (
        np.median(np.abs(np.diff(ahead @ each[:, :3, :3].mT + each[:, None, :3, 3], 3, 0))) for each in (poses, seen)
    )
    if found > _SMOOTHER * given:
        return None
    apart = np.linalg.inv(seen) @ poses
    twists = np.column_stack([Rotation.from_matrix(apart[:, :3, :3]).as_rotvec(), apart[:, :3, 3]])
    return seen @ small_motions(scipy.signal.savgol_filter(twists, _STEADY_FRAMES, 1, axis=0))


def with_unlisted_poses(clip: DecodedClip, context: Context, done: Done) -> DecodedClip:
    """Late poses end before the images do, and early ones begin after them. The images place those frames."""
    lag = clip.provenance.pose_lag
    inside = np.abs(clip.frames - clip.frames[-1 if lag > 0 else 0])
    unlisted = inside < abs(lag) - 0.5
    if not unlisted.any() or unlisted.all() or not clip.camera_moves:
        return clip
    near = inside <= inside[~unlisted].min() + _LISTED_FRAMES
    part, last = clip.select(near), np.where(unlisted, np.inf, inside)[near].argmin()
    observations, poses = _enough(observe(clip, context, done).in_frames(near)), clip.world_from_camera.copy()
    if observations.seen.sum(1).min() < LEAST_POINTS:
        return clip.noting(f"{unlisted.sum()} frames have no pose of their own, and their camera keeps its speed")
    seen = adjust(observations, part.world_from_camera, np.ones(len(part)), clip.depth_is_prior).world_from_camera
    poses[unlisted] = part.world_from_camera[last] @ np.linalg.inv(seen[last]) @ seen[unlisted[near]]
    return replace(clip, world_from_camera=poses)


def view_moves(clip: DecodedClip, context: Context) -> bool:
    """Beyond doubt, by the evidence that `estimate_path` weighs."""
    observations = observe(clip, context, quietly)
    stretches = _stretches(observations, clip.depth_is_prior)
    if not _camera_moves(stretches, _BEYOND_DOUBT):
        return False
    return not is_breathing(_chain(stretches, len(clip))[0], float(np.nanmedian(observations.depth)))


def _chain(stretches: dict[int, list[_Step]], count: int) -> tuple[Poses, Float[np.ndarray, " frame"]]:
    """Return each frame's pose and depth scale, if all rigid motion is the camera's."""
    poses, scales = np.tile(np.eye(4), (count, 1, 1)), np.ones(count)
    for key, steps in stretches.items():
        poses[key:], scales[key:] = poses[key].copy(), scales[key]
        for index, step in enumerate(steps, key + 1):
            to_key = np.linalg.inv(step.from_key)
            to_key[:3, 3] *= scales[key]
            poses[index], scales[index] = poses[key] @ to_key, scales[key] * step.depth_scale
    return poses, scales


def _stretches(observations: Observations, depth_is_prior: bool) -> dict[int, list[_Step]]:
    """The frames that follow each key frame."""
    stretches, key = {}, 0
    usual_spread = percentile(np.array([_spread(now[np.isfinite(now[:, 0])]) for now in observations.pixels]), 75)
    while key < len(observations.depth) - 1:
        stretches[key] = _follow(observations, key, depth_is_prior, usual_spread)
        key += max(len(stretches[key]), 1)
    return stretches


def _spread(pixels: Float[np.ndarray, "n 2"]) -> float:
    """Return a measure of the area that points cover."""
    return float(np.sqrt(abs(np.linalg.det(np.cov(pixels.T))))) + 1e-9 if len(pixels) > 2 else 1e-9


def _enough(observations: Observations) -> Observations:
    some = observations.longest(_MOST_POINTS)
    return some.longest(round(some.depth.shape[1] * min(_MOST_OBSERVATIONS / max(some.seen.sum(), 1), 1)))


def _camera_moves(stretches: dict[int, list[_Step]], most_unexplained: float) -> bool:
    """In any stretch, judged where it has gone furthest."""
    for steps in filter(None, stretches.values()):
        measures = np.array([(step.moved, step.at_rest, step.unexplained, step.spread) for step in steps])
        moved, at_rest, unexplained, spread = measures[measures[:, 0] >= 0.7 * measures[:, 0].max()].mean(0)
        if spread > _LEAST_SPREAD and is_the_cameras(moved, at_rest, unexplained, most_unexplained):
            return True
    return False


def _follow(observations: Observations, key: int, depth_is_prior: bool, usual_spread: float) -> list[_Step]:
    lens, placed = observations.lens, np.flatnonzero(np.isfinite(observations.depth[key]))
    steps, pose, count = list[_Step](), np.eye(4), len(placed)
    for index in range(key + 1, len(observations.depth)):
        which = placed[np.isfinite(observations.pixels[index, placed, 0])]
        if len(which) < max(LEAST_POINTS, (0.3 if steps else 0.05) * count):
            break
        start, now, depth = (
            observations.pixels[key, which],
            observations.pixels[index, which],
            observations.depth[index, which],
        )
        points = lens.unproject(start, observations.depth[key, which])
        pose, errors = robust_pose(lens, points, now, None if depth_is_prior else depth, pose, 5 if steps else 12)
        ratios = ((points @ pose[2, :3] + pose[2, 3]) / depth)[depth > 0]
        scale = float(np.median(ratios).clip(0.5, 2)) if depth_is_prior and len(ratios) else 1.0
        moved = np.linalg.norm(now - start, axis=1)
        spread = _spread(now) / usual_spread
        steps.append(_Step(pose, scale, median(moved), percentile(moved, AT_REST), median(errors), spread))
        if len(now) < LEAST_KEPT * count or steps[-1].moved > FARTHEST * max(lens.width, lens.height):
            break
    return steps
