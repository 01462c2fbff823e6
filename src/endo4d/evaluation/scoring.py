"""Scoring a run against its source."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from endo4d.backends.threads import side_by_side
from endo4d.data.pixels import resize_tissue
from endo4d.data.provenance import UNIT_WORDS
from endo4d.data.source import PHANTOM, Named, Source, phantom_of
from endo4d.errors import Endo4dError, Unavailable
from endo4d.estimate.screening.round_view import round_view
from endo4d.evaluation.blends import flow_blend, neighbour_blend
from endo4d.evaluation.depth_scores import depth_scores
from endo4d.evaluation.original import Original, original_source
from endo4d.evaluation.perceptual import LEAST_SIDE, Lpips, load_lpips
from endo4d.evaluation.right_eye import right_eye_errors
from endo4d.evaluation.scores import Color, Scores, Tissue, image_scores, mean_scores
from endo4d.evaluation.truth import phantom_errors
from endo4d.evaluation.truth_tracks import track_scores
from endo4d.evaluation.untrained import FrameSplit, ever_trained, split_frame, untrained_of, untrained_warning
from endo4d.evaluation.verdict import Verdict, verdict_of
from endo4d.geometry.timeline import evenly
from endo4d.progress import Progress, silently
from endo4d.runs.fitted import FittedRun
from endo4d.runs.stored import count_gaussians
from endo4d.runs.window import Window

_Images = tuple[Color, Color, Tissue]
"""A render, the source's frame, and what is scored of them."""

_PLAYBACK_FRAMES = 60
_MOST_VGG_FRAMES = 32  # each takes seconds; the benchmarks hold out up to 20
_REPORTED_PIXELS = 100_000_000  # 305 frames of 640x512; past this, the report scores a sample
_FEWEST_SAMPLED, _MOST_SAMPLED, _SAMPLED_PIXELS = 4, 20, 12_000_000
_TRAINING_SHARES = 0.03, 0.17  # of those two counts of pixels; scores of training frames are no test, and get less time
_SHAPE_FRAMES = 8


class _ScoredFrame(NamedTuple):
    frame: int
    tissue_share: float
    ours: Scores
    neighbour_blend: Scores
    flow_blend: Scores
    untrained: FrameSplit


def evaluate_run(
    run: FittedRun,
    source: Named | None = None,
    masks: str | Path | None = None,
    truth_depth: str | Path | None = None,
    truth_tracks: str | Path | None = None,
    *,
    with_vgg: bool = False,
    scaled: FittedRun | None = None,
    progress: Progress = silently,
) -> dict[str, Any]:
    """A score that cannot be had is None, and `notes` says why. docs/commands.md lists the keys.

    `with_vgg` lets LPIPS fall back on VGG, which is a large download and slow. The verdict is on `scaled`, if a tool's
    width has given that.
    """
    record, notes = run.record, list[str]()
    result: dict[str, Any] = {
        "run": str(run.folder),
        "preset": record.preset,
        "unit": run.unit,
        "gaussians": gaussian_count(run),
        "windows": len(run.windows),
        "gaps": [gap.model_dump() for gap in record.gaps],
        "size_mb": run.megabytes,
        "fit_seconds": record.fit_seconds if run.finished else None,
        "tracks": track_scores(run, Path(truth_tracks), notes) if truth_tracks else None,
        "playback_fps": playback_rate(run),
    }
    result |= dict.fromkeys(["scored_on", "frames", "tissue_share", "psnr", "ssim", "psnr_tissue", "ssim_tissue"])
    result |= dict.fromkeys(["lpips", "lpips_variant"])
    result |= dict.fromkeys(["untrained", "neighbour_blend", "flow_blend", "depth", "phantom", "per_frame"])
    result |= dict.fromkeys(["right_eye", "report_sample", "source_differs", "source_is_stereo"])
    if not run.finished:
        notes.append("the fit is unfinished, so this is its last checkpoint")
    if scaled and scaled.ruler:
        notes.append("the verdict uses the tool's width; the scores are of the run as it was fitted")
    elif not run.has_scale:
        notes.append("the scale is unknown: lengths are relative, not millimetres")
    elif run.unit != "mm":
        notes.append(f"lengths are {UNIT_WORDS[run.unit]}")
    if opened := original_source(run, source, notes):
        lpips = _lpips_for(run, with_vgg, notes)
        result |= source_scores(run, opened, notes, masks, truth_depth, lpips=lpips, progress=progress)
    else:
        gone = "is a PLY file, with no frames" if record.is_imported else "is gone"
        notes.append(f"the source {record.source} {gone}, so image and depth scores are left out; give --source")
    return result | {
        "verdict": verdict_of(scaled or run, opened, result).as_json(),
        "notes": list(dict.fromkeys(notes)),
    }


def judge_run(run: FittedRun, source: Named | None = None) -> Verdict:
    """Return the verdict as the report gives it. What needs the source is unknown if that cannot be read."""
    with suppress(Endo4dError, OSError):
        if opened := original_source(run, source, []):
            as_fitted = FittedRun(run.folder, run.backend) if run.ruler else run
            return verdict_of(run, opened, source_scores(as_fitted, opened, [], for_report=True))
    return verdict_of(run)


def _lpips_for(run: FittedRun, with_vgg: bool, notes: list[str]) -> Lpips | None:
    if min(run.record.lens.width, run.record.lens.height) < LEAST_SIDE:
        notes.append(f"LPIPS is left out: it needs frames of at least {LEAST_SIDE} pixels a side")
        return None
    try:
        lpips = load_lpips(with_vgg=with_vgg)
    except Unavailable as error:
        notes.append(f"LPIPS is left out: {error.cause}; {error.remedy}")
        return None
    if lpips.variant == "vgg":
        notes.append("LPIPS is the VGG variant, which cannot be compared with the papers' AlexNet figures")
    return lpips


def gaussian_count(run: FittedRun) -> int:
    """Summed over its windows."""
    return sum(count_gaussians(window.model_file) for window in run.windows)


def playback_rate(run: FittedRun) -> float:
    """Frames per second, from a time to 8-bit pixels: field, curves and renderer."""
    times = np.linspace(run.windows[0].frames[0], run.windows[0].frames[-1], _PLAYBACK_FRAMES)
    list(run.play([times[-2], times[0]]))  # loads the kernels and the windows
    started = perf_counter()
    return sum(1 for _ in run.play(times)) / (perf_counter() - started)


def source_scores(
    run: FittedRun,
    original: Original,
    notes: list[str],
    masks: str | Path | None = None,
    truth_depth: str | Path | None = None,
    *,
    for_report: bool = False,
    lpips: Lpips | None = None,
    progress: Progress = silently,
) -> dict[str, Any]:
    """`for_report` gives the same scores of images and shape, but of a long recording only its `report_sample`."""
    record, depths, right_eye = run.record, list[Scores](), list[Scores]()
    for frames in run.held_out, np.array(record.trained, int):
        frames = np.array([frame for frame in frames if not run.gap_at(frame)], int)
        sample, scorable = _report_frames(run, frames), len(frames)
        frames, few = sample if for_report else frames, evenly(sample, _SHAPE_FRAMES)
        for_eyes = sample if np.isin(sample, run.held_out).all() else few
        perceived = evenly(frames, _MOST_VGG_FRAMES) if lpips and lpips.variant == "vgg" else frames
        scores = list[_ScoredFrame]()
        for window, own in groupby(frames, run.window_at):
            sides = {frame: _neighbours(frame, window) for frame in own}
            source = original.part(window, np.unique([each for frame in sides for each in (frame, *sides[frame])]))
            found, read = [], source.clip.frames
            for row, images in _frame_scores(run, window, source, sides, masks, notes):
                if lpips and row.frame in perceived:  # one at a time, since a frame's features can take gigabytes
                    row = row._replace(ours=row.ours | {"lpips": lpips(*images)})
                    progress("LPIPS", int(perceived.searchsorted(row.frame)) + 1, len(perceived), None)
                found.append(row)
            if masks is None and not source.clip.has_masks and window.masks.tissue_share() < 1:
                notes.append(
                    "the source has no masks, so the run's own model-labelled ones are used; give --masks for others"
                )
            has_tissue, is_phantom = np.isin(read, [row.frame for row in found]), source.footage is None
            indices = np.flatnonzero(has_tissue & np.isin(read, for_eyes)).tolist()
            right_eye += filter(None, side_by_side(partial(right_eye_errors, run, window, source.clip), indices))
            if truth_depth or not source.clip.has_measured_depth:
                has_tissue &= not for_report  # matching two eyes anew would outlast the rest of the report
            else:
                has_tissue &= np.isin(read, few)
            if has_tissue.any():
                depths += depth_scores(run, window, source, np.flatnonzero(has_tissue).tolist(), truth_depth, notes)
            scores += found
            is_stereo = source.clip.right is not None
            del source  # before the next is read
        if scores:
            break
    else:
        raise Endo4dError(masks or record.source, "leaves no tissue to score", "check the masks and their polarity")
    if not (held_out := scores[0].frame in run.held_out):
        notes.append("no frame with tissue was held out, so these are training scores; fit with --holdout 8 for a test")
    if record.gaps:
        unfitted = sum(run.gap_at(frame) is not None for frame in record.frames)
        notes.append(f"{unfitted} of {len(record.frames)} frames are not fitted, and are not scored")
    against = "truth" if truth_depth or is_phantom else "input"
    result: dict[str, Any] = {
        **_means(scores),
        "scored_on": "held-out" if held_out else "training",
        "untrained": untrained_of([row.untrained for row in scores]),
        "per_frame": [
            {"frame": row.frame}
            | row.ours
            | {"flow_blend_psnr": row.flow_blend.get("psnr"), "neighbour_blend_psnr": row.neighbour_blend.get("psnr")}
            for row in scores
        ],
        "right_eye": mean_scores(right_eye) | {"frames": len(right_eye)} if right_eye else None,
        "depth": mean_scores(depths) | {"frames": len(depths), "against": against, "unit": run.unit}
        if depths
        else None,
        "report_sample": None,
        "source_differs": original.differs,
        "source_is_stereo": is_stereo,
    }
    if len(sample) < scorable and (sampled := [row for row in scores if row.frame in sample]):
        result["report_sample"] = _means(sampled) | {"out_of": scorable}
    if doubt := untrained_warning(result["untrained"], result["psnr_tissue"], other_masks=masks is not None):
        notes.append(doubt)
    if lpips and "lpips" in result:
        result["lpips_variant"] = lpips.variant
        if (with_lpips := sum("lpips" in row.ours for row in scores)) < len(scores):
            notes.append(f"LPIPS is of {with_lpips} of the {len(scores)} scored frames, evenly spread")
    if is_phantom and not for_report and (phantom := phantom_of(PHANTOM)):
        result["phantom"] = phantom_errors(run, phantom, np.array(result["frames"]), run.frames)
    return result


def _means(scores: Sequence[_ScoredFrame]) -> dict[str, Any]:
    scored, shares, ours, neighbours, flows, _ = zip(*scores, strict=True)
    return {
        **mean_scores(ours),
        "frames": list(scored),
        "tissue_share": float(np.mean(shares)),
        "neighbour_blend": mean_scores(neighbours) or None,
        "flow_blend": mean_scores(flows) or None,
    }


def _report_frames(run: FittedRun, frames: Int[np.ndarray, " frame"]) -> Int[np.ndarray, " chosen"]:
    pixels = run.record.lens.width * run.record.lens.height
    whole, sampled = (1, 1) if np.isin(frames, run.held_out).all() else _TRAINING_SHARES
    if len(frames) * pixels <= whole * _REPORTED_PIXELS:
        return frames
    return evenly(frames, min(max(int(sampled * _SAMPLED_PIXELS) // pixels, _FEWEST_SAMPLED), _MOST_SAMPLED))


def _frame_scores(
    run: FittedRun,
    window: Window,
    source: Source,
    neighbours: dict[int, list[int]],
    masks: str | Path | None,
    notes: list[str],
) -> Iterator[tuple[_ScoredFrame, _Images]]:
    """Score each frame of `neighbours` that has tissue, at the source's size."""
    trained, read = ever_trained(window), source.clip.frames
    scored, learnt = read.searchsorted(list(neighbours)), np.isin(read, window.record.trained)

    def score(job: tuple[np.integer, tuple[Color, list[Color]], Tissue]) -> tuple[_ScoredFrame, _Images]:
        index, (truth, sides), tissue = job
        frame = int(read[index])
        color = run.draw(frame, run.camera(frame))
        ours = image_scores(color, truth, tissue)
        split = split_frame(color, truth, tissue, trained, ours)
        plain: Scores = {}
        flow: Scores = {}
        if sides:  # training frames are many and are no test, so a rougher flow does; it scores within 0.4 dB
            plain = image_scores(neighbour_blend(*sides), truth, tissue)
            flow = image_scores(flow_blend(sides[0], sides[1], "rough" if learnt[index] else "quick"), truth, tissue)
        return _ScoredFrame(frame, tissue.mean(), ours, plain, flow, split), (color, truth, tissue)

    images, tissues = (
        _with_neighbours(source, scored, [read.searchsorted(each) for each in neighbours.values()]),
        tissue_for(window, source, scored, masks, notes),
    )
    return side_by_side(score, (job for job in zip(scored, images, tissues, strict=True) if job[2].any()))


def tissue_for(
    window: Window, source: Source, indices: Int[np.ndarray, " n"], masks: str | Path | None, notes: list[str]
) -> Iterator[Tissue]:
    """At the source's size: by `masks`, or else the source's own, or else the run's."""
    record = window.record
    size = record.lens.width, record.lens.height
    if masks is not None:
        return source.tissue(indices, masks, record.read_options.mask_white, notes)
    if source.clip.has_masks:
        clip, aperture = source.clip, window.masks.aperture
        circle = None if aperture.all() or clip.is_prepared else round_view(clip.color, clip.times)
        views = (aperture if circle is None else aperture & circle.at(clip.times[index]) for index in indices)
        return (tissue & resize_tissue(view, size) for tissue, view in zip(source.tissue(indices), views, strict=True))
    return (resize_tissue(window.masks.tissue(window.model_time(source.clip.frames[index])), size) for index in indices)


def _neighbours(frame: int, window: Window) -> list[int]:
    """Return the nearest other training frames on either side; at an end of the window, the one twice."""
    others = np.setdiff1d(window.record.trained, frame)
    return others.take(others.searchsorted(frame) + np.array([-1, 0]), mode="clip").tolist() if len(others) else []


def _with_neighbours(
    source: Source, scored: Int[np.ndarray, " n"], sides: list[Int[np.ndarray, " side"]]
) -> Iterator[tuple[Color, list[Color]]]:
    """Yield each frame's image, and those of its `sides`."""
    needed = np.unique(np.concatenate([scored, *sides]))
    coming, held = zip(needed, source.colors(needed), strict=True), dict[int, Color]()
    for index, beside in zip(scored, sides, strict=True):
        while max([index, *beside]) not in held:
            held.update([next(coming)])
        held = {key: color for key, color in held.items() if key >= min([index, *beside])}
        yield held[index], [held[other] for other in beside]
