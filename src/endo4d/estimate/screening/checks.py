"""Warnings about given depth and poses that the images contradict."""

from dataclasses import replace

import numpy as np

from endo4d.data.clip import DecodedClip
from endo4d.estimate.context import Context
from endo4d.estimate.depth.shading import shading_depth
from endo4d.estimate.poses.camera_path import view_moves

_SAMPLES = 8
_NEAREST_MM, _FARTHEST_MM = 3, 400
_REVERSED = -0.15  # the correlation of log depth with the shading prior's; true depth mostly has 0.2 to 0.9


def depth_warnings(clip: DecodedClip) -> list[str]:
    """`clip` holds training frames only, as read."""
    if clip.depth is None:
        return []
    agreement, medians, warnings = [], [], []
    for index in clip.spread(_SAMPLES):
        known = (clip.tissue[index] & (clip.depth[index] > 0))[::4, ::4]
        if known.sum() >= 16:
            depth = np.log(clip.depth[index, ::4, ::4][known])
            guess = np.log(shading_depth(clip.color[index], clip.tissue[index], clip.lens)[::4, ::4][known])
            medians.append(np.exp(np.median(depth)))
            agreement += [np.corrcoef(depth, guess)[0, 1]] if min(depth.std(), guess.std()) > 0.02 else []
    if agreement and np.median(agreement) < _REVERSED:
        cause = "the depth looks like disparity: it is largest where tissue is brightest, which is usually nearest"
        warnings.append(f"{cause}; store distance in depth/, or inverse depth in monodepth/")
    if medians and clip.unit == "mm" and not _NEAREST_MM <= (usual := np.median(medians)) <= _FARTHEST_MM:
        cause = f"the depth looks like another unit: tissue would be {usual:.3g} mm away"
        warnings.append(f"{cause}, and endoscopes work at {_NEAREST_MM} to {_FARTHEST_MM}; set --depth-scale")
    return warnings


def pose_warnings(clip: DecodedClip, context: Context) -> list[str]:
    """For given poses that stand still; the reader checks those that move."""
    if not clip.has_poses or not np.allclose(clip.world_from_camera, clip.world_from_camera[0]):
        return []
    if not clip.has_measured_depth:
        clip = replace(clip, depth=np.ones(clip.tissue.shape, np.float32), depth_is_prior=True)
    if not view_moves(clip, context):
        return []
    return [
        "the poses disagree with the images: they stand still, but the view moves; remove them to have them estimated"
    ]
