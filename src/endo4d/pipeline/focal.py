"""One focal length for all the windows of a monocular recording that has no calibration."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from endo4d.data.recording import Recording
from endo4d.errors import NothingToFit
from endo4d.estimate.context import Context
from endo4d.estimate.depth.shading import shading_estimate
from endo4d.estimate.masks.stage import NO_TOOLS, with_tools_masked
from endo4d.estimate.shape.stage import FoundFocal, focal_by_parallax
from endo4d.estimate.stages import screened
from endo4d.pipeline.windows import Frames
from endo4d.progress import Done, quietly

_PROBED, _MOST_FRAMES = 4, 320


def recordings_focal(recording: Recording, windows: list[Frames], context: Context, done: Done) -> FoundFocal | None:
    """From the part in which the view changes fastest, with quick masks. One window alone seldom turns enough."""
    options, found = context.options, None
    if context.supplied.depth is not None or options.poses in ("colmap", "still"):
        return None
    with suppress(NothingToFit):
        for frames in windows[0][:_PROBED], _busiest(windows):  # most sources show at once that they need none
            clip = recording.part(frames).clip
            if (
                clip.has_measured_depth
                or clip.right is not None
                or clip.has_poses
                or not clip.provenance.focal_is_assumed
            ):
                return None
        done(0, 1)
        clip = screened(recording.name, clip, options.holdout).training
        tools = NO_TOOLS if options.tools == NO_TOOLS else "classical"
        quick = Context(replace(options, tools=tools, tool_points=None, sam_model=None, tool_model=None))
        clip = clip if clip.has_masks else with_tools_masked(clip, quick, quietly)
        found = focal_by_parallax(replace(clip, depth=shading_estimate(clip, quick, quietly).depth), quick.flow)
        done(1, 1)
    return found


def _busiest(windows: list[Frames]) -> Frames:
    """The frames of the most windows in a row that overlap and are within the limit."""
    best = 0, windows[0][:_MOST_FRAMES]
    for first, frames in enumerate(windows):
        for count, window in enumerate(windows[first + 1 : first + _MOST_FRAMES // 8], 1):
            if window[0] > frames[-1] or len(frames := np.union1d(frames, window)) > _MOST_FRAMES:
                break
            best = max(best, (count, frames), key=lambda each: each[0])
    return best[1]
