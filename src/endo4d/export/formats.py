"""`endo4d export`: checks a format's flags, checks that its files may be written, and calls their writer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from endo4d.data.source import SourceSpec
from endo4d.errors import Endo4dError, check_choice
from endo4d.evaluation.original import open_original
from endo4d.evaluation.scoring import judge_run
from endo4d.export.coverage import FILES as COVERAGE_FILES
from endo4d.export.coverage import write_coverage
from endo4d.export.drawn_meshes import DrawnMeshes
from endo4d.export.frames import format_frame_name
from endo4d.export.glb import write_glb
from endo4d.export.guard import claim_export, collect_inputs
from endo4d.export.options import EXPORT
from endo4d.export.overlay import Overlay
from endo4d.export.solid import REGISTRATION_FILE, name_files, write_registration, write_solid
from endo4d.export.splats import write_splats
from endo4d.export.tools import DrawnTools, format_tool_poses
from endo4d.export.trajectory import write_trajectory
from endo4d.export.video import frames_to_seconds, write_video
from endo4d.export.views import VideoView, draw_video_images
from endo4d.export.vtk_series import write_collection, write_polydata
from endo4d.export.web.page import PageChoices, write_page
from endo4d.files import write_text
from endo4d.imaging.legends import RgbImage
from endo4d.measurement.context import describe_implausible_strain
from endo4d.measurement.coverage import measure_run_coverage
from endo4d.measurement.mesh import Mesh
from endo4d.measurement.points import Points
from endo4d.measurement.quantities import list_shape_caveats
from endo4d.measurement.solid.anatomy import Anatomy, Files, list_files
from endo4d.measurement.tools.instruments import Instruments
from endo4d.measurement.uncertainty import UNANCHORED_WARNING, Uncertainty
from endo4d.progress import Progress, Warn
from endo4d.runs.fitted import FittedRun
from endo4d.shared_options import SHARED

Format = Literal["web", "ply", "spz", "mesh", "video", "overlay", "tum", "coverage", "tools", "solid"]

MAX_MESH_FRAMES, MAX_SLOW = 3000, 100
_MESH_FLAGS = "mesh", "landmarks", "thickness"
_FLAGS_BY_FORMAT = {
    "web": ["points", "reference", "view", "fps", "source", "no_mark", "draw_tools", *_MESH_FLAGS],
    "ply": ["degree", "no_mark"],
    "spz": ["degree"],
    "mesh": ["reference", "fps"],
    "video": ["view", "slow", "fps", "source", "no_mark", "draw_tools"],
    "overlay": ["points", "strain", "reference", "fps", "source", *_MESH_FLAGS],
    "tum": ["fps"],
    "coverage": [],
    "tools": ["source"],
    "solid": ["reference", "fps", "stiffness", *_MESH_FLAGS],
}
"""The flags that each format takes."""


@dataclass(frozen=True)
class ExportFlags:
    """The flags of `endo4d export`, each under its own name. None means that it was not given."""

    degree: int | None = None
    reference: float | None = None
    view: VideoView | None = None
    slow: float | None = None
    fps: float | None = None
    source: SourceSpec | None = None
    points: str | Path | None = None
    strain: bool | None = None
    no_mark: bool | None = None
    draw_tools: bool | None = None
    mesh: Files | None = None
    landmarks: Files | None = None
    thickness: float | None = None
    stiffness: float | None = None

    def check(self, kind: str, *, reads_source: bool) -> None:
        """Refuse flags that are out of range, or that this format does not take.

        Every format takes `source` if `reads_source` says that another part of the command needs the footage.
        """
        check_choice("--format", kind, get_args(Format))
        check_choice("--view", self.view, get_args(VideoView))
        check_choice("--degree", self.degree, range(4))
        for field in fields(self):
            if (
                getattr(self, field.name) is not None
                and field.name not in _FLAGS_BY_FORMAT[kind] + ["source"] * reads_source
            ):
                raise Endo4dError(f"--{field.name.replace('_', '-')}", f"does not apply to --format {kind}", "drop it")
        ranges = {"slow": (1, MAX_SLOW), "fps": (0.1, 240), "thickness": (5, 150), "stiffness": (0.1, 1000)}
        for flag, (low, high) in ranges.items():
            if (value := getattr(self, flag)) is not None and not low <= value <= high:
                raise Endo4dError(f"--{flag}", f"{value:g} is out of range", f"give {low} to {high}")


def export_run(
    instruments: Instruments,
    kind: Format,
    frames: list[float],
    out: Path,
    flags: ExportFlags,
    overwrite: bool,
    progress: Progress,
    warn: Warn,
    note: Callable[[str], None],
) -> list[Path]:
    """Export these frames in the format `kind` to the folder `out`, and return the files written.

    `instruments` holds the run, its tools, and as `scaled_run` the run with any scale that a tool's width gives it.
    """
    if kind in ("mesh", "solid") and len(frames) > MAX_MESH_FRAMES:
        raise Endo4dError("--frames", f"gives {len(frames)}, and a mesh holds {MAX_MESH_FRAMES}", "choose fewer")
    run, paths = instruments.run, [out / name for name in _list_file_names(kind, frames, flags)]
    paths += [out / REGISTRATION_FILE] * bool(flags.landmarks and kind != "web")
    given = flags.points, *list_files(flags.mesh), *list_files(flags.landmarks)
    with claim_export(out, paths, collect_inputs(run.record, *given, source=flags.source), overwrite=overwrite):
        anatomy = _read_anatomy(instruments.scaled_run, kind, frames, flags)
        if anatomy and anatomy.registration:
            note(f"Registered: {anatomy.registration}")
        _write_format(instruments, anatomy, kind, frames, paths, flags, progress, warn)
        if anatomy and paths[-1].name == REGISTRATION_FILE:
            write_registration(paths[-1], anatomy)
    return paths


def _read_anatomy(run: FittedRun, kind: Format, frames: list[float], flags: ExportFlags) -> Anatomy | None:
    """Return the solid (the elastic volume under the surface) with the user's meshes, or None if neither is needed."""
    if not (kind == "solid" or flags.mesh or flags.landmarks):
        if flags.thickness:
            raise Endo4dError("--thickness", "is of the solid that carries a mesh", "give --mesh, or drop it")
        return None
    reference = flags.reference
    if reference is None and not flags.mesh:  # a mesh's placement must not depend on --frames
        reference = _find_first_fitted(run, frames)
    return Anatomy.read(run, flags.mesh, flags.landmarks, reference, flags.thickness)


def _find_first_fitted(run: FittedRun, frames: list[float]) -> float:
    return next((frame for frame in frames if not run.gap_at(frame)), frames[0])


def _list_file_names(kind: Format, frames: list[float], flags: ExportFlags) -> list[str]:
    if kind in ("ply", "spz"):
        return [f"{format_frame_name(frame)}.{kind}" for frame in frames]
    if kind == "mesh":
        return [*(f"{format_frame_name(frame)}.vtp" for frame in frames), "tissue.pvd", "tissue.glb"]
    if kind == "solid":
        return name_files(frames, len(list_files(flags.mesh)))
    return {
        "web": ["index.html"],
        "video": [f"{flags.view or 'endoscope'}.mp4"],
        "overlay": ["overlay.mp4"],
        "tum": ["path.txt"],
        "tools": ["tools.csv"],
        "coverage": list(COVERAGE_FILES),
    }[kind]


def _write_format(
    instruments: Instruments,
    anatomy: Anatomy | None,
    kind: Format,
    frames: list[float],
    paths: list[Path],
    flags: ExportFlags,
    progress: Progress,
    warn: Warn,
) -> None:
    """Warn of what holds for every format, and call this format's writer."""
    run = instruments.scaled_run
    if kind not in ("web", "overlay") and (run.ruler or run.width_checks):  # those two give their own
        list(map(warn, run.scale_caveats))
    tools = DrawnTools.of(instruments, frames) if flags.draw_tools else None
    if gaps := [gap for frame in frames if (gap := run.gap_at(frame))]:
        if kind in ("tum", "coverage") and len(gaps) == len(frames):
            lacks = "path" if kind == "tum" else "surface"
            raise Endo4dError("--frames", f"none is fitted ({gaps[0]}), so there is no {lacks}", "choose others")
        fate = "left out" if kind in ("tum", "coverage") else "marked as not seen"
        warn(f"{len(gaps)} of the frames are not fitted, and are {fate} ({gaps[0]})")

    def done(count: int) -> None:
        progress("Exporting", count, len(frames), None)

    if kind == "web":
        _export_web(run, frames, paths[0], flags, tools, anatomy, progress, warn)
    elif kind == "video":
        _export_video(run, frames, paths[0], flags, tools, progress, warn)
    elif kind == "tools":
        write_text(paths[0], format_tool_poses(run, instruments.place(frames)))
    elif kind == "overlay":
        _export_overlay(run, frames, paths[0], flags, anatomy, progress, warn)
    elif kind == "tum":
        _export_trajectory(run, frames, paths[0], flags)
    elif kind == "coverage":
        _export_coverage(run, frames, paths[0].parent, warn)
    elif kind == "solid":
        assert anatomy
        _export_solid(anatomy, frames, paths[0].parent, flags, done, warn)
    elif kind == "mesh":
        _export_mesh(run, frames, paths, flags, done, warn)
    else:
        write_splats(
            run, frames, paths, kind=kind, degree=flags.degree, is_marked=not flags.no_mark, done=done, warn=warn
        )


def _export_web(
    run: FittedRun,
    frames: list[float],
    path: Path,
    flags: ExportFlags,
    tools: DrawnTools | None,
    anatomy: Anatomy | None,
    progress: Progress,
    warn: Warn,
) -> None:
    if flags.view not in (None, "endoscope", "beside"):
        raise Endo4dError("--view", f"{flags.view} does not apply to --format web", "give beside, or drop it")
    footage, notes = None, list[str]()
    if flags.view == "beside" and not (footage := open_original(run, flags.source, notes)):
        raise Endo4dError(run.record.source, "is gone or has no frames, and this view shows them", "give --source")
    points = None if flags.points is None else Points.read(Path(flags.points))
    seconds, is_timed = frames_to_seconds(run, frames, flags.fps), bool(flags.fps) or run.seconds is not None
    choices = PageChoices(
        frames,
        seconds.round(5).tolist(),
        is_timed,
        judge_run(run, flags.source),
        flags.reference,
        points,
        footage,
        not flags.no_mark,
        tools,
        anatomy,
    )
    write_page(path, run, choices, progress, warn)
    list(map(warn, notes))


def _export_trajectory(run: FittedRun, frames: list[float], path: Path, flags: ExportFlags) -> None:
    if flags.fps or run.seconds is not None:
        write_trajectory(path, run, frames, frames_to_seconds(run, frames, flags.fps).tolist(), "seconds")
    else:
        write_trajectory(path, run, frames, frames, "frames")


def _export_coverage(run: FittedRun, frames: list[float], out: Path, warn: Warn) -> None:
    if run.record.is_imported:
        raise Endo4dError(run.folder, "was imported, so nothing says what a camera saw", "give a run that was fitted")
    fitted = np.array([frame for frame in frames if not run.gap_at(frame)])
    (coverage, used), warnings = measure_run_coverage(run, fitted), []
    if run.window_at(fitted[0]).shot != run.window_at(fitted[-1]).shot:
        warnings.append(f"only the longest shot counts, frames {used[0]:g} to {used[-1]:g}; see --frames")
    if run.record.depth_is_prior and not run.record.provenance.parallax:
        warnings.append("the shape is a guess, which has no folds, so tissue behind them is not counted")
    list(map(warn, warnings))
    write_coverage(run, coverage, used, warnings, out)


def _get_times(run: FittedRun, frames: list[float], fps: float | None) -> tuple[list[float], list[float]]:
    """Return the frames' seconds, and the times to write in files, which are frame numbers if the rate is assumed."""
    seconds = frames_to_seconds(run, frames, fps).tolist()
    return seconds, seconds if fps or run.seconds is not None else frames


def _export_solid(
    anatomy: Anatomy, frames: list[float], out: Path, flags: ExportFlags, done: Callable[[int], None], warn: Warn
) -> None:
    seconds, times = _get_times(anatomy.solid.run, frames, flags.fps)
    write_solid(anatomy, frames, seconds, times, out, flags.stiffness or EXPORT.solid.stiffness_kpa, done)
    list(map(warn, anatomy.warnings))
    if not flags.stiffness:
        warn(
            f"video cannot measure stiffness, so the scene assumes {EXPORT.solid.stiffness_kpa:g} kPa; see --stiffness"
        )


def _export_mesh(
    run: FittedRun, frames: list[float], paths: list[Path], flags: ExportFlags, done: Callable[[int], None], warn: Warn
) -> None:
    list(map(warn, list_shape_caveats(run)))
    *series, collection, glb = paths
    mesh = Mesh(run, _find_first_fitted(run, frames) if flags.reference is None else flags.reference)
    seconds, times = _get_times(run, frames, flags.fps)
    for count, (path, frame, time) in enumerate(zip(series, frames, times, strict=True), 1):
        write_polydata(path, mesh, frame, time)
        done(count)
    write_collection(collection, {path.name: time for path, time in zip(series, times, strict=True)})
    write_glb(glb, mesh, frames, seconds)
    if run.unit == "relative":
        warn(f"glTF's lengths are metres, but the run has no scale, so {glb.name} is of no true size")
    if mesh.implausible_strain_fraction > 0.05:
        warn(describe_implausible_strain(f"in up to {mesh.implausible_strain_fraction:.0%} of the mesh"))
    if run.finished and not (run.record.is_imported or Uncertainty(run).is_known):
        warn(UNANCHORED_WARNING)


def _export_video(
    run: FittedRun,
    frames: list[float],
    path: Path,
    flags: ExportFlags,
    tools: DrawnTools | None,
    progress: Progress,
    warn: Warn,
) -> None:
    view, seconds = flags.view or "endoscope", frames_to_seconds(run, frames, flags.fps)
    count = round((len(frames) - 1) * (flags.slow or 1)) + 1
    times = np.interp(np.linspace(seconds[0], seconds[-1], count), seconds, frames).round(6)
    images = draw_video_images(
        run, view, times, flags.source, notes := list[str](), is_marked=not flags.no_mark, tools=tools
    )
    for note in notes:
        warn(note)
    _encode_video(path, images, count, seconds, progress)


def _export_overlay(
    run: FittedRun,
    frames: list[float],
    path: Path,
    flags: ExportFlags,
    anatomy: Anatomy | None,
    progress: Progress,
    warn: Warn,
) -> None:
    if flags.points is None and not (flags.strain or anatomy):
        raise Endo4dError("--format overlay", "has nothing to draw", "give --points FILE.csv, --strain or --mesh FILE")
    indices, notes = sorted({run.nearest(frame) for frame in frames}), list[str]()
    if not (original := open_original(run, flags.source, notes)):
        raise Endo4dError(
            run.record.source, "is gone or has no frames, and an overlay is drawn on them", "give --source"
        )
    points = None if flags.points is None else Points.read(Path(flags.points), with_corrections=True)
    overlay = Overlay(run, points, bool(flags.strain), flags.reference, DrawnMeshes(anatomy) if anatomy else None)
    colors = original.colors if run.record.lacks_stored_eye else original.stored_colors
    images = map(overlay.draw_on, colors(indices), indices)
    _encode_video(path, images, len(indices), frames_to_seconds(run, run.frames[indices].tolist(), flags.fps), progress)
    for message in dict.fromkeys([*notes, *overlay.warnings, *(anatomy.warnings if anatomy else ())]):
        warn(message)


def _encode_video(path: Path, images: Iterator[RgbImage], count: int, seconds: np.ndarray, progress: Progress) -> None:
    """Write `count` images as a video, at the mean rate of frames whose times are `seconds`."""

    def report_progress() -> Iterator[RgbImage]:
        for done, image in enumerate(images, 1):
            yield image
            progress("Exporting", done, count, None)

    write_video(path, report_progress(), (len(seconds) - 1) / np.ptp(seconds) if len(seconds) > 1 else SHARED.usual_fps)
