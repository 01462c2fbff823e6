"""`export`: a run, in the files of other tools."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from endo4d.data.source import Named
from endo4d.errors import Endo4dError
from endo4d.evaluation.original import original_source
from endo4d.evaluation.scoring import judge_run
from endo4d.export.coverage import FILES as COVERAGE_FILES
from endo4d.export.coverage import write_coverage
from endo4d.export.drawn_meshes import DrawnMeshes
from endo4d.export.frames import name_at
from endo4d.export.glb import write_glb
from endo4d.export.guard import claim_export, inputs_of
from endo4d.export.mujoco_scene import STIFFNESS_KPA
from endo4d.export.overlay import Overlay
from endo4d.export.sheets import write_lines
from endo4d.export.solid import REGISTRATION_FILE, name_files, write_registration, write_solid
from endo4d.export.splats import write_splats
from endo4d.export.tools import DrawnTools, tool_lines
from endo4d.export.trajectory import write_trajectory
from endo4d.export.video import USUAL_FPS, seconds_of, write_video
from endo4d.export.views import VideoView, view_images
from endo4d.export.vtk_series import write_collection, write_polydata
from endo4d.export.web.page import PageChoices, write_page
from endo4d.imaging.legends import RgbImage
from endo4d.measurement.coverage import run_coverage
from endo4d.measurement.gauge import beyond_tissue
from endo4d.measurement.mesh import Mesh
from endo4d.measurement.points import Points
from endo4d.measurement.quantities import shape_caveats
from endo4d.measurement.solid.anatomy import Anatomy, Files, list_files
from endo4d.measurement.tools.instruments import Instruments
from endo4d.measurement.uncertainty import UNCHECKED, Uncertainty
from endo4d.progress import Progress, Warn
from endo4d.runs.fitted import FittedRun

Format = Literal["web", "ply", "spz", "mesh", "video", "overlay", "tum", "coverage", "tools", "solid"]

MAX_MESH_FRAMES, MAX_SLOW = 3000, 100
_OF_MESHES = "mesh", "landmarks", "thickness"
_TAKES = {
    "web": ["points", "reference", "view", "fps", "source", "no_mark", "draw_tools", *_OF_MESHES],
    "ply": ["degree", "no_mark"],
    "spz": ["degree"],
    "mesh": ["reference", "fps"],
    "video": ["view", "slow", "fps", "source", "no_mark", "draw_tools"],
    "overlay": ["points", "strain", "reference", "fps", "source", *_OF_MESHES],
    "tum": ["fps"],
    "coverage": [],
    "tools": ["source"],
    "solid": ["reference", "fps", "stiffness", *_OF_MESHES],
}


@dataclass(frozen=True)
class ExportOptions:
    """Each is the flag of the same name."""

    degree: int | None = None
    reference: float | None = None
    view: VideoView | None = None
    slow: float | None = None
    fps: float | None = None
    source: Named | None = None
    points: str | Path | None = None
    strain: bool | None = None
    no_mark: bool | None = None
    draw_tools: bool | None = None
    mesh: Files | None = None
    landmarks: Files | None = None
    thickness: float | None = None
    stiffness: float | None = None

    def check(self, kind: str, *, reads_source: bool) -> None:
        """Refuse flags that this format does not take. Any takes `source` if something else `reads_source`."""
        choices = {
            "format": (kind, get_args(Format)),
            "view": (self.view, get_args(VideoView)),
            "degree": (self.degree, range(4)),
        }
        for flag, (given, known) in choices.items():
            if given is not None and given not in known:
                raise Endo4dError(f"--{flag}", f"{given!r} is not known", f"give one of {', '.join(map(str, known))}")
        for part in fields(self):
            if getattr(self, part.name) is not None and part.name not in _TAKES[kind] + ["source"] * reads_source:
                raise Endo4dError(f"--{part.name.replace('_', '-')}", f"does not apply to --format {kind}", "drop it")
        ranges = {"slow": (1, MAX_SLOW), "fps": (0.1, 240), "thickness": (5, 150), "stiffness": (0.1, 1000)}
        for flag, (least, most) in ranges.items():
            if (value := getattr(self, flag)) is not None and not least <= value <= most:
                raise Endo4dError(f"--{flag}", f"{value:g} is out of range", f"give {least} to {most}")


def export_run(
    instruments: Instruments,
    kind: Format,
    frames: list[float],
    out: Path,
    options: ExportOptions,
    overwrite: bool,
    progress: Progress,
    warn: Warn,
    note: Callable[[str], None],
) -> list[Path]:
    """Return the files written."""
    if kind in ("mesh", "solid") and len(frames) > MAX_MESH_FRAMES:
        raise Endo4dError("--frames", f"gives {len(frames)}, and a mesh holds {MAX_MESH_FRAMES}", "choose fewer")
    run, paths = instruments.run, [out / name for name in _file_names(kind, frames, options)]
    paths += [out / REGISTRATION_FILE] * bool(options.landmarks and kind != "web")
    given = options.points, *list_files(options.mesh), *list_files(options.landmarks)
    with claim_export(out, paths, inputs_of(run.record, *given, source=options.source), overwrite=overwrite):
        anatomy = _read_anatomy(instruments.scaled_run, kind, frames, options)
        if anatomy and anatomy.registration:
            note(f"Registered: {anatomy.registration}")
        _write(instruments, anatomy, kind, frames, paths, options, progress, warn)
        if anatomy and paths[-1].name == REGISTRATION_FILE:
            write_registration(paths[-1], anatomy)
    return paths


def _read_anatomy(run: FittedRun, kind: Format, frames: list[float], options: ExportOptions) -> Anatomy | None:
    if not (kind == "solid" or options.mesh or options.landmarks):
        if options.thickness:
            raise Endo4dError("--thickness", "is of the solid that carries a mesh", "give --mesh, or drop it")
        return None
    reference = options.reference
    if reference is None and not options.mesh:  # a mesh must lie alike whichever frames are chosen
        reference = _first_fitted(run, frames)
    return Anatomy.read(run, options.mesh, options.landmarks, reference, options.thickness)


def _first_fitted(run: FittedRun, frames: list[float]) -> float:
    return next((frame for frame in frames if not run.gap_at(frame)), frames[0])


def _file_names(kind: Format, frames: list[float], options: ExportOptions) -> list[str]:
    if kind in ("ply", "spz"):
        return [f"{name_at(frame)}.{kind}" for frame in frames]
    if kind == "mesh":
        return [*(f"{name_at(frame)}.vtp" for frame in frames), "tissue.pvd", "tissue.glb"]
    if kind == "solid":
        return name_files(frames, len(list_files(options.mesh)))
    return {
        "web": ["index.html"],
        "video": [f"{options.view or 'endoscope'}.mp4"],
        "overlay": ["overlay.mp4"],
        "tum": ["path.txt"],
        "tools": ["tools.csv"],
        "coverage": list(COVERAGE_FILES),
    }[kind]


def _write(
    instruments: Instruments,
    anatomy: Anatomy | None,
    kind: Format,
    frames: list[float],
    paths: list[Path],
    options: ExportOptions,
    progress: Progress,
    warn: Warn,
) -> None:
    run = instruments.scaled_run
    if kind not in ("web", "overlay") and (run.ruler or run.width_checks):  # those two say it themselves
        list(map(warn, run.scale_caveats))
    tools = DrawnTools.of(instruments, frames) if options.draw_tools else None
    if gaps := [gap for frame in frames if (gap := run.gap_at(frame))]:
        if kind in ("tum", "coverage") and len(gaps) == len(frames):
            lacks = "path" if kind == "tum" else "surface"
            raise Endo4dError("--frames", f"none is fitted ({gaps[0]}), so there is no {lacks}", "choose others")
        fate = "left out" if kind in ("tum", "coverage") else "marked as not seen"
        warn(f"{len(gaps)} of the frames are not fitted, and are {fate} ({gaps[0]})")

    def done(count: int) -> None:
        progress("Exporting", count, len(frames), None)

    if kind == "web":
        _web(run, frames, paths[0], options, tools, anatomy, progress, warn)
    elif kind == "video":
        _video(run, frames, paths[0], options, tools, progress, warn)
    elif kind == "tools":
        write_lines(paths[0], tool_lines(run, instruments.place(frames)))
    elif kind == "overlay":
        _overlay(run, frames, paths[0], options, anatomy, progress, warn)
    elif kind == "tum":
        _trajectory(run, frames, paths[0], options)
    elif kind == "coverage":
        _coverage(run, frames, paths[0].parent, warn)
    elif kind == "solid":
        assert anatomy
        _solid(anatomy, frames, paths[0].parent, options, done, warn)
    elif kind == "mesh":
        _mesh(run, frames, paths, options, done, warn)
    else:
        write_splats(
            run, frames, paths, kind=kind, degree=options.degree, is_marked=not options.no_mark, done=done, warn=warn
        )


def _web(
    run: FittedRun,
    frames: list[float],
    path: Path,
    options: ExportOptions,
    tools: DrawnTools | None,
    anatomy: Anatomy | None,
    progress: Progress,
    warn: Warn,
) -> None:
    if options.view not in (None, "endoscope", "beside"):
        raise Endo4dError("--view", f"{options.view} does not apply to --format web", "give beside, or drop it")
    footage, notes = None, list[str]()
    if options.view == "beside" and not (footage := original_source(run, options.source, notes)):
        raise Endo4dError(run.record.source, "is gone or has no frames, and this view shows them", "give --source")
    points = None if options.points is None else Points.read(Path(options.points))
    seconds, is_timed = seconds_of(run, frames, options.fps), bool(options.fps) or run.seconds is not None
    choices = PageChoices(
        frames,
        seconds.round(5).tolist(),
        is_timed,
        judge_run(run, options.source),
        options.reference,
        points,
        footage,
        not options.no_mark,
        tools,
        anatomy,
    )
    write_page(path, run, choices, progress, warn)
    list(map(warn, notes))


def _trajectory(run: FittedRun, frames: list[float], path: Path, options: ExportOptions) -> None:
    if options.fps or run.seconds is not None:
        write_trajectory(path, run, frames, seconds_of(run, frames, options.fps).tolist(), "seconds")
    else:
        write_trajectory(path, run, frames, frames, "frames")


def _coverage(run: FittedRun, frames: list[float], out: Path, warn: Warn) -> None:
    if run.record.is_imported:
        raise Endo4dError(run.folder, "was imported, so nothing says what a camera saw", "give a run that was fitted")
    fitted = np.array([frame for frame in frames if not run.gap_at(frame)])
    (coverage, used), warnings = run_coverage(run, fitted), []
    if run.window_at(fitted[0]).stretch != run.window_at(fitted[-1]).stretch:
        warnings.append(f"only the longest shot counts, frames {used[0]:g} to {used[-1]:g}; see --frames")
    if run.record.depth_is_prior and not run.record.provenance.parallax:
        warnings.append("the shape is a guess, which has no folds, so tissue behind them is not counted")
    list(map(warn, warnings))
    write_coverage(run, coverage, used, warnings, out)


def _time_series(run: FittedRun, frames: list[float], fps: float | None) -> tuple[list[float], list[float]]:
    """Return the seconds, and the times to state. Those are frames if the rate is only assumed."""
    seconds = seconds_of(run, frames, fps).tolist()
    return seconds, seconds if fps or run.seconds is not None else frames


def _solid(
    anatomy: Anatomy, frames: list[float], out: Path, options: ExportOptions, done: Callable[[int], None], warn: Warn
) -> None:
    seconds, times = _time_series(anatomy.solid.run, frames, options.fps)
    write_solid(anatomy, frames, seconds, times, out, options.stiffness or STIFFNESS_KPA, done)
    list(map(warn, anatomy.warnings))
    if not options.stiffness:
        warn(f"video cannot measure stiffness, so the scene assumes {STIFFNESS_KPA:g} kPa; see --stiffness")


def _mesh(
    run: FittedRun,
    frames: list[float],
    paths: list[Path],
    options: ExportOptions,
    done: Callable[[int], None],
    warn: Warn,
) -> None:
    list(map(warn, shape_caveats(run)))
    *series, collection, glb = paths
    mesh = Mesh(run, _first_fitted(run, frames) if options.reference is None else options.reference)
    seconds, times = _time_series(run, frames, options.fps)
    for count, (path, frame, time) in enumerate(zip(series, frames, times, strict=True), 1):
        write_polydata(path, mesh, frame, time)
        done(count)
    write_collection(collection, {path.name: time for path, time in zip(series, times, strict=True)})
    write_glb(glb, mesh, frames, seconds)
    if run.unit == "relative":
        warn(f"glTF's lengths are metres, but the run has no scale, so {glb.name} is of no true size")
    if mesh.beyond_tissue > 0.05:
        warn(beyond_tissue(f"in up to {mesh.beyond_tissue:.0%} of the mesh"))
    if run.finished and not (run.record.is_imported or Uncertainty(run).is_known):
        warn(UNCHECKED)


def _video(
    run: FittedRun,
    frames: list[float],
    path: Path,
    options: ExportOptions,
    tools: DrawnTools | None,
    progress: Progress,
    warn: Warn,
) -> None:
    view, seconds = options.view or "endoscope", seconds_of(run, frames, options.fps)
    count = round((len(frames) - 1) * (options.slow or 1)) + 1
    times = np.interp(np.linspace(seconds[0], seconds[-1], count), seconds, frames).round(6)
    images = view_images(
        run, view, times, options.source, notes := list[str](), is_marked=not options.no_mark, tools=tools
    )
    for note in notes:
        warn(note)
    _encoded(path, images, count, seconds, progress)


def _overlay(
    run: FittedRun,
    frames: list[float],
    path: Path,
    options: ExportOptions,
    anatomy: Anatomy | None,
    progress: Progress,
    warn: Warn,
) -> None:
    if options.points is None and not (options.strain or anatomy):
        raise Endo4dError("--format overlay", "has nothing to draw", "give --points FILE.csv, --strain or --mesh FILE")
    indices, notes = sorted({run.nearest(frame) for frame in frames}), list[str]()
    if not (original := original_source(run, options.source, notes)):
        raise Endo4dError(
            run.record.source, "is gone or has no frames, and an overlay is drawn on them", "give --source"
        )
    points = None if options.points is None else Points.read(Path(options.points), with_corrections=True)
    overlay = Overlay(run, points, bool(options.strain), options.reference, DrawnMeshes(anatomy) if anatomy else None)
    colors = original.colors if run.record.lacks_stored_eye else original.stored_colors
    images = map(overlay.drawn_on, colors(indices), indices)
    _encoded(path, images, len(indices), seconds_of(run, run.frames[indices].tolist(), options.fps), progress)
    for message in dict.fromkeys([*notes, *overlay.warnings, *(anatomy.warnings if anatomy else ())]):
        warn(message)


def _encoded(path: Path, images: Iterator[RgbImage], count: int, seconds: np.ndarray, progress: Progress) -> None:
    """At the rate of the frames that are at `seconds`."""

    def counted() -> Iterator[RgbImage]:
        for done, image in enumerate(images, 1):
            yield image
            progress("Exporting", done, count, None)

    write_video(path, counted(), (len(seconds) - 1) / np.ptp(seconds) if len(seconds) > 1 else USUAL_FPS)
