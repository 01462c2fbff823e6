"""Exports a run as one standard PLY or SPZ file for each frame, and imports a PLY file as a run."""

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
from endo4d.backends.threads import limit_torch_threads
from endo4d.data.options import ReadOptions
from endo4d.data.provenance import Provenance, Unit
from endo4d.export.camera_path import Viewpoint
from endo4d.export.options import EXPORT
from endo4d.export.ply import read_ply, write_ply
from endo4d.export.spz import write_spz
from endo4d.files import hash_file
from endo4d.geometry.camera import Camera, Intrinsics
from endo4d.geometry.harmonics import count_harmonics
from endo4d.imaging.points import sample_bilinear
from endo4d.imaging.sampling import limit_size
from endo4d.measurement.evidence import Visibility
from endo4d.model.scene import Scene
from endo4d.progress import Warn
from endo4d.runs.fitted import FittedRun
from endo4d.runs.folder import clear_run, lock_folder
from endo4d.runs.masks import Masks
from endo4d.runs.record import IMPORTED, MODEL, Record
from endo4d.runs.replacing import choose_destination, commit_replacement
from endo4d.runs.saved import encode_scene
from endo4d.runs.stored import write_arrays
from endo4d.train.optimiser import Optimiser

_NEVER_SEEN_COMMENT = "endo4d never seen: this frame is not fitted"
_UNIT_PREFIX, _CAMERA_PREFIX, _GUESSED_DEPTH_COMMENT = "endo4d unit ", "endo4d camera ", "endo4d depth is a guess"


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
    clipped_fraction, visibility = 0.0, Visibility(run)
    for count, (frame, path) in enumerate(zip(frames, paths, strict=True), 1):
        camera, (rows, harmonics, sources) = run.camera(frame), make_standard_gaussians(run, frame)
        if degree is not None:
            harmonics = torch.nn.functional.pad(harmonics, (0, count_harmonics(degree) - harmonics.shape[2]))
        view = Intrinsics.of(camera).model_dump() | {"world_from_camera": camera.world_from_camera.tolist()}
        comments = [_UNIT_PREFIX + run.unit, _CAMERA_PREFIX + json.dumps(view)]
        if run.record.depth_is_prior:
            comments.append(_GUESSED_DEPTH_COMMENT)
        if run.gap_at(frame):
            comments.append(_NEVER_SEEN_COMMENT)
        if kind == "ply":
            never_seen = None
            if is_marked and not run.record.is_imported:
                never_seen = ~visibility.ever_seen(run.window_at(frame))[sources] | bool(run.gap_at(frame))
            write_ply(path, rows, harmonics, comments, never_seen)
        else:
            clipped_fraction = max(clipped_fraction, write_spz(path, rows, harmonics, comments))
        done(count)
    if clipped_fraction:
        warn(
            f"up to {max(clipped_fraction, 0.001):.1%} of a frame's Gaussians have a place, size or colour "
            "beyond what SPZ holds, and were changed to fit; --format ply keeps them"
        )


@limit_torch_threads()
def make_standard_gaussians(
    run: FittedRun, frame: float
) -> tuple[spec.Rows, spec.Harmonics, Int[np.ndarray, " gaussian"]]:
    """Return Gaussians that look like the run's in a standard renderer, which does not divide colour by coverage.

    Opaque backing Gaussians behind the surface stop the light that it lets through, and all are then refined against
    the run's own render. The last array gives the index of the window's Gaussian that each comes from.
    """
    window, camera = run.window_at(frame), run.camera(frame)
    scene = window.scene
    with torch.no_grad():
        rows = scene.rows_at(window.model_time(frame))
    sources = np.arange(len(rows))
    camera = camera.resized(*limit_size((camera.height, camera.width), EXPORT.splats.max_side_px))
    enlarged = camera.width / run.as_fitted(camera).width
    if run.gap_at(frame):
        rows[:, spec.COLOR] = rows[:, spec.COLOR].mean(1, keepdim=True) / 2
        return rows, torch.zeros_like(scene.harmonics), sources
    if scene.coverage_floor == 1 and enlarged == 1:  # with a floor of 1, colour is not divided by coverage
        return rows, scene.harmonics, sources
    view, depth = run.render(frame, camera), torch.tensor(camera.project(rows[:, spec.MEAN].numpy())[1]).float()
    # The renderer widens each splat by a fraction of a pixel, and the fit's pixels were larger.
    widening = spec.BLUR * (enlarged**2 - 1) * (depth[:, None] / camera.fx) ** 2
    rows[:, spec.LOG_SCALE] = ((2 * rows[:, spec.LOG_SCALE]).exp() + widening).log() / 2
    if scene.coverage_floor < 1:
        rows = torch.cat([rows, _make_backing(rows, camera, view.depth)])
        sources = np.concatenate([sources, sources[:: EXPORT.splats.gaussians_per_backing]])
    harmonics = scene.harmonics[sources]
    return (
        _refine_to_image(rows, harmonics, camera, torch.tensor(view.color).permute(2, 0, 1) / 255),
        harmonics,
        sources,
    )


def _make_backing(rows: spec.Rows, camera: Camera, surface: Float32[np.ndarray, "row col"]) -> spec.Rows:
    """Return one large, opaque Gaussian behind each patch of surface, whose depth map is `surface`.

    Rows are sorted along a space-filling curve, so consecutive rows form a patch.
    """
    options = EXPORT.splats
    backing = rows[:: options.gaussians_per_backing].clone()
    patches = torch.cat([rows, rows[-1:].expand(-len(rows) % options.gaussians_per_backing, -1)]).unflatten(
        0, (-1, options.gaussians_per_backing)
    )
    size = (
        options.backing_size_factor
        * options.gaussians_per_backing**0.5
        * patches[..., spec.LOG_SCALE].amax(2).exp().median(1).values.numpy()
    )
    pixels, depth = camera.project(backing[:, spec.MEAN].numpy())
    is_in_front = depth > spec.NEAR
    # Each must lie behind all that it overlaps, or it would blur far tissue beside a near edge.
    furthest, extent_px = np.maximum(depth, spec.NEAR), 2.5 * size * camera.fx / np.maximum(depth, spec.NEAR)
    for radius in 2 ** np.arange(7):
        surface = cv2.dilate(surface, np.ones((radius + 1 | 1,) * 2, np.uint8))
        furthest = np.where(extent_px > radius / 2, np.maximum(furthest, sample_bilinear(surface, pixels)), furthest)
    depth_factor = np.where(
        is_in_front, (furthest + options.backing_gap_factor * size) / np.maximum(depth, spec.NEAR), 1
    ).clip(1, options.max_backing_depth_factor)[:, None]
    backing[:, spec.MEAN] = torch.tensor(
        camera.position + (backing[:, spec.MEAN].numpy() - camera.position) * depth_factor
    )
    backing[:, spec.LOG_SCALE] = torch.tensor(size[:, None] * depth_factor).log()
    backing[backing[:, spec.OPACITY].sigmoid() > spec.MIN_ALPHA, spec.OPACITY] = 4  # unless too faint to be drawn
    backing[:, spec.COLOR] = patches[..., spec.COLOR].mean(1)
    return backing


@torch.enable_grad()
def _refine_to_image(rows: spec.Rows, harmonics: spec.Harmonics, camera: Camera, target: torch.Tensor) -> spec.Rows:
    """Return the Gaussians, optimised so that their standard render matches `target`.

    Each iteration subtracts the mean error under a Gaussian from its colour, with momentum, and takes an Adam step on
    its scale and opacity.
    """
    options = EXPORT.splats
    optimiser, rates = Optimiser(), np.zeros(spec.COLUMNS)
    rates[spec.LOG_SCALE], rates[spec.OPACITY] = options.log_scale_rate, options.opacity_rate
    usage, step = torch.empty(2, len(rows)), torch.zeros(len(rows), 3)
    for _ in range(options.max_iterations):
        color = CPU.render(rows.requires_grad_(), harmonics, camera, usage=usage)[: spec.DEPTH]
        error = color.detach().clamp(max=1) - target
        if error.square().mean() < options.target_mse:
            break
        gradient, rows = torch.autograd.grad(color, rows, error)[0], rows.detach()
        optimiser.adam("rows", rows, gradient, rates)
        step = 0.7 * step + options.color_rate * gradient[:, spec.COLOR] / (usage[spec.AREA, :, None] + 0.02)
        rows[:, spec.COLOR] = (rows[:, spec.COLOR] - step).clamp(min=1e-3)  # at 0 a colour has no gradient
    return rows.detach()


def import_splats(path: Path, out: Path, viewpoint: Viewpoint | None, *, overwrite: bool) -> None:
    """Save a PLY file as a run of one frame. Its camera is `viewpoint`, the file's own, or one that shows it all.

    A file has its own camera and unit, in its comments, only if endo4d wrote it.
    """
    folder = choose_destination(out, resume=False, overwrite=overwrite)
    rows, harmonics, comments = read_ply(path)
    low, high = np.percentile(rows[:, spec.MEAN].numpy(), [2, 98], axis=0)
    extent, pose = max(float(np.linalg.norm(high - low)) / 2, 1e-6), np.eye(4)
    pose[:3, 3] = (low + high) / 2 - (0, 0, 2.2 * extent)
    camera = Camera(640, 512, 550, 550, 319.5, 255.5, pose)
    for comment in comments:
        with suppress(ValueError):
            camera = Viewpoint.model_validate_json(comment.removeprefix(_CAMERA_PREFIX)).camera(camera)
    camera = viewpoint.camera(camera) if viewpoint else camera
    focal_is_assumed = _UNIT_PREFIX + "approximate mm" in comments
    unit: Unit = "mm" if focal_is_assumed or _UNIT_PREFIX + "mm" in comments else "relative"
    record = Record(
        versions={"endo4d": version("endo4d")},
        source=str(path.resolve()),
        source_sha256=hash_file(path),
        read_options=ReadOptions(),
        preset=IMPORTED,
        settings={},
        unit=unit,
        depth_is_prior=_GUESSED_DEPTH_COMMENT in comments,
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
    scene, no_tissue = Scene(rows, harmonics, None, None, extent, 1.0), np.zeros((camera.height, camera.width), bool)
    with lock_folder(folder):
        clear_run(folder)
        record.write(folder)
        Masks(np.zeros(1), np.packbits(no_tissue[None], axis=2), ~no_tissue).write(folder)
        write_arrays(folder / MODEL, *encode_scene(scene))
    commit_replacement(out, folder)
