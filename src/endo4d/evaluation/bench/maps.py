"""The scoreboard's columns of tool masks and depth. Truth may be there for only some frames."""

from pathlib import Path

import numpy as np
from jaxtyping import Bool

from endo4d.data.pixels import resize_tissue
from endo4d.data.recording import Recording
from endo4d.errors import Endo4dError
from endo4d.estimate.masks.shapes import margin_px
from endo4d.evaluation.scores import mean_scores
from endo4d.imaging.sampling import grow_mask
from endo4d.runs.fitted import FittedRun


def tools_in(run: FittedRun, frame: int) -> Bool[np.ndarray, "row col"]:
    """Return the tools that were found in a frame, at the working size, without the margin that a fit adds."""
    window = run.window_at(frame)
    tissue = window.masks.tissue(window.model_time(frame))
    return ~grow_mask(tissue, margin_px(*tissue.shape)) & window.masks.aperture


def score_masks(run: FittedRun, recording: Recording, truth: Path | None, notes: list[str]) -> dict[str, float]:
    """Score the frames that trained, since others only take their neighbours' masks."""
    if recording.has_masks:
        notes += ["the source has masks, so none were found that could be scored"] * bool(truth)
        return {}
    trained, rows = set(run.record.trained), []
    columns = {
        "masked_share": float(
            np.mean([tools_in(run, k).sum() / run.window_at(k).masks.aperture.sum() for k in trained])
        )
    }
    for frame, tissue in recording.sparse_masks(truth, notes) if truth else ():
        if frame in trained:
            found = ~resize_tissue(~tools_in(run, frame), tissue.shape[::-1])
            wanted = ~tissue & resize_tissue(run.window_at(frame).masks.aperture, tissue.shape[::-1])
            if (either := (found | wanted).sum()) > 0:
                rows.append({"mask_iou": (found & wanted).sum() / either, "all_tool_mask_iou": wanted.mean()})
    return columns | mean_scores(rows) | ({"mask_frames": len(rows)} if truth else {})


def score_depth(run: FittedRun, recording: Recording, truth: Path, notes: list[str]) -> dict[str, float]:
    """Return the mean relative error. A run without a scale gets the truth's median in each frame, as the wall does."""
    rows = []
    for frame, wanted in recording.sparse_depths(truth, notes):
        window = run.window_at(frame)
        known = (wanted > 0) & resize_tissue(window.masks.tissue(window.model_time(frame)), wanted.shape[::-1])
        if known.any() and not run.gap_at(frame):
            drawn, wanted = run.render(frame).depth[known], wanted[known].astype(np.float64)
            drawn = drawn * (1 if run.has_scale else np.median(wanted) / max(np.median(drawn), 1e-12))
            guesses = {"depth_error": drawn, "wall_depth_error": np.median(wanted)}
            rows.append({name: float(np.abs(guess / wanted - 1).mean()) for name, guess in guesses.items()})
    if not rows:
        raise Endo4dError(truth, "has no known depth on tissue in a fitted frame", "name each file by its frame")
    return mean_scores(rows)
