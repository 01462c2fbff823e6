"""A whole fit: from a source to a run on disk."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch

from endo4d.clips.arrays import ArrayClip
from endo4d.clips.clip import Clip
from endo4d.clips.options import ReadOptions
from endo4d.clips.source import Named, clip_digest, phantom_of, read_clip
from endo4d.errors import Endo4dError
from endo4d.fit.appearance import bridge_hidden_knots
from endo4d.fit.checkpoint import read_checkpoint, write_checkpoint
from endo4d.fit.config import Config
from endo4d.fit.folder import check_free, locked
from endo4d.fit.inputs import read_inputs, write_inputs
from endo4d.fit.presets import make_config, settings_of, with_settings
from endo4d.fit.start import start_state
from endo4d.fit.state import State
from endo4d.fit.trainer import REBIND_EVERY, Diverged, Trainer
from endo4d.geometry.camera import Intrinsics
from endo4d.prepare.report import Report, silently
from endo4d.prepare.stages import Prepared, prepared, screened
from endo4d.render.backend import CPU, Backend
from endo4d.scene.masks import Masks
from endo4d.scene.run import BY_FIT, CHECKPOINT, INPUTS, MODEL, RECORD, Record
from endo4d.scene.saved import compact_tensors, scene_metadata, write_tensors
from endo4d.scene.scene import Scene
from endo4d.simd.launch import one_torch_thread

Watch = Callable[[Scene, int, int], None]
"""Gets the live scene, the step and the count of steps."""
_LOSS_POINTS = 100


def fit_run(
    source: Named,
    out: Path,
    *,
    preset: str | None,
    settings: Mapping[str, Any],
    reading: Mapping[str, Any],
    backend: Backend = CPU,
    resume: bool = False,
    overwrite: bool = False,
    report: Report = silently,
    warn: Callable[[str], None] = lambda message: None,
    watch: Watch = lambda scene, step, steps: None,
) -> None:
    """`reading` holds the fields of `ReadOptions` that the user gave. When resuming, what is not given is the run's."""
    started = perf_counter()
    check_free(out, resume=resume, overwrite=overwrite)
    earlier = Record.read(out) if resume and (out / RECORD).exists() else None
    if earlier:
        preset, options, config = _as_before(out, earlier, preset, settings, reading)
    else:
        preset = preset or "default"
        options, config = ReadOptions(**reading), make_config(preset, settings)

    clip = read_clip(source, options)
    digest = clip_digest(clip)
    if earlier and earlier.source_sha256 != digest:
        remedy = f"give {earlier.source}, or another --out"
        raise Endo4dError(str(source), f"is not the clip that {out} was started on", remedy)
    if earlier and (out / MODEL).exists():
        warn(f"{out} is already finished")
        return
    start = screened(str(source), clip, options.holdout)
    inputs = (earlier and read_inputs(out, start)) or prepared(str(source), start, options, report)
    training, source_lens = inputs.training, clip.source_lens or clip.lens
    record = Record(
        versions={package: version(package) for package in ("endo4d", "torch", "numba")},
        source=str(source if isinstance(source, ArrayClip) or phantom_of(source) else Path(source).resolve()),
        source_sha256=digest,
        read_options=options.resolved(),
        preset=preset,
        settings={key: value for key, value, _ in settings_of(config)},
        unit=training.unit,
        depth_is_prior=training.depth_is_prior,
        about=dict(training.about) | {"fitted with": str(backend)},
        warnings=list(training.warnings),
        lens=Intrinsics.of(source_lens),
        working_size=(clip.lens.width, clip.lens.height),
        baseline=training.baseline if training.unit == "mm" else None,
        frames=clip.frames.tolist(),
        trained=training.frames.tolist(),
        times=inputs.whole.times.tolist(),
        seconds=None if clip.seconds is None else clip.seconds.tolist(),
        world_from_camera=inputs.world_from_camera.tolist(),
    )
    depth_was_given = clip.has_measured_depth
    # The frames that do not train are no longer needed, only their times.
    inputs = replace(inputs, whole=replace(inputs.whole, color=np.empty(0), tissue=np.empty(0), depth=None, right=None))
    del clip, start
    for message in record.warnings:
        warn(message)

    with locked(out), one_torch_thread(), torch.enable_grad(), _within_memory(out):
        check_free(out, resume=resume, overwrite=overwrite)  # another fit may have finished meanwhile
        if earlier and (out / CHECKPOINT).exists():
            state, seconds = read_checkpoint(out / CHECKPOINT)
            started -= seconds
        else:
            state = start_state(training, config, report, backend)
            _begin(out, record, training, depth_was_given)
            write_checkpoint(out / CHECKPOINT, state, perf_counter() - started)
        state = state.on(backend)
        _train(Trainer(training, config, state), out, started, report, watch)
        _save(state.on(CPU), inputs, config, out, record, started)


@contextmanager
def _within_memory(out: Path) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "out of memory" not in str(error).lower():  # PyTorch, Triton and the driver raise different types
            raise
        kept = ", and its checkpoint is kept" * (out / CHECKPOINT).exists()
        remedy = "free the GPU and --resume, --resume with --device cpu, or fit anew with a lower --set density.budget"
        raise Endo4dError(out, f"the GPU ran out of memory{kept}", remedy) from error


def _begin(out: Path, record: Record, training: Clip, depth_was_given: bool) -> None:
    for name in BY_FIT:
        (out / name).unlink(missing_ok=True)
    record.write(out)
    Masks.of(training).write(out)
    write_inputs(out, training, with_depth=not depth_was_given)


def _as_before(
    out: Path, record: Record, preset: str | None, settings: Mapping[str, Any], reading: Mapping[str, Any]
) -> tuple[str, ReadOptions, Config]:
    known = {key for key, _, _ in settings_of(Config())}
    config = with_settings(Config(), {key: value for key, value in record.settings.items() if key in known})
    before = (
        {"preset": record.preset} | asdict(record.read_options) | {key: value for key, value, _ in settings_of(config)}
    )
    asked = {key: value for key, value, _ in settings_of(with_settings(config, settings))}
    given = {key: value for key, value in asdict(ReadOptions(**reading).resolved()).items() if key in reading}
    for key, value in ({"preset": preset or record.preset} | given | asked).items():
        if value != before[key]:
            remedy = "resume it without that change, or choose another --out"
            raise Endo4dError(out, f"was started with {key} {before[key]}, not {value}", remedy)
    return record.preset, record.read_options, config


def _train(trainer: Trainer, out: Path, started: float, report: Report, watch: Watch) -> None:
    state, saved_at, saved_step = trainer.state, perf_counter(), trainer.state.step
    while state.step < trainer.steps:
        try:
            loss = trainer.step()
        except Diverged as error:
            remedy = f"the last good state, of step {saved_step}, is kept; fit again with lower rates and --overwrite"
            raise Endo4dError(out, f"the fit stopped at step {state.step} because {error}", remedy) from error
        report("Fitting", state.step, trainer.steps, loss)
        watch(state.scene, state.step, trainer.steps)
        if state.step % REBIND_EVERY == 0 and perf_counter() - saved_at >= trainer.config.checkpoint_seconds:
            write_checkpoint(out / CHECKPOINT, state, perf_counter() - started)
            saved_at, saved_step = perf_counter(), state.step


def _save(state: State, inputs: Prepared, config: Config, out: Path, record: Record, started: float) -> None:
    scene, training = state.scene, inputs.training
    if state.refinement:
        training = replace(training, world_from_camera=state.refinement.corrected(training.world_from_camera, np.s_[:]))
    bend = scene.field.shape.timeline.bend if scene.field else 0.0
    record.world_from_camera = inputs.all_poses(training.world_from_camera, bend).tolist()
    if scene.curves:
        bridge_hidden_knots(scene, training)
    steps = config.curves.color_step, config.curves.opacity_step
    tensors = compact_tensors(scene, *steps) if config.compact else scene.tensors()
    if state.losses:
        table = np.column_stack([np.arange(-len(state.losses), 0) + state.step + 1, state.losses])
        means = np.array([part.mean(0) for part in np.array_split(table, min(_LOSS_POINTS, len(table)))])
        record.losses = dict(zip(["step", "picture", "motion"], means.T.tolist(), strict=True))
    record.fit_seconds = round(perf_counter() - started, 1)
    record.write(out)
    write_tensors(out / MODEL, tensors, scene_metadata(scene))
    for name in CHECKPOINT, INPUTS:
        (out / name).unlink(missing_ok=True)
