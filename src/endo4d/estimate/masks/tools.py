"""Tool masks for a whole clip: found in key frames, and carried through the rest."""

from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

import numpy as np

from endo4d.backends.threads import side_by_side
from endo4d.data.clip import DecodedClip
from endo4d.errors import Endo4dError, Unavailable
from endo4d.estimate.context import Context
from endo4d.estimate.masks.carrying import ToolCarrier
from endo4d.estimate.masks.clearing import clear_tissue
from endo4d.estimate.masks.options import TOOLS
from endo4d.estimate.masks.overlays import find_overlays
from endo4d.estimate.masks.prompts import Clicks, HandedPrompt, Prompt, read_clicks
from endo4d.estimate.masks.protocol import FoundTools
from endo4d.estimate.masks.refiner import MAP_SIZE, SIZE, Chances, explain_fallback
from endo4d.estimate.masks.sam import MODEL, Sam
from endo4d.estimate.masks.shapes import Mask, closed, filled, margin_px, parts, to_mask
from endo4d.imaging.sampling import grow_mask, rescaled, resize
from endo4d.progress import Done

_ROUGH = "model-labelled by the small network alone"


def find_tools(clip: DecodedClip, context: Context, done: Done) -> FoundTools:
    """A `MaskEstimator`: the detector in key frames, and the refiner in all. SAM adds what the user points at."""
    options, carrier = context.options, ToolCarrier(clip.color)
    given = read_clicks(Path(path), clip, context.tool_prompts) if (path := options.tool_points) else Clicks({}, {})
    clicks = given.prompts
    uses_sam = options.tools == "sam" or clicks or options.sam_model
    try:
        sam = Sam(context.networks, options.sam_model or MODEL) if uses_sam else None
    except Unavailable as error:
        raise Endo4dError(f"SAM ({options.sam_model or MODEL})", error.cause, error.remedy) from error
    about, warning = "model-labelled by the tool finder on DINOv2", None
    try:
        keys = _detect_in_keys(clip, carrier, context, done)
        chances = carrier.fill_between(_outline_by_sam(sam, clip, keys) if sam and not clicks else keys)
    except Unavailable as error:
        if options.tool_model:
            raise Endo4dError(f"--tool-model {options.tool_model}", error.cause, error.remedy) from error
        chances, about = _refine_alone(carrier, len(clip), done), _ROUGH
        warning = explain_fallback(error)
    if given.on_tissue:
        size = clip.color.shape[2], clip.color.shape[1]
        points = {index: list(rescaled(np.array(some), size, MAP_SIZE)) for index, some in given.on_tissue.items()}
        chances = clear_tissue(chances, clip.color, carrier, points)
    if sam and clicks:
        chances = list(map(np.maximum, chances, carrier.fill_between(_follow_clicks(sam, clip, carrier, clicks))))
    about += (
        ", and by SAM 2.1 from the given points" if clicks else ", and outlined by SAM 2.1" * bool(sam and not warning)
    )
    return FoundTools(_finish(clip, chances), about, bool(warning), warning)


def find_tools_roughly(clip: DecodedClip, context: Context, done: Done) -> FoundTools:
    """A `MaskEstimator` that needs no download: the refiner alone, in each frame."""
    return FoundTools(_finish(clip, _refine_alone(ToolCarrier(clip.color), len(clip), done)), _ROUGH, is_rough=True)


def handed_prompts(tools: Mask, frame: int) -> list[HandedPrompt]:
    """Return what prompts another window to find these tools of a frame."""
    prompts = (Prompt.within(part, 3).boxed(part) for part in parts(tools))
    return [HandedPrompt(frame, tuple(map(tuple, each.points.tolist())), tuple(each.labels)) for each in prompts]


def _detect_in_keys(clip: DecodedClip, carrier: ToolCarrier, context: Context, done: Done) -> dict[int, Chances]:
    detector, keys, found = (
        context.networks.detector(context.options.tool_model),
        carrier.choose_keys(TOOLS.max_key_gap),
        {},
    )
    outlines = side_by_side(lambda key: carrier.outline(key, detector.detect(clip.color[key])), keys)
    for key, chances in zip(keys, outlines, strict=True):
        found[key] = chances
        done(len(found), len(keys))
    return found


def _refine_alone(carrier: ToolCarrier, count: int, done: Done) -> list[Chances]:
    found = []
    for chances in side_by_side(lambda index: carrier.outline(index, None), range(count)):
        found.append(chances)
        done(len(found), count)
    return found


def _finish(clip: DecodedClip, chances: list[Chances]) -> np.ndarray:
    """Return masks at the frames' own size, with their margin, and with any text that is fixed on the screen."""
    size = clip.color.shape[2], clip.color.shape[1]
    tools, some = (
        np.stack(list(side_by_side(lambda each: to_mask(each, *size), chances))),
        clip.spread(TOOLS.overlay_samples),
    )
    overlays = find_overlays(list(clip.color[some]), (clip.tissue[some] & ~tools[some]).all(0))
    return tools | grow_mask(overlays, margin_px(*size))


def _outline_by_sam(sam: Sam, clip: DecodedClip, keys: Mapping[int, Chances]) -> dict[int, Chances]:
    outlined = {}
    for key, chances in keys.items():
        found = _parts_of(chances)
        outlines = _ask_sam(sam, clip, key, [], found)
        outlined[key] = _to_chances([part if new is None else new for part, new in zip(found, outlines, strict=True)])
    return outlined


def _follow_clicks(
    sam: Sam, clip: DecodedClip, carrier: ToolCarrier, clicks: Mapping[int, list[Prompt]]
) -> dict[int, Chances]:
    """Prompt each key frame by the user's points, and by the tools that come from the key next to it."""
    keys, size = sorted({*carrier.choose_keys(TOOLS.sam_key_gap), *clicks}), (clip.color.shape[2], clip.color.shape[1])
    first, found = keys.index(min(clicks)), dict[int, Chances]()
    for before, key in [(None, keys[first]), *pairwise(keys[first:]), *pairwise(keys[first::-1])]:
        expected = (
            []
            if before is None or not found[before].any()
            else _parts_of(carrier.follow(found[before], before, key)[key])
        )
        given = [Prompt(rescaled(each.points, size, SIZE), each.labels) for each in clicks.get(key, [])]
        found[key] = _to_chances([each for each in _ask_sam(sam, clip, key, given, expected) if each is not None])
    return found


def _ask_sam(sam: Sam, clip: DecodedClip, index: int, given: list[Prompt], expected: list[Mask]) -> list[Mask | None]:
    """Return an outline at `SIZE` for each prompt, and for each expected tool that SAM finds."""
    prompts = given + [Prompt.within(part, 3).boxed(part) for part in expected]
    answers = sam.outlines(clip.color[index], prompts, SIZE) if prompts else []
    found: list[Mask | None] = [max(readings, key=lambda each: each[0])[1] for readings in answers[: len(given)]]
    for part, readings in zip(expected, answers[len(given) :], strict=True):
        best = max(readings, key=lambda each: each[0] * _overlap(each[1], part))[1]
        found.append(best if _overlap(best, part) > TOOLS.min_sam_overlap else None)
    return found


def _parts_of(chances: Chances) -> list[Mask]:
    return parts(resize(chances, *SIZE) > 0.5)


def _to_chances(outlines: list[Mask]) -> Chances:
    """SAM leaves specks and holes, so only the main part of each outline is kept, filled."""
    union = np.zeros(SIZE[::-1], np.float32)
    for outline in outlines:
        for main in parts(closed(outline, 2))[:1]:
            union[filled(main)] = 1
    return resize(union, *MAP_SIZE)


def _overlap(one: Mask, other: Mask) -> float:
    return float((one & other).sum() / max((one | other).sum(), 1))
