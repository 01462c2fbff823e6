"""The scoreboard's columns on tool masks and depth. The truth may cover only some of the frames."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Bool

from endo4d.data.pixels import resize_tissue
from endo4d.data.recording import Recording
from endo4d.errors import Endo4dError
from endo4d.estimate.masks.shapes import compute_margin_px
from endo4d.estimate.screening.round_view import find_round_view
from endo4d.evaluation.scores import average_scores
from endo4d.imaging.sampling import grow_mask, resize
from endo4d.runs.fitted import FittedRun


def get_tool_mask(run: FittedRun, frame: int) -> Bool[np.ndarray, "row col"]:
    """Return the tools that were found in a frame, at the working size, without the margin that a fit adds."""
    window = run.window_at(frame)
    tissue = window.masks.tissue(window.model_time(frame))
    return ~grow_mask(tissue, compute_margin_px(*tissue.shape)) & window.masks.aperture


def score_masks(run: FittedRun, recording: Recording, truth: Path | None, notes: list[str]) -> dict[str, float]:
    """Score the tool masks by IoU, on training frames only, since held-out frames take their neighbours' masks."""
    if recording.has_masks:
        notes += ["the source has masks, so none were found that could be scored"] * bool(truth)
        return {}
    rows, views = [], dict(_find_views(run, recording))
    columns = {"masked_share": float(np.mean([get_tool_mask(run, k)[view].mean() for k, view in views.items()]))}
    for frame, tissue in recording.sparse_masks(truth, notes) if truth else ():
        if frame in views:
            view = resize_tissue(views[frame], tissue.shape[::-1])
            predicted, true_tools = (
                ~resize_tissue(~get_tool_mask(run, frame), tissue.shape[::-1]) & view,
                ~tissue & view,
            )
            if (union := (predicted | true_tools).sum()) > 0:
                rows.append(
                    {"mask_iou": (predicted & true_tools).sum() / union, "all_tool_mask_iou": true_tools[view].mean()}
                )
    return columns | average_scores(rows) | ({"mask_frames": len(rows)} if truth else {})


def _find_views(run: FittedRun, recording: Recording) -> Iterator[tuple[int, Bool[np.ndarray, "row col"]]]:
    """Yield each training frame's field of view. A run's masks do not tell a round view's moving rim from a tool."""
    for window in run.windows:
        frames, aperture = [k for k in window.record.trained if run.window_at(k) is window], window.masks.aperture
        circle = None
        if frames and not aperture.all():
            colors = [resize(each, *aperture.shape[::-1]) for each in recording.colors(run.frames.searchsorted(frames))]
            circle = find_round_view(np.stack(colors), np.array(frames))
        yield from ((k, aperture if circle is None else aperture & circle.at(k)) for k in frames)


def score_depth(run: FittedRun, recording: Recording, truth: Path, notes: list[str]) -> dict[str, float]:
    """Return the mean relative error of the depth, and of a baseline: a flat wall at the truth's median depth.

    A run without a scale is scaled to the truth's median in each frame.
    """
    rows = []
    for frame, true_depth in recording.sparse_depths(truth, notes):
        window = run.window_at(frame)
        known = (true_depth > 0) & resize_tissue(window.masks.tissue(window.model_time(frame)), true_depth.shape[::-1])
        if known.any() and not run.gap_at(frame):
            rendered, true_depth = run.render(frame).depth[known], true_depth[known].astype(np.float64)
            rendered = rendered * (1 if run.has_scale else np.median(true_depth) / max(np.median(rendered), 1e-12))
            estimates = {"depth_error": rendered, "wall_depth_error": np.median(true_depth)}
            rows.append({name: float(np.abs(estimate / true_depth - 1).mean()) for name, estimate in estimates.items()})
    if not rows:
        raise Endo4dError(truth, "has no known depth on tissue in a fitted frame", "name each file by its frame")
    return average_scores(rows)
