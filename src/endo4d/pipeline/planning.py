"""Turns a user's request for a fit into jobs: one for a short clip, or one for each window of a long recording.

`running.py` calls `plan_fit`, and hands the jobs to `fitting.py`.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from endo4d.backends.interface import Device
from endo4d.data.arrays import Clip
from endo4d.data.clip import is_held_out
from endo4d.data.images import check_window_size
from endo4d.data.options import ReadOptions
from endo4d.data.provenance import Provenance
from endo4d.data.recording import Recording
from endo4d.data.source import SourceSpec, find_phantom
from endo4d.errors import Endo4dError, NothingToFit
from endo4d.estimate.context import Context
from endo4d.estimate.poses.colmap import require_colmap
from endo4d.estimate.screening.survey import survey
from endo4d.estimate.shape.stage import FoundFocal
from endo4d.estimate.stages import check_estimators, estimate_missing_inputs, screen_source
from endo4d.estimate.supplied import SuppliedStages
from endo4d.geometry.camera import Intrinsics
from endo4d.pipeline.fitting import Job, check_same_source, make_record
from endo4d.pipeline.focal import estimate_recording_focal
from endo4d.pipeline.from_live import check_against_live, inherit_read_options
from endo4d.pipeline.handover import hand_over_tools
from endo4d.pipeline.options import PIPELINE
from endo4d.pipeline.windows import Frames, describe_gap, frames_to_spans, split_into_windows
from endo4d.progress import Progress, bind_stage, ignore_progress
from endo4d.runs.folder import check_free
from endo4d.runs.record import RECORD, Record, window_folder
from endo4d.source_flags import PoseAxes
from endo4d.train.config import Config
from endo4d.train.losses.supplied import StepLoss
from endo4d.train.presets import apply_settings, iter_settings, make_config


@dataclass(frozen=True)
class Request:
    """What the user asked of one fit. When resuming, whatever is not given is taken from the earlier run."""

    source: SourceSpec
    out: Path
    preset: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The overrides of the preset, by their `--set` keys."""
    reading: Mapping[str, Any] = field(default_factory=dict)
    """The fields of `ReadOptions` that the user gave."""
    device: Device | None = None
    backend: str | None = None
    resume: bool = False
    overwrite: bool = False
    supplied: SuppliedStages = field(default_factory=SuppliedStages)
    losses: tuple[StepLoss, ...] = ()
    start_from: Path | None = None


@dataclass(frozen=True)
class Plan:
    """The jobs of one fit."""

    jobs: list[Job]
    record: Record | None = None
    """The record that lists the run's windows; None if it has no windows, or if the record is on disk already."""


def plan_fit(request: Request, progress: Progress = ignore_progress) -> Plan:
    """Check the request, survey the recording and return the jobs. Nothing is written."""
    source, out = request.source, request.out
    check_free(out, resume=request.resume, overwrite=request.overwrite)
    earlier = Record.read(out) if request.resume and (out / RECORD).exists() else None
    live = request.start_from and request.start_from.resolve()
    if earlier:
        if earlier.is_live:
            raise Endo4dError(
                out, "is a live run, which has no fit to resume", "refine it with --start-from, and another --out"
            )
        if live and str(live) != earlier.started_from:
            raise Endo4dError(
                out, f"was not started from {live}", "resume it without --start-from, or choose another --out"
            )
        live = Path(earlier.started_from) if earlier.started_from else None
        preset, options, config = _restore_settings(request, earlier)
    else:
        preset = request.preset or "default"
        options = inherit_read_options(live, out, request.reading) if live else ReadOptions(**request.reading)
        # The caller's losses may be meant for the motion, which they reach only while the field learns.
        config = make_config(preset, ({"field.bake": False} if request.losses else {}) | dict(request.settings))
    check_estimators(options, request.supplied)
    if not (isinstance(source, Clip) or find_phantom(source)) and Path(source).exists():
        source = Path(source).resolve()
    job = Job(
        source,
        out,
        preset,
        options,
        config,
        request.device,
        request.backend,
        request.resume,
        request.overwrite,
        uuid4().hex,
        supplied=request.supplied,
        losses=request.losses,
        start_from=live,
    )
    if earlier and earlier.supplied != job.supplied_names:
        before, now = (", ".join(names) or "nothing" for names in (earlier.supplied, job.supplied_names))
        remedy = "resume it through `fit_clip` with the same keywords, or choose another --out"
        raise Endo4dError(out, f"was started with {before} of the caller's own, not {now}", remedy)
    if earlier and not earlier.windows:
        return Plan([job])

    recording = job.recording(bind_stage(progress, "Checking the calibration"))
    job = replace(job, options=(options := options.settled_as(recording.options)))
    if not earlier:
        check_window_size(recording.name, min(len(recording.frames), config.windows.frames), recording.working_size)
    if live and not earlier:
        check_against_live(live, recording)
    is_long = len(recording.frames) > config.windows.frames
    done = bind_stage(progress if is_long else ignore_progress, "Looking through the recording")
    surveyed = survey(
        recording,
        done,
        screen=config.windows.screen,
        by_masks=is_long and request.supplied.masks is None,
        is_short=not is_long,
    )
    if earlier:
        check_same_source(job, earlier, recording.contents(surveyed.digest).digest)
    record = earlier
    if not record:
        windows, gaps = split_into_windows(recording.frames, surveyed, config.windows)
        if len(windows) == 1 and not gaps:
            return Plan([job])
        if recording.pose_axes_are_open:
            job = replace(job, options=replace(options, pose_axes=detect_pose_axes(recording, windows)))
        _dry_run(recording, windows[0], job.context())
        shot_changes = recording.frames[surveyed.indices[surveyed.shot_changes]].tolist()
        warnings = make_list_warning("not fitted, and marked as never seen", list(map(describe_gap, gaps)))
        warnings += make_list_warning(
            "tracks and the camera's path do not carry across a shot change, before frame", shot_changes
        )
        lens, provenance = recording.lens, Provenance()
        if focal := estimate_recording_focal(
            recording, windows, job.context(), bind_stage(progress, "Finding the focal length")
        ):
            lens, provenance = lens.zoomed(focal.zoom), Provenance(focal_is_assumed=True, focal_error=focal.error)
        placeholders = {"unit": "relative", "depth_is_prior": False, "baseline": None, "about": {}}
        record = make_record(
            job,
            recording,
            **placeholders | {name: [] for name in ("trained", "times", "world_from_camera")},
            source_sha256=recording.contents(surveyed.digest).digest,
            warnings=warnings,
            lens=Intrinsics.of(lens),
            provenance=provenance,
            frames=recording.frames.tolist(),
            seconds=None if recording.seconds is None else recording.seconds.tolist(),
            windows=[frames_to_spans(window, recording.frames) for window in windows],
            gaps=gaps,
            seeks_loops=len(windows) > 2,
            tool_prompts=hand_over_tools(recording, windows, job.context(), progress),
        )
    if error := record.provenance.focal_error:
        job = replace(job, focal=FoundFocal(record.lens.fx / recording.lens.fx, error))
    tool_prompts = record.tool_prompts or [[] for _ in record.windows]
    jobs = [
        replace(job, out=window_folder(out, index), spans=spans, tool_prompts=prompts, resume=True, overwrite=False)
        for index, (spans, prompts) in enumerate(zip(record.windows, tool_prompts, strict=True))
    ]
    return Plan(jobs, None if earlier else record)


def make_list_warning(title: str, items: list) -> list[str]:
    """Return one warning that names the first few items, or no warning if there are none."""
    more = (
        f"; and {len(items) - PIPELINE.max_listed_in_warning} more"
        if len(items) > PIPELINE.max_listed_in_warning
        else ""
    )
    return [f"{title}: {'; '.join(map(str, items[: PIPELINE.max_listed_in_warning]))}{more}"] if items else []


def _dry_run(recording: Recording, window: Frames, context: Context) -> None:
    """Prepare two frames, so that a wrong flag shows now: before an earlier run is replaced, and only once."""
    options = context.options
    if options.poses == "colmap":
        require_colmap()
    with suppress(NothingToFit):
        frames = window[~is_held_out(window, options.holdout)][:2]
        start = screen_source(recording.name, recording.decode_part(frames), context)
        estimate_missing_inputs(
            recording.name, start, replace(context, options=replace(options, poses=None)), ignore_progress
        )


def detect_pose_axes(recording: Recording, windows: list[Frames]) -> PoseAxes | None:
    """Return the given poses' convention of axes for all windows, from the window whose camera travels furthest."""
    widest = max(
        windows, key=lambda frames: np.ptp(recording.poses[recording.frames.searchsorted(frames), :3, 3], axis=0).sum()
    )
    return recording.decode_part(widest).clip.provenance.pose_axes


def _restore_settings(request: Request, record: Record) -> tuple[str, ReadOptions, Config]:
    """Return the earlier run's preset, read options and settings. Refuse a request that would change any of them."""
    known, reading = {key for key, _, _ in iter_settings(Config())}, request.reading
    config = apply_settings(Config(), {key: value for key, value in record.settings.items() if key in known})
    before = (
        {"preset": record.preset}
        | asdict(record.read_options)
        | {key: value for key, value, _ in iter_settings(config)}
    )
    asked = {key: value for key, value, _ in iter_settings(apply_settings(config, request.settings))}
    given = {key: value for key, value in asdict(ReadOptions(**reading).resolved()).items() if key in reading}
    for key, value in ({"preset": request.preset or record.preset} | given | asked).items():
        if value != before[key]:
            remedy = "resume it without that change, or choose another --out"
            raise Endo4dError(request.out, f"was started with {key} {before[key]}, not {value}", remedy)
    return record.preset, record.read_options, config
