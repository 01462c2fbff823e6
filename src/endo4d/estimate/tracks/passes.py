"""Running the anchored tracker over a clip, and again for a key frame that proves to be torn."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import numpy as np

from endo4d.data.clip import DecodedClip
from endo4d.estimate.flow.protocol import FlowEstimator
from endo4d.estimate.tracks.anchor import FrameTracks
from endo4d.estimate.tracks.anchored import LOST_PIXELS, AnchoredTracker, Thoroughness
from endo4d.estimate.tracks.carrying import camera_flow
from endo4d.estimate.tracks.depth_edges import Relief
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.estimate.tracks.texture import FrameTexture
from endo4d.imaging.optical_flow import Flow
from endo4d.imaging.sampling import resize


def tracks_in_2d(
    clip: DecodedClip, surfaces: Surfaces, flow: FlowEstimator, thoroughness: Thoroughness
) -> list[FrameTracks]:
    """In the frames' pixels."""
    size, steps = (clip.lens.width, clip.lens.height), dict[int, Flow]()
    tracker, found, births = AnchoredTracker(*size, None, thoroughness), [], list[int]()
    for index, frame in enumerate(_frames(clip, surfaces, flow, steps, 0)):
        found.append(tracker.advance(*frame))
        births += [index] * (len(tracker.anchors) - len(births))
    ends = np.cumsum([anchor.is_track.sum() for anchor in tracker.anchors])
    for anchor, birth, end in zip(tracker.anchors, births, ends, strict=True):
        tears = anchor.signs.tears()
        while tears.exist:
            again = AnchoredTracker(*size, (anchor, tears), thoroughness)
            redone = [again.advance(*frame) for frame in _frames(clip, surfaces, flow, steps, birth)]
            torn = again.anchors[0]
            if (in_vain := torn.signs.cut_in_vain(anchor.signs, torn.layering.at_tear)).any():
                tears = tears.among(~in_vain)
                continue
            if not _matches_better(redone, found[birth:], slice(end - len(redone[0].pixels), end)):
                break
            for old, new in zip(found[birth:], redone, strict=True):
                for part in fields(FrameTracks):
                    getattr(old, part.name)[end - len(new.pixels) : end] = getattr(new, part.name)
            break
    return found


def _matches_better(torn: list[FrameTracks], whole: list[FrameTracks], own: slice) -> bool:
    """Return whether tracks gain trust where the tears have moved them. A cut along a fold lets them slide instead."""
    gain = 0.0
    for new, old in zip(torn, whole, strict=True):
        moved = np.linalg.norm(new.pixels - old.pixels[own], axis=1) > LOST_PIXELS
        gain += float((new.trust - old.trust[own])[moved & new.visible & old.visible[own]].sum())
    return gain >= 0


def _frames(
    clip: DecodedClip, surfaces: Surfaces, flow: FlowEstimator, steps: dict[int, Flow], first: int
) -> Iterator[tuple[FrameTexture, Flow | None, Relief]]:
    """Another thread prepares the next frame meanwhile. `steps` keeps the flow for a second pass."""
    lens, grid = clip.lens, surfaces.cameras[0]
    to_pixels = np.array([lens.width / grid.width, lens.height / grid.height], np.float32)

    def prepare(index: int) -> tuple[FrameTexture, Flow | None, Relief]:
        relief = surfaces.relief(index)
        edges = resize(relief.edges.astype(np.float32), lens.width, lens.height) > 0.5 if relief.cuts.exist else None
        if index and index not in steps:
            steps[index] = flow.on_grid(clip, index - 1, index, camera_flow(surfaces, index - 1, index)) * to_pixels
        return FrameTexture.of(clip.color[index], clip.tissue[index], edges), steps.get(index), relief

    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(prepare, first)
        for index in range(first, len(clip)):
            frame = coming.result()
            if index + 1 < len(clip):
                coming = pool.submit(prepare, index + 1)
            yield frame
