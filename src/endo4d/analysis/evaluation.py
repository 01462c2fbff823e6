"""Scoring a run against its source."""

from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from jaxtyping import Bool, Float32

from endo4d.analysis.blends import flow_blend, neighbour_blend
from endo4d.analysis.scores import load_lpips, picture_scores
from endo4d.analysis.truth import phantom_errors
from endo4d.clips.clip import Clip
from endo4d.clips.source import clip_digest, phantom_of, read_clip, read_depths, read_masks
from endo4d.errors import Endo4dError
from endo4d.scene.run import Run

_PLAYBACK_FRAMES = 60
_LEAST_LPIPS_SIDE = 32


def evaluate_run(
    run: Run, source: str | Path | None, masks: str | Path | None, truth_depth: str | Path | None
) -> dict[str, Any]:
    """A score that cannot be had is None, and `notes` says why. docs/commands.md lists the keys."""
    record, notes = run._record, []
    result: dict[str, Any] = {
        "run": str(run.folder),
        "preset": record.preset,
        "unit": run.unit,
        "gaussians": len(run._scene),
        "size_mb": run._model_file.stat().st_size / 1e6,
        "fit_seconds": record.fit_seconds if run.finished else None,
        "playback_fps": playback_rate(run),
    }
    result |= dict.fromkeys(
        ["scored_on", "frames", "tissue_share", "psnr", "ssim", "psnr_tissue", "ssim_tissue", "lpips"]
    )
    result |= dict.fromkeys(["neighbour_blend", "flow_blend", "depth", "phantom", "per_frame"])
    if not run.finished:
        notes.append("the fit is unfinished, so this is its last checkpoint")
    if run.unit != "mm":
        notes.append("the scale is unknown: lengths are relative, not millimetres")
    if source is None and not (phantom_of(record.source) or Path(record.source).exists()):
        notes.append(f"the source {record.source} is gone, so picture and depth scores are left out; give --source")
    else:
        result |= _against_source(run, source or record.source, masks, truth_depth, notes)
    return result | {"notes": notes}


def playback_rate(run: Run) -> float:
    """Frames per second, from a time to 8-bit pixels: field, curves and renderer."""
    times = np.linspace(run.frames[0], run.frames[-1], _PLAYBACK_FRAMES)
    list(run.play(times[:1]))  # loads the kernels
    started = perf_counter()
    return sum(1 for _ in run.play(times)) / (perf_counter() - started)


def _against_source(
    run: Run, source: str | Path, masks: str | Path | None, truth_depth: str | Path | None, notes: list[str]
) -> dict[str, Any]:
    options, phantom = run._record.read_options, phantom_of(source)
    clip = read_clip(source, options)
    if clip_digest(clip) != run._record.source_sha256:
        if clip.frames.tolist() != run._record.frames or clip.color.shape[1:3] != run.render(run.frames[0]).depth.shape:
            raise Endo4dError(
                source, f"has other frames or another size than {run.folder}", "give --source the fitted clip"
            )
        notes.append(f"{source} is not exactly the clip that was fitted: its content differs")
    if masks is not None:
        clip = replace(clip, tissue=read_masks(masks, clip, options.mask_white, source=source, warnings=notes))
    if truth_depth is not None:
        clip = replace(clip, depth=read_depths(truth_depth, clip, source=source, warnings=notes), depth_is_prior=False)

    held_out, has_tissue = np.isin(clip.frames, run.held_out), clip.tissue.any((1, 2))
    unseen = bool((held_out & has_tissue).any())
    if not unseen:
        notes.append("no frame with tissue was held out, so these are training scores; fit with --holdout 8 for a test")
    trained = {hash(clip.color[index].tobytes()) for index in np.flatnonzero(~held_out)}
    if twins := [int(clip.frames[i]) for i in np.flatnonzero(held_out) if hash(clip.color[i].tobytes()) in trained]:
        notes.append(f"held-out frames {twins} are repeats of training frames, so their scores are too good")
    lpips = load_lpips() if min(clip.color.shape[1:3]) >= _LEAST_LPIPS_SIDE else None
    if not lpips:
        notes.append("LPIPS is left out: it needs the `lpips` extra and AlexNet's weights in PyTorch's cache")
    if clip.depth is None or clip.depth_is_prior:
        notes.append("the source has no measured depth, so depth error is left out; give --truth-depth")

    scored, rows, depths = np.flatnonzero(has_tissue & (held_out == unseen)), [], []
    for index in scored:
        view, truth, tissue = run.render(clip.frames[index]), clip.color[index], clip.tissue[index]
        rows.append(
            picture_scores(view.color, truth, tissue) | ({"lpips": lpips(view.color, truth, tissue)} if lpips else {})
        )
        if clip.depth is not None and not clip.depth_is_prior and (known := tissue & (clip.depth[index] > 0)).any():
            depths.append(
                _depth_errors(view.depth[known], clip.depth[index][known], bool(truth_depth) and run.unit != "mm")
            )
    result: dict[str, Any] = _mean(rows) | {
        "scored_on": "held-out" if unseen else "training",
        "frames": clip.frames[scored].tolist(),
        "tissue_share": float(clip.tissue[scored].mean()),
        "per_frame": [{"frame": int(frame)} | row for frame, row in zip(clip.frames[scored], rows, strict=True)],
    }
    if depths:
        against = "truth" if truth_depth or phantom else "input"
        result["depth"] = _mean(depths) | {"against": against, "unit": run.unit}
        if truth_depth and run.unit != "mm":
            notes.append("the truth was scaled to the run's relative unit in each frame, by their medians")
    if phantom:
        result["phantom"] = phantom_errors(run._scene, phantom, clip.frames[scored], clip.frames)
    return result | _blend_scores(clip, scored, ~held_out)


def _blend_scores(clip: Clip, scored: np.ndarray, training: Bool[np.ndarray, " frame"]) -> dict[str, Any]:
    """Each frame from the nearest other training frames; at an end of the clip, from the one."""
    rows: dict[str, list[dict[str, float]]] = {"neighbour_blend": [], "flow_blend": []}
    for index in scored:
        others = np.setdiff1d(training.nonzero()[0], index)
        if not len(others):
            return {}
        before, after = clip.color[others.take(others.searchsorted(index) + np.array([-1, 0]), mode="clip")]
        for name, blend in ("neighbour_blend", neighbour_blend), ("flow_blend", flow_blend):
            rows[name].append(picture_scores(blend(before, after), clip.color[index], clip.tissue[index]))
    return {name: _mean(scores) for name, scores in rows.items()}


def _depth_errors(
    drawn: Float32[np.ndarray, " n"], wanted: Float32[np.ndarray, " n"], rescale: bool
) -> dict[str, float]:
    """A hole counts as depth 0, so that leaving tissue out is no way to score."""
    wanted = wanted.astype(np.float64) * (max(np.median(drawn), 1e-12) / np.median(wanted) if rescale else 1)
    error = np.abs(drawn - wanted)
    return {"rmse": np.sqrt(np.mean(error**2)), "median": np.median(error), "abs_rel": np.mean(error / wanted)}


def _mean(rows: list[dict[str, float]]) -> dict[str, Any]:
    return {key: float(np.mean([row[key] for row in rows])) for key in rows[0]}
