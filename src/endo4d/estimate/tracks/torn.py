"""Tracks a keyframe a second time, cut along its tears, if the forward pass found any. `clip_pass.py` calls it."""

from collections.abc import Callable, Generator
from dataclasses import fields

import numpy as np

from endo4d.backends.threads import prefetch_items
from endo4d.estimate.tracks.anchor import FrameTracks
from endo4d.estimate.tracks.anchored import AnchoredTracker
from endo4d.estimate.tracks.depth_edges import Relief
from endo4d.estimate.tracks.options import TRACKING
from endo4d.estimate.tracks.steps import TissueStep
from endo4d.estimate.tracks.texture import FrameTexture

Replay = Callable[[int], Generator[tuple[FrameTexture, TissueStep | None, Relief | None], None, None]]
"""A function that yields the tracker's inputs again, from a given frame on."""


def retrack_torn_keyframes(
    tracker: AnchoredTracker, births: list[int], frames: list[FrameTracks], replay: Replay
) -> None:
    """Replace, in `frames`, the tracks of each torn keyframe, if they match better with its tears cut.

    `tracker.anchors` are the keyframes, and `births` their frame indices. Each owns a consecutive range of the tracks.
    """
    ends = np.cumsum([anchor.is_track.sum() for anchor in tracker.anchors])
    for anchor, birth, end in zip(tracker.anchors, births, ends, strict=True):
        tears, track_range = anchor.tear_evidence.tears(), slice(end - anchor.is_track.sum(), end)
        while tears.exist:
            retracker = tracker.make_torn_tracker(anchor, tears)
            redone, torn = [retracker.advance(*frame) for frame in prefetch_items(replay(birth))], retracker.anchors[0]
            if (unhelpful := torn.tear_evidence.find_unhelpful_cuts(anchor.tear_evidence, torn.layering.at_tear)).any():
                tears = tears.touching(~unhelpful)
                continue
            if _is_better_matched(redone, frames[birth:], track_range):
                for old, new in zip(frames[birth:], redone, strict=True):
                    for part in fields(FrameTracks):
                        getattr(old, part.name)[track_range] = getattr(new, part.name)
            break


def _is_better_matched(torn: list[FrameTracks], uncut: list[FrameTracks], track_range: slice) -> bool:
    """Return whether tracks gain confidence where the cuts have moved them. A cut along a fold only lets them slide."""
    gain = 0.0
    for new, old in zip(torn, uncut, strict=True):
        moved = np.linalg.norm(new.pixels - old.pixels[track_range], axis=1) > TRACKING.nodes.max_std_px
        gain += float(
            (new.confidence - old.confidence[track_range])[moved & new.visible & old.visible[track_range]].sum()
        )
    return gain >= 0
