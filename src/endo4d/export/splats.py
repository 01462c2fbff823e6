"""A run as one standard PLY or SPZ file per frame, and a PLY file as a run."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
import torch
from jaxtyping import Float32, Int

from endo4d.backends import gaussians as spec
from endo4d.backends.cpu.backend import CPU
from endo4d.backends.threads import one_torch_thread
from endo4d.data.options import ReadOptions
from endo4d.data.provenance import Provenance, Unit
from endo4d.export.camera_path import Viewpoint
from endo4d.export.ply import read_ply, write_ply
from endo4d.export.spz import write_spz
from endo4d.geometry.camera import Camera, Intrinsics
from endo4d.geometry.harmonics import harmonic_count
from endo4d.imaging.sampling import sample, size_within
from endo4d.measurement.evidence import Visibility
from endo4d.model.scene import Scene
from endo4d.progress import Warn
from endo4d.runs.fitted import FittedRun
from endo4d.runs.folder import clear, locked
from endo4d.runs.masks import Masks
from endo4d.runs.record import IMPORTED, MODEL, Record
from endo4d.runs.replacing import destination, take_over
from endo4d.runs.saved import stored_scene
from endo4d.runs.stored import write_arrays
from endo4d.train.optimiser import Optimiser

_BACKING_EVERY, _BACKING_SIZE, _BACKING_GAP = 6, 1.3, 4.0  # Gaussians; then times their spacing, and times its own size
_MOST_PUSH, _LARGEST_SIDE = 3.0, 1920
_COLOR_RATE, _SIZE_RATE, _OPACITY_RATE = 0.7, 0.02, 0.15
_MOST_ROUNDS, _CLOSE_ENOUGH = 40, 10 ** (-47 / 10)
_NEVER_SEEN = "endo4d never seen: this frame is not fitted"
_UNIT, _CAMERA, _GUESSED = "endo4d unit ", "endo4d camera ", "endo4d depth is a guess"


def write_splats(
    run: FittedRun,
    frames: list[float],
    paths: list[Path],
    *,
    kind: Literal["ply", "spz"],
    degree: int | None,
    is_marked: bool,
    done: Callable[[int], None],
    warn: Warn,
) -> None:
    """Write each frame to its path. The files' comments hold the unit and the endoscope's camera."""
    altered, visibility = 0.0, Visibility(run)
    for count, (frame, path) in enumerate(zip(frames, paths, strict=True), 1):
        camera, (rows, harmonics, sources) = run.camera(frame), plain_gaussians(run, frame)
        if degree is not None:
            harmonics = torch.nn.functional.pad(harmonics, (0, harmonic_count(degree) - harmonics.shape[2]))
        view = Intrinsics.of(camera).model_dump() | {"world_from_camera": camera.world_from_camera.tolist()}
        comments = [_UNIT + run.unit, _CAMERA + json.dumps(view)]
        if run.record.depth_is_prior:
            comments.append(_GUESSED)
        if run.gap_at(frame):
            comments.append(_NEVER_SEEN)
        if kind == "ply":
            never_seen = None
            if is_marked and not run.record.is_imported:
                never_seen = ~visibility.ever_seen(run.window_at(frame))[sources] | bool(run.gap_at(frame))
            write_ply(path, rows, harmonics, comments, never_seen)
        else:
            altered = max(altered, write_spz(path, rows, harmonics, comments))
        done(count)
    if altered:
        warn(
            f"up to {max(altered, 0.001):.1%} of a frame's Gaussians have a place, size or colour "
            "beyond what SPZ holds, and were changed to fit; --format ply keeps them"
        )


@one_torch_thread()
def plain_gaussians(run: FittedRun, frame: float) -> tuple[spec.Rows, spec.Harmonics, Int[np.ndarray, " gaussian"]]:
    """Gaussians that look like the run's to a renderer that does not divide colour by coverage.

    Opaque ones behind the surface stop the light that it lets through, and then all are corrected for a few rounds.
    The last array says which of the window's Gaussians each comes from.
    """
    window, camera = run.window_at(frame), run.camera(frame)
    scene = window.scene
    with torch.no_grad():
        rows = scene.rows_at(window.model_time(frame))
    sources = np.arange(len(rows))
    camera = camera.resized(*size_within((camera.height, camera.width), _LARGEST_SIDE))
    enlarged = camera.width / run.as_fitted(camera).width
    if run.gap_at(frame):
        rows[:, spec.COLOR] = rows[:, spec.COLOR].mean(1, keepdim=True) / 2
        return rows, torch.zeros_like(scene.harmonics), sources
    if scene.coverage_floor == 1 and enlarged == 1:
        return rows, scene.harmonics, sources
    view, depth = run.render(frame, camera), torch.tensor(camera.project(rows[:, spec.MEAN].numpy())[1]).float()
    # The renderer widens each splat by a share of a pixel, and the fit's pixels were larger.
    widening = spec.BLUR * (enlarged**2 - 1) * (depth[:, None] / camera.fx) ** 2
    rows[:, spec.LOG_SCALE] = ((2 * rows[:, spec.LOG_SCALE]).exp() + widening).log() / 2
    if scene.coverage_floor < 1:
        rows = torch.cat([rows, _backing(rows, camera, view.depth)])
        sources = np.concatenate([sources, sources[::_BACKING_EVERY]])
    harmonics = scene.harmonics[sources]
    return _corrected(rows, harmonics, camera, torch.tensor(view.color).permute(2, 0, 1) / 255), harmonics, sources


def _backing(rows: spec.Rows, camera: Camera, surface: Float32[np.ndarray, "row col"]) -> spec.Rows:
    """Rows lie along a space-filling curve, so a run of them is a patch of surface."""
    backing = rows[::_BACKING_EVERY].clone()
    patches = torch.cat([rows, rows[-1:].expand(-len(rows) % _BACKING_EVERY, -1)]).unflatten(0, (-1, _BACKING_EVERY))
    size = _BACKING_SIZE * _BACKING_EVERY**0.5 * patches[..., spec.LOG_SCALE].amax(2).exp().median(1).values.numpy()
    pixels, depth = camera.project(backing[:, spec.MEAN].numpy())
    ahead = depth > spec.NEAR
    # Behind all that it overlaps, or it would blur far tissue beside a near edge.
    furthest, reach = np.maximum(depth, spec.NEAR), 2.5 * size * camera.fx / np.maximum(depth, spec.NEAR)
    for radius in 2 ** np.arange(7):
        surface = cv2.dilate(surface, np.ones((radius + 1 | 1,) * 2, np.uint8))
        furthest = np.where(reach > radius / 2, np.maximum(furthest, sample(surface, pixels)), furthest)
    push = np.where(ahead, (furthest + _BACKING_GAP * size) / np.maximum(depth, spec.NEAR), 1).clip(1, _MOST_PUSH)[
        :, None
    ]
    backing[:, spec.MEAN] = torch.tensor(camera.position + (backing[:, spec.MEAN].numpy() - camera.position) * push)
    backing[:, spec.LOG_SCALE] = torch.tensor(size[:, None] * push).log()
    backing[backing[:, spec.OPACITY].sigmoid() > spec.MIN_ALPHA, spec.OPACITY] = 4  # what is not drawn needs none
    backing[:, spec.COLOR] = patches[..., spec.COLOR].mean(1)
    return backing


@torch.enable_grad()
def _corrected(rows: spec.Rows, harmonics: spec.Harmonics, camera: Camera, wanted: torch.Tensor) -> spec.Rows:
    """Each round takes away the mean error under each Gaussian, with momentum, and nudges its size and opacity."""
    optimiser, rates = Optimiser(), np.zeros(spec.COLUMNS)
    rates[spec.LOG_SCALE], rates[spec.OPACITY] = _SIZE_RATE, _OPACITY_RATE
    usage, step = torch.empty(2, len(rows)), torch.zeros(len(rows), 3)
    for _ in range(_MOST_ROUNDS):
        color = CPU.render(rows.requires_grad_(), harmonics, camera, usage=usage)[: spec.DEPTH]
        error = color.detach().clamp(max=1) - wanted
        if error.square().mean() < _CLOSE_ENOUGH:
            break
        gradient, rows = torch.autograd.grad(color, rows, error)[0], rows.detach()
        optimiser.adam("rows", rows, gradient, rates)
        step = 0.7 * step + _COLOR_RATE * gradient[:, spec.COLOR] / (usage[spec.AREA, :, None] + 0.02)
        rows[:, spec.COLOR] = (rows[:, spec.COLOR] - step).clamp(min=1e-3)  # at 0 a colour has no gradient
    return rows.detach()


def import_splats(path: Path, out: Path, viewpoint: Viewpoint | None, *, overwrite: bool) -> None:
    """A run of one frame. The file's camera and unit are used if endo4d wrote it."""
    folder = destination(out, resume=False, overwrite=overwrite)
    rows, harmonics, comments = read_ply(path)
    low, high = np.percentile(rows[:, spec.MEAN].numpy(), [2, 98], axis=0)
    extent, pose = max(float(np.linalg.norm(high - low)) / 2, 1e-6), np.eye(4)
    pose[:3, 3] = (low + high) / 2 - (0, 0, 2.2 * extent)
    camera = Camera(640, 512, 550, 550, 319.5, 255.5, pose)
    for comment in comments:
        with suppress(ValueError):
            camera = Viewpoint.model_validate_json(comment.removeprefix(_CAMERA)).camera(camera)
    camera = viewpoint.camera(camera) if viewpoint else camera
    focal_is_assumed = _UNIT + "approximate mm" in comments
    unit: Unit = "mm" if focal_is_assumed or _UNIT + "mm" in comments else "relative"
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    record = Record(
        versions={"endo4d": version("endo4d")},
        source=str(path.resolve()),
        source_sha256=digest,
        read_options=ReadOptions(),
        preset=IMPORTED,
        settings={},
        unit=unit,
        depth_is_prior=_GUESSED in comments,
        about={"format": "3DGS PLY"},
        provenance=Provenance(focal_is_assumed=focal_is_assumed),
        warnings=[
            "a PLY file does not say which tissue was seen, and its depth may be no surface; measure a fitted run"
        ],
        lens=Intrinsics.of(camera),
        working_size=(camera.width, camera.height),
        baseline=None,
        frames=[0],
        trained=[],
        times=[0],
        seconds=None,
        world_from_camera=[camera.world_from_camera.tolist()],
    )
    scene, nowhere = Scene(rows, harmonics, None, None, extent, 1.0), np.zeros((camera.height, camera.width), bool)
    with locked(folder):
        clear(folder)
        record.write(folder)
        Masks(np.zeros(1), np.packbits(nowhere[None], axis=2), ~nowhere).write(folder)
        write_arrays(folder / MODEL, *stored_scene(scene))
    take_over(out, folder)
