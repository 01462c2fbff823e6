"""Estimates the camera's path from the tracks and their depth, and corrects given poses. `stage.py` calls it.

Each frame first gets the pose that explains the most rigid part of the motion since a keyframe. Deforming tissue moves
unevenly, or leaves part of the view still; a camera does neither. If the camera moves, bundle adjustment then refines
all poses together.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy  # `signal` is slow to load, and seldom needed
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from endo4d.data.clip import DecodedClip
from endo4d.estimate.clip_pass import track_clip
from endo4d.estimate.context import Context
from endo4d.estimate.poses.bundle import Bundle, Poses, adjust_bundle
from endo4d.estimate.poses.observations import Observations
from endo4d.estimate.poses.options import POSES
from endo4d.estimate.poses.pivot import remove_tissue_tilt
from endo4d.estimate.poses.rigid_motion import Pose, fit_robust_pose, is_camera_motion
from endo4d.estimate.poses.shared_motion import is_breathing
from endo4d.geometry.rotation import twists_to_matrices
from endo4d.imaging.robust import median, percentile
from endo4d.progress import StageProgress, ignore_stage_progress


@dataclass(frozen=True, eq=False)
class CameraPath:
    """The estimated poses of a clip, and how the camera's motion was judged."""

    world_from_camera: Poses
    """Each frame's pose. The first is the identity, and so is every one if the camera is still."""
    lost: list[int]
    """The indices of frames that could not be matched to the one before, and keep its pose."""
    bundle: Bundle | None = None
    """The result of bundle adjustment, or None if the camera is still."""
    is_ambiguous: bool = False
    """Whether the decision between a still and a moving camera was a close call."""
    is_breathing: bool = False
    """Whether the view moves rigidly, but only a little and back again, which was taken for the tissue's motion."""

    @property
    def is_still(self) -> bool:
        """Whether the camera is taken to be still."""
        return self.bundle is None


@dataclass(frozen=True, eq=False)
class _RelativePose:
    """The rigid fit of one frame against its keyframe. Motions and the error are in pixels."""

    from_keyframe: Pose
    depth_scale: float
    median_motion: float
    stillest_motion: float
    median_error: float
    extent: float
    """The area that the points cover, as a fraction of that in a frame with a clear view."""


def collect_observations(clip: DecodedClip, context: Context, done: StageProgress) -> Observations:
    """Track a clip that holds training frames only, with depth, and return the observations for pose estimation."""
    return Observations.of(clip, track_clip(clip, context, done))


def estimate_path(clip: DecodedClip, context: Context, done: StageProgress) -> CameraPath:
    """Decide whether the camera moves and, if so, estimate its poses. `clip` holds training frames only, with depth."""
    options = POSES.rigid
    observations = collect_observations(clip, context, done)
    segments = _fit_segments(observations, clip.depth_is_prior)
    lost = [keyframe + 1 for keyframe, steps in segments.items() if not steps]
    is_ambiguous = _has_camera_motion(segments, options.max_unexplained_fraction) and not _has_camera_motion(
        segments, options.certain_unexplained_fraction
    )
    still = np.tile(np.eye(4), (len(clip), 1, 1))
    if not _has_camera_motion(segments, options.possible_unexplained_fraction):
        return CameraPath(still, lost)
    poses, scales = _chain_poses(segments, len(clip))
    comes_back = is_breathing(poses, float(np.nanmedian(observations.depth)))
    if not _has_camera_motion(segments, options.likely_unexplained_fraction):
        return CameraPath(still, lost, is_ambiguous=is_ambiguous or not comes_back)
    if comes_back:
        return CameraPath(still, lost, is_breathing=True)
    bundle = adjust_bundle(_subsample(observations), poses, scales, clip.depth_is_prior)
    poses = bundle.world_from_camera if clip.depth_is_prior else remove_tissue_tilt(bundle)
    return CameraPath(np.linalg.inv(poses[0]) @ poses, lost, bundle, is_ambiguous)


def remove_pose_jitter(clip: DecodedClip, context: Context, done: StageProgress) -> Poses | None:
    """Return the given poses without their jitter, or None unless the images show a far smoother path.

    The given poses still decide the path's slow course.
    """
    options = POSES.given
    poses = clip.world_from_camera
    if len(clip) < options.smoothing_frames:
        return None
    observations = _subsample(collect_observations(clip, context, done))
    if observations.seen.sum(1).min() < POSES.rigid.min_points:
        return None
    adjusted = adjust_bundle(observations, poses, np.ones(len(clip)), clip.depth_is_prior).world_from_camera
    probes = np.nanmedian(observations.depth) * np.array([[0.4, 0, 1], [-0.4, 0, 1], [0, 0.4, 1]])
    given_jerk, adjusted_jerk = (
        np.median(np.abs(np.diff(probes @ each[:, :3, :3].mT + each[:, None, :3, 3], 3, 0)))
        for each in (poses, adjusted)
    )
    if adjusted_jerk > options.max_jerk_ratio * given_jerk:
        return None
    difference = np.linalg.inv(adjusted) @ poses
    twists = np.column_stack([Rotation.from_matrix(difference[:, :3, :3]).as_rotvec(), difference[:, :3, 3]])
    return adjusted @ twists_to_matrices(scipy.signal.savgol_filter(twists, options.smoothing_frames, 1, axis=0))


def estimate_unlisted_poses(clip: DecodedClip, context: Context, done: StageProgress) -> DecodedClip:
    """Estimate, from the images, the poses of the frames at one end of the clip that have no given pose.

    Given poses that lag behind the images, or lead them, have been shifted in time, which leaves one end without any.
    """
    lag = clip.provenance.pose_lag
    from_end = np.abs(clip.frames - clip.frames[-1 if lag > 0 else 0])
    unlisted = from_end < abs(lag) - 0.5
    if not unlisted.any() or unlisted.all() or not clip.camera_moves:
        return clip
    near = from_end <= from_end[~unlisted].min() + POSES.given.overlap_frames
    part, last = clip.select(near), np.where(unlisted, np.inf, from_end)[near].argmin()
    observations, poses = (
        _subsample(collect_observations(clip, context, done).select_frames(near)),
        clip.world_from_camera.copy(),
    )
    if observations.seen.sum(1).min() < POSES.rigid.min_points:
        return clip.with_notes(f"there is no pose for {unlisted.sum()} of the frames, where the camera keeps its speed")
    adjusted = adjust_bundle(
        observations, part.world_from_camera, np.ones(len(part)), clip.depth_is_prior
    ).world_from_camera
    poses[unlisted] = part.world_from_camera[last] @ np.linalg.inv(adjusted[last]) @ adjusted[unlisted[near]]
    return replace(clip, world_from_camera=poses)


def is_view_moving(clip: DecodedClip, context: Context) -> bool:
    """Return whether the view certainly moves as under a moving camera, by the evidence that `estimate_path` uses."""
    observations = collect_observations(clip, context, ignore_stage_progress)
    segments = _fit_segments(observations, clip.depth_is_prior)
    if not _has_camera_motion(segments, POSES.rigid.certain_unexplained_fraction):
        return False
    return not is_breathing(_chain_poses(segments, len(clip))[0], float(np.nanmedian(observations.depth)))


def _chain_poses(segments: dict[int, list[_RelativePose]], count: int) -> tuple[Poses, Float[np.ndarray, " frame"]]:
    """Return each frame's pose and depth scale, taking all rigid motion for the camera's."""
    poses, scales = np.tile(np.eye(4), (count, 1, 1)), np.ones(count)
    for keyframe, steps in segments.items():
        poses[keyframe:], scales[keyframe:] = poses[keyframe].copy(), scales[keyframe]
        for index, step in enumerate(steps, keyframe + 1):
            to_keyframe = np.linalg.inv(step.from_keyframe)
            to_keyframe[:3, 3] *= scales[keyframe]
            poses[index], scales[index] = poses[keyframe] @ to_keyframe, scales[keyframe] * step.depth_scale
    return poses, scales


def _fit_segments(observations: Observations, depth_is_prior: bool) -> dict[int, list[_RelativePose]]:
    """Split the clip at keyframes, and return the fits of the frames that follow each, by the keyframe's index."""
    segments, keyframe = {}, 0
    usual_extent = percentile(
        np.array([_measure_extent(now[np.isfinite(now[:, 0])]) for now in observations.pixels]), 75
    )
    while keyframe < len(observations.depth) - 1:
        segments[keyframe] = _fit_segment(observations, keyframe, depth_is_prior, usual_extent)
        keyframe += max(len(segments[keyframe]), 1)
    return segments


def _measure_extent(pixels: Float[np.ndarray, "n 2"]) -> float:
    """Return a measure of the area that points cover: the root of the determinant of their covariance."""
    return float(np.sqrt(abs(np.linalg.det(np.cov(pixels.T))))) + 1e-9 if len(pixels) > 2 else 1e-9


def _subsample(observations: Observations) -> Observations:
    """Subsample the points to the limits of bundle adjustment."""
    some = observations.sample_long_tracks(POSES.bundle.max_points)
    return some.sample_long_tracks(
        round(some.depth.shape[1] * min(POSES.bundle.max_observations / max(some.seen.sum(), 1), 1))
    )


def _has_camera_motion(segments: dict[int, list[_RelativePose]], max_unexplained: float) -> bool:
    """Return whether, in any segment's furthest frames, a rigid fit leaves under `max_unexplained` of the motion."""
    for steps in filter(None, segments.values()):
        measures = np.array(
            [(step.median_motion, step.stillest_motion, step.median_error, step.extent) for step in steps]
        )
        motion, stillest_motion, median_error, extent = measures[measures[:, 0] >= 0.7 * measures[:, 0].max()].mean(0)
        if extent > POSES.rigid.min_extent_fraction and is_camera_motion(
            motion, stillest_motion, median_error, max_unexplained
        ):
            return True
    return False


def _fit_segment(
    observations: Observations, keyframe: int, depth_is_prior: bool, usual_extent: float
) -> list[_RelativePose]:
    """Fit each frame after `keyframe` against it, until too few points remain or they have moved too far."""
    options = POSES.rigid
    lens, with_depth = observations.lens, np.flatnonzero(np.isfinite(observations.depth[keyframe]))
    steps, pose, count = list[_RelativePose](), np.eye(4), len(with_depth)
    for index in range(keyframe + 1, len(observations.depth)):
        which = with_depth[np.isfinite(observations.pixels[index, with_depth, 0])]
        if len(which) < max(options.min_points, (0.3 if steps else 0.05) * count):
            break
        start, now, depth = (
            observations.pixels[keyframe, which],
            observations.pixels[index, which],
            observations.depth[index, which],
        )
        points = lens.unproject(start, observations.depth[keyframe, which])
        pose, errors = fit_robust_pose(lens, points, now, None if depth_is_prior else depth, pose, 5 if steps else 12)
        ratios = ((points @ pose[2, :3] + pose[2, 3]) / depth)[depth > 0]
        scale = float(np.median(ratios).clip(0.5, 2)) if depth_is_prior and len(ratios) else 1.0
        motion = np.linalg.norm(now - start, axis=1)
        extent = _measure_extent(now) / usual_extent
        steps.append(
            _RelativePose(
                pose, scale, median(motion), percentile(motion, options.stillest_percentile), median(errors), extent
            )
        )
        if len(now) < options.min_kept_fraction * count or steps[-1].median_motion > options.max_motion_fraction * max(
            lens.width, lens.height
        ):
            break
    return steps
