"""Many clips, fitted and scored into one table."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from endo4d.data.footprint import Footprint
from endo4d.data.options import ReadOptions
from endo4d.data.table import as_text
from endo4d.errors import Endo4dError
from endo4d.estimate.stages import check_estimators
from endo4d.evaluation.scoring import evaluate_run
from endo4d.export.guard import check_run_folder, claim_files
from endo4d.files import atomically
from endo4d.overrides import one_blas_thread
from endo4d.pipeline.planning import Request
from endo4d.pipeline.running import fit_all
from endo4d.pipeline.workers import workers_at
from endo4d.progress import Progress, Warn
from endo4d.runs.companions import REPORT_FILES
from endo4d.runs.fitted import FittedRun
from endo4d.runs.folder import check_flags
from endo4d.train.presets import make_config

RESULTS = "results.csv"
_SCORES = "scored_on", "psnr", "ssim", "psnr_tissue", "ssim_tissue", "tissue_share", "unit", "fit_seconds", "size_mb"
_BLENDS = "flow_blend", "neighbour_blend"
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


@one_blas_thread()
def fit_batch(
    sources: Sequence[str | Path],
    like: Request,
    ray: str | None,
    with_reports: bool,
    progress: Progress,
    warn: Warn,
) -> list[dict[str, Any]]:
    """Each source gets a run in `like.out`, as `like` says. Returns the table's rows."""
    if not sources:
        raise Endo4dError("sources", "there are none", "give at least one")
    inputs = Footprint.of(sources, check_request(like))
    table = claim_files(like.out, [like.out / RESULTS], inputs, overwrite=like.resume or like.overwrite)
    requests = [
        replace(like, source=source, out=like.out.resolve() / name)
        for source, name in zip(sources, _names(sources), strict=True)
    ]
    jobs = [_Scoring(each.out, with_reports) for each in requests]
    results = fit_and_score(requests, inputs, ray, with_reports, score, jobs, progress, warn)
    rows: list[dict[str, Any]] = [
        dict.fromkeys(COLUMNS) | {"name": each.out.name, "source": str(each.source)} for each in requests
    ]
    for row, result in zip(rows, results, strict=True):
        failed = isinstance(result, Exception)
        row |= {"status": "failed", "error": str(result) or repr(result)} if failed else {"status": "fitted"} | result
    with table:
        write_table(like.out / RESULTS, COLUMNS, rows, keep=like.resume)
    return rows


def check_request(like: Request) -> ReadOptions:
    """Refuse what is wrong for every source, so that it is said once and replaces no table. Return its options."""
    if like.out.exists() and not like.out.is_dir():
        raise Endo4dError(like.out, "is a file", "give --out a folder")
    check_flags(resume=like.resume, overwrite=like.overwrite)
    make_config(like.preset or "default", like.settings)
    check_estimators(options := ReadOptions(**like.reading))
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
    """Fit each request, and return what `scoring` makes of its job, or else the first thing that went wrong."""
    for each in requests:
        check_run_folder(
            each.out, inputs, REPORT_FILES * with_reports, warn, overwrite=each.overwrite, resume=each.resume
        )
    with workers_at(ray) as workers:
        results: list[Any] = fit_all(requests, workers, progress, [_naming(each.out.name, warn) for each in requests])
        fitted = [index for index, error in enumerate(results) if not error]
        for done, (place, result) in enumerate(workers.each(scoring, [jobs[index] for index in fitted]), 1):
            results[fitted[place]] = result
            progress("Scoring", done, len(fitted), None)
    return results


def _naming(name: str, warn: Warn) -> Warn:
    return lambda message: warn(f"{name}: {message}")


def write_table(path: Path, columns: Sequence[str], rows: list[dict[str, Any]], *, keep: bool) -> None:
    """Write the rows, safe for a spreadsheet. With `keep`, rows of runs that were not named this time stay."""
    lines = {_cell(row["name"]): [*map(_cell, row.values())] for row in rows}
    if keep and path.exists():
        earlier = csv.DictReader(path.read_text("utf-8-sig", "replace").splitlines(keepends=True))
        lines = {row["name"]: [row[column] for column in columns] for row in earlier} | lines
    with atomically(path) as partial, partial.open("w", encoding="utf-8", errors="replace", newline="") as file:
        csv.writer(file).writerows([columns, *lines.values()])


@dataclass(frozen=True)
class _Scoring:
    folder: Path
    with_report: bool


def evaluate_and_report(run: FittedRun, with_report: bool) -> dict[str, Any]:
    """Return `eval`'s scores, and write the run's report from them if it is wanted."""
    scores = evaluate_run(run)
    if with_report:
        from endo4d.export.report import write_report

        write_report(run, scores=scores)
    return scores


def score(job: _Scoring) -> dict[str, Any]:
    """A fitted run's columns of the table."""
    run = FittedRun(job.folder)
    scores = evaluate_and_report(run, job.with_report)
    unfitted = sum(run.gap_at(frame) is not None for frame in run.frames)
    return (
        {"frames": len(run.frames), "windows": len(run.windows), "unfitted_frames": unfitted}
        | {key: scores[key] for key in _SCORES}
        | {f"{blend}_psnr_tissue": scores[blend] and scores[blend]["psnr_tissue"] for blend in _BLENDS}
    )


def _names(sources: Sequence[str | Path]) -> list[str]:
    """By the last part of each path, and by more of it where two are alike."""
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


def _cell(value: Any) -> Any:
    """Spreadsheets also split at semicolons and tabs, after which a formula could start."""
    return (
        as_text(re.sub(r"[;\t]", ",", value))
        if isinstance(value, str)
        else round(value, 4)
        if isinstance(value, float)
        else value
    )
