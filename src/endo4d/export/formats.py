"""`export`: a run, in the files of other tools."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal, get_args

import numpy as np
from jaxtyping import Float

from endo4d.data.source import Named
from endo4d.errors import Endo4dError
from endo4d.export.frames import name_at, refuse_clip
from endo4d.export.glb import write_glb
from endo4d.export.splats import write_splats
from endo4d.export.trajectory import write_trajectory
from endo4d.export.video import write_video
from endo4d.export.views import VideoView, view_images
from endo4d.export.vtk_series import write_collection, write_polydata
from endo4d.files import refuse_existing
from endo4d.imaging.legends import RgbImage
from endo4d.measurement.mesh import Mesh
from endo4d.measurement.quantities import UNVALIDATED
from endo4d.progress import Progress, Warn
from endo4d.runs.fitted import FittedRun

Format = Literal["ply", "mesh", "video", "tum"]

USUAL_FPS = 25.0
MAX_MESH_FRAMES, MAX_SLOW = 3000, 100
_TAKES = {"ply": ["degree"], "mesh": ["reference", "fps"], "video": ["view", "slow", "fps", "source"], "tum": ["fps"]}


@dataclass(frozen=True)
class ExportOptions:
    """Each is the flag of the same name."""

    degree: int | None = None
    reference: float | None = None
    view: VideoView | None = None
    slow: float | None = None
    fps: float | None = None
    source: Named | None = None

    def check(self, kind: str) -> None:
        choices = {
            "format": (kind, get_args(Format)),
            "view": (self.view, get_args(VideoView)),
            "degree": (self.degree, range(4)),
        }
        for flag, (given, known) in choices.items():
            if given is not None and given not in known:
                raise Endo4dError(f"--{flag}", f"{given!r} is not known", f"give one of {', '.join(map(str, known))}")
        for part in fields(self):
            if getattr(self, part.name) is not None and part.name not in _TAKES[kind]:
                raise Endo4dError(f"--{part.name}", f"does not apply to --format {kind}", "drop it")
        for flag, value, least, most in ("slow", self.slow, 1, MAX_SLOW), ("fps", self.fps, 0.1, 240):
            if value is not None and not least <= value <= most:
                raise Endo4dError(f"--{flag}", f"{value:g} is out of range", f"give {least} to {most}")


def export_run(
    run: FittedRun,
    kind: Format,
    frames: list[float],
    out: Path,
    options: ExportOptions,
    overwrite: bool,
    progress: Progress,
    warn: Warn,
) -> list[Path]:
    """The files written."""
    options.check(kind)
    refuse_clip(out, "the files for its own")
    if gaps := [gap for frame in frames if (gap := run.gap_at(frame))]:
        if kind == "tum" and len(gaps) == len(frames):
            raise Endo4dError("--frames", f"none is fitted ({gaps[0]}), so there is no path", "choose others")
        fate = "left out" if kind == "tum" else "marked as not seen"
        warn(f"{len(gaps)} of the frames are not fitted, and are {fate} ({gaps[0]})")
    if kind == "video":
        return [_video(run, frames, out, options, overwrite, progress, warn)]
    if kind == "tum":
        return [_trajectory(run, frames, out / "path.txt", options, overwrite)]
    if kind == "mesh" and run.record.depth_is_prior:
        warn(UNVALIDATED)

    def done(count: int) -> None:
        progress("Exporting", count, len(frames), None)

    if kind == "ply":
        return write_splats(run, frames, out, degree=options.degree, overwrite=overwrite, done=done)
    return _mesh(run, frames, out, options, overwrite, done)


def seconds_of(run: FittedRun, frames: list[float], fps: float | None = None) -> Float[np.ndarray, " frame"]:
    """By `fps`, or the run's timestamps, or else `USUAL_FPS`."""
    if fps or run.seconds is None:
        return np.array(frames) / (fps or USUAL_FPS)
    return np.interp(frames, run.frames, run.seconds)


def _trajectory(run: FittedRun, frames: list[float], path: Path, options: ExportOptions, overwrite: bool) -> Path:
    if not overwrite:
        refuse_existing([path])
    path.parent.mkdir(parents=True, exist_ok=True)
    if options.fps or run.seconds is not None:
        write_trajectory(path, run, frames, seconds_of(run, frames, options.fps).tolist(), "seconds")
    else:
        write_trajectory(path, run, frames, frames, "frames")
    return path


def _mesh(
    run: FittedRun, frames: list[float], out: Path, options: ExportOptions, overwrite: bool, done: Callable[[int], None]
) -> list[Path]:
    if len(frames) > MAX_MESH_FRAMES:
        raise Endo4dError("--frames", f"gives {len(frames)}, and a mesh holds {MAX_MESH_FRAMES}", "choose fewer")
    *series, collection, glb = paths = [
        *(out / f"{name_at(f)}.vtp" for f in frames),
        out / "tissue.pvd",
        out / "tissue.glb",
    ]
    if not overwrite:
        refuse_existing(paths)
    mesh = Mesh(
        run,
        next((f for f in frames if not run.gap_at(f)), frames[0]) if options.reference is None else options.reference,
    )
    seconds = seconds_of(run, frames, options.fps).tolist()
    times = seconds if options.fps or run.seconds is not None else frames  # an assumed rate must not pass for time
    out.mkdir(parents=True, exist_ok=True)
    for count, (path, frame, time) in enumerate(zip(series, frames, times, strict=True), 1):
        write_polydata(path, mesh, frame, time)
        done(count)
    write_collection(collection, {path.name: time for path, time in zip(series, times, strict=True)})
    write_glb(glb, mesh, frames, seconds)
    return paths


def _video(
    run: FittedRun,
    frames: list[float],
    out: Path,
    options: ExportOptions,
    overwrite: bool,
    progress: Progress,
    warn: Warn,
) -> Path:
    view = options.view or "endoscope"
    path, seconds = out / f"{view}.mp4", seconds_of(run, frames, options.fps)
    if not overwrite:
        refuse_existing([path])
    count = round((len(frames) - 1) * (options.slow or 1)) + 1
    times = np.interp(np.linspace(seconds[0], seconds[-1], count), seconds, frames).round(6)
    images = view_images(run, view, times, options.source, notes := list[str]())
    for note in notes:
        warn(note)

    def counted() -> Iterator[RgbImage]:
        for done, image in enumerate(images, 1):
            yield image
            progress("Exporting", done, count, None)

    out.mkdir(parents=True, exist_ok=True)
    write_video(path, counted(), (len(frames) - 1) / np.ptp(seconds) if len(frames) > 1 else USUAL_FPS)
    return path
