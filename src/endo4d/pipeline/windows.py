"""Splitting a recording into overlapping windows, by time and by change of view."""

from itertools import groupby, pairwise
from math import ceil

import numpy as np
from jaxtyping import Float, Int

from endo4d.estimate.screening.survey import BY_LOOKS, SKIPPED, Survey
from endo4d.runs.record import Gap, Spans
from endo4d.train.config import WindowConfig

Frames = Int[np.ndarray, " frame"]
"""Rising positions in the source."""

AT_A_SHOT_CHANGE = "held out, at a cut"
_PROBES = np.vstack([np.mgrid[-0.9:1:0.2, -0.9:1:0.2].reshape(2, -1), np.ones(100)])
_LEAST_OVERLAPS = 4  # a change of view ends no window that is shorter than this many overlaps


def split(frames: Frames, found: Survey, config: WindowConfig) -> tuple[list[Frames], list[Gap]]:
    """A held-out frame is not read, so one beside a gap or a shot change could be on either side, and is left out."""
    places = np.arange(len(frames))
    before = (found.indices.searchsorted(places, "right") - 1).clip(0)
    after = found.indices.searchsorted(places).clip(max=len(found.indices) - 1)
    faults, stretch = (
        np.where(found.faults[before] == "", found.faults[after], found.faults[before]),
        found.shot_changes.cumsum()[before],
    )
    faults[(before != after) & found.shot_changes[after] & (faults == "")] = AT_A_SHOT_CHANGE
    faults[found.skipped] = SKIPPED
    motions = motions_of(frames, found)

    windows, gaps = [], []
    for members in (places[(stretch == each) & (faults == "")] for each in np.unique(stretch[faults == ""])):
        bounds = _bounds(motions[members], config)
        half, rest = config.overlap // 2, config.overlap - config.overlap // 2
        windows += [frames[members[max(start - half, 0) : stop + rest]] for start, stop in pairwise(bounds)]
    # What the user left out is a gap of its own, since no flag undoes it.
    for (is_gap, _), group in groupby(places, lambda place: (faults[place] != "", faults[place] == SKIPPED)):
        if is_gap:
            members = np.array(list(group))
            reasons, counts = np.unique(faults[members], return_counts=True)
            gaps.append(Gap(start=frames[members[0]], stop=frames[members[-1]] + 1, reason=reasons[counts.argmax()]))
    return windows, gaps


def with_remedy(gap: Gap) -> str:
    """The gap in words, with the flag that overrules it, if one does."""
    return f"{gap} (--keep {gap.start}:{gap.stop} overrules this)" if gap.reason in BY_LOOKS else str(gap)


def motions_of(frames: Frames, found: Survey) -> Float[np.ndarray, "frame 3 3"]:
    """The survey's, with none for a held-out frame."""
    motions = np.tile(np.eye(3), (len(frames), 1, 1))
    motions[found.indices] = found.motions
    return motions


def share_gone(motion: Float[np.ndarray, "3 3"]) -> float:
    """Of a view: what has left the image, or what has come into it, whichever is more."""
    return max((np.abs(way @ _PROBES) > 1 + 1e-9).any(0).mean() for way in (motion, np.linalg.pinv(motion)))


def _bounds(motions: Float[np.ndarray, "frame 3 3"], config: WindowConfig) -> list[int]:
    """Where the view has changed, and then evenly wherever a piece is too long; unless fewer windows will do."""
    count, bounds = len(motions), _ends(motions, config, len(motions))
    if len(bounds) == 2 and count <= config.frames:
        return bounds
    longest = max(config.frames - config.overlap, 2 * config.overlap)
    pieces = [np.linspace(a, b, ceil((b - a) / longest), endpoint=False) for a, b in pairwise(bounds)]
    even = [*np.concatenate(pieces).round().astype(int).tolist(), count]
    return min(even, _ends(motions, config, longest), key=len) if len(even) > len(bounds) > 2 else even


def _ends(motions: Float[np.ndarray, "frame 3 3"], config: WindowConfig, longest: int) -> list[int]:
    """Each piece goes on until its view has changed, or it has the `longest` length."""
    count, least, bounds, since = len(motions), _LEAST_OVERLAPS * config.overlap, [0], np.eye(3)
    for place in range(1, count):
        since, length = motions[place] @ since, place - bounds[-1]
        may_end = length >= least and place < count - least // 2
        if length >= longest or (may_end and share_gone(since) > config.new_view):
            bounds, since = [*bounds, place], np.eye(3)
    if len(bounds) > 1 and count - bounds[-1] < min(least, longest) // 2:
        bounds[-1] = (bounds[-2] + count) // 2
    return [*bounds, count]


def spans_of(window: Frames, every: Frames) -> Spans:
    """A window as runs of consecutive frames among the recording's."""
    parts = np.split(window, np.flatnonzero(np.diff(every.searchsorted(window)) > 1) + 1)
    return [(int(part[0]), int(part[-1]) + 1) for part in parts]


def frames_in(spans: Spans, every: Frames) -> Frames:
    """The inverse of `spans_of`."""
    return np.concatenate([every[slice(*every.searchsorted(span))] for span in spans])
