"""Plausibility checks that warn when the images contradict a source's own depth or poses."""

from dataclasses import replace

import numpy as np

from endo4d.data.clip import DecodedClip
from endo4d.estimate.context import Context
from endo4d.estimate.depth.shading import guess_depth_from_shading
from endo4d.estimate.poses.camera_path import is_view_moving
from endo4d.estimate.screening.options import SCREENING
from endo4d.shared_options import SHARED


def collect_depth_warnings(clip: DecodedClip) -> list[str]:
    """Return warnings if the depth looks like disparity, or like another unit.

    `clip` holds training frames, as read.
    """
    options = SCREENING.checks
    if clip.depth is None:
        return []
    correlations, medians, warnings = [], [], []
    for index in clip.sample_indices(options.sample_frames):
        known = (clip.tissue[index] & (clip.depth[index] > 0))[::4, ::4]
        if known.sum() >= 16:
            depth = np.log(clip.depth[index, ::4, ::4][known])
            guess = np.log(guess_depth_from_shading(clip.color[index], clip.tissue[index], clip.lens)[::4, ::4][known])
            medians.append(np.exp(np.median(depth)))
            correlations += [np.corrcoef(depth, guess)[0, 1]] if min(depth.std(), guess.std()) > 0.02 else []
    if correlations and np.median(correlations) < options.min_shading_correlation:
        cause = "the depth looks like disparity: it is largest where tissue is brightest, which is usually nearest"
        warnings.append(f"{cause}; store distance in depth/, or inverse depth in monodepth/")
    if (
        medians
        and clip.unit == "mm"
        and not SHARED.min_distance_mm <= (median_depth := np.median(medians)) <= SHARED.max_distance_mm
    ):
        cause = f"the depth looks like another unit: tissue would be {median_depth:.3g} mm away"
        warnings.append(
            f"{cause}, and endoscopes work at {SHARED.min_distance_mm} to {SHARED.max_distance_mm}; set --depth-scale"
        )
    return warnings


def collect_pose_warnings(clip: DecodedClip, context: Context) -> list[str]:
    """Return a warning if the given poses stand still while the view moves. The reader checks poses that move."""
    if not clip.has_poses or not np.allclose(clip.world_from_camera, clip.world_from_camera[0]):
        return []
    if not clip.has_measured_depth:
        clip = replace(clip, depth=np.ones(clip.tissue.shape, np.float32), depth_is_prior=True)
    if not is_view_moving(clip, context):
        return []
    return [
        "the poses disagree with the images: they stand still, but the view moves; remove them to have them estimated"
    ]
