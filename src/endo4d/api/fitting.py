"""The public functions that inspect, prepare and fit a source.

Each takes the flags that say how to read the source, such as `frames` or `calibration`, as the keywords `**reading`.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from endo4d.api.monitor import note, progress, warn
from endo4d.api.run import Run, fitted_of
from endo4d.backends.choice import check_backend_names
from endo4d.backends.interface import Device
from endo4d.data.footprint import Footprint
from endo4d.data.options import ReadOptions, checked_reading
from endo4d.data.provenance import UNIT_WORDS
from endo4d.data.recording import Recording
from endo4d.data.source import PHANTOM, SourceSpec, find_phantom
from endo4d.errors import Endo4dError
from endo4d.estimate.context import Context
from endo4d.estimate.networks import Networks, choose_network_device
from endo4d.estimate.supplied import DepthFunction, FlowFunction, MaskFunction, SuppliedStages, TrackerFunction
from endo4d.evaluation.inspection import inspect_recording
from endo4d.evaluation.scoring import evaluate_run
from endo4d.evaluation.summary import suggest_next, summarise_verdict
from endo4d.export import batch
from endo4d.export.frames import write_png
from endo4d.export.guard import check_clip_folder, check_run_folder, claim_companion, claim_files
from endo4d.pipeline.doctor import choose_checked_backend
from endo4d.pipeline.fitting import Watch, ignore_step
from endo4d.pipeline.planning import Request
from endo4d.pipeline.preparing import prepare_folder
from endo4d.pipeline.running import fit_run
from endo4d.runs.companions import DEMO_VIDEO, REPORT_FILES
from endo4d.train.losses.supplied import StepLoss, check_losses

if TYPE_CHECKING:
    from endo4d.api.viewing import Viewer


def inspect_source(source: SourceSpec, out: str | Path, **reading: Any) -> dict[str, str]:
    """Write a contact sheet to the PNG file `out`, and return what was read, as `endo4d inspect` does."""
    out, options = Path(out), ReadOptions(**checked_reading("inspect_source", reading))
    if out.suffix.lower() != ".png":
        raise Endo4dError(out, "is not a PNG's name", "give --out a new FILE.png")
    claim = claim_files(out.parent, [out], Footprint.of([source], options), overwrite=None)
    found = inspect_recording(source, options, progress)
    for message in found.warnings:
        warn(message)
    with claim:
        write_png(out, found.sheet)
    return found.facts


def prepare_clip(
    source: SourceSpec,
    out: str | Path,
    *,
    device: Device | None = None,
    flow: FlowFunction | None = None,
    tracker: TrackerFunction | None = None,
    tracks: str | Path | ArrayLike | None = None,
    depth: DepthFunction | None = None,
    depth_in_mm: bool = False,
    masks: MaskFunction | None = None,
    **reading: Any,
) -> Path:
    """Estimate a source's masks, depth and poses, save them as a clip, and return its folder.

    This is `endo4d prepare`. The keywords from `flow` to `masks` are those of `fit_clip`.
    """
    check_backend_names(device, None)
    options = ReadOptions(**checked_reading("prepare_clip", reading))
    check_clip_folder(Path(out), Footprint.of([source], options, tracks))
    supplied = SuppliedStages(flow, tracker, tracks, depth, depth_in_mm, masks)
    context = Context(options, supplied, Networks(choose_network_device(device, None)))
    if isinstance(source, str | Path) and not find_phantom(source) and Path(source).exists():
        source = Path(source).absolute()  # so that a report can recognise the path in the clip's saved warnings
    clip = prepare_folder(source, Path(out), context, progress, warn)
    for part in "masks", "depth", "poses", "tracks":
        if part in clip.about:
            note(f"{part.capitalize() + ':':<15}{clip.about[part]}")
    note(f"Wrote {len(clip.frames)} frames to {out}; lengths are {UNIT_WORDS[clip.length_unit]}")
    return Path(out)


def fit_clip(
    source: SourceSpec,
    out: str | Path,
    *,
    preset: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    device: Device | None = None,
    backend: str | None = None,
    ray: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    report: bool = True,
    start_from: str | Path | None = None,
    viewer: "Viewer | None" = None,
    losses: Sequence[StepLoss] = (),
    flow: FlowFunction | None = None,
    tracker: TrackerFunction | None = None,
    tracks: str | Path | ArrayLike | None = None,
    depth: DepthFunction | None = None,
    depth_in_mm: bool = False,
    masks: MaskFunction | None = None,
    **reading: Any,
) -> Run:
    """Fit a model to a source, which may be a `Clip`, and return the run.

    This is `endo4d fit`: each flag is the keyword of the same name, and `settings` is `--set`. `viewer` shows the fit
    as it goes. These keywords put your own code in the place of a stage, where it sees training frames only:

    - `losses`: functions from a `Step` to a scalar tensor, which is added to the loss.
    - `flow(first, second)`: for two `Frame`s, how far each pixel of the first moves, as (rows, columns, 2).
    - `tracker(frames)`: points through a list of `Frame`s, as (frames, tracks, 2) pixels; NaN where not seen.
    - `tracks`: the same ready-made, with a row for every frame of the source and in its pixels; or a CSV file.
    - `depth(frame)`: depth along z, 0 where unknown. It is a prior without scale, unless `depth_in_mm`.
    - `masks(frame)`: True on tissue and False on tools.
    """
    out = Path(out)
    request = Request(
        source,
        out,
        preset,
        _merge_settings(settings, steps, seed),
        checked_reading("fit_clip", reading),
        *_choose_backend(device, backend, ray),
        resume=resume,
        overwrite=overwrite,
        supplied=SuppliedStages(flow, tracker, tracks, depth, depth_in_mm, masks),
        losses=check_losses(losses),
        start_from=None if start_from is None else Path(start_from),
    )
    inputs = Footprint.of([source], ReadOptions(**request.reading), tracks, start_from)
    warnings: list[str] = []

    def warn_and_keep(message: str) -> None:
        warnings.append(message)
        warn(message)

    check_run_folder(out, inputs, REPORT_FILES * report, warn_and_keep, overwrite=overwrite, resume=resume)
    watch: Watch = ignore_step
    if viewer:
        from endo4d.api.viewing import server_of

        watch = partial(server_of(viewer).watch, out, source)
        if ray:
            server_of(viewer).follow(out, source)
    opened = fit_run(request, ray, progress, warn_and_keep, watch)
    run = Run(out, backend=None if ray else request.backend)
    fitted = fitted_of(run)
    work = f"{fitted.record.fit_seconds:.0f} s"
    if len(fitted.windows) > 1:
        work += f", summed over {len(fitted.windows)} windows"
    unit = "" if report and run.unit != "mm" else f"; lengths are {UNIT_WORDS[run.unit]}"  # or the verdict says it
    note(f"Fitted {out} in {work} ({fitted.megabytes:.1f} MB){unit}")
    if report:
        _write_report(run, source, warnings, opened=opened)
    return run


def fit_batch(
    sources: Sequence[str | Path],
    out: str | Path,
    *,
    preset: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    device: Device | None = None,
    backend: str | None = None,
    ray: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    report: bool = True,
    **reading: Any,
) -> list[dict[str, Any]]:
    """Fit and score many sources, as `endo4d batch` does, and return a row for each.

    A source that fails raises nothing, and has its message in the row's `error`.
    """
    template = Request(
        "",
        Path(out),
        preset,
        _merge_settings(settings, steps, seed),
        checked_reading("fit_batch", reading),
        *_choose_backend(device, backend, ray),
        resume=resume,
        overwrite=overwrite,
    )
    rows = batch.fit_batch(
        [sources] if isinstance(sources, str | Path) else sources, template, ray, report, progress, warn
    )
    note(f"Table: {template.out / batch.RESULTS}")
    return rows


def run_bench(
    folder: str | Path,
    out: str | Path,
    *,
    predictions: str | Path | None = None,
    preset: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    device: Device | None = None,
    backend: str | None = None,
    ray: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    report: bool = True,
    **reading: Any,
) -> list[dict[str, Any]]:
    """Score a folder of clips against their truth, as `endo4d bench` does.

    Return a row for each clip, and the pooled one last. A clip that fails has its message in the row's `error`.
    """
    from endo4d.export import bench  # a fit need not wait for its imports

    template = Request(
        Path(folder),
        Path(out),
        preset,
        _merge_settings(settings, steps, seed),
        checked_reading("run_bench", reading),
        *_choose_backend(device, backend, ray),
        resume=resume,
        overwrite=overwrite,
    )
    rows = bench.run_bench(template, None if predictions is None else Path(predictions), ray, report, progress, warn)
    note(f"Table: {template.out / batch.RESULTS}")
    note(f"Page: {template.out / bench.PAGE} (it contains footage)")
    return rows


def run_demo(
    out: str | Path, *, overwrite: bool = False, device: Device | None = None, backend: str | None = None
) -> dict[str, Any]:
    """Fit the built-in phantom, as `endo4d demo` does, and return the scores that `evaluate` would."""
    from endo4d.export.demo import write_demo_video  # only the demo waits for the video library

    inputs = Footprint.of([PHANTOM])
    # The fit checks the folder again, and gives the warnings.
    check_run_folder(Path(out), inputs, [DEMO_VIDEO, *REPORT_FILES], lambda message: None, overwrite=overwrite)
    run = fit_clip(PHANTOM, out, holdout=8, overwrite=overwrite, device=device, backend=backend, report=False)
    with claim_companion(run.folder, DEMO_VIDEO, inputs):
        write_demo_video(video := run.folder / DEMO_VIDEO, fitted_of(run))
    scores = evaluate_run(fitted_of(run))
    note(f"Video: {video}")
    _write_report(run, PHANTOM, [], scores)
    return scores


def _write_report(
    run: Run,
    source: SourceSpec,
    warnings: list[str],
    scores: dict[str, Any] | None = None,
    opened: Recording | None = None,
) -> None:
    from endo4d.export.report import write_report  # a fit without one need not wait for its imports

    verdict = write_report(fitted_of(run), source, scores, opened)
    replay, report = (f"{run.folder / name} (it contains footage)" for name in REPORT_FILES)
    lines = summarise_verdict(verdict, warnings, run.folder)
    note("\n".join(["", *lines, "", f"Replay: {replay}", f"Report: {report}", suggest_next(verdict, run.folder)]))


def _merge_settings(settings: Mapping[str, Any] | None, steps: int | None, seed: int | None) -> dict[str, Any]:
    shorthands = {"steps": steps, "seed": seed}
    return dict(settings or {}) | {name: value for name, value in shorthands.items() if value is not None}


def _choose_backend(device: Device | None, backend: str | None, ray: str | None) -> tuple[Device | None, str | None]:
    """Return the device and back end for the jobs. A cluster's workers choose their own."""
    check_backend_names(device, backend)
    return (device, backend) if ray else (None, choose_checked_backend(device, backend, warn).name)
