"""Choosing what finds a clip's tools, and the user's points that may prompt it."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from endo4d.data.clip import DecodedClip
from endo4d.data.options import ReadOptions
from endo4d.data.table import read_table
from endo4d.errors import Endo4dError, Unavailable
from endo4d.estimate.masks.sam import MODEL, Prompt, Sam
from endo4d.estimate.masks.tool_features import SIDE
from endo4d.estimate.masks.tools import classical_tools, sam_tools
from endo4d.progress import Done

_LEAST_SIDE = SIDE // 5  # smaller frames hold no shape that tells a tool from a shadow


def with_tools_masked(clip: DecodedClip, options: ReadOptions, done: Done) -> DecodedClip:
    """`clip` holds training frames only, and its masks only the field of view."""
    asked = options.tools or options.tool_points
    if options.tools == "none" or (not asked and (clip.rigid or min(clip.tissue.shape[1:]) < _LEAST_SIDE)):
        return clip.noting(masks="none: tools are not looked for")
    clicks = read_clicks(Path(options.tool_points), clip) if options.tool_points else {}
    sam = None
    if options.tools != "classical":
        try:
            sam = Sam()
        except Unavailable as error:
            cause, remedy = error.args
            if asked:
                raise Endo4dError(f"SAM ({MODEL})", cause, remedy) from error
            clip = clip.noting(f"SAM {cause}, so tools are found by colour and motion; for better masks, {remedy}")
    view = clip.tissue[0]
    tools = sam_tools(sam, clip.color, view, clicks, done) if sam else classical_tools(clip.color, view, done)
    finder = f"SAM 2.1, prompted {'by the given points' if clicks else 'by colour'}" if sam else "colour and motion"
    about = f"model-labelled by {finder}; tools cover {(tools & view).sum() / clip.tissue.sum():.1%} of the view"
    return replace(clip, tissue=clip.tissue & ~tools).noting(masks=about)


def read_clicks(path: Path, clip: DecodedClip) -> dict[int, list[Prompt]]:
    """Prompts by index in `clip`. A point in a frame that does not train goes to the nearest that does."""
    lens = clip.source_lens or clip.lens
    size, first, last = np.array([lens.width, lens.height]), clip.frames[0], clip.frames[-1]
    tools, beside = defaultdict[tuple[int, str | int], list](list), defaultdict[int, list](list)
    for row in read_table(path, ["frame", "x", "y"], ["tool", "on"], {"label": "on", "point": "tool"}):
        frame, point = row.whole("frame"), np.array([row.number("x"), row.number("y")])
        if not first - 1 <= frame <= last + 1:
            if clip.is_part:
                continue
            raise row.error(f"frame {frame} is not among the frames {first} to {last}")
        if not (np.abs(point - (size - 1) / 2) <= size / 2).all():
            raise row.error(f"({point[0]:g}, {point[1]:g}) is off the {lens.width}x{lens.height} picture")
        index, point = int(np.abs(clip.frames - frame).argmin()), (point + 0.5) * clip.lens.width / lens.width - 0.5
        (tools[index, row.cells.get("tool") or row.line] if row.flag("on") else beside[index]).append(point)
    if not (tools or clip.is_part):
        raise Endo4dError(path, "has no point on a tool", "add one, or give --tools none")
    prompts = defaultdict(list)
    for (index, _), points in tools.items():
        every = np.array(points + beside[index])
        prompts[index].append(Prompt.of_points(every, np.arange(len(every)) < len(points)))
    return dict(prompts)
