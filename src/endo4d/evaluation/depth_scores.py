"""Score the rendered depth against the truth, or against the depth that the fit was given, for `scoring.py`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from jaxtyping import Float32

from endo4d.data.source import Source
from endo4d.estimate.depth.stereo import match_single_frame
from endo4d.evaluation.scores import Scores
from endo4d.runs.fitted import FittedRun
from endo4d.runs.window import Window


def score_window_depth(
    run: FittedRun, window: Window, source: Source, indices: Sequence[int], truth: str | Path | None, notes: list[str]
) -> list[Scores]:
    """Return the depth errors on tissue, at the working size, of each of these frames that has known depth.

    The reference is `truth`, or else the source's measured depth, or else depth from matching its two eyes anew.
    """
    clip, rescale, rows = (
        replace(source.clip, provenance=window.record.provenance),
        bool(truth) and not run.has_scale,
        [],
    )
    maps = source.depths(truth, notes) if truth else clip.depth if clip.has_measured_depth else None
    if maps is None and (clip.right is None or window.record.depth_is_prior):
        notes.append("the source has no measured depth, so depth error is left out; give --truth-depth")
        return []
    for index in indices:
        reference, time = (
            match_single_frame(clip, index)[0] if maps is None else maps[index],
            window.model_time(clip.frames[index]),
        )
        tissue = clip.tissue[index] & (window.masks.aperture if clip.has_masks else window.masks.tissue(time))
        if (known := tissue & (reference > 0)).any():
            rendered = run.render(
                clip.frames[index], run.camera(clip.frames[index]).resized(*reference.shape[::-1])
            ).depth
            rows.append(_compute_depth_errors(rendered[known], reference[known], rescale))
    if not rows:
        where, there = (f" from {window.frames[0]} to {window.frames[-1]}", " there") if clip.is_part else ("", "")
        notes.append(f"no scored frame{where} has a known depth on tissue, so depth error is left out{there}")
    elif rescale:
        notes.append("the truth was scaled to the run's relative unit in each frame, by their medians")
    return rows


def _compute_depth_errors(
    rendered: Float32[np.ndarray, " n"], reference: Float32[np.ndarray, " n"], rescale: bool
) -> dict[str, float]:
    """Return the RMS, median and mean relative error. A hole counts as depth 0, so omitting tissue never helps."""
    reference = reference.astype(np.float64) * (
        max(np.median(rendered), 1e-12) / np.median(reference) if rescale else 1
    )
    error = np.abs(rendered - reference)
    return {"rmse": np.sqrt(np.mean(error**2)), "median": np.median(error), "abs_rel": np.mean(error / reference)}
