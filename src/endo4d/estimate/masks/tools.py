"""Tool masks for a whole clip: found in some frames, and carried through the rest by flow and colour."""

from collections.abc import Mapping
from functools import partial
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Bool, Float32, UInt8

from endo4d.data.clip import DecodedClip
from endo4d.estimate.context import Context
from endo4d.estimate.flow.protocol import FlowEstimator
from endo4d.estimate.masks.persistence import Jaws, Regions, credited, possible_tools, with_margin
from endo4d.estimate.masks.prompts import HandedPrompt, Prompt, prompts_for
from endo4d.estimate.masks.protocol import FoundTools
from endo4d.estimate.masks.sam import MODEL, Sam
from endo4d.estimate.masks.shapes import Mask, closed, filled, parts
from endo4d.estimate.masks.tool_features import SIDE, ToolFeatures
from endo4d.imaging.sampling import disc, grow_mask, resize, size_within, warp
from endo4d.progress import Done

ToolMasks = Bool[np.ndarray, "frame row col"]

_KEY_GAP, _MOST_KEYS = 3, 40  # past that many keys, the gap grows up to four times
_SURE = 0.6  # SAM's own estimate of its overlap with the truth
_BINS = 16


class _Small:
    """Small copies of the frames, and the flow between neighbours."""

    def __init__(self, clip: DecodedClip, flow: FlowEstimator) -> None:
        self._clip, self._flow = clip, flow
        self.full, self.size = clip.color, size_within(clip.tissue.shape[1:], SIDE)
        self.color = [resize(frame, *self.size) for frame in clip.color]
        self.views = [resize(view.view(np.uint8), *self.size) > 0 for view in clip.tissue]

    def features(self, index: int) -> ToolFeatures:
        return ToolFeatures(self.color[index], self.views[index])

    def carried(self, values: np.ndarray, index: int, to: int) -> Float32[np.ndarray, "row col"]:
        return warp(values.astype(np.float32), self._flow.between(self._clip, to, index, self.size))

    def finished(self, masks: list[Mask]) -> ToolMasks:
        """At the frames' own size, with a margin."""
        height, width = self.full.shape[1:3]
        return np.stack([with_margin(mask, width, height) for mask in masks])


def classical_tools(clip: DecodedClip, context: Context, done: Done) -> FoundTools:
    """A `MaskEstimator` without a network."""
    small, regions = _Small(clip, context.flow), []
    for index in range(len(clip)):
        regions.append(possible_tools(small.features(index)))
        done(index + 1, len(clip))
    tools = small.finished(_whole(small, _confirmed(small, dict(enumerate(regions)))))
    return FoundTools(tools, "model-labelled by colour and motion")


def sam_tools(clip: DecodedClip, context: Context, done: Done) -> FoundTools:
    """A `MaskEstimator`. What the user's points outline is a tool; without any, colour prompts SAM."""
    points = context.options.tool_points
    clicks = prompts_for(clip, Path(points), context.tool_prompts) if points else {}
    sam = Sam(context.networks, context.options.sam_model or MODEL)
    small, count = _Small(clip, context.flow), len(clip)
    gap = np.clip(count / _MOST_KEYS, _KEY_GAP, 4 * _KEY_GAP)
    keys = sorted({*np.linspace(0, count - 1, int(np.ceil((count - 1) / gap)) + 1).round().astype(int), *clicks})
    if clicks:
        tools = small.finished(_between(small, _followed(sam, small, keys, clicks, done)))
        return FoundTools(tools, "model-labelled by SAM 2.1, prompted by the given points")
    regions = {}
    for key in keys:
        regions[key] = _outlined(sam, small, key)
        done(len(regions), len(keys))
    tools = small.finished(_between(small, dict(zip(keys, _confirmed(small, regions), strict=True))))
    return FoundTools(tools, "model-labelled by SAM 2.1, prompted by colour")


def handed_prompts(tools: Mask, frame: int) -> list[HandedPrompt]:
    """What prompts another window to find these tools of a frame."""
    prompts = (Prompt.within(part, 3).boxed(part) for part in parts(tools))
    return [HandedPrompt(frame, tuple(map(tuple, each.points.tolist())), tuple(each.labels)) for each in prompts]


def _outlined(sam: Sam, small: _Small, index: int) -> Regions:
    """What SAM makes of each greyish patch, and whether that is plainly a tool."""
    features = small.features(index)
    patches = features.regions(features.greyish)
    merged = [patch for patch in features.regions(features.grey) if not any(_overlap(p, patch) > 0.6 for p in patches)]
    patches = sorted(patches + merged, key=np.sum, reverse=True)[:8]
    prompts = [Prompt.within(patch, 1) for patch in patches] + [Prompt.within(p, 3).boxed(p) for p in patches]
    # SAM may pass over a tool that colour alone shows plainly.
    found = [(region, True) for region in features.regions(features.grey) if features.is_tool(region)]
    for readings in sam.outlines(small.full[index], prompts, small.size) if prompts else ():
        regions = (
            _main_part(mask & features.view) for score, mask in sorted(readings, key=lambda r: -r[0]) if score > _SURE
        )
        if (region := next(filter(features.could_be_tool, regions), None)) is not None:
            found.append((region, features.is_tool(region)))
    return found


def _followed(
    sam: Sam, small: _Small, keys: list[int], clicks: Mapping[int, list[Prompt]], done: Done
) -> dict[int, Mask]:
    """Each key frame is prompted by the user's points, or else by the tools of the key next to it."""
    scale, masks = np.divide(small.size, small.full.shape[2:0:-1]), dict[int, Mask]()
    first = keys.index(min(clicks))
    for before, key in [(None, keys[first]), *pairwise(keys[first:]), *pairwise(keys[first::-1])]:
        expected = [] if before is None else parts(_spread(small, masks[before], before, key)[key] > 0.5)
        given = [Prompt((prompt.points + 0.5) * scale - 0.5, prompt.labels) for prompt in clicks.get(key, [])]
        prompts = given + [Prompt.within(part, 3).boxed(part) for part in expected]
        answers = sam.outlines(small.full[key], prompts, small.size) if prompts else []
        found = [max(readings, key=lambda reading: reading[0])[1] for readings in answers[: len(given)]]
        for part, readings in zip(expected, answers[len(given) :], strict=True):
            best = max(readings, key=lambda reading: reading[0] * _overlap(reading[1], part))[1]
            found += [best] if _overlap(best, part) > 0.3 else []
        masks[key] = _union(small, [_main_part(mask) for mask in found])
        done(len(masks), len(keys))
    return dict(sorted(masks.items()))


def _confirmed(small: _Small, regions: Mapping[int, Regions]) -> list[Mask]:
    """The plain tools of each frame, and the doubtful regions that they move into or come from."""
    masks = {index: _union(small, [region for region, sure in found if sure]) for index, found in regions.items()}
    for order in list(regions), list(regions)[::-1]:
        credit = np.zeros(small.size[::-1], np.float32)
        for before, index in pairwise([order[0], *order]):
            earlier = small.carried(credit, before, index) if credit.any() else credit
            credit = credited(earlier, regions[index], gap := max(abs(index - before), 1))
            masks[index] |= credit > gap / 2
    return list(masks.values())


def _whole(small: _Small, greys: list[Mask]) -> list[Mask]:
    jaws = Jaws(small.size[::-1])
    return [
        jaws.whole(grey, partial(small.features, index), partial(small.carried, index=index - 1, to=index))
        for index, grey in enumerate(greys)
    ]


def _between(small: _Small, keys: dict[int, Mask]) -> list[Mask]:
    masks = dict(keys)
    for first, last in pairwise(keys):
        ahead, behind = _spread(small, keys[first], first, last - 1), _spread(small, keys[last], last, first + 1)
        for index in range(first + 1, last):
            share = (index - first) / (last - first)
            # Tool left in the model is worse than tissue left out, so the nearer key alone suffices.
            masks[index] = filled((1 - share) * ahead[index] + share * behind[index] > 0.3)
    return [masks[index] for index in range(len(small.color))]


def _spread(small: _Small, mask: Mask, key: int, to: int) -> dict[int, Float32[np.ndarray, "row col"]]:
    """The chance of a tool in the frames after `key`, up to `to`. Flow loses quick tools; their colours find them."""
    step = 1 if to >= key else -1
    chances = {index: np.zeros(mask.shape, np.float32) for index in range(key, to + step, step)}
    if not mask.any():
        return chances
    odds, chances[key] = _color_odds(small.color[key], mask), mask.astype(np.float32)
    for before, index in pairwise(chances):
        moved = small.carried(chances[before], before, index)
        near = cv2.GaussianBlur(cv2.dilate(moved, disc(5)), (0, 0), 5)
        prior = (0.6 * moved + 0.38 * near).clip(1e-4, 0.98)
        evidence = cv2.GaussianBlur(odds[_color_bins(small.color[index])], (0, 0), 1.5)
        chances[index] = 1 / (1 + (1 - prior) / prior * np.exp(-evidence))
    return chances


def _color_bins(color: UInt8[np.ndarray, "row col 3"]) -> np.ndarray:
    return (color // (256 // _BINS)).astype(np.int32) @ np.array([_BINS * _BINS, _BINS, 1])


def _color_odds(color: UInt8[np.ndarray, "row col 3"], mask: Mask) -> Float32[np.ndarray, " bin"]:
    """The log of how much likelier each colour is on the tools than beside them."""
    bins, beside = _color_bins(color), grow_mask(mask, 30) & ~grow_mask(mask, 2)
    on, off = (np.bincount(bins[where], minlength=_BINS**3) / max(where.sum(), 1) + 1e-4 for where in (mask, beside))
    return np.log(on / off).clip(-3, 3).astype(np.float32)


def _main_part(mask: Mask) -> Mask:
    return filled(next(iter(parts(closed(mask, 2))), np.zeros_like(mask)))


def _union(small: _Small, masks: list[Mask]) -> Mask:
    return np.logical_or.reduce([np.zeros_like(small.views[0]), *masks])


def _overlap(one: Mask, other: Mask) -> float:
    return float((one & other).sum() / max((one | other).sum(), 1))
