"""Fits one scene, which is a whole short clip or one window of a recording.

`planning.py` makes the jobs, and `running.py` calls `fit_scene` on each, here or on a Ray worker. A job decodes its
frames, estimates the inputs that they lack, trains the Gaussians and saves the model. The "guide" is the set of 3D
tracks that supervises the field, and `SteadySurfaces` denoises depth by the surfaces through those tracks.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from time import perf_counter

import numpy as np
import torch

from endo4d.backends.cpu.backend import CPU
from endo4d.backends.gaussians import MEAN
from endo4d.backends.interface import Device
from endo4d.backends.threads import THREADS, limit_opencv_threads, limit_torch_threads, start_single_core_workers
from endo4d.data.clip import DecodedClip
from endo4d.data.options import ReadOptions
from endo4d.data.recording import Recording
from endo4d.data.source import SourceSpec, hash_clip
from endo4d.data.video_indices import VideoIndices, share_video_indices
from endo4d.errors import Endo4dError, NothingToFit
from endo4d.estimate.context import Context
from endo4d.estimate.masks.prompts import HandedPrompt
from endo4d.estimate.networks import Networks, choose_network_device
from endo4d.estimate.poses.interpolation import PoseInterpolation
from endo4d.estimate.shape.stage import FoundFocal, apply_focal
from endo4d.estimate.stages import PreparedInputs, estimate_missing_inputs, screen_source
from endo4d.estimate.supplied import SuppliedStages
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.files import write_text
from endo4d.geometry.camera import Intrinsics
from endo4d.model.scene import Scene
from endo4d.model.skin import Skin
from endo4d.overrides import limit_blas_threads, return_free_memory
from endo4d.pipeline.doctor import choose_checked_backend
from endo4d.pipeline.from_live import reuse_live_estimates
from endo4d.pipeline.inputs import read_inputs, replace_lens, write_inputs
from endo4d.pipeline.options import PIPELINE
from endo4d.pipeline.windows import spans_to_frames
from endo4d.progress import Progress, StageProgress, Warn, ignore_progress, ignore_stage_progress
from endo4d.runs.checkpoint import read_checkpoint, write_checkpoint
from endo4d.runs.compact import compact_arrays
from endo4d.runs.folder import check_free, clear_run, lock_folder
from endo4d.runs.masks import Masks
from endo4d.runs.record import CHECKPOINT, INPUTS, MODEL, RECORD, SKIPPED, Record, Spans
from endo4d.runs.saved import encode_scene
from endo4d.runs.stored import write_arrays
from endo4d.stage_options import dump_stage_options
from endo4d.train.baking import bake_motion_table
from endo4d.train.config import Config
from endo4d.train.hidden_tissue import paint_hidden_tissue
from endo4d.train.highlights import find_highlights
from endo4d.train.init.start import initialise_state
from endo4d.train.init.tissue_geometry import estimate_tissue_geometry
from endo4d.train.losses.supplied import StepLoss
from endo4d.train.out_of_view import paint_out_of_view
from endo4d.train.presets import iter_settings
from endo4d.train.shreds import find_shreds
from endo4d.train.state import State
from endo4d.train.steady_depth import SteadySurfaces, shrink_guessed_depth
from endo4d.train.trainer import REBIND_EVERY, Diverged, Trainer
from endo4d.train.views import TrainingViews

Watch = Callable[[Path, Scene, int, int], None]
"""A callback for each training step. It gets the run's folder, the scene, the step and the total of steps."""


@dataclass(frozen=True)
class Job:
    """All that a worker needs to fit one scene.

    A job is idempotent: run again, it changes nothing if it had finished, and goes on from its checkpoint if not.
    """

    source: SourceSpec
    out: Path
    preset: str
    options: ReadOptions
    config: Config
    device: Device | None
    backend: str | None
    resume: bool
    overwrite: bool
    token: str
    """An identifier shared by the jobs of one fit, so that each process opens the source only once."""
    spans: Spans | None = None
    """The window's frames, as half-open ranges; None for the whole source."""
    supplied: SuppliedStages = field(default_factory=SuppliedStages)
    """The estimators and tracks that the caller gave in place of the built-in ones."""
    losses: tuple[StepLoss, ...] = ()
    tool_prompts: Sequence[HandedPrompt] = ()
    """The prompts for the user's `--tool-points`, as carried over from a neighbouring window."""
    start_from: Path | None = None
    """The live run whose masks and depth are reused."""
    focal: FoundFocal | None = None
    """The focal length that was estimated for the whole recording, if any."""
    video_indices: VideoIndices = field(default_factory=dict)

    def recording(self, checking: StageProgress = ignore_stage_progress) -> Recording:
        """Return the opened source, which all jobs of a fit in this process share.

        Ray starts a new process for each job on a GPU, so those jobs share nothing.
        """
        key = self.token, self.options.settled_as(ReadOptions())
        if not (recording := _open_recordings.get(key)):
            with share_video_indices(self.video_indices):
                recording = Recording(self.source, self.options, checking)
            _open_recordings.clear()
            _open_recordings[key] = recording
        return recording

    def context(self) -> Context:
        """Return a new context for the estimators, with the networks that this fit's jobs share."""
        networks = _get_networks(self.token, choose_network_device(self.device, self.backend))
        return Context(self.options, self.supplied, networks, self.tool_prompts, self.config.right_eye_every > 0)

    @property
    def supplied_names(self) -> list[str]:
        """The names of what the caller supplied, as `Record.supplied` stores them."""
        return [*self.supplied.names, "losses"] if self.losses else self.supplied.names

    @property
    def is_done(self) -> bool:
        """Whether this job is a window that has already been fitted or skipped."""
        return bool(self.spans) and any((self.out / name).exists() for name in (MODEL, SKIPPED))


_open_recordings: dict[tuple[str, ReadOptions], Recording] = {}


@lru_cache(1)
def _get_networks(token: str, device: torch.device) -> Networks:
    """Return the networks of one fit. `token` serves only as the cache's key."""
    return Networks(device)


def release_shared() -> None:
    """Free the source and the networks that a fit's jobs shared."""
    _open_recordings.clear()
    _get_networks.cache_clear()


def ignore_step(folder: Path, scene: Scene, step: int, steps: int) -> None:
    """Do nothing. This is the default `Watch`."""


def check_same_source(job: Job, earlier: Record, digest: str) -> None:
    """Raise an error if `digest` is not that of the footage on which the earlier run was started."""
    if earlier.source_sha256 != digest:
        remedy = f"give {earlier.source}; if this is it, it has changed or is now read differently, so use --overwrite"
        raise Endo4dError(str(job.source), f"is not the clip that {job.out} was started on", remedy)


def make_record(job: Job, recording: Recording, **fields: object) -> Record:
    """Return a run's record, filled in from the job and its source, and from the further `fields`."""
    known = {
        "versions": {package: version(package) for package in ("endo4d", "torch", "numba")},
        "stage_options": dump_stage_options(),
        "source": str(job.source),
        "read_options": job.options.settled_as(recording.options).resolved(),
        "preset": job.preset,
        "supplied": job.supplied_names,
        "started_from": job.start_from and str(job.start_from),
        "settings": {key: value for key, value, _ in iter_settings(job.config)},
        "lens": Intrinsics.of(recording.lens),
        "stored_eye": recording.stored_eye,
        "working_size": recording.working_size,
    }
    return Record.model_validate(known | fields)


def fit_scene(
    job: Job, progress: Progress = ignore_progress, warn: Warn = lambda message: None, watch: Watch = ignore_step
) -> None:
    """Run one job. A window in which no frame can be trained on is marked as skipped."""
    try:
        if not job.is_done:
            with limit_opencv_threads(most_cores=2):
                _fit(job, progress, warn, watch)
    except NothingToFit as error:
        if not job.spans:
            raise
        job.out.mkdir(parents=True, exist_ok=True)
        write_text(job.out / SKIPPED, error.cause)
    return_free_memory()


@limit_blas_threads()
def _fit(job: Job, progress: Progress, warn: Warn, watch: Watch) -> None:
    """Decode the job's frames, estimate or reload their inputs, train, and save the model."""
    started, out, config = perf_counter(), job.out, job.config
    backend = choose_checked_backend(job.device, job.backend, warn)
    recording, context = job.recording(), job.context()
    earlier = Record.read(out) if job.resume and (out / RECORD).exists() else None
    source = recording.decode_part(spans_to_frames(job.spans, recording.frames) if job.spans else recording.frames)
    digest = hash_clip(source.clip)
    if earlier:
        check_same_source(job, earlier, digest)
    if earlier and (out / MODEL).exists():
        warn(f"{out} is already finished")
        return
    screened = screen_source(recording.name, source, context).without_spare_images()
    if not job.spans and source.clip.depth is None and source.clip.right is None and screened.trains.all():
        recording.hold(source)  # the report reuses the decoded frames, which training keeps in memory anyway
    del source
    if not (inputs := read_inputs(out, screened, earlier) if earlier else None):
        inputs = _estimate_inputs(job, recording.name, screened, context, progress)
    clip, training, all_poses = inputs.whole, inputs.training, inputs.all_poses
    if training.tracks is not None and not config.is_guided:
        training = training.with_notes("with flow.enabled off, the given tracks do not guide the field")
    lens = Intrinsics.of(recording.lens)
    if training.provenance.focal_error:
        lens = Intrinsics.of(training.source_lens or training.lens)
    record = make_record(
        job,
        recording,
        source_sha256=digest,
        lens=lens,
        unit=training.unit,
        depth_is_prior=training.depth_is_prior,
        about=dict(training.about) | {"fitted with": str(backend)},
        provenance=training.provenance,
        warnings=list(training.warnings),
        baseline=training.baseline if training.unit == "mm" or training.right is not None else None,
        frames=clip.frames.tolist(),
        trained=training.frames.tolist(),
        times=clip.times.tolist(),
        seconds=None if clip.seconds is None else clip.seconds.tolist(),
        world_from_camera=inputs.world_from_camera.tolist(),
        poses_were_given=clip.has_poses,
        scale_is_known=not training.depth_is_prior or (clip.has_poses and training.camera_moves),
        distances=training.distances.tolist(),
    )
    depth_was_given = clip.has_measured_depth and training.right is None
    del screened, inputs  # frees what the estimates replaced
    for message in record.warnings:
        warn(message)

    with (
        lock_folder(out, PIPELINE.lock_timeout_s if job.spans else 0),
        limit_torch_threads(),
        torch.enable_grad(),
        _explain_out_of_memory(out),
    ):
        check_free(out, resume=job.resume, overwrite=job.overwrite)  # another fit may have written here meanwhile
        if job.resume and (out / MODEL).exists():
            return
        is_resumed = earlier and (out / CHECKPOINT).exists()
        with ThreadPoolExecutor(1) as background:  # initialising the scene keeps only one core busy
            pending_views = background.submit(TrainingViews.of, training, config, left_only=bool(job.losses))
            training = replace(training, right=None)  # frees the right eye once the views are made
            if is_resumed:
                state, seconds = read_checkpoint(out / CHECKPOINT)
                started, surfaces = started - seconds, Surfaces.of(training) if state.guide else None
                steady = SteadySurfaces.of(training, surfaces, state.guide)
            else:
                geometry = estimate_tissue_geometry(training, config, context)
                pending_files = background.submit(_write_initial_files, out, record, training, depth_was_given)
                surfaces, steady = geometry.surfaces if geometry.guide else None, geometry.steady
                state = initialise_state(training, config, progress, backend, geometry)
                del geometry
                pending_files.result()
                write_checkpoint(out / CHECKPOINT, state, perf_counter() - started)
        if steady and training.depth is not None:  # in place, which saves a copy; the views that read it are done
            steady.stabilise(training.depth, training.tissue)
        state = state.on(backend)
        trainer = Trainer(pending_views.result(), config, state, job.losses)
        del pending_views, steady
        return_free_memory()
        with start_single_core_workers() as pool:
            # More cores are better spent within a step, and the caller's losses may not be safe on two threads.
            trainer.each = pool.map if THREADS == 2 and backend == CPU and not job.losses else map
            _train(trainer, out, started, progress, watch)
        del trainer
        return_free_memory()
        state = state.on(CPU)
        scene, record = _finish_scene(state, training, surfaces, all_poses, config, record)
        del state, training, surfaces  # compressing the curves takes two more copies of them
        return_free_memory()
        _save(scene, config, out, record, started)


def _estimate_inputs(
    job: Job, name: str, screened: PreparedInputs, context: Context, progress: Progress
) -> PreparedInputs:
    """Return the screened clip with the masks, depth, poses and tracks that it lacked."""
    if job.focal:
        screened = replace(screened, training=apply_focal(screened.training, job.focal))
    if job.start_from:
        screened = reuse_live_estimates(screened, job.start_from, job.options, job.supplied)
    is_anchored = job.config.is_guided and job.config.flow.tracker == "anchored"
    inputs = estimate_missing_inputs(name, screened, context, progress, masks_covers=is_anchored)
    training = inputs.training
    if is_anchored and training.tracks is None:
        training = shrink_guessed_depth(training)
    if training.provenance.focal_error:
        # A resumed fit must have the same lens to the last digit, and `read_inputs` gives it this one.
        training = replace_lens(training, Intrinsics.of(training.source_lens or training.lens))
    return replace(inputs, training=training)


@contextmanager
def _explain_out_of_memory(out: Path) -> Iterator[None]:
    """Turn the GPU's running out of memory into an error that says how to go on."""
    try:
        yield
    except RuntimeError as error:
        if "out of memory" not in str(error).lower():  # PyTorch, Triton and the driver raise different types
            raise
        kept = ", and its checkpoint is kept" if (out / CHECKPOINT).exists() else ""
        remedy = "free the GPU and --resume, --resume with --device cpu, or fit anew with a lower --set density.budget"
        raise Endo4dError(out, f"the GPU ran out of memory{kept}", remedy) from error


def _write_initial_files(out: Path, record: Record, training: DecodedClip, depth_was_given: bool) -> None:
    """Clear the run's folder, and write all that is known before training: the record, the masks and the inputs."""
    clear_run(out)
    record.write(out)
    Masks.of(training).write(out)
    write_inputs(out, training, with_depth=not depth_was_given)


def _train(trainer: Trainer, out: Path, started: float, progress: Progress, watch: Watch) -> None:
    """Run the remaining training steps, with a checkpoint from time to time."""
    state, saved_at, saved_step = trainer.state, perf_counter(), trainer.state.step
    while state.step < trainer.steps:
        try:
            loss = trainer.step()
        except Diverged as error:
            remedy = f"the last good state, of step {saved_step}, is kept; fit again with lower rates and --overwrite"
            raise Endo4dError(out, f"the fit stopped at step {state.step} because {error}", remedy) from error
        progress("Fitting", state.step, trainer.steps, loss)
        watch(out, state.scene, state.step, trainer.steps)
        if state.step % REBIND_EVERY == 0 and perf_counter() - saved_at >= trainer.config.checkpoint_seconds:
            write_checkpoint(out / CHECKPOINT, state, perf_counter() - started)
            saved_at, saved_step = perf_counter(), state.step


def _finish_scene(
    state: State,
    training: DecodedClip,
    surfaces: Surfaces | None,
    all_poses: PoseInterpolation,
    config: Config,
    record: Record,
) -> tuple[Scene, Record]:
    """Return the scene with hidden tissue, side views and motion added, and the record with final poses and losses."""
    scene = state.scene
    if state.refinement:
        training = replace(training, world_from_camera=state.refinement.corrected(training.world_from_camera, np.s_[:]))
    record = Record.model_validate(vars(record) | {"world_from_camera": all_poses(training.world_from_camera).tolist()})
    if scene.curves:
        paint_hidden_tissue(scene, training)
    if scene.curves and scene.light:
        paint_out_of_view(scene, training)
    if config.matte_aside:
        scene.highlights = find_highlights(scene, training, surfaces)
        scene.shreds = find_shreds(scene, training, surfaces)
    if state.guide and not config.field.bake and (learnt := scene.field or scene.motion):
        scene.motion = bake_motion_table(learnt, state.guide, training, scene.extent)
        scene.skin = scene.skin and Skin.over(scene.motion, scene.rows.detach()[:, MEAN].numpy())
    if state.losses:
        table = np.column_stack([np.arange(-len(state.losses), 0) + state.step + 1, state.losses])
        means = np.array([part.mean(0) for part in np.array_split(table, min(PIPELINE.loss_curve_points, len(table)))])
        record.losses = dict(zip(["step", "picture", "motion"], means.T.tolist(), strict=True))
    return scene, record


def _save(scene: Scene, config: Config, out: Path, record: Record, started: float) -> None:
    """Write the record and the model, and delete the files that only a resumed fit needs."""
    arrays, metadata = encode_scene(scene)
    if config.compact:
        arrays = compact_arrays(arrays, config.curves.color_step, config.curves.opacity_step)
    record.fit_seconds = round(perf_counter() - started, 1)
    record.write(out)
    write_arrays(out / MODEL, arrays, metadata)
    for name in CHECKPOINT, INPUTS:
        (out / name).unlink(missing_ok=True)
