"""`endo4d batch`: fits many sources, scores each, and writes one table. `bench.py` reuses the parts."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from endo4d.data.footprint import Footprint
from endo4d.data.options import ReadOptions
from endo4d.data.table import escape_formula
from endo4d.errors import Endo4dError
from endo4d.estimate.stages import check_estimators
from endo4d.evaluation.scoring import evaluate_run
from endo4d.export.guard import check_run_folder, claim_files
from endo4d.files import write_atomically
from endo4d.overrides import limit_blas_threads
from endo4d.pipeline.planning import Request
from endo4d.pipeline.running import fit_all
from endo4d.pipeline.workers import open_workers
from endo4d.progress import Progress, Warn
from endo4d.runs.companions import REPORT_FILES
from endo4d.runs.fitted import FittedRun
from endo4d.runs.folder import check_flags
from endo4d.train.presets import make_config

RESULTS = "results.csv"
_SCORES = "scored_on", "psnr", "ssim", "psnr_tissue", "ssim_tissue", "tissue_share", "unit", "fit_seconds", "size_mb"
_BLENDS = "flow_blend", "neighbour_blend"
"""The baselines that predict a held-out frame by blending its neighbours."""
COLUMNS = (
    "name",
    "source",
    "status",
    "frames",
    "windows",
    "unfitted_frames",
    *_SCORES,
    *(f"{b}_psnr_tissue" for b in _BLENDS),
    "error",
)


@limit_blas_threads()
def fit_batch(
    sources: Sequence[str | Path],
    template: Request,
    ray: str | None,
    with_reports: bool,
    progress: Progress,
    warn: Warn,
) -> list[dict[str, Any]]:
    """Fit each source as `template` says, into a folder of its own in `template.out`. Return the table's rows."""
    if not sources:
        raise Endo4dError("sources", "there are none", "give at least one")
    inputs = Footprint.of(sources, check_request(template))
    claim = claim_files(template.out, [template.out / RESULTS], inputs, overwrite=template.resume or template.overwrite)
    requests = [
        replace(template, source=source, out=template.out.resolve() / name)
        for source, name in zip(sources, _name_runs(sources), strict=True)
    ]
    jobs = [_ScoringJob(each.out, with_reports) for each in requests]
    results = fit_and_score(requests, inputs, ray, with_reports, score_run, jobs, progress, warn)
    rows: list[dict[str, Any]] = [
        dict.fromkeys(COLUMNS) | {"name": each.out.name, "source": str(each.source)} for each in requests
    ]
    for row, result in zip(rows, results, strict=True):
        failed = isinstance(result, Exception)
        row |= {"status": "failed", "error": str(result) or repr(result)} if failed else {"status": "fitted"} | result
    with claim:
        write_table(template.out / RESULTS, COLUMNS, rows, keep=template.resume)
    return rows


def check_request(template: Request) -> ReadOptions:
    """Return the request's read options, after refusing whatever would be wrong for every source.

    Such an error is then reported once, and replaces no table.
    """
    if template.out.exists() and not template.out.is_dir():
        raise Endo4dError(template.out, "is a file", "give --out a folder")
    check_flags(resume=template.resume, overwrite=template.overwrite)
    make_config(template.preset or "default", template.settings)
    check_estimators(options := ReadOptions(**template.reading))
    return options


def fit_and_score(
    requests: list[Request],
    inputs: Footprint,
    ray: str | None,
    with_reports: bool,
    scoring: Callable[[Any], Any],
    jobs: Sequence[Any],
    progress: Progress,
    warn: Warn,
) -> list[Any]:
    """Fit each request, here or on the cluster `ray`. Return `scoring(job)` for each, or the exception it met."""
    for each in requests:
        check_run_folder(
            each.out, inputs, REPORT_FILES * with_reports, warn, overwrite=each.overwrite, resume=each.resume
        )
    with open_workers(ray) as workers:
        results: list[Any] = fit_all(
            requests, workers, progress, [_prefix_warnings(each.out.name, warn) for each in requests]
        )
        fitted = [index for index, error in enumerate(results) if not error]
        for done, (job_index, result) in enumerate(workers.each(scoring, [jobs[index] for index in fitted]), 1):
            results[fitted[job_index]] = result
            progress("Scoring", done, len(fitted), None)
    return results


def _prefix_warnings(name: str, warn: Warn) -> Warn:
    """Return a callback that starts each warning with the run's name."""
    return lambda message: warn(f"{name}: {message}")


def write_table(path: Path, columns: Sequence[str], rows: list[dict[str, Any]], *, keep: bool) -> None:
    """Write the rows, safe for a spreadsheet. With `keep`, rows of runs that were not named this time stay."""
    lines = {_format_cell(row["name"]): [*map(_format_cell, row.values())] for row in rows}
    if keep and path.exists():
        earlier = csv.DictReader(path.read_text("utf-8-sig", "replace").splitlines(keepends=True))
        lines = {row["name"]: [row[column] for column in columns] for row in earlier} | lines
    with write_atomically(path) as partial, partial.open("w", encoding="utf-8", errors="replace", newline="") as file:
        csv.writer(file).writerows([columns, *lines.values()])


@dataclass(frozen=True)
class _ScoringJob:
    folder: Path
    with_report: bool


def evaluate_and_report(run: FittedRun, with_report: bool) -> dict[str, Any]:
    """Return `eval`'s scores, and write the run's report from them if it is wanted."""
    scores = evaluate_run(run)
    if with_report:
        from endo4d.export.report import write_report

        write_report(run, scores=scores)
    return scores


def score_run(job: _ScoringJob) -> dict[str, Any]:
    """Score a fitted run, and return its columns of the table."""
    run = FittedRun(job.folder)
    scores = evaluate_and_report(run, job.with_report)
    unfitted = sum(run.gap_at(frame) is not None for frame in run.frames)
    return (
        {"frames": len(run.frames), "windows": len(run.windows), "unfitted_frames": unfitted}
        | {key: scores[key] for key in _SCORES}
        | {f"{blend}_psnr_tissue": scores[blend] and scores[blend]["psnr_tissue"] for blend in _BLENDS}
    )


def _name_runs(sources: Sequence[str | Path]) -> list[str]:
    """Return a unique folder name for each source: the last part of its path, or more of it where two are alike."""
    paths = [Path(source).resolve() for source in sources]
    if twice := [path for path, count in Counter(paths).items() if count > 1]:
        raise Endo4dError(twice[0], "is given twice", "give each source once")
    names = [path.name if path.is_dir() else path.stem for path in paths]
    for depth in range(1, max(len(path.parts) for path in paths) + 1):
        counts = Counter(name.casefold() for name in [*names, RESULTS])
        names = [
            name if counts[name.casefold()] == 1 else "-".join(path.parts[1:][-depth:])
            for name, path in zip(names, paths, strict=True)
        ]
    return names


def _format_cell(value: Any) -> Any:
    """Return a value as a CSV cell that no spreadsheet takes for a formula.

    Semicolons and tabs are replaced, since spreadsheets also split at those, and a formula could start after one.
    """
    return (
        escape_formula(re.sub(r"[;\t]", ",", value))
        if isinstance(value, str)
        else round(value, 4)
        if isinstance(value, float)
        else value
    )
