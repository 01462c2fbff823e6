"""Whole fits: plan each, run all their jobs, and let one that fails stop no other."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from endo4d.data.arrays import Clip
from endo4d.data.options import ReadOptions
from endo4d.data.recording import Recording
from endo4d.data.source import phantom_of
from endo4d.errors import Endo4dError
from endo4d.overrides import one_blas_thread
from endo4d.pipeline.fitting import Job, Watch, fit_scene, release_shared, unwatched
from endo4d.pipeline.loops import close_loops
from endo4d.pipeline.planning import Plan, Request, plan_fit
from endo4d.pipeline.workers import Workers, workers_at
from endo4d.progress import Progress, Warn, silently, stage
from endo4d.runs.folder import check_free, clear, locked
from endo4d.runs.record import SKIPPED, Record
from endo4d.runs.replacing import destination, take_over, unreplaced

_STAGES_IN_A_BAR = 100  # each job's part of the progress of many


@one_blas_thread()
def fit_run(
    request: Request,
    ray: str | None = None,
    progress: Progress = silently,
    warn: Warn = lambda message: None,
    watch: Watch = unwatched,
) -> Recording | None:
    """Run one fit, here or on the cluster that `ray` names. Returns its source, if this process has opened that."""
    opened: list[Recording] = []
    with workers_at(ray) as workers:
        (error,) = fit_all([request], workers, progress, [warn], watch, opened.append)
    if error:
        raise error
    return opened[0] if opened else None


def fit_all(
    requests: list[Request],
    workers: Workers,
    progress: Progress,
    warners: Sequence[Warn],
    watch: Watch = unwatched,
    keep: Callable[[Recording], None] | None = None,
) -> list[Exception | None]:
    """For each request, the first thing that went wrong. Each has its own of `warners`, which hears nothing twice."""
    errors: list[Exception | None] = [None] * len(requests)
    warners = [lru_cache(None)(warn) for warn in warners]
    requests = [_for_other_machines(request) for request in requests] if workers.remote else requests
    placed: dict[int, Request] = {}
    for index, request in enumerate(requests):
        try:
            placed[index] = _beside_the_old_run(request)
        except Exception as error:
            errors[index] = error
    try:
        failures = _fit_each(
            list(placed.values()), workers, progress, [warners[index] for index in placed], watch, keep
        )
        for (index, request), failure in zip(placed.items(), failures, strict=True):
            try:
                if not failure:
                    take_over(requests[index].out, request.out)
                errors[index] = failure
            except Exception as error:
                errors[index] = error
    finally:
        for index in placed:
            list(map(warners[index], unreplaced(requests[index].out)))
    return errors


def _beside_the_old_run(request: Request) -> Request:
    if request.start_from and request.start_from.resolve() == request.out.resolve():
        return request  # which planning refuses
    return replace(request, out=destination(request.out, resume=request.resume, overwrite=request.overwrite))


def _fit_each(
    requests: list[Request],
    workers: Workers,
    progress: Progress,
    warners: Sequence[Warn],
    watch: Watch,
    keep: Callable[[Recording], None] | None,
) -> list[Exception | None]:
    errors: list[Exception | None] = [None] * len(requests)
    jobs: list[tuple[int, Job]] = []
    with ExitStack() as stack:
        stack.callback(release_shared)
        plans = workers.each(plan_fit, requests, local=[{"progress": progress} for _ in requests])
        for index, plan in sorted(plans, key=lambda pair: pair[0]):
            try:
                if isinstance(plan, Exception):
                    raise plan
                jobs += [(index, job) for job in _begin(requests[index], plan, stack, warners[index])]
            except Exception as error:
                errors[index] = error

        ended, one_by_one = 0, len(jobs) == 1 and not workers.remote

        def overall(stage: str, done: int, total: int, loss: float | None) -> None:
            share = _STAGES_IN_A_BAR * done // total if stage == "Fitting" and done < total else 0
            if share or not stage:
                progress(
                    f"Fitting {len(jobs)} windows", _STAGES_IN_A_BAR * ended + share, _STAGES_IN_A_BAR * len(jobs), None
                )

        gpu = not any("cpu" in (request.device, request.backend) for request in requests)
        local = [
            {"progress": progress if one_by_one else overall, "warn": warners[index], "watch": watch}
            for index, _ in jobs
        ]
        for place, failure in workers.each(fit_scene, [job for _, job in jobs], gpu=gpu, local=local):
            index, job = jobs[place]
            warn, ended = warners[index], ended + 1
            errors[index] = errors[index] or failure
            if not failure and job.spans and (skipped := job.out / SKIPPED).exists():
                warn(f"frames {job.spans[0][0]} to {job.spans[-1][1] - 1} are not fitted: {skipped.read_text('utf-8')}")
            elif workers.remote and not failure:
                list(map(warn, Record.read(job.out).warnings))
            if not one_by_one:
                overall("", 0, 1, None)
        if keep and jobs and not workers.remote and not any(errors):
            keep(jobs[0][1].recording())
        for index in range(len(requests)):
            try:
                if not errors[index]:
                    close_loops(requests[index].out, stage(progress, "Closing loops"), warners[index])
            except Exception as error:
                errors[index] = error
    return errors


def _begin(request: Request, plan: Plan, stack: ExitStack, warn: Warn) -> list[Job]:
    """The jobs still to do. A run with windows is held until all have ended."""
    if not plan.jobs[0].spans:
        return plan.jobs
    stack.enter_context(locked(request.out))
    if plan.record:
        check_free(request.out, resume=False, overwrite=request.overwrite)
        clear(request.out)
        plan.record.write(request.out)
        list(map(warn, plan.record.warnings))
    if not (left := [job for job in plan.jobs if not job.is_done]):
        warn(f"{request.out} is already finished")
    return left


def _for_other_machines(request: Request) -> Request:
    if isinstance(source := request.source, Clip):
        raise Endo4dError("ray", "workers cannot read this program's arrays", "save them with `prepare_clip` first")
    if isinstance(tracks := request.supplied.tracks, str | Path):
        request = replace(request, supplied=replace(request.supplied, tracks=Path(tracks).resolve()))
    full = ReadOptions(**request.reading).resolved()
    reading = {name: getattr(full, name) for name in request.reading}
    return replace(
        request,
        source=source if phantom_of(source) else Path(source).resolve(),
        out=request.out.resolve(),
        reading=reading,
        start_from=request.start_from and request.start_from.resolve(),
    )
