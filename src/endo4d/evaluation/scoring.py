"""Score a run against its source: images, depth, the right eye and tracks, for `endo4d eval` and the report."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from endo4d.backends.threads import map_in_parallel
from endo4d.data.pixels import resize_tissue
from endo4d.data.provenance import UNIT_WORDS
from endo4d.data.source import PHANTOM, Source, SourceSpec, find_phantom
from endo4d.errors import Endo4dError, Unavailable
from endo4d.estimate.screening.round_view import find_round_view
from endo4d.evaluation.blends import blend_by_flow, blend_neighbours
from endo4d.evaluation.depth_scores import score_window_depth
from endo4d.evaluation.options import EVALUATION
from endo4d.evaluation.original import Original, open_original
from endo4d.evaluation.perceptual import MIN_LPIPS_SIDE_PX, Lpips, load_lpips
from endo4d.evaluation.phantom_scores import score_against_phantom
from endo4d.evaluation.right_eye import score_right_eye
from endo4d.evaluation.scores import Color, Scores, Tissue, average_scores, score_image
from endo4d.evaluation.truth_tracks import score_true_tracks
from endo4d.evaluation.untrained import (
    FrameSplit,
    average_untrained,
    describe_untrained,
    find_trained_pixels,
    split_frame_error,
)
from endo4d.evaluation.verdict import Verdict, compute_verdict
from endo4d.geometry.timeline import pick_evenly
from endo4d.progress import Progress, ignore_progress
from endo4d.runs.fitted import FittedRun
from endo4d.runs.stored import count_gaussians
from endo4d.runs.window import Window

_Images = tuple[Color, Color, Tissue]
"""A render, the source's frame, and the mask of the pixels to score."""


class _ScoredFrame(NamedTuple):
    """One frame's image scores, beside those of two baselines that blend the training frames on either side."""

    frame: int
    tissue_fraction: float
    model: Scores
    neighbour_blend: Scores
    flow_blend: Scores
    untrained: FrameSplit


def evaluate_run(
    run: FittedRun,
    source: SourceSpec | None = None,
    masks: str | Path | None = None,
    truth_depth: str | Path | None = None,
    truth_tracks: str | Path | None = None,
    *,
    with_vgg: bool = False,
    scaled: FittedRun | None = None,
    progress: Progress = ignore_progress,
) -> dict[str, Any]:
    """Return all of a run's scores and its verdict, under the keys that docs/reference/scores.md lists.

    A score that cannot be computed is None, and `notes` says why. `with_vgg` lets LPIPS fall back on VGG, which is a
    large download and slow. `scaled` is the run with the scale from a tool's width; if given, the verdict is on it.
    """
    record, notes = run.record, list[str]()
    result: dict[str, Any] = {
        "run": str(run.folder),
        "preset": record.preset,
        "unit": run.unit,
        "gaussians": count_run_gaussians(run),
        "windows": len(run.windows),
        "gaps": [gap.model_dump() for gap in record.gaps],
        "size_mb": run.megabytes,
        "fit_seconds": record.fit_seconds if run.finished else None,
        "tracks": score_true_tracks(run, Path(truth_tracks), notes) if truth_tracks else None,
        "playback_fps": measure_playback_fps(run),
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
    if opened := open_original(run, source, notes):
        lpips = _try_load_lpips(run, with_vgg, notes)
        result |= score_against_source(run, opened, notes, masks, truth_depth, lpips=lpips, progress=progress)
    else:
        gone = "is a PLY file, with no frames" if record.is_imported else "is gone"
        notes.append(f"the source {record.source} {gone}, so image and depth scores are left out; give --source")
    return result | {
        "verdict": compute_verdict(scaled or run, opened, result).as_json(),
        "notes": list(dict.fromkeys(notes)),
    }


def judge_run(run: FittedRun, source: SourceSpec | None = None) -> Verdict:
    """Return the verdict as the report gives it. Checks that need the source are unknown if it cannot be read."""
    with suppress(Endo4dError, OSError):
        if opened := open_original(run, source, []):
            as_fitted = FittedRun(run.folder, run.backend) if run.ruler else run  # without a tool's scale
            return compute_verdict(run, opened, score_against_source(as_fitted, opened, [], for_report=True))
    return compute_verdict(run)


def _try_load_lpips(run: FittedRun, with_vgg: bool, notes: list[str]) -> Lpips | None:
    """Load LPIPS, or return None with a note that says why it is left out."""
    if min(run.record.lens.width, run.record.lens.height) < MIN_LPIPS_SIDE_PX:
        notes.append(f"LPIPS is left out: it needs frames of at least {MIN_LPIPS_SIDE_PX} pixels a side")
        return None
    try:
        lpips = load_lpips(with_vgg=with_vgg)
    except Unavailable as error:
        notes.append(f"LPIPS is left out: {error.cause}; {error.remedy}")
        return None
    if lpips.variant == "vgg":
        notes.append("LPIPS is the VGG variant, which cannot be compared with the papers' AlexNet figures")
    return lpips


def count_run_gaussians(run: FittedRun) -> int:
    """Return the number of Gaussians, summed over the run's windows."""
    return sum(count_gaussians(window.model_file) for window in run.windows)


def measure_playback_fps(run: FittedRun) -> float:
    """Time playback, from a time to 8-bit pixels (field, curves and renderer), and return frames per second."""
    times = np.linspace(run.windows[0].frames[0], run.windows[0].frames[-1], EVALUATION.scoring.playback_frames)
    list(run.play([times[-2], times[0]]))  # loads the kernels and the windows
    started = perf_counter()
    return sum(1 for _ in run.play(times)) / (perf_counter() - started)


def score_against_source(
    run: FittedRun,
    original: Original,
    notes: list[str],
    masks: str | Path | None = None,
    truth_depth: str | Path | None = None,
    *,
    for_report: bool = False,
    lpips: Lpips | None = None,
    progress: Progress = ignore_progress,
) -> dict[str, Any]:
    """Score the images and the shape against the footage, on the held-out frames or else on the training frames.

    With `for_report`, a long recording is scored only on its `report_sample`, and the slow depth scores are left out.
    """
    record, depths, right_eye = run.record, list[Scores](), list[Scores]()
    for frames in run.held_out, np.array(record.trained, int):  # the second only if the first gives no score
        frames = np.array([frame for frame in frames if not run.gap_at(frame)], int)
        sample, scorable = _choose_report_frames(run, frames), len(frames)
        frames, shape_frames = (
            sample if for_report else frames,
            pick_evenly(sample, EVALUATION.scoring.max_shape_frames),
        )
        right_eye_frames = sample if np.isin(sample, run.held_out).all() else shape_frames
        lpips_frames = (
            pick_evenly(frames, EVALUATION.scoring.max_vgg_frames) if lpips and lpips.variant == "vgg" else frames
        )
        scores = list[_ScoredFrame]()
        for window, window_frames in groupby(frames, run.window_at):
            neighbours = {frame: _find_neighbours(frame, window) for frame in window_frames}
            source = original.part(
                window, np.unique([each for frame in neighbours for each in (frame, *neighbours[frame])])
            )
            window_scores, decoded = [], source.clip.frames
            for row, images in _score_frames(run, window, source, neighbours, masks, notes):
                if lpips and row.frame in lpips_frames:  # one at a time, since a frame's features can take gigabytes
                    row = row._replace(model=row.model | {"lpips": lpips(*images)})
                    progress("LPIPS", int(lpips_frames.searchsorted(row.frame)) + 1, len(lpips_frames), None)
                window_scores.append(row)
            if masks is None and not source.clip.has_masks and window.masks.tissue_share() < 1:
                notes.append(
                    "the source has no masks, so the run's own model-labelled ones are used; give --masks for others"
                )
            has_tissue, is_phantom = np.isin(decoded, [row.frame for row in window_scores]), source.footage is None
            indices = np.flatnonzero(has_tissue & np.isin(decoded, right_eye_frames)).tolist()
            right_eye += filter(None, map_in_parallel(partial(score_right_eye, run, window, source.clip), indices))
            if truth_depth or not source.clip.has_measured_depth:
                has_tissue &= not for_report  # matching two eyes anew would outlast the rest of the report
            else:
                has_tissue &= np.isin(decoded, shape_frames)
            if has_tissue.any():
                depths += score_window_depth(
                    run, window, source, np.flatnonzero(has_tissue).tolist(), truth_depth, notes
                )
            scores += window_scores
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
        **_average_frames(scores),
        "scored_on": "held-out" if held_out else "training",
        "untrained": average_untrained([row.untrained for row in scores]),
        "per_frame": [
            {"frame": row.frame}
            | row.model
            | {"flow_blend_psnr": row.flow_blend.get("psnr"), "neighbour_blend_psnr": row.neighbour_blend.get("psnr")}
            for row in scores
        ],
        "right_eye": average_scores(right_eye) | {"frames": len(right_eye)} if right_eye else None,
        "depth": average_scores(depths) | {"frames": len(depths), "against": against, "unit": run.unit}
        if depths
        else None,
        "report_sample": None,
        "source_differs": original.differs,
        "source_is_stereo": is_stereo,
    }
    if len(sample) < scorable and (sampled := [row for row in scores if row.frame in sample]):
        result["report_sample"] = _average_frames(sampled) | {"out_of": scorable}
    if warning := describe_untrained(result["untrained"], result["psnr_tissue"], other_masks=masks is not None):
        notes.append(warning)
    if lpips and "lpips" in result:
        result["lpips_variant"] = lpips.variant
        if (with_lpips := sum("lpips" in row.model for row in scores)) < len(scores):
            notes.append(f"LPIPS is of {with_lpips} of the {len(scores)} scored frames, evenly spread")
    if is_phantom and not for_report and (phantom := find_phantom(PHANTOM)):
        result["phantom"] = score_against_phantom(run, phantom, np.array(result["frames"]), run.frames)
    return result


def _average_frames(scores: Sequence[_ScoredFrame]) -> dict[str, Any]:
    scored, fractions, model, neighbours, flows, _ = zip(*scores, strict=True)
    return {
        **average_scores(model),
        "frames": list(scored),
        "tissue_share": float(np.mean(fractions)),
        "neighbour_blend": average_scores(neighbours) or None,
        "flow_blend": average_scores(flows) or None,
    }


def _choose_report_frames(run: FittedRun, frames: Int[np.ndarray, " frame"]) -> Int[np.ndarray, " chosen"]:
    """Return the frames that the report scores: all of them, or an even sample if they have too many pixels."""
    options = EVALUATION.scoring
    pixels = run.record.lens.width * run.record.lens.height
    limit_factor, sample_factor = (1, 1) if np.isin(frames, run.held_out).all() else options.training_pixel_fractions
    if len(frames) * pixels <= limit_factor * options.max_report_pixels:
        return frames
    return pick_evenly(
        frames,
        min(
            max(int(sample_factor * options.sample_pixels) // pixels, options.min_sample_frames),
            options.max_sample_frames,
        ),
    )


def _score_frames(
    run: FittedRun,
    window: Window,
    source: Source,
    neighbours: dict[int, list[int]],
    masks: str | Path | None,
    notes: list[str],
) -> Iterator[tuple[_ScoredFrame, _Images]]:
    """Score each frame that has tissue, at the source's size. `neighbours` maps each to its baseline's frames."""
    trained, decoded = find_trained_pixels(window), source.clip.frames
    scored, is_training = decoded.searchsorted(list(neighbours)), np.isin(decoded, window.record.trained)

    def score(job: tuple[np.integer, tuple[Color, list[Color]], Tissue]) -> tuple[_ScoredFrame, _Images]:
        index, (truth, neighbour_images), tissue = job
        frame = int(decoded[index])
        color = run.draw(frame, run.camera(frame))
        model = score_image(color, truth, tissue)
        split = split_frame_error(color, truth, tissue, trained, model)
        mean_baseline: Scores = {}
        flow_baseline: Scores = {}
        if neighbour_images:
            mean_baseline = score_image(blend_neighbours(*neighbour_images), truth, tissue)
            # Training frames are many and are no test, so a rougher flow does; it scores within 0.4 dB.
            flow_baseline = score_image(
                blend_by_flow(neighbour_images[0], neighbour_images[1], "rough" if is_training[index] else "quick"),
                truth,
                tissue,
            )
        return _ScoredFrame(frame, tissue.mean(), model, mean_baseline, flow_baseline, split), (color, truth, tissue)

    images, tissues = (
        _read_with_neighbours(source, scored, [decoded.searchsorted(each) for each in neighbours.values()]),
        _read_tissue_masks(window, source, scored, masks, notes),
    )
    return map_in_parallel(score, (job for job in zip(scored, images, tissues, strict=True) if job[2].any()))


def _read_tissue_masks(
    window: Window, source: Source, indices: Int[np.ndarray, " n"], masks: str | Path | None, notes: list[str]
) -> Iterator[Tissue]:
    """Yield each frame's tissue at the source's size: from `masks`, or else the source's masks, or else the run's."""
    record = window.record
    size = record.lens.width, record.lens.height
    if masks is not None:
        return source.tissue(indices, masks, record.read_options.mask_white, notes)
    if source.clip.has_masks:
        clip, aperture = source.clip, window.masks.aperture
        circle = None if aperture.all() or clip.is_prepared else find_round_view(clip.color, clip.times)
        views = (aperture if circle is None else aperture & circle.at(clip.times[index]) for index in indices)
        return (tissue & resize_tissue(view, size) for tissue, view in zip(source.tissue(indices), views, strict=True))
    return (resize_tissue(window.masks.tissue(window.model_time(source.clip.frames[index])), size) for index in indices)


def _find_neighbours(frame: int, window: Window) -> list[int]:
    """Return the nearest other training frame on each side; at an end of the window, the same one twice."""
    others = np.setdiff1d(window.record.trained, frame)
    return others.take(others.searchsorted(frame) + np.array([-1, 0]), mode="clip").tolist() if len(others) else []


def _read_with_neighbours(
    source: Source, scored: Int[np.ndarray, " n"], neighbours: list[Int[np.ndarray, " side"]]
) -> Iterator[tuple[Color, list[Color]]]:
    """Yield each scored frame's image with those of its neighbours, decoding every frame only once."""
    needed = np.unique(np.concatenate([scored, *neighbours]))
    stream, cache = zip(needed, source.colors(needed), strict=True), dict[int, Color]()
    for index, adjacent in zip(scored, neighbours, strict=True):
        while max([index, *adjacent]) not in cache:
            cache.update([next(stream)])
        cache = {key: color for key, color in cache.items() if key >= min([index, *adjacent])}
        yield cache[index], [cache[other] for other in adjacent]
