"""Joining windows that were fitted apart into one world, by the frames that they share."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from endo4d.geometry.similarity import Similarity
from endo4d.runs.record import Gap, Record
from endo4d.runs.window import Window

NOT_YET = "not fitted yet"


@dataclass(frozen=True)
class Seam:
    frame: int
    """The first that belongs to the later window. Their cameras agree there."""
    fade: tuple[int, int] | None
    """The first and last frame that they share; None if they share none."""


def join(windows: list[Window]) -> list[Seam]:
    """Sets each window's placement and stretch."""
    seams = []
    for before, after in pairwise(windows):
        shared = np.intersect1d(before.record.trained, after.record.trained)
        shared = shared if len(shared) else np.intersect1d(before.frames, after.frames)  # a frozen picture trains once
        frame = int(shared[len(shared) // 2] if len(shared) else after.frames[0])
        seams.append(Seam(frame, (int(shared[0]), int(shared[-1])) if len(shared) else None))
        after.stretch, scale = before.stretch + (not len(shared)), 1.0
        if len(shared) and not after.record.scale_is_known:
            theirs, ours = (np.interp(shared, each.record.trained, each.record.distances) for each in (before, after))
            scale = before.placement.scale * float(np.median(theirs / ours))
        if not (after.record.poses_were_given and scale == 1):
            pose = after.pose(frame)
            after.placement = Similarity.taking(
                pose, pose if after.record.poses_were_given else before.pose(frame), scale
            )
    return seams


def summary(plan: Record, windows: list[Window], seams: list[Seam], skipped: dict[int, str]) -> Record:
    """The plan, with what its windows have found. A frame's time is that of the first frame to show its picture."""
    records, frames = [window.record for window in windows], np.array(plan.frames)
    times, fitted = frames.astype(float), np.zeros(len(frames), bool)
    for window, start in zip(windows, [0, *(seam.frame for seam in seams)], strict=True):
        _, first, which = np.unique(window.record.times, return_index=True, return_inverse=True)
        places, own = frames.searchsorted(window.frames), window.frames >= start
        times[places[own]], fitted[places] = window.frames[first[which]][own], True
    for gap in plan.gaps:
        fitted[slice(*frames.searchsorted([gap.start, gap.stop]))] = True
    edges = np.flatnonzero(np.diff(~fitted, prepend=False, append=False)).reshape(-1, 2)
    reasons = np.full(len(frames), NOT_YET, object)
    for index, reason in skipped.items():
        reasons[slice(*frames.searchsorted([plan.windows[index][0][0], plan.windows[index][-1][1]]))] = reason
    waiting = [Gap(start=frames[start], stop=frames[stop - 1] + 1, reason=reasons[start]) for start, stop in edges]
    guessed = [record.frames[0] for record in records if record.unit != "mm"]
    mixed = [
        f"the window from frame {frame} has no measured scale, so the whole run's lengths are relative"
        for frame in guessed
    ]
    found = {
        "unit": "relative" if guessed else "mm",
        "depth_is_prior": any(record.depth_is_prior for record in records),
        "baseline": None if guessed else records[0].baseline,
        "about": {
            part: " / ".join(texts[:2]) + " / ..." * (len(texts) > 2)
            for part in records[0].about
            if (texts := list(dict.fromkeys(record.about[part] for record in records if part in record.about)))
        },
        "warnings": list(dict.fromkeys([*plan.warnings, *(text for record in records for text in record.warnings)]))
        + mixed[:1] * (len(guessed) < len(records)),
        "fit_seconds": round(sum(record.fit_seconds for record in records), 1),
        "losses": _one_after_another([record.losses for record in records if record.losses]),
        "trained": sorted({frame for record in records for frame in record.trained}),
        "times": times.tolist(),
        "gaps": sorted([*plan.gaps, *waiting], key=lambda gap: gap.start),
    }
    return plan.model_copy(update=found)


def _one_after_another(curves: list[dict[str, list[float]]]) -> dict[str, list[float]]:
    joined: dict[str, list[float]] = {}
    for curve in curves:
        before = joined["step"][-1] if joined else 0
        for name, values in curve.items():
            joined.setdefault(name, []).extend(value + before * (name == "step") for value in values)
    return joined
