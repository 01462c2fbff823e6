"""Running the anchored tracker over a clip, and again for a key frame that proves to be torn."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from functools import partial
from typing import TypeVar

import numpy as np
from jaxtyping import Bool

from endo4d.data.clip import DecodedClip
from endo4d.estimate.flow.protocol import SHARED_SIDE, FlowEstimator
from endo4d.estimate.tracks.anchor import FrameTracks, KeyFrameTracks, Torn
from endo4d.estimate.tracks.anchored import LOST_PIXELS, AnchoredTracker, Thoroughness
from endo4d.estimate.tracks.depth_edges import Relief
from endo4d.estimate.tracks.steps import TissueStep
from endo4d.estimate.tracks.surfaces import Surfaces, grid_size
from endo4d.estimate.tracks.texture import FrameTexture
from endo4d.imaging.optical_flow import Flow
from endo4d.imaging.sampling import resize, size_within
from endo4d.progress import Done, quietly

Prepared = TypeVar("Prepared")

_MARGIN = 10  # nodes round the tears that are followed again; the outer half only gives the inner its neighbours


def tracks_in_2d(
    clip: DecodedClip, measured: Surfaces | None, flow: FlowEstimator, thoroughness: Thoroughness, done: Done = quietly
) -> list[FrameTracks]:
    """Return the tracks in the frames' pixels. They need no poses."""
    tracker, found, births = AnchoredTracker(clip.lens.width, clip.lens.height, thoroughness), [], list[int]()
    steps: list[TissueStep | None] = []
    for index, (texture, relief, step) in enumerate(_ahead(partial(_prepare, clip, measured, flow), range(len(clip)))):
        found.append(tracker.advance(texture, step, relief))
        steps.append(tracker.last_step)
        done(index + 1, len(clip))
        births += [index] * (len(tracker.anchors) - len(births))

    def follow_again(torn: Torn, birth: int) -> tuple[list[FrameTracks], KeyFrameTracks]:
        again, frames = AnchoredTracker(clip.lens.width, clip.lens.height, thoroughness, torn), range(birth, len(clip))
        seen = zip(_ahead(partial(_prepare, clip, measured, None), frames), steps[birth:], strict=True)
        return [again.advance(texture, step, relief) for (texture, relief, _), step in seen], again.anchors[0]

    first = 0
    for anchor, birth in zip(tracker.anchors, births, strict=True):
        _tear(anchor, found[birth:], first, partial(follow_again, birth=birth))
        first += anchor.is_track.sum()
    return found


def _tear(
    anchor: KeyFrameTracks,
    found: list[FrameTracks],
    first: int,
    follow_again: Callable[[Torn], tuple[list[FrameTracks], KeyFrameTracks]],
) -> None:
    """Redo the tracks round a key frame's tears in place, if that helps. Its tracks are numbered from `first`."""
    tears = anchor.signs.tears()
    while tears.exist:
        part = _around(tears.beside(), _MARGIN)
        redone, torn = follow_again(anchor.torn(part, tears))
        at_tear = np.zeros_like(anchor.owned)
        at_tear[part] = torn.signs.cut_in_vain(anchor.signs.part(part), torn.layering.at_tear)
        if at_tear.any():
            tears = tears.among(~at_tear)
            continue
        inner, numbers = np.zeros_like(anchor.owned), np.cumsum(anchor.is_track).reshape(anchor.owned.shape) - 1 + first
        inner[_around(tears.beside(), _MARGIN // 2)] = True
        taken, own = inner[part][torn.is_track], numbers[inner & anchor.is_track]
        if _matches_better(redone, taken, found, own):
            for old, new in zip(found, redone, strict=True):
                for each in fields(FrameTracks):
                    getattr(old, each.name)[own] = getattr(new, each.name)[taken]
        return


def _around(nodes: Bool[np.ndarray, "row col"], margin: int) -> tuple[slice, slice]:
    """Return the box round these nodes. It starts on a multiple of 4, so that the same nodes are tracks in it."""
    rows, columns = (slice(max(each.min() - margin, 0) // 4 * 4, each.max() + margin + 1) for each in nodes.nonzero())
    return rows, columns


def _matches_better(torn: list[FrameTracks], taken: np.ndarray, whole: list[FrameTracks], own: np.ndarray) -> bool:
    """Return whether tracks gain trust where the tears have moved them. A cut along a fold lets them slide instead."""
    gain = 0.0
    for new, old in zip(torn, whole, strict=True):
        moved = np.linalg.norm(new.pixels[taken] - old.pixels[own], axis=1) > LOST_PIXELS
        gain += float((new.trust[taken] - old.trust[own])[moved & new.visible[taken] & old.visible[own]].sum())
    return gain >= 0


def _prepare(
    clip: DecodedClip, measured: Surfaces | None, flow: FlowEstimator | None, index: int
) -> tuple[FrameTexture, Relief | None, Flow | None]:
    lens, relief, edges, step = clip.lens, measured.relief(index) if measured else None, None, None
    if relief and relief.cuts.exist:
        edges = resize(relief.edges.astype(np.float32), lens.width, lens.height) > 0.5
    if flow and index:
        size, grid = size_within(clip.tissue.shape[1:], SHARED_SIDE), grid_size(lens)
        to_pixels = np.array([lens.width / size[0], lens.height / size[1]], np.float32)
        step = resize(flow.between(clip, index - 1, index, size), *grid) * to_pixels
    return FrameTexture.of(clip.color[index], clip.tissue[index], edges), relief, step


def _ahead(prepare: Callable[[int], Prepared], indices: range) -> Iterator[Prepared]:
    """Another thread prepares the next frame meanwhile."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(prepare, indices[0])
        for index in indices[1:]:
            frame, coming = coming.result(), pool.submit(prepare, index)
            yield frame
        yield coming.result()
