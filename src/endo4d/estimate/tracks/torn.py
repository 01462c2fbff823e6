"""Following a key frame a second time, if the first pass shows that its tissue has been cut."""

from collections.abc import Callable, Generator
from dataclasses import fields

import numpy as np

from endo4d.backends.threads import ahead
from endo4d.estimate.tracks.anchor import FrameTracks
from endo4d.estimate.tracks.anchored import LOST_PIXELS, AnchoredTracker
from endo4d.estimate.tracks.depth_edges import Relief
from endo4d.estimate.tracks.steps import TissueStep
from endo4d.estimate.tracks.texture import FrameTexture

Replay = Callable[[int], Generator[tuple[FrameTexture, TissueStep | None, Relief | None], None, None]]
"""Gives what the tracker was given, from a frame on."""


def follow_torn_keys(tracker: AnchoredTracker, births: list[int], found: list[FrameTracks], replay: Replay) -> None:
    """Mend the tracks that it `found`, in place. `births` are the frames of its key frames."""
    ends = np.cumsum([anchor.is_track.sum() for anchor in tracker.anchors])
    for anchor, birth, end in zip(tracker.anchors, births, ends, strict=True):
        tears, own = anchor.signs.tears(), slice(end - anchor.is_track.sum(), end)
        while tears.exist:
            again = tracker.for_torn(anchor, tears)
            redone, torn = [again.advance(*frame) for frame in ahead(replay(birth))], again.anchors[0]
            if (in_vain := torn.signs.cut_in_vain(anchor.signs, torn.layering.at_tear)).any():
                tears = tears.among(~in_vain)
                continue
            if _matches_better(redone, found[birth:], own):
                for old, new in zip(found[birth:], redone, strict=True):
                    for part in fields(FrameTracks):
                        getattr(old, part.name)[own] = getattr(new, part.name)
            break


def _matches_better(torn: list[FrameTracks], whole: list[FrameTracks], own: slice) -> bool:
    """Return whether tracks gain trust where the tears have moved them. A cut along a fold lets them slide instead."""
    gain = 0.0
    for new, old in zip(torn, whole, strict=True):
        moved = np.linalg.norm(new.pixels - old.pixels[own], axis=1) > LOST_PIXELS
        gain += float((new.trust - old.trust[own])[moved & new.visible & old.visible[own]].sum())
    return gain >= 0
