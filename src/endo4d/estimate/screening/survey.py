"""One pass over a recording's training frames, as thumbnails: which can be used, and how each follows the last.

Frames are judged against the recording's own good ones, so footage that is dark or grey throughout is kept whole.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from endo4d.data.clip import is_held_out
from endo4d.data.recording import Recording
from endo4d.estimate.screening.looks import (
    UNLIKE,
    Thumbnail,
    faults_of,
    look_of,
    motion_of_features,
    step_between,
    thumbnail,
)
from endo4d.progress import Done

MASKED, BRIEF = "fully masked", "too brief or blurred to follow"

_FOLLOWED = 0.7  # the correlation of the usual step, without which shot changes cannot be told
_LEAST_STRETCH = 4


@dataclass(frozen=True, eq=False)
class Survey:
    """Of the frames that are not held out."""

    indices: Int[np.ndarray, " frame"]
    """Into the recording's frames."""
    faults: Shaped[np.ndarray, " frame"]
    """Why each cannot be used; empty if it can."""
    shot_changes: Bool[np.ndarray, " frame"]
    """Whether it shows something else than the last usable frame."""
    motions: Float[np.ndarray, "frame 3 3"]
    """Of the image since that frame, on a square from -1 to 1."""
    digest: str


def survey(recording: Recording, done: Done, *, screen: bool, by_masks: bool, is_short: bool = False) -> Survey:
    """`by_masks` leaves out fully masked frames. A clip that `is_short` is decoded whole, for its fit to use too."""
    indices = np.flatnonzero(~is_held_out(recording.frames, recording.options.holdout))
    looks, likeness, motions = (
        np.empty((len(indices), 5)),
        np.ones(len(indices)),
        np.tile(np.eye(3), (len(indices), 1, 1)),
    )
    digest, before = hashlib.sha256(recording.frames.astype(np.int64).data), None
    thumbnails: Iterable[Thumbnail] = map(thumbnail, recording.colors(indices))
    if is_short:
        every = recording.decode_ahead(thumbnail)
        thumbnails = [every[index] for index in indices]
    for place, now in enumerate(thumbnails):
        digest.update(now.tobytes())
        if before is not None:
            likeness[place], motions[place] = step_between(before, now)
        looks[place], before = look_of(now), now
        done(place + 1, len(indices))
    faults = faults_of(looks) if screen else np.full(len(indices), "", object)
    if by_masks:
        faults[~recording.contents(digest.hexdigest()).has_tissue[indices]] = MASKED
    if (faults != "").all():
        faults[:] = ""

    def changes_among_the_usable() -> Bool[np.ndarray, " frame"]:
        for pair in pairwise(np.flatnonzero(faults == "")):
            if pair[1] - pair[0] > 1:
                likeness[pair[1]], motions[pair[1]] = step_between(
                    *map(thumbnail, recording.colors(indices[list(pair)]))
                )
        usable = np.flatnonzero(faults == "")[1:]
        # Poses that move tie any two views together.
        judged = (
            screen
            and len(usable)
            and np.median(likeness[usable]) > _FOLLOWED
            and not np.ptp(recording.poses, axis=0).any()
        )
        pairs = [pair for pair in pairwise(np.flatnonzero(faults == "")) if judged and likeness[pair[1]] < UNLIKE]
        return np.isin(range(len(indices)), [b for a, b in pairs if not share_features(indices[a], indices[b])])

    @cache
    def share_features(*pair: int) -> bool:
        return motion_of_features(*recording.colors(pair)) is not None

    stretch = changes_among_the_usable().cumsum()
    brief = (np.bincount(stretch, faults == "")[stretch] < _LEAST_STRETCH) & (faults == "")
    if (brief == (faults == "")).all():
        return Survey(indices, faults, np.zeros(len(indices), bool), motions, digest.hexdigest())
    faults[brief] = BRIEF
    return Survey(indices, faults, changes_among_the_usable(), motions, digest.hexdigest())
