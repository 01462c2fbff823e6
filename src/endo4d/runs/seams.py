"""Joining windows that were fitted apart into one world, by the frames that they share."""

from dataclasses import dataclass, replace
from itertools import groupby, pairwise

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from endo4d.data.provenance import Parallax
from endo4d.geometry.similarity import Easing, Similarity
from endo4d.runs.record import Gap, Record
from endo4d.runs.window import Window

NOT_YET = "not fitted yet"
_PARALLAX_AGREES = 1.5  # a scale from parallax that is further from its neighbour's is not believed


@dataclass(frozen=True)
class Seam:
    frame: int
    """The first that belongs to the later window. Their cameras agree there."""
    fade: tuple[int, int] | None
    """The first and last frame that they share; None if they share none."""


@dataclass(frozen=True, eq=False)
class ScaleEvidence:
    """What a window knows of its own scale."""

    trained: Int[np.ndarray, " frame"]
    distances: Float[np.ndarray, " frame"]
    is_fixed: bool
    is_known: bool
    """See `Record.scale_is_known`."""
    sureness: float
    """Measured depth comes first, and then the parallax of given poses."""

    @classmethod
    def of(
        cls, trained: ArrayLike, distances: ArrayLike, world_from_camera: ArrayLike, *, is_prior: bool, is_known: bool
    ) -> "ScaleEvidence":
        depths, sureness = np.asarray(distances), 0.0 if is_prior else np.inf
        if is_prior and is_known and len(depths):
            travel = np.linalg.norm(np.ptp(np.asarray(world_from_camera)[:, :3, 3], axis=0))
            sureness = float(travel / np.median(depths))
        return cls(np.asarray(trained), depths, not is_prior, is_known, sureness)


def join(windows: list[Window]) -> list[Seam]:
    """Sets each window's placement and stretch."""
    shared = [_shared_frames(before, after) for before, after in pairwise(windows)]
    seams = []
    for (before, after), frames in zip(pairwise(windows), shared, strict=True):
        after.stretch = before.stretch if len(frames) else before.stretch + 1
        if len(frames):
            seams.append(Seam(int(frames[len(frames) // 2]), (int(frames[0]), int(frames[-1]))))
        else:
            seams.append(Seam(int(after.frames[0]), None))
    scales = matched_scales([_evidence(window.record) for window in windows], shared)
    for index, (window, scale) in enumerate(zip(windows, scales, strict=True)):
        stays = window.record.poses_were_given or window.record.is_live or index == 0
        if not (stays and scale == 1):
            frame = seams[max(index - 1, 0)].frame
            pose = window.pose(frame)
            window.placement = Similarity.taking(pose, pose if stays else windows[index - 1].pose(frame), scale)
    return seams


def ease_corrections(windows: list[Window], seams: list[Seam], corrections: list[Similarity]) -> None:
    """Set each window's easing, so that two windows whose loops were corrected meet half-way at their seam."""
    for index, (window, own) in enumerate(zip(windows, corrections, strict=True)):
        frames, ends = [int(window.frames[0]), int(window.frames[-1])], [own, own]
        for side, other in enumerate((index - 1, index + 1)):
            if 0 <= other < len(windows) and windows[other].stretch == window.stretch:
                frames[side], ends[side] = seams[min(index, other)].frame, own.toward(corrections[other], 0.5)
        first, last = (end.after(own.inverse()) for end in ends)
        window.easing = Easing((window.model_time(frames[0]), window.model_time(frames[1])), (first, last))


def _shared_frames(before: Window, after: Window) -> Int[np.ndarray, " frame"]:
    trained = np.intersect1d(before.record.trained, after.record.trained)
    return trained if len(trained) else np.intersect1d(before.frames, after.frames)  # a frozen image trains once


def matched_scales(evidence: list[ScaleEvidence], shared: list[Int[np.ndarray, " frame"]]) -> list[float]:
    """In each stretch, the window whose scale is surest keeps it, and hands it on in both directions."""
    scales, stretches = [1.0] * len(evidence), np.cumsum([0, *(not len(frames) for frames in shared)])
    for _, group in groupby(range(len(evidence)), lambda index: stretches[index]):
        members = list(group)
        surest = members.index(max(members, key=lambda index: evidence[index].sureness))
        for giver, taker in [*pairwise(members[surest:]), *pairwise(members[surest::-1])]:
            theirs, ours = evidence[giver], evidence[taker]
            if ours.is_fixed:
                continue
            frames = shared[min(giver, taker)]
            wanted, found = (np.interp(frames, each.trained, each.distances) for each in (theirs, ours))
            scale = scales[giver] * float(np.median(wanted / found))
            if not (ours.is_known and 1 / _PARALLAX_AGREES < scale < _PARALLAX_AGREES):
                scales[taker] = scale
    return scales


def _evidence(record: Record) -> ScaleEvidence:
    parts = record.trained, record.distances, record.world_from_camera
    found = ScaleEvidence.of(*parts, is_prior=record.depth_is_prior, is_known=record.scale_is_known)
    return replace(found, is_fixed=True) if record.is_live else found


def with_every_frame(plan: Record, windows: list[Window]) -> Record:
    """Of a live run's plan, which holds only its ends."""
    frames, seconds = np.arange(plan.frames[0], plan.frames[-1] + 1), None
    if plan.seconds:
        records = [plan, *(window.record for window in windows)]
        known = sorted({pair for record in records for pair in zip(record.frames, record.seconds or (), strict=True)})
        seconds = np.interp(frames, *np.transpose(known)).tolist()
    return plan.model_copy(update={"frames": frames.tolist(), "seconds": seconds})


def summary(plan: Record, windows: list[Window], seams: list[Seam], skipped: dict[int, str]) -> Record:
    """The plan, with what its windows have found. A frame's time is that of the first frame to show its image."""
    records, frames = [window.record for window in windows], np.array(plan.frames)
    times, fitted = frames.astype(float), np.zeros(len(frames), bool)
    seconds = None if plan.seconds is None else np.array(plan.seconds)
    for window, start in zip(windows, [0, *(seam.frame for seam in seams)], strict=True):
        _, first, which = np.unique(window.record.times, return_index=True, return_inverse=True)
        places, own = frames.searchsorted(window.frames), window.frames >= start
        times[places[own]], fitted[places] = window.frames[first[which]][own], True
        if seconds is not None and window.record.seconds:  # a window has put a padded video's times right
            seconds[places[own]] = np.array(window.record.seconds)[own]
    for gap in plan.gaps:
        fitted[slice(*frames.searchsorted([gap.start, gap.stop]))] = True
    edges = np.flatnonzero(np.diff(~fitted, prepend=False, append=False)).reshape(-1, 2)
    reasons = np.full(len(frames), NOT_YET, object)
    for index, reason in skipped.items():
        reasons[slice(*frames.searchsorted([plan.windows[index][0][0], plan.windows[index][-1][1]]))] = reason
    waiting = [Gap(start=frames[start], stop=frames[stop - 1] + 1, reason=reasons[start]) for start, stop in edges]
    guessed = [record.frames[0] for record in records if record.unit != "mm"]
    warnings = list(dict.fromkeys([*plan.warnings, *(text for record in records for text in record.warnings)]))
    if 0 < len(guessed) < len(records):
        warnings.append(
            f"the window from frame {guessed[0]} has no measured scale, so the whole run's lengths are relative"
        )
    unshown = [record.frames[0] for record in records if record.depth_is_prior and not record.provenance.parallax]
    if unshown and any(record.provenance.parallax for record in records):
        warnings.append(
            f"parallax gives no shape in {len(unshown)} of {len(records)} windows, first in that from frame "
            f"{unshown[0]}; the shape is a guess there, and error bars are wider"
        )
    found = {
        "unit": "relative" if guessed else "mm",
        "depth_is_prior": any(record.depth_is_prior for record in records),
        "baseline": None if guessed else records[0].baseline,
        "lacks_stored_eye": any(record.lacks_stored_eye for record in records),
        "about": in_words([record.about for record in records]),
        "provenance": replace(
            records[0].provenance,
            parallax=_weakest_parallax(records),
            tools_are_rough=any(record.provenance.tools_are_rough for record in records),
        ),
        "warnings": warnings,
        "fit_seconds": round(sum(record.fit_seconds for record in records), 1),
        "losses": _one_after_another([record.losses for record in records if record.losses]),
        "trained": sorted({frame for record in records for frame in record.trained}),
        "times": times.tolist(),
        "seconds": None if seconds is None else (seconds - min(seconds[0], 0)).tolist(),
        "gaps": sorted([*plan.gaps, *waiting], key=lambda gap: gap.start),
    }
    return plan.model_copy(update=found)


def _weakest_parallax(records: list[Record]) -> Parallax | None:
    found = [record.provenance.parallax for record in records if record.depth_is_prior]
    if len(known := [each for each in found if each]) < max(len(found), 1):
        return None
    return weakest_of(known)


def weakest_of(found: list[Parallax]) -> Parallax:
    """What holds for all of several windows."""
    return Parallax(min(each.share for each in found), max(each.depth_error for each in found))


def in_words(abouts: list[dict[str, str]]) -> dict[str, str]:
    """The `about` of several windows as one."""
    said = {part: list(dict.fromkeys(about[part] for about in abouts if part in about)) for part in abouts[0]}
    return {part: " / ".join(texts if len(texts) <= 2 else [*texts[:2], "..."]) for part, texts in said.items()}


def _one_after_another(curves: list[dict[str, list[float]]]) -> dict[str, list[float]]:
    joined: dict[str, list[float]] = {}
    for curve in curves:
        before = joined["step"][-1] if joined else 0
        for name, values in curve.items():
            joined.setdefault(name, []).extend(value + before if name == "step" else value for value in values)
    return joined
