"""Carries the tools that the user marked with `--tool-points` from window to window, before the windows are fitted."""

from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from endo4d.data.recording import Recording
from endo4d.errors import NothingToFit
from endo4d.estimate.context import Context
from endo4d.estimate.masks.prompts import HandedPrompt, read_clicked_frames
from endo4d.estimate.masks.stage import mask_tools
from endo4d.estimate.masks.tools import make_handover_prompts
from endo4d.estimate.stages import screen_clip
from endo4d.pipeline.windows import Frames
from endo4d.progress import Progress, bind_stage, ignore_stage_progress


def hand_over_tools(
    recording: Recording, windows: list[Frames], context: Context, progress: Progress
) -> list[list[HandedPrompt]]:
    """Return each window's segmentation prompts, made from a neighbour's masks; nothing if the user marked no tools.

    As within one window, tools are followed forwards from each marked frame, and backwards from the first. They are not
    followed between windows that share no frame.
    """
    if not context.options.tool_points or recording.has_masks:
        return []
    frames = read_clicked_frames(Path(context.options.tool_points), recording.frames)
    prompts: list[list[HandedPrompt]] = [[] for _ in windows]
    has_click = [bool(((frames >= window[0] - 1) & (frames <= window[-1] + 1)).any()) for window in windows]
    shot_starts = [index for index, (a, b) in enumerate(pairwise(windows), 1) if not np.intersect1d(a, b).size]
    steps: list[tuple[int, int]] = []
    for shot in np.split(np.arange(len(windows)), shot_starts):
        members = shot.tolist()
        if first := [position for position, index in enumerate(members) if has_click[index]][:1]:
            steps += [*pairwise(members[first[0] :]), *pairwise(members[first[0] :: -1])]
    done = bind_stage(progress, "Following the given tools")
    for count, (source, target) in enumerate(steps, 1):
        if has_click[source] or prompts[source]:
            with suppress(NothingToFit):
                clip = screen_clip(
                    recording.name, recording.decode_part(windows[source]).clip, context.options.holdout
                ).training
                masked = mask_tools(clip, replace(context, tool_prompts=prompts[source]), ignore_stage_progress)
                shared = np.flatnonzero(np.isin(clip.frames, windows[target]))
                index = shared[len(shared) // 2] if len(shared) else (-1 if target > source else 0)
                prompts[target] = make_handover_prompts(
                    clip.tissue[index] & ~masked.tissue[index], int(clip.frames[index])
                )
        done(count, len(steps))
    return prompts
