"""A whole fit: from a source to a run on disk."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from endo4d.clips.clip import Clip, is_held_out
from endo4d.clips.options import ReadOptions
from endo4d.clips.source import clip_digest, phantom_of, read_clip
from endo4d.errors import Endo4dError
from endo4d.fit.appearance import bridge_hidden_knots
from endo4d.fit.checkpoint import read_checkpoint, write_checkpoint
from endo4d.fit.config import Config
from endo4d.fit.folder import check_free, locked
from endo4d.fit.optimiser import Optimiser
from endo4d.fit.presets import make_config, settings_of, with_settings
from endo4d.fit.start import Report, start_scene
from endo4d.fit.trainer import REBIND_EVERY, Diverged, State, Trainer
from endo4d.prepare.shading import with_depth
from endo4d.scene.run import CHECKPOINT, MODEL, RECORD, Lens, Record
from endo4d.scene.saved import compact_tensors, scene_metadata, write_tensors
from endo4d.simd.launch import one_torch_thread

USUAL_FPS = 15.0
_PRIOR_WARNING = "there is no measured depth, so the shape is a guess and the scale is unknown: lengths are relative"


def fit_run(
    source: str | Path,
    out: Path,
    *,
    preset: str | None,
    settings: Mapping[str, Any],
    reading: Mapping[str, Any],
    fps: float | None = None,
    resume: bool = False,
    overwrite: bool = False,
    report: Report = lambda stage, done, total, loss: None,
    warn: Callable[[str], None] = lambda message: None,
) -> None:
    """`reading` holds the fields of `ReadOptions` that the user gave. When resuming, what is not given is the run's."""
    started = perf_counter()
    check_free(out, resume=resume, overwrite=overwrite)
    if fps is not None and not 0.01 <= fps <= 1000:
        raise Endo4dError("--fps", f"{fps:g} is out of range", "give a rate from 0.01 to 1000")
    earlier = Record.read(out) if resume and (out / RECORD).exists() else None
    if earlier:
        preset, options, config = _as_before(out, earlier, preset, settings, reading)
    else:
        preset = preset or "default"
        options, config = ReadOptions(**reading), make_config(preset, settings)

    clip = read_clip(source, options)
    training = _training_frames(source, clip, options.holdout)
    record = Record(
        versions={package: version(package) for package in ("endo4d", "torch", "numba")},
        source=str(source if phantom_of(source) else Path(source).resolve()),
        source_sha256=clip_digest(clip),
        read_options=options,
        preset=preset,
        settings={key: value for key, value, _ in settings_of(config)},
        unit=training.unit,
        depth_is_prior=training.depth_is_prior,
        warnings=[*clip.warnings, *[_PRIOR_WARNING] * training.depth_is_prior],
        fps=fps or (earlier.fps if earlier else USUAL_FPS),
        lens=Lens.model_validate(clip.lens, from_attributes=True),
        frames=clip.frames.tolist(),
        world_from_camera=clip.world_from_camera.tolist(),
    )
    del clip
    if earlier and earlier.source_sha256 != record.source_sha256:
        raise Endo4dError(
            source, f"is not the clip that {out} was started on", f"give {earlier.source}, or another --out"
        )
    for message in record.warnings:
        warn(message)

    with locked(out), one_torch_thread(), torch.enable_grad():
        check_free(out, resume=resume, overwrite=overwrite)  # another fit may have finished meanwhile
        if earlier and (out / MODEL).exists():
            warn(f"{out} is already finished")
            return
        if earlier and (out / CHECKPOINT).exists():
            state, seconds = read_checkpoint(out / CHECKPOINT)
            started -= seconds
        else:
            scene, guide = start_scene(training, config, report)
            state = State(scene, guide, Optimiser(), torch.zeros(2, len(scene)))
            for name in MODEL, CHECKPOINT:
                (out / name).unlink(missing_ok=True)
            record.write(out)
            write_checkpoint(out / CHECKPOINT, state, perf_counter() - started)
        _train(Trainer(training, config, state), out, started, report)
        _save(state, training, config, out, record, started)


def _as_before(
    out: Path, record: Record, preset: str | None, settings: Mapping[str, Any], reading: Mapping[str, Any]
) -> tuple[str, ReadOptions, Config]:
    known = {key for key, _, _ in settings_of(Config())}
    config = with_settings(Config(), {key: value for key, value in record.settings.items() if key in known})
    before = (
        {"preset": record.preset} | asdict(record.read_options) | {key: value for key, value, _ in settings_of(config)}
    )
    asked = {key: value for key, value, _ in settings_of(with_settings(config, settings))}
    for key, value in ({"preset": preset or record.preset} | dict(reading) | asked).items():
        if value != before[key]:
            remedy = "resume it without that change, or choose another --out"
            raise Endo4dError(out, f"was started with {key} {before[key]}, not {value}", remedy)
    return record.preset, record.read_options, config


def _training_frames(source: str | Path, clip: Clip, holdout: int) -> Clip:
    """From here on, nothing sees a held-out frame."""
    keep = ~is_held_out(clip.frames, holdout) & clip.tissue.any((1, 2))
    if not keep.any():
        raise Endo4dError(source, "every training frame is fully masked", "check the masks and --mask-white")
    return with_depth(clip.select(keep))


def _train(trainer: Trainer, out: Path, started: float, report: Report) -> None:
    state, saved_at, saved_step = trainer.state, perf_counter(), trainer.state.step
    while state.step < trainer.steps:
        try:
            loss = trainer.step()
        except Diverged as error:
            remedy = f"the last good state, of step {saved_step}, is kept; fit again with lower rates and --overwrite"
            raise Endo4dError(out, f"the fit stopped at step {state.step} because {error}", remedy) from error
        report("Fitting", state.step, trainer.steps, loss)
        if state.step % REBIND_EVERY == 0 and perf_counter() - saved_at >= trainer.config.checkpoint_seconds:
            write_checkpoint(out / CHECKPOINT, state, perf_counter() - started)
            saved_at, saved_step = perf_counter(), state.step


def _save(state: State, training: Clip, config: Config, out: Path, record: Record, started: float) -> None:
    scene = state.scene
    if scene.curves:
        bridge_hidden_knots(scene, training)
    steps = config.curves.color_step, config.curves.opacity_step
    tensors = compact_tensors(scene, *steps) if config.compact else scene.tensors()
    record.fit_seconds = round(perf_counter() - started, 1)
    record.write(out)
    write_tensors(out / MODEL, tensors, scene_metadata(scene))
    (out / CHECKPOINT).unlink()
