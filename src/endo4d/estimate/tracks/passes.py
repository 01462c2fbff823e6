"""Running the anchored tracker over a clip, and again for a key frame that proves to be torn."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from functools import partial
from typing import TypeVar

import numpy as np

from endo4d.data.clip import DecodedClip
from endo4d.estimate.flow.protocol import SHARED_SIDE, FlowEstimator
from endo4d.estimate.tracks.anchor import FrameTracks, KeyFrameTracks
from endo4d.estimate.tracks.anchored import LOST_PIXELS, AnchoredTracker, Thoroughness
from endo4d.estimate.tracks.cuts import Cuts
from endo4d.estimate.tracks.depth_edges import Relief
from endo4d.estimate.tracks.steps import TissueStep
from endo4d.estimate.tracks.surfaces import Surfaces, grid_size
from endo4d.estimate.tracks.texture import FrameTexture
from endo4d.imaging.optical_flow import Flow
from endo4d.imaging.sampling import resize, size_within
from endo4d.progress import Done, quietly

Prepared = TypeVar("Prepared")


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

    def follow_again(anchor: KeyFrameTracks, birth: int, tears: Cuts) -> tuple[list[FrameTracks], KeyFrameTracks]:
        again = AnchoredTracker(clip.lens.width, clip.lens.height, thoroughness, (anchor, tears))
        seen = zip(_ahead(partial(_prepare, clip, measured, None), range(birth, len(clip))), steps[birth:], strict=True)
        return [again.advance(texture, step, relief) for (texture, relief, _), step in seen], again.anchors[0]

    ends = np.cumsum([anchor.is_track.sum() for anchor in tracker.anchors])
    for anchor, birth, end in zip(tracker.anchors, births, ends, strict=True):
        tears, own = anchor.signs.tears(), slice(end - anchor.is_track.sum(), end)
        while tears.exist:
            redone, torn = follow_again(anchor, birth, tears)
            if (in_vain := torn.signs.cut_in_vain(anchor.signs, torn.layering.at_tear)).any():
                tears = tears.among(~in_vain)
                continue
            if _matches_better(redone, found[birth:], own):
                for old, new in zip(found[birth:], redone, strict=True):
                    for part in fields(FrameTracks):
                        getattr(old, part.name)[own] = getattr(new, part.name)
            break
    return found


def _matches_better(torn: list[FrameTracks], whole: list[FrameTracks], own: slice) -> bool:
    """Return whether tracks gain trust where the tears have moved them. A cut along a fold lets them slide instead."""
    gain = 0.0
    for new, old in zip(torn, whole, strict=True):
        moved = np.linalg.norm(new.pixels - old.pixels[own], axis=1) > LOST_PIXELS
        gain += float((new.trust - old.trust[own])[moved & new.visible & old.visible[own]].sum())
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
