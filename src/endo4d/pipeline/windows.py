"""Splits a surveyed recording into overlapping windows and gaps, by length and by change of view.

The survey gives each training frame's fault (empty if it is usable), whether a new shot starts there, and its 2D
image motion. `planning.py`, `preparing.py` and `endo4d inspect` all use this split.
"""

from itertools import groupby, pairwise
from math import ceil

import numpy as np
from jaxtyping import Float, Int

from endo4d.estimate.screening.survey import OVERRIDABLE_FAULTS, SKIPPED, Survey
from endo4d.pipeline.options import PIPELINE
from endo4d.runs.record import Gap, Spans
from endo4d.train.config import WindowConfig

Frames = Int[np.ndarray, " frame"]
"""Frame numbers in the source, in rising order."""

AT_A_SHOT_CHANGE = "held out, at a cut"
"""The reason given for the gap that a held-out frame makes when it lies beside a shot change."""
_GRID_POINTS = np.vstack([np.mgrid[-0.9:1:0.2, -0.9:1:0.2].reshape(2, -1), np.ones(100)])
"""A 10x10 grid of homogeneous points over the image, whose coordinates run from -1 to 1."""


def split_into_windows(frames: Frames, survey: Survey, config: WindowConfig) -> tuple[list[Frames], list[Gap]]:
    """Return the frames of each window, and the gaps that are not fitted.

    A held-out frame is not read, so one beside a gap or a shot change could be on either side, and is left out.
    """
    indices = np.arange(len(frames))
    before = (survey.indices.searchsorted(indices, "right") - 1).clip(0)
    after = survey.indices.searchsorted(indices).clip(max=len(survey.indices) - 1)
    faults, shots = (
        np.where(survey.faults[before] == "", survey.faults[after], survey.faults[before]),
        survey.shot_changes.cumsum()[before],
    )
    faults[(before != after) & survey.shot_changes[after] & (faults == "")] = AT_A_SHOT_CHANGE
    faults[survey.skipped] = SKIPPED
    motions = get_frame_motions(frames, survey)

    windows, gaps = [], []
    for members in (indices[(shots == shot) & (faults == "")] for shot in np.unique(shots[faults == ""])):
        bounds = _choose_bounds(motions[members], config)
        overlap_before, overlap_after = config.overlap // 2, config.overlap - config.overlap // 2
        windows += [
            frames[members[max(start - overlap_before, 0) : stop + overlap_after]] for start, stop in pairwise(bounds)
        ]
    # What the user left out is a gap of its own, since no flag undoes it.
    for (is_gap, _), group in groupby(indices, lambda index: (faults[index] != "", faults[index] == SKIPPED)):
        if is_gap:
            members = np.array(list(group))
            reasons, counts = np.unique(faults[members], return_counts=True)
            gaps.append(Gap(start=frames[members[0]], stop=frames[members[-1]] + 1, reason=reasons[counts.argmax()]))
    return windows, gaps


def describe_gap(gap: Gap) -> str:
    """Return the gap in words, with the flag that overrules it, if one does."""
    return f"{gap} (--keep {gap.start}:{gap.stop} overrules this)" if gap.reason in OVERRIDABLE_FAULTS else str(gap)


def get_frame_motions(frames: Frames, survey: Survey) -> Float[np.ndarray, "frame 3 3"]:
    """Return each frame's image motion from the frame before, as surveyed. A held-out frame gets the identity."""
    motions = np.tile(np.eye(3), (len(frames), 1, 1))
    motions[survey.indices] = survey.motions
    return motions


def measure_view_change(motion: Float[np.ndarray, "3 3"]) -> float:
    """Return the fraction of the view that this image motion takes out of the image or brings in, whichever is more."""
    return max(
        (np.abs(transform @ _GRID_POINTS) > 1 + 1e-9).any(0).mean() for transform in (motion, np.linalg.pinv(motion))
    )


def _choose_bounds(motions: Float[np.ndarray, "frame 3 3"], config: WindowConfig) -> list[int]:
    """Return the boundaries of one shot's windows, before overlaps are added.

    The shot is cut where the view has changed, and any piece that is too long is then divided evenly. If cutting
    greedily by both view and length gives fewer windows, that is used instead.
    """
    count, bounds = len(motions), _cut_greedily(motions, config, len(motions))
    if len(bounds) == 2 and count <= config.frames:
        return bounds
    max_length = max(config.frames - config.overlap, 2 * config.overlap)
    pieces = [np.linspace(a, b, ceil((b - a) / max_length), endpoint=False) for a, b in pairwise(bounds)]
    even = [*np.concatenate(pieces).round().astype(int).tolist(), count]
    return min(even, _cut_greedily(motions, config, max_length), key=len) if len(even) > len(bounds) > 2 else even


def _cut_greedily(motions: Float[np.ndarray, "frame 3 3"], config: WindowConfig, max_length: int) -> list[int]:
    """Return boundaries at which each piece ends because its view has changed, or it has `max_length` frames."""
    count, min_length, bounds, total_motion = (
        len(motions),
        PIPELINE.min_window_overlaps * config.overlap,
        [0],
        np.eye(3),
    )
    for index in range(1, count):
        total_motion, length = motions[index] @ total_motion, index - bounds[-1]
        may_end = length >= min_length and index < count - min_length // 2
        if length >= max_length or (may_end and measure_view_change(total_motion) > config.new_view):
            bounds, total_motion = [*bounds, index], np.eye(3)
    if len(bounds) > 1 and count - bounds[-1] < min(min_length, max_length) // 2:
        bounds[-1] = (bounds[-2] + count) // 2
    return [*bounds, count]


def frames_to_spans(window: Frames, all_frames: Frames) -> Spans:
    """Return the window as half-open ranges of frames that are consecutive among `all_frames`."""
    parts = np.split(window, np.flatnonzero(np.diff(all_frames.searchsorted(window)) > 1) + 1)
    return [(int(part[0]), int(part[-1]) + 1) for part in parts]


def spans_to_frames(spans: Spans, all_frames: Frames) -> Frames:
    """Return those of `all_frames` that lie in the spans. This is the inverse of `frames_to_spans`."""
    return np.concatenate([all_frames[slice(*all_frames.searchsorted(span))] for span in spans])
