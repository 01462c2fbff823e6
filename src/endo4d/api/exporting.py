"""The public functions that write a run as images and other files, and that make a run of a PLY file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from endo4d.api.monitor import note, progress, warn
from endo4d.api.run import Run, fitted_of, warn_if_unfinished
from endo4d.api.scaling import open_instruments
from endo4d.data.footprint import Footprint
from endo4d.data.provenance import UNIT_WORDS
from endo4d.data.source import SourceSpec
from endo4d.export.camera_path import Viewpoint, read_viewpoints
from endo4d.export.formats import ExportFlags, Format, export_run
from endo4d.export.frames import FrameChoice, choose_frames, list_render_paths, plan_views, write_frames
from endo4d.export.guard import check_run_folder, claim_renders, collect_inputs
from endo4d.export.splats import import_splats
from endo4d.export.views import VideoView
from endo4d.geometry.camera import Camera, Intrinsics
from endo4d.measurement.maps import MapKind
from endo4d.measurement.quantities import list_shape_caveats
from endo4d.measurement.solid.anatomy import Files
from endo4d.measurement.tools.choices import PerTool


def render_frames(
    run: Run,
    out: str | Path,
    *,
    frames: FrameChoice | None = None,
    time: Sequence[float] = (),
    camera: str | Path | None = None,
    eye: Literal["left", "right"] = "left",
    orbit: float | None = None,
    maps: Sequence[MapKind] = (),
    reference: float | None = None,
    overwrite: bool = False,
) -> None:
    """Write a run's colour, depth and maps as image files, as `endo4d render` does.

    `frames` is as for `export_as`, and `camera` is a JSON file. `orbit` moves the endoscope that many degrees to its
    right around the tissue, or to its left if negative. Maps of motion are taken against the frame `reference`.
    """
    fitted = fitted_of(run)
    warn_if_unfinished(run)
    shots = plan_views(fitted, frames, np.ravel(time).tolist(), None if camera is None else Path(camera), eye, orbit)
    kinds, inputs = list(dict.fromkeys(maps)), collect_inputs(fitted.record, camera)
    with claim_renders(Path(out), list_render_paths(shots, Path(out), kinds), inputs, overwrite=overwrite):
        warnings = write_frames(
            fitted,
            shots,
            Path(out),
            kinds=kinds,
            reference=reference,
            done=lambda done: progress("Rendering", done, len(shots), None),
        )
    note(f"Wrote {len(shots)} frames to {out}; depth is {UNIT_WORDS[run.unit]}")
    for message in warnings:
        warn(message)
    if unseen := sum(fitted.gap_at(shot.time) is not None for shot in shots):
        warn(f"{unseen} of them are not fitted, and are marked as never seen")
    if set(maps) - {"evidence"}:
        list(map(warn, list_shape_caveats(fitted)))
    if "evidence" not in maps and (camera or orbit or fitted.window_at(shots[0].time).masks.tissue_share() < 1):
        note("Tissue that the endoscope does not see is filled in; --maps evidence marks it")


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
    source: SourceSpec | None = None,
    points: str | Path | None = None,
    strain: bool = False,
    no_mark: bool = False,
    tool_width: PerTool | None = None,
    contact: PerTool | None = None,
    draw_tools: bool = False,
    mesh: Files | None = None,
    landmarks: Files | None = None,
    thickness: float | None = None,
    stiffness: float | None = None,
) -> list[Path]:
    """Write a run in another format, as `endo4d export` does, and return the files.

    `frames` is "all", "held-out", a tuple (A, B) for A:B, or a list.
    `mesh` and `landmarks` are each a file or several. `thickness` is in millimetres, and `stiffness` in kilopascals.
    """
    flags = strain or None, no_mark or None, draw_tools or None
    options = ExportFlags(
        degree, reference, view, slow, fps, source, points, *flags, mesh, landmarks, thickness, stiffness
    )
    options.check(format, reads_source=tool_width is not None)
    warn_if_unfinished(run)
    instruments, chosen = open_instruments(run, tool_width, contact, source), choose_frames(fitted_of(run), frames)
    paths = export_run(instruments, format, chosen, Path(out), options, overwrite, progress, warn, note)
    written = f"Wrote {paths[0]}" if len(paths) == 1 else f"Wrote {len(paths)} files to {out}"
    lengths = (scaled := instruments.scaled_run).unit_words
    if format == "mesh" and scaled.unit != "relative":
        lengths += f", but in metres in {paths[-1].name}"
    if format == "solid":
        lengths = f"in {scaled.unit.replace('mm', 'metres')}"
    note(written if format in ("video", "overlay") else f"{written}; lengths are {lengths}")
    return paths


def import_ply(
    file: str | Path, out: str | Path, *, camera: Camera | str | Path | None = None, overwrite: bool = False
) -> Run:
    """Make a run of one frame from a 3DGS PLY file, as `endo4d import` does. `camera` may be a JSON file."""
    check_run_folder(Path(out), Footprint.of([], None, file, camera), [], warn, overwrite=overwrite)
    viewpoint = None
    if isinstance(camera, Camera):
        pose = camera.world_from_camera.tolist()
        viewpoint = Viewpoint(**Intrinsics.of(camera).model_dump(), world_from_camera=pose)
    elif camera is not None:
        viewpoint = read_viewpoints(Path(camera))[0]
    import_splats(Path(file), Path(out), viewpoint, overwrite=overwrite)
    run = Run(out)
    note(f"Wrote {out}, with one frame; lengths are {UNIT_WORDS[run.unit]}")
    return run
