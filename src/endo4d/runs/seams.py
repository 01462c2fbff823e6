"""Join windows that were fitted separately into one world, by the frames that neighbours share.

`FittedRun` does this each time that a run is opened. A long `prepare` matches its windows' scales by the same rules.
"""

from dataclasses import dataclass, replace
from itertools import groupby, pairwise

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from endo4d.data.provenance import Parallax
from endo4d.geometry.similarity import Easing, Similarity
from endo4d.runs.options import RUNS
from endo4d.runs.record import Gap, Record
from endo4d.runs.window import Window

_NOT_FITTED_YET = "not fitted yet"


@dataclass(frozen=True)
class Seam:
    """The boundary between two consecutive windows."""

    frame: int
    """The first frame that belongs to the later window. The two windows' cameras agree there."""
    fade: tuple[int, int] | None
    """The first and last frame that the windows share, between which they cross-fade; None if they share none."""


@dataclass(frozen=True, eq=False)
class ScaleEvidence:
    """What one window knows of its own scale."""

    trained: Int[np.ndarray, " frame"]
    """The window's training frames."""
    distances: Float[np.ndarray, " frame"]
    """The tissue's median depth in each of them."""
    is_fixed: bool
    """Whether the window must keep its scale, as when its depth was measured."""
    is_known: bool
    """Whether the window has the source's own scale, from its depth or from the parallax of given poses."""
    confidence: float
    """Infinite for measured depth, the camera's travel over the depth for given poses, and otherwise 0."""

    @classmethod
    def of(
        cls, trained: ArrayLike, distances: ArrayLike, world_from_camera: ArrayLike, *, is_prior: bool, is_known: bool
    ) -> "ScaleEvidence":
        depths, confidence = np.asarray(distances), 0.0 if is_prior else np.inf
        if is_prior and is_known and len(depths):
            travel = np.linalg.norm(np.ptp(np.asarray(world_from_camera)[:, :3, 3], axis=0))
            confidence = float(travel / np.median(depths))
        return cls(np.asarray(trained), depths, not is_prior, is_known, confidence)


def join_windows(windows: list[Window]) -> list[Seam]:
    """Set each window's `placement` in the run's world and its `shot` (chain of overlaps), and return the seams."""
    shared = [_shared_frames(before, after) for before, after in pairwise(windows)]
    seams = []
    for (before, after), frames in zip(pairwise(windows), shared, strict=True):
        after.shot = before.shot if len(frames) else before.shot + 1
        if len(frames):
            seams.append(Seam(int(frames[len(frames) // 2]), (int(frames[0]), int(frames[-1]))))
        else:
            seams.append(Seam(int(after.frames[0]), None))
    scales = match_scales([_gather_scale_evidence(window.record) for window in windows], shared)
    for index, (window, scale) in enumerate(zip(windows, scales, strict=True)):
        keeps_world = window.record.poses_were_given or window.record.is_live or index == 0
        if not (keeps_world and scale == 1):
            frame = seams[max(index - 1, 0)].frame
            pose = window.pose(frame)
            window.placement = Similarity.from_pose_pair(
                pose, pose if keeps_world else windows[index - 1].pose(frame), scale
            )
    return seams


def ease_corrections(windows: list[Window], seams: list[Seam], corrections: list[Similarity]) -> None:
    """Set each window's `easing`, which blends its loop correction in time to meet its neighbours' half-way."""
    for index, (window, own) in enumerate(zip(windows, corrections, strict=True)):
        frames, ends = [int(window.frames[0]), int(window.frames[-1])], [own, own]
        for side, other in enumerate((index - 1, index + 1)):
            if 0 <= other < len(windows) and windows[other].shot == window.shot:
                frames[side], ends[side] = seams[min(index, other)].frame, own.interpolate(corrections[other], 0.5)
        first, last = (end.after(own.inverse()) for end in ends)
        window.easing = Easing((window.model_time(frames[0]), window.model_time(frames[1])), (first, last))


def _shared_frames(before: Window, after: Window) -> Int[np.ndarray, " frame"]:
    trained = np.intersect1d(before.record.trained, after.record.trained)
    return trained if len(trained) else np.intersect1d(before.frames, after.frames)  # a frozen image trains only once


def match_scales(evidence: list[ScaleEvidence], shared: list[Int[np.ndarray, " frame"]]) -> list[float]:
    """Return the factor for each window's lengths. `shared` lists the frames that each shares with the next.

    In each chain of overlapping windows, the most confident one keeps its scale. That is propagated in both directions,
    by the ratio of the tissue's depths in the shared frames.
    """
    scales, shots = [1.0] * len(evidence), np.cumsum([0, *(not len(frames) for frames in shared)])
    for _, group in groupby(range(len(evidence)), lambda index: shots[index]):
        members = list(group)
        reference = members.index(max(members, key=lambda index: evidence[index].confidence))
        for source, target in [*pairwise(members[reference:]), *pairwise(members[reference::-1])]:
            source_evidence, target_evidence = evidence[source], evidence[target]
            if target_evidence.is_fixed:
                continue
            frames = shared[min(source, target)]
            source_depths, target_depths = (
                np.interp(frames, each.trained, each.distances) for each in (source_evidence, target_evidence)
            )
            scale = scales[source] * float(np.median(source_depths / target_depths))
            if not (
                target_evidence.is_known and 1 / RUNS.max_parallax_scale_ratio < scale < RUNS.max_parallax_scale_ratio
            ):
                scales[target] = scale
    return scales


def _gather_scale_evidence(record: Record) -> ScaleEvidence:
    parts = record.trained, record.distances, record.world_from_camera
    found = ScaleEvidence.of(*parts, is_prior=record.depth_is_prior, is_known=record.scale_is_known)
    return replace(found, is_fixed=True) if record.is_live else found


def expand_live_plan(plan: Record, windows: list[Window]) -> Record:
    """Return a live run's plan with all its frames and timestamps. On disk it holds only the first and the last."""
    frames, seconds = np.arange(plan.frames[0], plan.frames[-1] + 1), None
    if plan.seconds:
        records = [plan, *(window.record for window in windows)]
        known = sorted({pair for record in records for pair in zip(record.frames, record.seconds or (), strict=True)})
        seconds = np.interp(frames, *np.transpose(known)).tolist()
    return plan.model_copy(update={"frames": frames.tolist(), "seconds": seconds})


def merge_records(plan: Record, windows: list[Window], seams: list[Seam], skipped: dict[int, str]) -> Record:
    """Return the plan merged with its windows' results, as one record of the whole run.

    A frame's time is that of the first frame to show the same image. Frames that no window has fitted become gaps, for
    which `skipped` gives the reason by the window's index.
    """
    records, frames = [window.record for window in windows], np.array(plan.frames)
    times, fitted = frames.astype(float), np.zeros(len(frames), bool)
    seconds = None if plan.seconds is None else np.array(plan.seconds)
    for window, start in zip(windows, [0, *(seam.frame for seam in seams)], strict=True):
        _, first, which = np.unique(window.record.times, return_index=True, return_inverse=True)
        indices, own = frames.searchsorted(window.frames), window.frames >= start
        times[indices[own]], fitted[indices] = window.frames[first[which]][own], True
        if seconds is not None and window.record.seconds:  # a window corrects the timestamps of a padded video
            seconds[indices[own]] = np.array(window.record.seconds)[own]
    for gap in plan.gaps:
        fitted[slice(*frames.searchsorted([gap.start, gap.stop]))] = True
    edges = np.flatnonzero(np.diff(~fitted, prepend=False, append=False)).reshape(-1, 2)
    reasons = np.full(len(frames), _NOT_FITTED_YET, object)
    for index, reason in skipped.items():
        reasons[slice(*frames.searchsorted([plan.windows[index][0][0], plan.windows[index][-1][1]]))] = reason
    unfitted = [Gap(start=frames[start], stop=frames[stop - 1] + 1, reason=reasons[start]) for start, stop in edges]
    unscaled = [record.frames[0] for record in records if record.unit != "mm"]
    warnings = list(dict.fromkeys([*plan.warnings, *(text for record in records for text in record.warnings)]))
    if 0 < len(unscaled) < len(records):
        warnings.append(
            f"the window from frame {unscaled[0]} has no measured scale, so the whole run's lengths are relative"
        )
    without_parallax = [
        record.frames[0] for record in records if record.depth_is_prior and not record.provenance.parallax
    ]
    if without_parallax and any(record.provenance.parallax for record in records):
        warnings.append(
            f"parallax gives no shape in {len(without_parallax)} of {len(records)} windows, first in that from frame "
            f"{without_parallax[0]}; the shape is a guess there, and error bars are wider"
        )
    merged = {
        "unit": "relative" if unscaled else "mm",
        "depth_is_prior": any(record.depth_is_prior for record in records),
        "baseline": None if unscaled else records[0].baseline,
        "lacks_stored_eye": any(record.lacks_stored_eye for record in records),
        "about": merge_abouts([record.about for record in records]),
        "provenance": replace(
            records[0].provenance,
            parallax=_merge_record_parallax(records),
            tools_are_rough=any(record.provenance.tools_are_rough for record in records),
        ),
        "warnings": warnings,
        "fit_seconds": round(sum(record.fit_seconds for record in records), 1),
        "losses": _concatenate_losses([record.losses for record in records if record.losses]),
        "trained": sorted({frame for record in records for frame in record.trained}),
        "times": times.tolist(),
        "seconds": None if seconds is None else (seconds - min(seconds[0], 0)).tolist(),
        "gaps": sorted([*plan.gaps, *unfitted], key=lambda gap: gap.start),
    }
    return plan.model_copy(update=merged)


def _merge_record_parallax(records: list[Record]) -> Parallax | None:
    """Return the weakest parallax of the monocular windows; None unless there are some, and all of them have one."""
    found = [record.provenance.parallax for record in records if record.depth_is_prior]
    if len(known := [each for each in found if each]) < max(len(found), 1):
        return None
    return merge_parallax(known)


def merge_parallax(found: list[Parallax]) -> Parallax:
    """Return the parallax figures that hold for all of several windows: the least coverage and the largest error."""
    return Parallax(min(each.share for each in found), max(each.depth_error for each in found))


def merge_abouts(abouts: list[dict[str, str]]) -> dict[str, str]:
    """Merge several windows' descriptions of their inputs, quoting up to two different texts for each input."""
    distinct = {part: list(dict.fromkeys(about[part] for about in abouts if part in about)) for part in abouts[0]}
    return {part: " / ".join(texts if len(texts) <= 2 else [*texts[:2], "..."]) for part, texts in distinct.items()}


def _concatenate_losses(curves: list[dict[str, list[float]]]) -> dict[str, list[float]]:
    joined: dict[str, list[float]] = {}
    for curve in curves:
        before = joined["step"][-1] if joined else 0
        for name, values in curve.items():
            joined.setdefault(name, []).extend(value + before if name == "step" else value for value in values)
    return joined
