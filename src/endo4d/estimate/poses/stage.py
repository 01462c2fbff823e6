"""The pose stage: estimates a clip's camera poses with the chosen estimator, or corrects those that it has."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from endo4d.data.clip import DecodedClip
from endo4d.estimate.context import Context
from endo4d.estimate.depth.alignment import fit_prior_to_bundle
from endo4d.estimate.poses.camera_path import estimate_path, estimate_unlisted_poses, is_view_moving, remove_pose_jitter
from endo4d.estimate.poses.colmap import estimate_colmap_poses
from endo4d.estimate.poses.options import POSES
from endo4d.estimate.poses.protocol import PoseEstimator
from endo4d.estimate.screening.checks import collect_pose_warnings
from endo4d.estimate.shape.keys import measure_max_displacement
from endo4d.estimate.shape.stage import reconstruct_from_parallax
from endo4d.progress import StageProgress


def estimate_poses_from_tracks(clip: DecodedClip, context: Context, done: StageProgress) -> DecodedClip:
    """Estimate poses from parallax, or from tracks and depth, with a warning for each close call.

    This is the default `PoseEstimator`.
    """
    find_focal = clip.provenance.focal_is_assumed and not (clip.is_part or clip.provenance.focal_error)
    if clip.depth_is_prior and (found := reconstruct_from_parallax(clip, context.flow, done, find_focal=find_focal)):
        return _mark_motion_ambiguous(found)
    path = estimate_path(clip, context, done)
    if path.lost:
        first = clip.frames[path.lost[0]]
        clip = clip.with_notes(f"the camera is lost at {len(path.lost)} frames, first at {first}, and held still there")
    if path.is_breathing:
        return _mark_motion_ambiguous(clip).with_notes(
            "all the tissue in view moves a little and comes back, which is taken for breath or pulse under a still "
            "camera; error bars allow for the camera having moved instead, and --poses still rules that out",
            poses="estimated: the camera is still, and the tissue moves as a whole",
        )
    if not path.bundle:
        if path.is_ambiguous or (
            clip.depth_is_prior and measure_max_displacement(clip, context.flow) > POSES.max_still_shift_fraction
        ):
            clip = _mark_motion_ambiguous(clip).with_notes(
                "the whole view moves, but not as a rigid scene would, so the camera is taken to be still; "
                "if it does move, its motion is in the tissue's displacements and strain"
            )
        return clip.with_notes(poses="estimated: the camera is still")
    if path.is_ambiguous:
        clip = clip.with_notes(
            "the camera is taken to move, but tissue that beats or heaves as a whole looks much the same; "
            "if the camera is still, displacements miss that motion: give --poses still"
        )
    if clip.depth_is_prior and clip.depth is not None:
        clip = replace(clip, depth=fit_prior_to_bundle(clip.depth, path.bundle))
    clip = _mark_motion_ambiguous(replace(clip, world_from_camera=path.world_from_camera))
    return clip.with_notes(poses="estimated from tracks and depth")


def _mark_motion_ambiguous(clip: DecodedClip) -> DecodedClip:
    """Record that motion which all the tissue shares may be either the camera's or the tissue's."""
    return replace(clip, provenance=replace(clip.provenance, shared_motion_is_open=True))


def assume_still_camera(clip: DecodedClip, context: Context, done: StageProgress) -> DecodedClip:
    """Take all motion for the tissue's, as the `PoseEstimator` for a scope that the user knows to be fixed."""
    if is_view_moving(clip, context):
        clip = clip.with_notes(
            "the view moves as if the camera did, and --poses still puts that into the tissue's displacements"
        )
    return clip.with_notes(poses="still, as stated")


POSE_ESTIMATORS: dict[str, PoseEstimator] = {
    "flow": estimate_poses_from_tracks,
    "colmap": estimate_colmap_poses,
    "still": assume_still_camera,
}
"""The estimator for each value of `--poses`."""


def estimate_poses(
    source: str | Path, clip: DecodedClip, context: Context, done: StageProgress, *, keeps_depth: bool = False
) -> DecodedClip:
    """Return `clip` with estimated or corrected poses. It holds training frames only, with depth.

    Under a moving camera, a depth prior (a monocular guess) takes the shape that parallax shows. With `keeps_depth`,
    only the default estimator may change it.
    """
    if clip.has_poses:
        clip = clip.with_notes(*collect_pose_warnings(clip, context))
        clip = _correct_given_poses(source, estimate_unlisted_poses(clip, context, done), context, done)
    else:
        clip = POSE_ESTIMATORS[context.options.poses or "flow"](clip, context, done)
        if (clip.baseline or 0) < 0:  # with swapped eyes too, the world is the true left camera's
            left_from_first = clip.lens.moved_to(np.eye(4)).beside(-(clip.baseline or 0)).world_from_camera
            clip = replace(clip, world_from_camera=left_from_first @ clip.world_from_camera)
        if context.options.poses in (None, "flow"):
            return clip
        clip = _mark_motion_ambiguous(clip) if clip.camera_moves else clip
    if keeps_depth or not (clip.depth_is_guess and clip.camera_moves):
        return clip
    found = reconstruct_from_parallax(replace(clip, has_poses=True), context.flow, done)
    if found and found.provenance.parallax:
        return replace(found, has_poses=clip.has_poses)
    return clip.with_notes(*found.warnings) if found else clip


def _correct_given_poses(source: str | Path, clip: DecodedClip, context: Context, done: StageProgress) -> DecodedClip:
    if context.options.poses:
        return clip.with_notes(f"{source} has poses, so --poses is ignored; remove them to have them estimated")
    if not clip.camera_moves or (steady := remove_pose_jitter(clip, context, done)) is None:
        return clip
    clip = replace(clip, world_from_camera=steady, provenance=replace(clip.provenance, poses_are_steadied=True))
    about = f"{clip.about.get('poses', 'given')}; their jitter is removed"
    return clip.with_notes("the given poses jitter, and the images do not, so the path is corrected", poses=about)
