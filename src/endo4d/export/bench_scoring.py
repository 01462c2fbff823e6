"""Scores one clip against its ground truth, and draws its pictures, for the scoreboard of `bench.py`."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from endo4d.data.options import ReadOptions
from endo4d.data.pixels import resize_tissue
from endo4d.data.recording import Recording
from endo4d.evaluation.bench.clips import BenchClip
from endo4d.evaluation.bench.labels import read_labels
from endo4d.evaluation.bench.lengths import score_lengths
from endo4d.evaluation.bench.maps import get_tool_mask, score_depth, score_masks
from endo4d.evaluation.bench.tracks import Prediction, read_prediction, score_tracks
from endo4d.evaluation.camera_path import score_path
from endo4d.evaluation.limits import Use
from endo4d.evaluation.truth_tracks import TrueTracks
from endo4d.export.batch import evaluate_and_report
from endo4d.export.options import EXPORT
from endo4d.export.report_pictures import encode_webp
from endo4d.export.side_view import SideView
from endo4d.imaging.legends import RgbImage, add_color_bar, apply_colormap
from endo4d.imaging.points import rescale_pixels
from endo4d.imaging.sampling import limit_size, resize
from endo4d.measurement.tracking import TrackedPoints, Tracks
from endo4d.runs.fitted import FittedRun

_PICTURE_SIDE_PX = 400
_TOOL_COLOR, _TRUTH_COLOR, _SEEN_COLOR, _UNSEEN_COLOR = (0, 110, 255), (255, 255, 255), (0, 230, 120), (255, 210, 0)


@dataclass(frozen=True)
class ClipJob:
    """What a worker needs to score a clip: its `run`, or else another method's `predictions`."""

    clip: BenchClip
    options: ReadOptions
    run: Path | None = None
    predictions: Path | None = None
    with_report: bool = False


@dataclass(eq=False)
class ClipResult:
    """One clip's row of the scoreboard, with its warnings, pictures and tracks."""

    columns: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    pictures: dict[str, str] = field(default_factory=dict)
    """The pictures as data URIs, by caption."""
    tracks: Tracks | None = None
    ends: dict[str, list[list[float]]] = field(default_factory=dict)
    """The last frame's points for the STIR benchmark, by file: as pixels and, with a scale, in the camera's axes."""


def score_clip(job: ClipJob) -> ClipResult:
    """Score one clip against whatever truth it has."""
    clip, run, result = job.clip, FittedRun(job.run) if job.run else None, ClipResult()
    options = run.record.read_options if run else job.options
    recording, notes = Recording(clip.source, options), result.notes
    frames, truth, predicted = recording.frames, None, None
    result.columns["frames"] = len(frames)
    if clip.tracks:
        full_recording = Recording(clip.source, replace(options, frames=None)) if clip.tracks.is_dir() else recording
        truth = read_labels(clip.tracks, frames, int(full_recording.frames[-1]), run, notes)
        if run:
            predicted = _track_labels(run, truth, result)
        elif job.predictions:
            predicted = read_prediction(job.predictions, clip, truth, frames, notes)
        assert predicted
        result.columns |= score_tracks(truth, predicted, recording.colors(range(len(frames)), as_stored=True))
    if run:
        result.columns |= _score_run(run, job.with_report) | score_masks(run, recording, clip.masks, notes)
        result.columns |= score_depth(run, recording, clip.depth, notes) if clip.depth else {}
        result.columns |= score_path(run, clip.poses) if clip.poses else {}
        result.columns |= score_lengths(run, truth, clip.tool_width, notes) if clip.tool_width and truth else {}
    if run or truth:
        result.pictures = _draw_pictures(
            run, recording, truth.matched_to(predicted.pixels) if truth and predicted else None, predicted
        )
    return result


def _track_labels(run: FittedRun, truth: TrueTracks, result: ClipResult) -> Prediction:
    """Track the labelled points through the run. The tracks and their last positions also go in `result`."""
    tracked = TrackedPoints(run, truth.starts)
    tracks = result.tracks = tracked.tracks(errors=tracked.uncertainty.is_known)
    camera = run.camera(run.frames[-1])
    result.ends = {"positions": tracks.pixels[-1].tolist()}
    if run.has_scale:
        result.ends["positions3d"] = ((tracks.positions[-1] - camera.position) @ camera.rotation).tolist()
    return Prediction(tracks.pixels, tracks.state == "seen", tracks.pixel_errors)


def _score_run(run: FittedRun, with_report: bool) -> dict[str, Any]:
    """Return the columns that need no ground truth: image scores, the verdict and the fit's time."""
    scores = evaluate_and_report(run, with_report)
    return {
        "side_detail": next(each["value"] for each in scores["verdict"]["findings"] if each["key"] == "side"),
        "scored_on": scores["scored_on"],
        "psnr_tissue": scores["psnr_tissue"],
        "flow_blend_psnr_tissue": scores["flow_blend"] and scores["flow_blend"]["psnr_tissue"],
        "unfitted_frames": sum(run.gap_at(frame) is not None for frame in run.frames),
        "seconds_per_frame": scores["fit_seconds"] / len(run.frames),
    } | {f"verdict_{use.value}": scores["verdict"][use.value] for use in Use}


def _draw_pictures(
    run: FittedRun | None, recording: Recording, truth: TrueTracks | None, predicted: Prediction | None
) -> dict[str, str]:
    """Draw the last labelled frame, or else one in the middle."""
    trained = recording.frames.searchsorted(run.record.trained) if run else [0]
    index = int(np.flatnonzero(truth.visible.any(1))[-1] if truth else trained[len(trained) // 2])
    frame, color = int(recording.frames[index]), next(recording.colors([index], as_stored=not run))
    size, small = (color.shape[1], color.shape[0]), limit_size(color.shape, _PICTURE_SIDE_PX)
    source = resize(color, *small).copy()
    if run:
        tools = ~resize_tissue(~get_tool_mask(run, frame), small)
        source[tools] = source[tools] // 2 + np.array(_TOOL_COLOR, np.uint8) // 2
    if truth and predicted:
        pairs = np.stack([truth.pixels[index], predicted.pixels[index]], 1)[truth.visible[index]]
        pairs = rescale_pixels(run.to_pinhole(pairs) if run else pairs, size, small)
        _draw_points(source, pairs, predicted.seen[index, truth.visible[index]])
    pictures = {f"Frame {frame}": source}
    if run:
        camera = run.camera(frame).resized(*small)
        view, side = run.render(frame, camera), SideView(run, EXPORT.side_view_deg).camera(frame).resized(*small)
        near, far = np.percentile(view.depth[view.depth > 0], [2, 98]) if view.depth.any() else (0, 1)
        depth = apply_colormap(view.depth, near, far) * (view.depth > 0)[..., None]
        pictures |= {"Render": view.color, f"{EXPORT.side_view_deg}° aside": run.draw(frame, side)}
        pictures["Depth"] = add_color_bar(depth, near, far, run.unit)
    return {caption: encode_webp([image], 80) for caption, image in pictures.items()}


def _draw_points(image: RgbImage, pairs: np.ndarray, seen: np.ndarray) -> None:
    """Draw each true point as a ring, joined to a dot at its predicted position."""
    for (true_pixel, predicted_pixel), is_seen in zip(
        np.rint(pairs).clip(-9999, 9999).astype(int).tolist(), seen, strict=True
    ):
        cv2.line(image, true_pixel, predicted_pixel, _TRUTH_COLOR, 1, cv2.LINE_AA)
        cv2.circle(image, true_pixel, 4, _TRUTH_COLOR, 1, cv2.LINE_AA)
        cv2.circle(image, predicted_pixel, 2, _SEEN_COLOR if is_seen else _UNSEEN_COLOR, -1, cv2.LINE_AA)
