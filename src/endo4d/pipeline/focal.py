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

_MOST_FRAMES = 320


def recordings_focal(recording: Recording, windows: list[Frames], context: Context, done: Done) -> FoundFocal | None:
    """From the part in which the view changes fastest, with quick masks. One window alone seldom turns enough."""
    options, probe = context.options, recording.part(windows[0][:1]).clip
    has_other_shape = probe.has_measured_depth or probe.right is not None or context.supplied.depth is not None
    if has_other_shape or probe.has_poses or options.poses == "colmap" or not probe.provenance.focal_is_assumed:
        return None
    found = None
    done(0, 1)
    with suppress(NothingToFit):
        clip = screened(recording.name, recording.part(_busiest(windows)).clip, options.holdout).training
        tools = NO_TOOLS if options.tools == NO_TOOLS else "classical"
        quick = Context(replace(options, tools=tools, tool_points=None))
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
