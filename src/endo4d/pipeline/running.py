"""Runs whole fits, for `fit` and `batch`: plans each, runs all their jobs, and closes loops.

A fit that fails stops no other.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from endo4d.data.arrays import Clip
from endo4d.data.options import ReadOptions
from endo4d.data.recording import Recording
from endo4d.data.source import find_phantom
from endo4d.errors import Endo4dError
from endo4d.overrides import limit_blas_threads
from endo4d.pipeline.fitting import Job, Watch, fit_scene, ignore_step, release_shared
from endo4d.pipeline.loops import close_loops
from endo4d.pipeline.planning import Plan, Request, plan_fit
from endo4d.pipeline.workers import Workers, open_workers
from endo4d.progress import Progress, Warn, bind_stage, ignore_progress
from endo4d.runs.folder import check_free, clear_run, lock_folder
from endo4d.runs.record import SKIPPED, Record
from endo4d.runs.replacing import choose_destination, commit_replacement, list_replacement_warnings

_TICKS_PER_JOB = 100  # in a progress bar that several jobs share


@limit_blas_threads()
def fit_run(
    request: Request,
    ray: str | None = None,
    progress: Progress = ignore_progress,
    warn: Warn = lambda message: None,
    watch: Watch = ignore_step,
) -> Recording | None:
    """Run one fit, here or on the cluster that `ray` names. Return its source, if this process has opened it."""
    opened: list[Recording] = []
    with open_workers(ray) as workers:
        (error,) = fit_all([request], workers, progress, [warn], watch, opened.append)
    if error:
        raise error
    return opened[0] if opened else None


def fit_all(
    requests: list[Request],
    workers: Workers,
    progress: Progress,
    warners: Sequence[Warn],
    watch: Watch = ignore_step,
    on_recording: Callable[[Recording], None] | None = None,
) -> list[Exception | None]:
    """Run the fits, and return each one's first error, or None.

    Each request has its own callback in `warners`, which gets no message twice. If all fits succeed in this process,
    `on_recording` gets the first one's opened source. A run that is overwritten stays until its replacement is whole.
    """
    errors: list[Exception | None] = [None] * len(requests)
    warners = [lru_cache(None)(warn) for warn in warners]
    requests = [_resolve_paths(request) for request in requests] if workers.remote else requests
    redirected: dict[int, Request] = {}
    for index, request in enumerate(requests):
        try:
            redirected[index] = _redirect_output(request)
        except Exception as error:
            errors[index] = error
    try:
        failures = _fit_each(
            list(redirected.values()), workers, progress, [warners[index] for index in redirected], watch, on_recording
        )
        for (index, request), failure in zip(redirected.items(), failures, strict=True):
            try:
                if not failure:
                    commit_replacement(requests[index].out, request.out)
                errors[index] = failure
            except Exception as error:
                errors[index] = error
    finally:
        for index in redirected:
            list(map(warners[index], list_replacement_warnings(requests[index].out)))
    return errors


def _redirect_output(request: Request) -> Request:
    """Return the request with the folder to write in, which is a temporary one if it replaces an earlier run."""
    if request.start_from and request.start_from.resolve() == request.out.resolve():
        return request  # `plan_fit` refuses this
    return replace(request, out=choose_destination(request.out, resume=request.resume, overwrite=request.overwrite))


def _fit_each(
    requests: list[Request],
    workers: Workers,
    progress: Progress,
    warners: Sequence[Warn],
    watch: Watch,
    on_recording: Callable[[Recording], None] | None,
) -> list[Exception | None]:
    """Plan the requests, run all their jobs together, and return each request's first error, or None."""
    errors: list[Exception | None] = [None] * len(requests)
    jobs: list[tuple[int, Job]] = []
    with ExitStack() as stack:
        stack.callback(release_shared)
        plans = workers.each(plan_fit, requests, local=[{"progress": progress} for _ in requests])
        for index, plan in sorted(plans, key=lambda pair: pair[0]):
            try:
                if isinstance(plan, Exception):
                    raise plan
                jobs += [(index, job) for job in _start_plan(requests[index], plan, stack, warners[index])]
            except Exception as error:
                errors[index] = error

        ended, is_single_job = 0, len(jobs) == 1 and not workers.remote

        def report_overall(stage: str, done: int, total: int, loss: float | None) -> None:
            """Report one job's progress as part of that of all jobs. An empty `stage` only refreshes the bar."""
            ticks = _TICKS_PER_JOB * done // total if stage == "Fitting" and done < total else 0
            if ticks or not stage:
                progress(
                    f"Fitting {len(jobs)} windows", _TICKS_PER_JOB * ended + ticks, _TICKS_PER_JOB * len(jobs), None
                )

        gpu = not any("cpu" in (request.device, request.backend) for request in requests)
        local = [
            {"progress": progress if is_single_job else report_overall, "warn": warners[index], "watch": watch}
            for index, _ in jobs
        ]
        for job_index, failure in workers.each(fit_scene, [job for _, job in jobs], gpu=gpu, local=local):
            index, job = jobs[job_index]
            warn, ended = warners[index], ended + 1
            errors[index] = errors[index] or failure
            if not failure and job.spans and (skipped := job.out / SKIPPED).exists():
                warn(f"frames {job.spans[0][0]} to {job.spans[-1][1] - 1} are not fitted: {skipped.read_text('utf-8')}")
            elif workers.remote and not failure:
                list(map(warn, Record.read(job.out).warnings))
            if not is_single_job:
                report_overall("", 0, 1, None)
        if on_recording and jobs and not workers.remote and not any(errors):
            on_recording(jobs[0][1].recording())
        for index in range(len(requests)):
            try:
                if not errors[index]:
                    close_loops(requests[index].out, bind_stage(progress, "Closing loops"), warners[index])
            except Exception as error:
                errors[index] = error
    return errors


def _start_plan(request: Request, plan: Plan, stack: ExitStack, warn: Warn) -> list[Job]:
    """Return the jobs still to do. A run with windows gets its record, and stays locked until `stack` closes."""
    if not plan.jobs[0].spans:
        return plan.jobs
    stack.enter_context(lock_folder(request.out))
    if plan.record:
        check_free(request.out, resume=False, overwrite=request.overwrite)
        clear_run(request.out)
        plan.record.write(request.out)
        list(map(warn, plan.record.warnings))
    if not (remaining := [job for job in plan.jobs if not job.is_done]):
        warn(f"{request.out} is already finished")
    return remaining


def _resolve_paths(request: Request) -> Request:
    """Return the request with absolute paths, for workers on other machines. Refuse a clip that is only in memory."""
    if isinstance(source := request.source, Clip):
        raise Endo4dError("ray", "workers cannot read this program's arrays", "save them with `prepare_clip` first")
    if isinstance(tracks := request.supplied.tracks, str | Path):
        request = replace(request, supplied=replace(request.supplied, tracks=Path(tracks).resolve()))
    resolved = ReadOptions(**request.reading).resolved()
    reading = {name: getattr(resolved, name) for name in request.reading}
    return replace(
        request,
        source=source if find_phantom(source) else Path(source).resolve(),
        out=request.out.resolve(),
        reading=reading,
        start_from=request.start_from and request.start_from.resolve(),
    )
