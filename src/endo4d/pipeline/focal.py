"""Estimates one focal length for all windows of an uncalibrated monocular recording, before they are fitted apart."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from endo4d.data.recording import Recording
from endo4d.errors import NothingToFit
from endo4d.estimate.context import Context
from endo4d.estimate.depth.shading import estimate_depth_by_shading
from endo4d.estimate.masks.stage import NO_TOOLS, mask_tools
from endo4d.estimate.shape.stage import FoundFocal, estimate_focal_by_parallax
from endo4d.estimate.stages import screen_clip
from endo4d.pipeline.options import PIPELINE
from endo4d.pipeline.windows import Frames
from endo4d.progress import StageProgress, ignore_stage_progress


def estimate_recording_focal(
    recording: Recording, windows: list[Frames], context: Context, done: StageProgress
) -> FoundFocal | None:
    """Return the focal length by parallax, or None if it is not needed or cannot be found.

    The camera seldom rotates enough within one window, so this uses the part of the recording in which the view changes
    fastest. Tools are masked there by the quick classical finder.
    """
    options, focal = context.options, None
    if context.supplied.depth is not None or options.poses in ("colmap", "still"):
        return None
    with suppress(NothingToFit):
        # For most sources, the first few frames show that no estimate is needed.
        for frames in windows[0][: PIPELINE.focal_probe_frames], _select_fastest_frames(windows):
            clip = recording.decode_part(frames).clip
            if (
                clip.has_measured_depth
                or clip.right is not None
                or clip.has_poses
                or not clip.provenance.focal_is_assumed
            ):
                return None
        done(0, 1)
        clip = screen_clip(recording.name, clip, options.holdout).training
        tools = NO_TOOLS if options.tools == NO_TOOLS else "classical"
        quick_context = Context(replace(options, tools=tools, tool_points=None, sam_model=None, tool_model=None))
        clip = clip if clip.has_masks else mask_tools(clip, quick_context, ignore_stage_progress)
        focal = estimate_focal_by_parallax(
            replace(clip, depth=estimate_depth_by_shading(clip, quick_context, ignore_stage_progress).depth),
            quick_context.flow,
        )
        done(1, 1)
    return focal


def _select_fastest_frames(windows: list[Frames]) -> Frames:
    """Return the frames of the longest chain of overlapping windows that stays within the limit on frames.

    Windows end where the view has changed, so the view changes fastest where they are densest.
    """
    best = 0, windows[0][: PIPELINE.max_focal_frames]
    for first, frames in enumerate(windows):
        for count, window in enumerate(windows[first + 1 : first + PIPELINE.max_focal_frames // 8], 1):
            if window[0] > frames[-1] or len(frames := np.union1d(frames, window)) > PIPELINE.max_focal_frames:
                break
            best = max(best, (count, frames), key=lambda each: each[0])
    return best[1]
