"""From what the user asks for to the jobs that fit it."""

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
from endo4d.data.images import check_window
from endo4d.data.options import ReadOptions
from endo4d.data.provenance import PoseAxes, Provenance
from endo4d.data.recording import Recording
from endo4d.data.source import Named, phantom_of
from endo4d.errors import Endo4dError, NothingToFit
from endo4d.estimate.context import Context
from endo4d.estimate.poses.colmap import require_colmap
from endo4d.estimate.screening.survey import survey
from endo4d.estimate.shape.stage import FoundFocal
from endo4d.estimate.stages import check_estimators, prepared, screened_for
from endo4d.estimate.supplied import Supplied
from endo4d.geometry.camera import Intrinsics
from endo4d.pipeline.fitting import Job, check_same_source, new_record
from endo4d.pipeline.focal import recordings_focal
from endo4d.pipeline.from_live import check_against_live, options_from_live
from endo4d.pipeline.handover import hand_over_tools
from endo4d.pipeline.windows import Frames, spans_of, split, with_remedy
from endo4d.progress import Progress, silently, stage
from endo4d.runs.folder import check_free
from endo4d.runs.record import RECORD, Record, window_folder
from endo4d.train.config import Config
from endo4d.train.losses.supplied import StepLoss
from endo4d.train.presets import make_config, settings_of, with_settings

_LISTED = 8  # gaps or shot changes in one warning


@dataclass(frozen=True)
class Request:
    """When resuming, what is not given is the run's."""

    source: Named
    out: Path
    preset: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    reading: Mapping[str, Any] = field(default_factory=dict)
    """The fields of `ReadOptions` that the user gave."""
    device: Device | None = None
    backend: str | None = None
    resume: bool = False
    overwrite: bool = False
    supplied: Supplied = field(default_factory=Supplied)
    losses: tuple[StepLoss, ...] = ()
    start_from: Path | None = None


@dataclass(frozen=True)
class Plan:
    jobs: list[Job]
    record: Record | None = None
    """Of the windows, if the run has any and this is not on disk yet."""


def plan_fit(request: Request, progress: Progress = silently) -> Plan:
    """It writes nothing."""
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
        preset, options, config = _as_before(request, earlier)
    else:
        preset = request.preset or "default"
        options = options_from_live(live, out, request.reading) if live else ReadOptions(**request.reading)
        # The caller's losses may be meant for the motion, which they reach only while the field learns.
        config = make_config(preset, ({"field.bake": False} if request.losses else {}) | dict(request.settings))
    check_estimators(options, request.supplied)
    if not (isinstance(source, Clip) or phantom_of(source)) and Path(source).exists():
        source = Path(source).resolve()
    whole = Job(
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
    if earlier and earlier.supplied != whole.supplied_names:
        before, now = (", ".join(names) or "nothing" for names in (earlier.supplied, whole.supplied_names))
        remedy = "resume it through `fit_clip` with the same keywords, or choose another --out"
        raise Endo4dError(out, f"was started with {before} of the caller's own, not {now}", remedy)
    if earlier and not earlier.windows:
        return Plan([whole])

    recording = whole.recording(stage(progress, "Checking the calibration"))
    whole = replace(whole, options=(options := options.settled_as(recording.options)))
    if not earlier:
        check_window(recording.name, min(len(recording.frames), config.windows.frames), recording.working_size)
    if live and not earlier:
        check_against_live(live, recording)
    is_long = len(recording.frames) > config.windows.frames
    done = stage(progress if is_long else silently, "Looking through the recording")
    found = survey(
        recording,
        done,
        screen=config.windows.screen,
        by_masks=is_long and request.supplied.masks is None,
        is_short=not is_long,
    )
    if earlier:
        check_same_source(whole, earlier, recording.contents(found.digest).digest)
    record = earlier
    if not record:
        windows, gaps = split(recording.frames, found, config.windows)
        if len(windows) == 1 and not gaps:
            return Plan([whole])
        if recording.pose_axes_are_open:
            whole = replace(whole, options=replace(options, pose_axes=one_pose_axes(recording, windows)))
        _rehearse(recording, windows[0], whole.context())
        shot_changes = recording.frames[found.indices[found.shot_changes]].tolist()
        warnings = listed("not fitted, and marked as never seen", list(map(with_remedy, gaps)))
        warnings += listed("tracks and the camera's path do not carry across a shot change, before frame", shot_changes)
        lens, provenance = recording.lens, Provenance()
        if focal := recordings_focal(recording, windows, whole.context(), stage(progress, "Finding the focal length")):
            lens, provenance = lens.zoomed(focal.zoom), Provenance(focal_is_assumed=True, focal_error=focal.error)
        nothing_yet = {"unit": "relative", "depth_is_prior": False, "baseline": None, "about": {}}
        record = new_record(
            whole,
            recording,
            **nothing_yet | {name: [] for name in ("trained", "times", "world_from_camera")},
            source_sha256=recording.contents(found.digest).digest,
            warnings=warnings,
            lens=Intrinsics.of(lens),
            provenance=provenance,
            frames=recording.frames.tolist(),
            seconds=None if recording.seconds is None else recording.seconds.tolist(),
            windows=[spans_of(window, recording.frames) for window in windows],
            gaps=gaps,
            seeks_loops=len(windows) > 2,
            tool_prompts=hand_over_tools(recording, windows, whole.context(), progress),
        )
    if error := record.provenance.focal_error:
        whole = replace(whole, focal=FoundFocal(record.lens.fx / recording.lens.fx, error))
    handed = record.tool_prompts or [[] for _ in record.windows]
    jobs = [
        replace(whole, out=window_folder(out, index), spans=spans, tool_prompts=prompts, resume=True, overwrite=False)
        for index, (spans, prompts) in enumerate(zip(record.windows, handed, strict=True))
    ]
    return Plan(jobs, None if earlier else record)


def listed(title: str, things: list) -> list[str]:
    """One warning that names the first few, or none."""
    more = f"; and {len(things) - _LISTED} more" if len(things) > _LISTED else ""
    return [f"{title}: {'; '.join(map(str, things[:_LISTED]))}{more}"] if things else []


def _rehearse(recording: Recording, window: Frames, context: Context) -> None:
    """Prepare two frames, so that a wrong flag shows now: before an earlier run is replaced, and only once."""
    options = context.options
    if options.poses == "colmap":
        require_colmap()
    with suppress(NothingToFit):
        frames = window[~is_held_out(window, options.holdout)][:2]
        start = screened_for(recording.name, recording.part(frames), context)
        prepared(recording.name, start, replace(context, options=replace(options, poses=None)), silently)


def one_pose_axes(recording: Recording, windows: list[Frames]) -> PoseAxes | None:
    """One answer for all windows, from the one in which the camera travels furthest."""
    widest = max(
        windows, key=lambda frames: np.ptp(recording.poses[recording.frames.searchsorted(frames), :3, 3], axis=0).sum()
    )
    return recording.part(widest).clip.provenance.pose_axes


def _as_before(request: Request, record: Record) -> tuple[str, ReadOptions, Config]:
    known, reading = {key for key, _, _ in settings_of(Config())}, request.reading
    config = with_settings(Config(), {key: value for key, value in record.settings.items() if key in known})
    before = (
        {"preset": record.preset} | asdict(record.read_options) | {key: value for key, value, _ in settings_of(config)}
    )
    asked = {key: value for key, value, _ in settings_of(with_settings(config, request.settings))}
    given = {key: value for key, value in asdict(ReadOptions(**reading).resolved()).items() if key in reading}
    for key, value in ({"preset": request.preset or record.preset} | given | asked).items():
        if value != before[key]:
            remedy = "resume it without that change, or choose another --out"
            raise Endo4dError(request.out, f"was started with {key} {before[key]}, not {value}", remedy)
    return record.preset, record.read_options, config
