"""Carrying the tools of `--tool-points` from window to window, before the windows are fitted apart."""

from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from endo4d.data.recording import Recording
from endo4d.errors import NothingToFit
from endo4d.estimate.context import Context
from endo4d.estimate.masks.prompts import HandedPrompt, clicked_frames
from endo4d.estimate.masks.stage import with_tools_masked
from endo4d.estimate.masks.tools import handed_prompts
from endo4d.estimate.stages import screened
from endo4d.pipeline.windows import Frames
from endo4d.progress import Progress, quietly, stage


def hand_over_tools(
    recording: Recording, windows: list[Frames], context: Context, progress: Progress
) -> list[list[HandedPrompt]]:
    """Each window's prompts from its neighbour. As within one, tools go on from each point, and back from the first."""
    if not context.options.tool_points or recording.has_masks:
        return []
    frames = clicked_frames(Path(context.options.tool_points), recording.frames)
    handed: list[list[HandedPrompt]] = [[] for _ in windows]
    clicked = [bool(((frames >= window[0] - 1) & (frames <= window[-1] + 1)).any()) for window in windows]
    starts = [index for index, (a, b) in enumerate(pairwise(windows), 1) if not np.intersect1d(a, b).size]
    steps: list[tuple[int, int]] = []
    for stretch in np.split(np.arange(len(windows)), starts):
        members = stretch.tolist()
        if first := [place for place, index in enumerate(members) if clicked[index]][:1]:
            steps += [*pairwise(members[first[0] :]), *pairwise(members[first[0] :: -1])]
    done = stage(progress, "Following the given tools")
    for count, (giver, taker) in enumerate(steps, 1):
        if clicked[giver] or handed[giver]:
            with suppress(NothingToFit):
                clip = screened(recording.name, recording.part(windows[giver]).clip, context.options.holdout).training
                masked = with_tools_masked(clip, replace(context, tool_prompts=handed[giver]), quietly)
                shared = np.flatnonzero(np.isin(clip.frames, windows[taker]))
                index = shared[len(shared) // 2] if len(shared) else (-1 if taker > giver else 0)
                handed[taker] = handed_prompts(clip.tissue[index] & ~masked.tissue[index], int(clip.frames[index]))
        done(count, len(steps))
    return handed
