"""The built-in mask estimators: detect tools in keyframes, and propagate them through the other frames.

The detector (DINOv2) gives a rough map of a keyframe, the refiner (a small network) outlines the tools in every frame,
and SAM outlines those that the user points at. The mask stage chooses among the estimators.
"""

from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

import numpy as np

from endo4d.backends.threads import map_in_parallel
from endo4d.data.clip import DecodedClip
from endo4d.errors import Endo4dError, Unavailable
from endo4d.estimate.context import Context
from endo4d.estimate.masks.clearing import clear_tissue
from endo4d.estimate.masks.options import TOOLS
from endo4d.estimate.masks.overlays import find_overlays
from endo4d.estimate.masks.prompts import Clicks, HandedPrompt, Prompt, read_clicks
from endo4d.estimate.masks.propagation import ToolPropagator
from endo4d.estimate.masks.protocol import FoundTools
from endo4d.estimate.masks.refiner import PROBABILITY_MAP_SIZE, REFINER_INPUT_SIZE, ToolProbabilities, explain_fallback
from endo4d.estimate.masks.sam import DEFAULT_SAM_MODEL, Sam
from endo4d.estimate.masks.shapes import (
    Mask,
    close_gaps,
    compute_margin_px,
    fill_holes,
    probabilities_to_mask,
    split_components,
)
from endo4d.imaging.points import rescale_pixels
from endo4d.imaging.sampling import grow_mask, resize
from endo4d.progress import StageProgress

_REFINER_ONLY_DESCRIPTION = "model-labelled by the small network alone"


def find_tools(clip: DecodedClip, context: Context, done: StageProgress) -> FoundTools:
    """Find tools with the detector in keyframes and the refiner in all frames. A `MaskEstimator`.

    SAM adds the tools that the user points at. If the detector is unavailable, the refiner works alone.
    """
    options, propagator = context.options, ToolPropagator(clip.color)
    given = read_clicks(Path(path), clip, context.tool_prompts) if (path := options.tool_points) else Clicks({}, {})
    clicks = given.prompts
    uses_sam = options.tools == "sam" or clicks or options.sam_model
    try:
        sam = Sam(context.networks, options.sam_model or DEFAULT_SAM_MODEL) if uses_sam else None
    except Unavailable as error:
        raise Endo4dError(f"SAM ({options.sam_model or DEFAULT_SAM_MODEL})", error.cause, error.remedy) from error
    about, warning = "model-labelled by the tool finder on DINOv2", None
    try:
        keyframes = _detect_in_keys(clip, propagator, context, done)
        probabilities = propagator.fill_between(
            _outline_by_sam(sam, clip, keyframes) if sam and not clicks else keyframes
        )
    except Unavailable as error:
        if options.tool_model:
            raise Endo4dError(f"--tool-model {options.tool_model}", error.cause, error.remedy) from error
        probabilities, about = _refine_alone(propagator, len(clip), done), _REFINER_ONLY_DESCRIPTION
        warning = explain_fallback(error)
    if given.on_tissue:
        size = clip.color.shape[2], clip.color.shape[1]
        points = {
            index: list(rescale_pixels(np.array(frame_points), size, PROBABILITY_MAP_SIZE))
            for index, frame_points in given.on_tissue.items()
        }
        probabilities = clear_tissue(probabilities, clip.color, propagator, points)
    if sam and clicks:
        probabilities = list(
            map(np.maximum, probabilities, propagator.fill_between(_follow_clicks(sam, clip, propagator, clicks)))
        )
    about += (
        ", and by SAM 2.1 from the given points" if clicks else ", and outlined by SAM 2.1" * bool(sam and not warning)
    )
    return FoundTools(_make_final_masks(clip, probabilities), about, bool(warning), warning)


def find_tools_roughly(clip: DecodedClip, context: Context, done: StageProgress) -> FoundTools:
    """Find tools with the refiner alone, in each frame by itself. A `MaskEstimator` that needs no download."""
    return FoundTools(
        _make_final_masks(clip, _refine_alone(ToolPropagator(clip.color), len(clip), done)),
        _REFINER_ONLY_DESCRIPTION,
        is_rough=True,
    )


def make_handover_prompts(tools: Mask, frame: int) -> list[HandedPrompt]:
    """Return the SAM prompts with which a neighbouring window can find these tools in a shared frame."""
    prompts = (Prompt.from_region(part, 3).add_box(part) for part in split_components(tools))
    return [HandedPrompt(frame, tuple(map(tuple, each.points.tolist())), tuple(each.labels)) for each in prompts]


def _detect_in_keys(
    clip: DecodedClip, propagator: ToolPropagator, context: Context, done: StageProgress
) -> dict[int, ToolProbabilities]:
    """Return the refined tool probabilities of each keyframe, by its index."""
    detector, keyframes, found = (
        context.networks.detector(context.options.tool_model),
        propagator.choose_keyframes(TOOLS.max_keyframe_gap_frames),
        {},
    )
    outlines = map_in_parallel(
        lambda keyframe: propagator.outline(keyframe, detector.detect(clip.color[keyframe])), keyframes
    )
    for keyframe, probabilities in zip(keyframes, outlines, strict=True):
        found[keyframe] = probabilities
        done(len(found), len(keyframes))
    return found


def _refine_alone(propagator: ToolPropagator, count: int, done: StageProgress) -> list[ToolProbabilities]:
    """Return each frame's tool probabilities from the refiner, without a prior."""
    found = []
    for probabilities in map_in_parallel(lambda index: propagator.outline(index, None), range(count)):
        found.append(probabilities)
        done(len(found), count)
    return found


def _make_final_masks(clip: DecodedClip, probabilities: list[ToolProbabilities]) -> np.ndarray:
    """Return masks at the frames' own size, grown by the margin, and including any text that is fixed on the screen."""
    size = clip.color.shape[2], clip.color.shape[1]
    tools, sampled = (
        np.stack(list(map_in_parallel(lambda each: probabilities_to_mask(each, *size), probabilities))),
        clip.sample_indices(TOOLS.overlay_samples),
    )
    overlays = find_overlays(list(clip.color[sampled]), (clip.tissue[sampled] & ~tools[sampled]).all(0))
    return tools | grow_mask(overlays, compute_margin_px(*size))


def _outline_by_sam(
    sam: Sam, clip: DecodedClip, keyframes: Mapping[int, ToolProbabilities]
) -> dict[int, ToolProbabilities]:
    """Replace each detected tool by SAM's outline of it, where SAM finds the same object."""
    outlined = {}
    for keyframe, probabilities in keyframes.items():
        found = _split_into_tools(probabilities)
        outlines = _ask_sam(sam, clip, keyframe, [], found)
        outlined[keyframe] = _merge_outlines(
            [part if new is None else new for part, new in zip(found, outlines, strict=True)]
        )
    return outlined


def _follow_clicks(
    sam: Sam, clip: DecodedClip, propagator: ToolPropagator, clicks: Mapping[int, list[Prompt]]
) -> dict[int, ToolProbabilities]:
    """Return SAM's tools in keyframes, working forwards and backwards from the first frame with a click.

    Each keyframe is prompted by the user's points, and by the tools propagated from the keyframe next to it.
    """
    keyframes, size = (
        sorted({*propagator.choose_keyframes(TOOLS.sam_keyframe_gap_frames), *clicks}),
        (clip.color.shape[2], clip.color.shape[1]),
    )
    first, found = keyframes.index(min(clicks)), dict[int, ToolProbabilities]()
    for before, keyframe in [(None, keyframes[first]), *pairwise(keyframes[first:]), *pairwise(keyframes[first::-1])]:
        expected = (
            []
            if before is None or not found[before].any()
            else _split_into_tools(propagator.propagate(found[before], before, keyframe)[keyframe])
        )
        given = [
            Prompt(rescale_pixels(each.points, size, REFINER_INPUT_SIZE), each.labels)
            for each in clicks.get(keyframe, [])
        ]
        found[keyframe] = _merge_outlines(
            [each for each in _ask_sam(sam, clip, keyframe, given, expected) if each is not None]
        )
    return found


def _ask_sam(sam: Sam, clip: DecodedClip, index: int, given: list[Prompt], expected: list[Mask]) -> list[Mask | None]:
    """Return an outline at `REFINER_INPUT_SIZE` for each given prompt, then for each expected tool (None if missed)."""
    prompts = given + [Prompt.from_region(part, 3).add_box(part) for part in expected]
    answers = sam.segment(clip.color[index], prompts, REFINER_INPUT_SIZE) if prompts else []
    found: list[Mask | None] = [max(candidates, key=lambda each: each[0])[1] for candidates in answers[: len(given)]]
    for part, candidates in zip(expected, answers[len(given) :], strict=True):
        best = max(candidates, key=lambda each: each[0] * _compute_iou(each[1], part))[1]
        found.append(best if _compute_iou(best, part) > TOOLS.min_sam_iou else None)
    return found


def _split_into_tools(probabilities: ToolProbabilities) -> list[Mask]:
    return split_components(resize(probabilities, *REFINER_INPUT_SIZE) > 0.5)


def _merge_outlines(outlines: list[Mask]) -> ToolProbabilities:
    """Merge outlines into one probability map.

    SAM leaves specks and holes, so each keeps only its main part, filled.
    """
    union = np.zeros(REFINER_INPUT_SIZE[::-1], np.float32)
    for outline in outlines:
        for main in split_components(close_gaps(outline, 2))[:1]:
            union[fill_holes(main)] = 1
    return resize(union, *PROBABILITY_MAP_SIZE)


def _compute_iou(one: Mask, other: Mask) -> float:
    return float((one & other).sum() / max((one | other).sum(), 1))
