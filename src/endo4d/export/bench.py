"""`endo4d bench`: fits a folder of clips, scores them against their ground truth, and writes a table and a page."""

from collections import Counter
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from statistics import fmean, median
from typing import Any

from jinja2 import Environment, StrictUndefined

from endo4d.data.footprint import Footprint
from endo4d.errors import Endo4dError
from endo4d.evaluation.bench.clips import BenchClip, find_clips
from endo4d.evaluation.options import EVALUATION
from endo4d.export.batch import RESULTS, check_request, fit_and_score, write_table
from endo4d.export.bench_scoring import ClipJob, ClipResult, score_clip
from endo4d.export.csv_files import format_tracks
from endo4d.export.guard import claim_files
from endo4d.export.privacy import redact_names
from endo4d.files import write_json, write_text
from endo4d.overrides import limit_blas_threads
from endo4d.pipeline.planning import Request
from endo4d.pipeline.workers import Workers
from endo4d.progress import Progress, Warn

PAGE, TRACKS, POOLED = "index.html", "tracks", "pooled"
_STIR_FILES = {name: f"{name}_endo4d.json" for name in ("positions", "positions3d")}

SCORES: dict[str, tuple[str, str, dict[str, str]]] = {
    "track_px": ("Track error, mean, px", "{:.2f}", {"still": "standing still", "flow": "chained flow"}),
    "track_median_px": ("Track error, median, px", "{:.2f}", {"still": "standing still", "flow": "chained flow"}),
    "accuracy": ("Accuracy", "{:.3f}", {"still": "standing still", "flow": "chained flow"}),
    "average_jaccard": ("Average Jaccard", "{:.3f}", {"still": "standing still", "flow": "chained flow"}),
    "seen_share": ("Visible labels called seen", "{:.0%}", {}),
    "worst_seen_px": ("Worst point called seen, px", "{:.1f}", {}),
    "inside_bars": ("Inside the 90% bars", "{:.0%}", {}),
    "inside_bars_with_noise": (f"Inside the bars plus {EVALUATION.bench.label_noise_px:g} px", "{:.0%}", {}),
    "mask_iou": ("Tool masks, IoU", "{:.2f}", {"all_tool": "masking everything"}),
    "masked_share": ("View masked as tool", "{:.1%}", {}),
    "depth_error": ("Depth error", "{:.1%}", {"wall": "a flat wall"}),
    "path_error": ("Path error", "{:.2f}", {"still": "standing still"}),
    "length_error": ("Lengths from a tool's width, median error", "{:.0%}", {"shaft": "reading off the shaft"}),
    "lengths_inside_bars": ("Those lengths inside their bars", "{:.0%}", {}),
    "side_detail": ("Detail from the side", "{:.2f}", {}),
    "psnr_tissue": ("Tissue PSNR, dB", "{:.1f}", {"flow_blend": "the flow blend"}),
    "seconds_per_frame": ("Fit, seconds a frame", "{:.2f}", {}),
}
"""Each score's title, its format, and its baselines' titles by the prefixes of their columns."""
_COUNTS, _VERDICTS = ("frames", "unfitted_frames", "labels", "mask_frames"), ("verdict_looking", "verdict_measuring")
_SCORE_COLUMNS = [
    column for key, (_, _, others) in SCORES.items() for column in (key, *(f"{each}_{key}" for each in others))
]
COLUMNS = "name", "status", *_SCORE_COLUMNS, *_VERDICTS, "scored_on", *_COUNTS, "error"


@limit_blas_threads()
def run_bench(
    template: Request, predictions: Path | None, ray: str | None, with_reports: bool, progress: Progress, warn: Warn
) -> list[dict[str, Any]]:
    """Score the clips in `template.source`, and return the table's rows.

    Each is fitted as `template` says, unless the folder `predictions` holds another method's tracks to score instead.
    """
    out, options = template.out, check_request(template)
    if predictions and not predictions.is_dir():
        raise Endo4dError(predictions, "is not a folder", "give --predictions a folder with NAME.csv for each clip")
    clips = find_clips(Path(str(template.source)), out, [RESULTS, PAGE, TRACKS, POOLED, *_STIR_FILES.values()])
    if predictions and not (clips := [clip for clip in clips if clip.tracks]):
        raise Endo4dError(str(template.source), "has no clip with true tracks", "put truth_tracks.csv beside each clip")
    given = [*(path for clip in clips for path in clip.truth), *(predictions.glob("*.*") if predictions else ())]
    inputs = Footprint.of([clip.source for clip in clips], options, *given)
    tables = {} if predictions else {clip: out / TRACKS / f"{clip.name}.csv" for clip in clips if clip.tracks}
    stir_clips = [clip for clip in tables if clip.tracks and clip.tracks.is_dir()]
    paths = [out / RESULTS, out / PAGE, *tables.values(), *(out / name for name in _STIR_FILES.values() if stir_clips)]
    claim = claim_files(out, paths, inputs, overwrite=template.resume or template.overwrite)

    results: list[ClipResult | Exception] = []
    if predictions:
        for _, result in Workers().each(score_clip, [ClipJob(clip, options, None, predictions) for clip in clips]):
            results.append(result)
            progress("Scoring", len(results), len(clips), None)
    else:
        requests = [replace(template, source=clip.source, out=out.resolve() / clip.name) for clip in clips]
        jobs = [ClipJob(_resolve_paths(clip), options, out.resolve() / clip.name, None, with_reports) for clip in clips]
        results = fit_and_score(requests, inputs, ray, with_reports, score_clip, jobs, progress, warn)

    scored = {clip: result for clip, result in zip(clips, results, strict=True) if isinstance(result, ClipResult)}
    rows = [
        _make_row(clip, result, "scored" if predictions else "fitted")
        for clip, result in zip(clips, results, strict=True)
    ]
    rows.append(_pool_rows(rows))
    for clip, result in scored.items():
        for message in dict.fromkeys(result.notes):
            warn(f"{clip.name}: {message}")
    with claim:
        write_table(out / RESULTS, COLUMNS, rows, keep=False)
        write_text(out / PAGE, _render_page(rows, {clip.name: result for clip, result in scored.items()}))
        for clip, path in tables.items():
            if clip in scored and (tracks := scored[clip].tracks):
                write_text(path, format_tracks(tracks))
        for key, name in _STIR_FILES.items():
            if ends := {
                str(c.source): scored[c].ends[key] for c in stir_clips if c in scored and key in scored[c].ends
            }:
                write_json(out / name, ends)
    return rows


def _resolve_paths(clip: BenchClip) -> BenchClip:
    """Return the clip with absolute paths, since a worker on another machine has another working folder."""
    return replace(clip, **{name: path.absolute() for name, path in vars(clip).items() if isinstance(path, Path)})  # type: ignore[arg-type]


def _make_row(clip: BenchClip, result: ClipResult | Exception, status: str) -> dict[str, Any]:
    row = dict.fromkeys(COLUMNS) | {"name": clip.name}
    if isinstance(result, Exception):
        return row | {"status": "failed", "error": str(result) or repr(result)}
    return row | {"status": status} | result.columns


def _pool_rows(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the row that sums up all clips.

    Each clip counts once, or one with thousands of labels would hide all the others.
    """
    failed = sum(bool(row["error"]) for row in rows)
    pooled = dict.fromkeys(COLUMNS) | {
        "name": POOLED,
        "status": f"{failed} of {len(rows)} failed" if failed else POOLED,
    }
    for column in *_SCORE_COLUMNS, *_COUNTS, *_VERDICTS, "scored_on":
        if not (values := [row[column] for row in rows if row[column] is not None]):
            continue
        if isinstance(values[0], str):
            pooled[column] = ", ".join(f"{count} {word}" for word, count in Counter(values).most_common())
        else:
            pool = sum if column in _COUNTS else max if "worst" in column else median if "median" in column else fmean
            pooled[column] = pool(values)
    return pooled


def _render_page(rows: list[dict[str, Any]], results: dict[str, ClipResult]) -> str:
    template = files(__package__).joinpath("bench.html").read_text("utf-8")
    page = Environment(autoescape=True, undefined=StrictUndefined).from_string(template)
    return page.render(rows=rows, scores=SCORES, results=results, shown=redact_names)
