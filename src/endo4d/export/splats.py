"""A run as one standard PLY file per frame, and such a file as a run."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from endo4d.clips.clip import Unit
from endo4d.clips.options import ReadOptions
from endo4d.export.camera_path import Viewpoint
from endo4d.export.frames import name_at
from endo4d.files import refuse_existing
from endo4d.fit.folder import check_free, locked
from endo4d.geometry.camera import Camera, Intrinsics
from endo4d.geometry.harmonics import harmonic_count
from endo4d.render import cpu
from endo4d.render import interface as spec
from endo4d.scene.masks import Masks
from endo4d.scene.ply import read_ply, write_ply
from endo4d.scene.run import BY_FIT, IMPORTED, MODEL, Record, Run
from endo4d.scene.saved import scene_metadata, write_tensors
from endo4d.scene.scene import Scene
from endo4d.simd.launch import one_torch_thread

_BACKING_EVERY, _BACKING_SIZE, _BACKING_GAP = 6, 1.3, 4.0  # Gaussians; then times their spacing, and times its own size
_MOST_ROUNDS, _CLOSE_ENOUGH = 40, 10 ** (-48 / 10)
_UNIT, _CAMERA = "endo4d unit ", "endo4d camera "


def write_splats(
    run: Run, frames: list[float], out: Path, *, degree: int | None, overwrite: bool, done: Callable[[int], None]
) -> list[Path]:
    paths = [out / f"{name_at(frame)}.ply" for frame in frames]
    if not overwrite:
        refuse_existing(paths)
    out.mkdir(parents=True, exist_ok=True)
    for count, (frame, path) in enumerate(zip(frames, paths, strict=True), 1):
        camera, (rows, harmonics) = run.camera(frame), plain_gaussians(run, frame)
        if degree is not None:
            harmonics = torch.nn.functional.pad(harmonics, (0, harmonic_count(degree) - harmonics.shape[2]))
        view = Intrinsics.of(camera).model_dump() | {"world_from_camera": camera.world_from_camera.tolist()}
        write_ply(path, rows, harmonics, [_UNIT + run.unit, _CAMERA + json.dumps(view)])
        done(count)
    return paths


@one_torch_thread()
def plain_gaussians(run: Run, frame: float) -> tuple[spec.Rows, spec.Harmonics]:
    """Gaussians that look like the run's to a renderer that does not divide colour by coverage.

    Opaque ones behind the surface stop the light that it lets through, and then all colours are corrected.
    """
    scene, camera = run._scene, run._as_fitted(run.camera(frame))
    with torch.no_grad():
        rows = scene.rows_at(run._model_time(frame))
        if scene.coverage_floor == 1:
            return rows, scene.harmonics
        wanted = cpu.render(rows, scene.harmonics, camera, coverage_floor=scene.coverage_floor)[: spec.DEPTH].clamp(
            0, 1
        )
    rows = torch.cat([rows, _backing(rows, camera)])
    harmonics = torch.cat([scene.harmonics, scene.harmonics[::_BACKING_EVERY]])
    return _recolored(rows, harmonics, camera, wanted), harmonics


def _backing(rows: spec.Rows, camera: Camera) -> spec.Rows:
    """Rows lie along a space-filling curve, so a run of them is a patch of surface."""
    backing = rows[::_BACKING_EVERY].clone()
    patches = torch.cat([rows, rows[-1:].expand(-len(rows) % _BACKING_EVERY, -1)]).unflatten(0, (-1, _BACKING_EVERY))
    size = _BACKING_SIZE * patches[..., spec.LOG_SCALE].amax(2).exp().median(1).values[:, None] * _BACKING_EVERY**0.5
    away = torch.nn.functional.normalize(backing[:, spec.MEAN] - torch.tensor(camera.position).float(), dim=1)
    backing[:, spec.MEAN] += _BACKING_GAP * size * away
    backing[:, spec.LOG_SCALE], backing[:, spec.OPACITY] = size.log(), 4
    backing[:, spec.COLOR] = patches[..., spec.COLOR].mean(1)
    return backing


@torch.enable_grad()
def _recolored(rows: spec.Rows, harmonics: spec.Harmonics, camera: Camera, wanted: torch.Tensor) -> spec.Rows:
    """Each round takes away the mean error under each Gaussian, with momentum."""
    usage, step = torch.empty(2, len(rows)), torch.zeros(len(rows), 3)
    for _ in range(_MOST_ROUNDS):
        color = cpu.render(rows.requires_grad_(), harmonics, camera, usage=usage)[: spec.DEPTH]
        error = color.detach().clamp(max=1) - wanted
        if error.square().mean() < _CLOSE_ENOUGH:
            break
        gradient, rows = torch.autograd.grad(color, rows, error)[0], rows.detach()
        step = 0.7 * step + 1.5 * gradient[:, spec.COLOR] / (usage[spec.AREA, :, None] + 0.02)
        rows[:, spec.COLOR] = (rows[:, spec.COLOR] - step).clamp(min=1e-3)  # at 0 a colour has no gradient
    return rows.detach()


def import_splats(path: Path, out: Path, viewpoint: Viewpoint | None, *, overwrite: bool) -> None:
    """A run of one frame. The file's camera and unit are used if endo4d wrote it."""
    check_free(out, resume=False, overwrite=overwrite)
    rows, harmonics, comments = read_ply(path)
    low, high = np.percentile(rows[:, spec.MEAN].numpy(), [2, 98], axis=0)
    extent, pose = max(float(np.linalg.norm(high - low)) / 2, 1e-6), np.eye(4)
    pose[:3, 3] = (low + high) / 2 - (0, 0, 2.2 * extent)
    camera = Camera(640, 512, 550, 550, 319.5, 255.5, pose)
    for comment in comments:
        with suppress(ValueError):
            camera = Viewpoint.model_validate_json(comment.removeprefix(_CAMERA)).camera(camera)
    camera = viewpoint.camera(camera) if viewpoint else camera
    unit: Unit = "mm" if _UNIT + "mm" in comments else "relative"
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
        depth_is_prior=False,
        about={"format": "3DGS PLY"},
        warnings=["a PLY file does not say which tissue was seen, so all of it counts as never seen"],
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
    with locked(out):
        for name in BY_FIT:
            (out / name).unlink(missing_ok=True)
        record.write(out)
        Masks(np.zeros(1), np.packbits(nowhere[None], axis=2), ~nowhere).write(out)
        write_tensors(out / MODEL, scene.tensors(), scene_metadata(scene))
