"""Giving a clip poses, or steadying those that it has."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from endo4d.data.clip import DecodedClip
from endo4d.estimate.context import Context
from endo4d.estimate.depth.alignment import through_the_bundle
from endo4d.estimate.poses.camera_path import estimate_path, view_moves, with_unlisted_poses, without_jitter
from endo4d.estimate.poses.colmap import with_colmaps_poses
from endo4d.estimate.poses.protocol import PoseEstimator
from endo4d.estimate.screening.checks import pose_warnings
from endo4d.estimate.shape.keys import furthest_shift
from endo4d.estimate.shape.stage import with_parallax
from endo4d.progress import Done

_FAR = 0.08  # of the longer side


def with_flows_poses(clip: DecodedClip, context: Context, done: Done) -> DecodedClip:
    """The built-in `PoseEstimator`."""
    find_focal = clip.provenance.focal_is_assumed and not (clip.is_part or clip.provenance.focal_error)
    if clip.depth_is_prior and (found := with_parallax(clip, context.flow, done, find_focal=find_focal)):
        return _left_open(found)
    path = estimate_path(clip, context, done)
    if path.lost:
        first = clip.frames[path.lost[0]]
        clip = clip.noting(f"the camera is lost at {len(path.lost)} frames, first at {first}, and held still there")
    if path.is_breathing:
        return _left_open(clip).noting(
            "all the tissue in view moves a little and comes back, which is taken for breath or pulse under a still "
            "camera; error bars allow for the camera having moved instead, and --poses still rules that out",
            poses="estimated: the camera is still, and the tissue moves as a whole",
        )
    if not path.bundle:
        if path.is_doubtful or (clip.depth_is_prior and furthest_shift(clip, context.flow) > _FAR):
            clip = _left_open(clip).noting(
                "the whole view moves, but not as a rigid scene would, so the camera is taken to be still; "
                "if it does move, its motion is in the tissue's displacements and strain"
            )
        return clip.noting(poses="estimated: the camera is still")
    if path.is_doubtful:
        clip = clip.noting(
            "the camera is taken to move, but tissue that beats or heaves as a whole looks much the same; "
            "if the camera is still, displacements miss that motion: give --poses still"
        )
    if clip.depth_is_prior and clip.depth is not None:
        clip = replace(clip, depth=through_the_bundle(clip.depth, path.bundle))
    clip = _left_open(replace(clip, world_from_camera=path.world_from_camera))
    return clip.noting(poses="estimated from tracks and depth")


def _left_open(clip: DecodedClip) -> DecodedClip:
    return replace(clip, provenance=replace(clip.provenance, shared_motion_is_open=True))


def held_still(clip: DecodedClip, context: Context, done: Done) -> DecodedClip:
    """The `PoseEstimator` for a scope that the user knows to be fixed: all motion is the tissue's."""
    if view_moves(clip, context):
        clip = clip.noting(
            "the view moves as if the camera did, and --poses still puts that into the tissue's displacements"
        )
    return clip.noting(poses="still, as stated")


POSE_ESTIMATORS: dict[str, PoseEstimator] = {
    "flow": with_flows_poses,
    "colmap": with_colmaps_poses,
    "still": held_still,
}
"""By the value of `--poses`."""


def with_poses(
    source: str | Path, clip: DecodedClip, context: Context, done: Done, *, keeps_depth: bool = False
) -> DecodedClip:
    """`clip` holds training frames only, with depth. A prior takes the shape that parallax shows, unless it is kept."""
    if clip.has_poses:
        clip = clip.noting(*pose_warnings(clip, context))
        clip = _steadied(source, with_unlisted_poses(clip, context, done), context, done)
    else:
        clip = POSE_ESTIMATORS[context.options.poses or "flow"](clip, context, done)
        if (clip.baseline or 0) < 0:  # with swapped eyes too, the world is the true left camera's
            left_from_first = clip.lens.moved_to(np.eye(4)).beside(-(clip.baseline or 0)).world_from_camera
            clip = replace(clip, world_from_camera=left_from_first @ clip.world_from_camera)
        if context.options.poses in (None, "flow"):
            return clip
        clip = _left_open(clip) if clip.camera_moves else clip
    if keeps_depth or not (clip.depth_is_guess and clip.camera_moves):
        return clip
    found = with_parallax(replace(clip, has_poses=True), context.flow, done)
    if found and found.provenance.parallax:
        return replace(found, has_poses=clip.has_poses)
    return clip.noting(*found.warnings) if found else clip


def _steadied(source: str | Path, clip: DecodedClip, context: Context, done: Done) -> DecodedClip:
    if context.options.poses:
        return clip.noting(f"{source} has poses, so --poses is ignored; remove them to have them estimated")
    if not clip.camera_moves or (steady := without_jitter(clip, context, done)) is None:
        return clip
    clip = replace(clip, world_from_camera=steady, provenance=replace(clip.provenance, poses_are_steadied=True))
    about = f"{clip.about.get('poses', 'given')}; their jitter is removed"
    return clip.noting("the given poses jitter, and the images do not, so the path is corrected", poses=about)
