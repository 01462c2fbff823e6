"""The public functions, which mirror the commands."""

import warnings
from collections.abc import Mapping, Sequence
from inspect import currentframe
from itertools import takewhile
from pathlib import Path
from traceback import walk_stack
from typing import Any, TypedDict, Unpack

import numpy as np
from jaxtyping import Float32
from numpy.typing import ArrayLike

from endo4d.backends.interface import Device
from endo4d.data.options import MaskWhite, PoseAxes, PoseFinder, ReadOptions, Stacking, ToolFinder
from endo4d.data.source import Named
from endo4d.errors import Endo4dError
from endo4d.evaluation.scoring import evaluate_run
from endo4d.export import batch
from endo4d.export.camera_path import Viewpoint
from endo4d.export.formats import ExportOptions, Format, export_run
from endo4d.export.frames import FrameChoice, chosen_frames
from endo4d.export.splats import import_splats
from endo4d.export.views import VideoView
from endo4d.geometry.camera import Camera, Intrinsics
from endo4d.measurement.maps import MapKind, Maps
from endo4d.measurement.points import Points
from endo4d.measurement.quantities import KnownLength, Measurement, Quantity, measure_followed
from endo4d.measurement.tracking import TrackedPoints, Tracks
from endo4d.pipeline.doctor import trusted_backend
from endo4d.pipeline.planning import Request
from endo4d.pipeline.preparing import prepare_folder
from endo4d.pipeline.running import fit_run
from endo4d.progress import silently
from endo4d.runs.run import Run


class Reading(TypedDict, total=False):
    """How a source is read and completed. Each is the flag of the same name."""

    frames: tuple[int | None, int | None] | None
    holdout: int | None
    size: int | None
    fps: float | None
    calibration: str | Path | None
    focal: float | None
    stereo: Stacking | None
    depth_scale: float | None
    mask_white: MaskWhite | None
    pose_axes: PoseAxes | None
    tools: ToolFinder | None
    tool_points: str | Path | None
    depth_model: str | Path | None
    poses: PoseFinder | None


def prepare_clip(source: Named, out: str | Path, **reading: Unpack[Reading]) -> Path:
    """`endo4d prepare`. Returns the clip's folder."""
    prepare_folder(source, Path(out), ReadOptions(**_given(**reading)), silently, _warn)
    return Path(out)


def fit_clip(
    source: Named,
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
    **reading: Unpack[Reading],
) -> Run:
    """`endo4d fit`: each argument is the flag of the same name, and `settings` is `--set`. `source` may be a `Clip`."""
    chosen: str = "cpu" if ray else trusted_backend(device, backend, _warn).name
    settings = dict(settings or {}) | _given(steps=steps, seed=seed)
    where = (device, backend) if ray else (None, chosen)
    fit_run(Request(source, Path(out), preset, settings, _given(**reading), *where, resume, overwrite), ray, warn=_warn)
    run = Run(out, backend=chosen)
    if report:
        from endo4d.export.report import write_report  # the other functions need not wait for Matplotlib

        write_report(run, source)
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
    **reading: Unpack[Reading],
) -> list[dict[str, Any]]:
    """`endo4d batch`. Returns the rows of its table; a clip that failed has its `error`, and raises nothing."""
    settings = dict(settings or {}) | _given(steps=steps, seed=seed)
    like = Request("", Path(out), preset, settings, _given(**reading), device, backend, resume, overwrite)
    return batch.fit_batch(
        [sources] if isinstance(sources, str | Path) else sources, like, ray, report, silently, _warn
    )


def evaluate(
    run: Run,
    *,
    source: Named | None = None,
    masks: str | Path | None = None,
    truth_depth: str | Path | None = None,
    truth_tracks: str | Path | None = None,
) -> dict[str, Any]:
    """What `endo4d eval --json` prints."""
    return evaluate_run(run, source, masks, truth_depth, truth_tracks)


def track(
    run: Run, points: str | Path | ArrayLike, frame: ArrayLike | None = None, *, names: Sequence[str] | None = None
) -> Tracks:
    """`endo4d track`. `points` is a CSV file, or (x, y) pixels with the `frame` of all or of each."""
    tracks = TrackedPoints(run, _points(points, frame, names, None)).tracks()
    for message in tracks.warnings:
        warnings.warn(message, stacklevel=2)
    return tracks


def measure(
    run: Run,
    points: str | Path | ArrayLike,
    frame: ArrayLike | None = None,
    *,
    what: Quantity,
    names: Sequence[str] | None = None,
    groups: Sequence[str] | None = None,
    reference: float | None = None,
    known_length: KnownLength | None = None,
) -> Measurement:
    """`endo4d measure`, with points as for `track`. `known_length` is (name, name, millimetres)."""
    found = measure_followed(TrackedPoints(run, _points(points, frame, names, groups)), what, reference, known_length)
    for message in found.warnings:
        warnings.warn(message, stacklevel=2)
    return found


def render_map(
    run: Run, kind: MapKind, time: float, camera: Camera | None = None, *, reference: float | None = None
) -> Float32[np.ndarray, "row col *channel"]:
    """What `endo4d render --maps` writes as TIFF; NaN where nothing is drawn.

    `evidence`: 0 seen, 1 seen at another time, 2 never seen. `normal`: unit vectors in the camera's axes.
    `displacement`: in `run.unit`, since `reference`. `strain`: the two principal ones since then, larger first.
    """
    return Maps(run, reference).values(kind, time, camera)


def export_as(
    run: Run,
    format: Format,
    out: str | Path,
    *,
    frames: FrameChoice = "all",
    overwrite: bool = False,
    degree: int | None = None,
    reference: float | None = None,
    view: VideoView | None = None,
    slow: float | None = None,
    fps: float | None = None,
    source: Named | None = None,
) -> list[Path]:
    """`endo4d export`. Returns the files written. `frames` is a word, a tuple (A, B) for A:B, or a list."""
    options = ExportOptions(degree, reference, view, slow, fps, source)
    return export_run(run, format, chosen_frames(run, frames), Path(out), options, overwrite, silently, _warn)


def import_ply(file: str | Path, out: str | Path, *, camera: Camera | None = None, overwrite: bool = False) -> Run:
    """`endo4d import`."""
    pose = None if camera is None else camera.world_from_camera.tolist()
    viewpoint = Viewpoint(**Intrinsics.of(camera).model_dump(), world_from_camera=pose) if camera else None
    import_splats(Path(file), Path(out), viewpoint, overwrite=overwrite)
    return Run(out)


def _points(
    points: str | Path | ArrayLike, frame: ArrayLike | None, names: Sequence[str] | None, groups: Sequence[str] | None
) -> Points:
    if isinstance(points, str | Path):
        if any(given is not None for given in (frame, names, groups)):
            raise Endo4dError(points, "has its own frames, names and groups", "give no others beside a file")
        return Points.read(Path(points))
    if frame is None:
        raise Endo4dError("frame", "is missing", "give the frame that the pixels were picked in")
    return Points.of(points, frame, names, groups)


def _given(**values: Any) -> dict[str, Any]:
    return {
        name: str(value) if isinstance(value, Path) else value for name, value in values.items() if value is not None
    }


def _warn(message: str) -> None:
    """As from the caller's own line."""
    ours = takewhile(
        lambda found: found[0].f_globals.get("__name__", "").startswith("endo4d."), walk_stack(currentframe())
    )
    warnings.warn(message, stacklevel=len(list(ours)) + 1)
