"""`endo4d render`: chooses times and cameras, and writes their colour, depth and maps as numbered files."""

import json
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import tifffile
from jaxtyping import Float32, UInt8
from PIL import Image

from endo4d.errors import Endo4dError
from endo4d.export.camera_path import Viewpoint, read_viewpoints
from endo4d.export.options import EXPORT
from endo4d.export.side_view import SideView
from endo4d.files import write_atomically
from endo4d.geometry.camera import Camera
from endo4d.measurement.maps import MapKind, Maps
from endo4d.runs.fitted import FittedRun

FrameChoice = str | tuple[int | None, int | None] | list[float] | range | np.ndarray


class PlannedView(NamedTuple):
    """One view to render, with the stem of its files' names."""

    name: str
    time: float
    camera: Camera


def format_frame_name(time: float) -> str:
    """Return the file stem for a time: 000012 for frame 12, and 000012.5 half-way to the next."""
    whole, _, fraction = np.format_float_positional(float(time) + 0.0, trim="-").partition(".")
    return whole.zfill(6) + (f".{fraction}" if fraction else "")


def write_png(path: Path, image: UInt8[np.ndarray, "row col *channel"]) -> None:
    """Write a PNG file, lightly compressed for speed."""
    with write_atomically(path) as partial:
        Image.fromarray(image).save(partial, "PNG", compress_level=1)


def choose_frames(run: FittedRun, choice: FrameChoice | None) -> list[float]:
    """Return the frames that `--frames` selects: none for None, a range A:B for a 2-tuple, or else those listed."""
    if choice is None or isinstance(choice, str):
        if choice == "held-out" and not len(run.held_out):
            raise Endo4dError(run.folder, "has no held-out frames", "fit with --holdout 8, or give --frames all")
        if choice not in (known := {"all": run.frames.tolist(), "held-out": run.held_out.tolist(), None: []}):
            raise Endo4dError("--frames", f"{choice!r} is not known", "give all, held-out or a range")
        return known[choice]
    if not (isinstance(choice, tuple) and len(choice) == 2):
        if not len(listed := np.unique(np.asarray(choice, float))):
            raise Endo4dError("frames", "is empty", "give at least one")
        return [run.checked_time(frame) for frame in listed]
    first, end = int(run.frames[0]), int(run.frames[-1]) + 1
    start, stop = first if choice[0] is None else choice[0], end if choice[1] is None else choice[1]
    if not first <= start < stop <= end:
        raise Endo4dError(
            "--frames", f"{start}:{stop} is not a range of the run's frames", f"stay within {first}:{end}"
        )
    return list(range(start, stop))


def list_render_paths(views: list[PlannedView], out: Path, kinds: Sequence[MapKind]) -> list[Path]:
    """Return the files that `write_frames` writes."""
    files = [("color", "png"), ("depth", "tiff"), *product(kinds, ["png", "tiff"])]
    return [out / folder / f"{view.name}.{suffix}" for view in views for folder, suffix in files]


def write_frames(
    run: FittedRun,
    views: list[PlannedView],
    out: Path,
    *,
    kinds: Sequence[MapKind] = (),
    reference: float | None = None,
    done: Callable[[int], None],
) -> list[str]:
    """Render the views into `out`, and return the warnings. Each TIFF's description holds its unit."""
    warnings: list[str] = []
    maps, sampled = (
        Maps(run, reference),
        [(each.time, each.camera) for each in views[:: -(-len(views) // EXPORT.render_scale_views)]],
    )
    spans = {kind: maps.span(kind, sampled) for kind in kinds}
    for count, (name, time, camera) in enumerate(views, 1):
        rendering, unseen = run.render(time, camera), {"never_seen": gap.reason} if (gap := run.gap_at(time)) else {}
        write_png(out / "color" / f"{name}.png", rendering.color)
        _write_tiff(out / "depth" / f"{name}.tiff", rendering.depth, unit=run.unit, time=time, **unseen)
        for kind in kinds:
            values, unit = maps.values(kind, time, camera), run.unit if kind == "displacement" else None
            write_png(out / kind / f"{name}.png", maps.image(kind, values, spans[kind], time, camera))
            if kind != "depth":  # depth's TIFF was written above, with 0 in place of NaN
                _write_tiff(out / kind / f"{name}.tiff", values, unit=unit, time=time, reference=maps.reference(time))
            warnings += maps.warnings(kind, values, time)
        done(count)
    return list(dict.fromkeys(warnings))


def _write_tiff(path: Path, values: Float32[np.ndarray, "row col *channel"], **about: object) -> None:
    with write_atomically(path) as partial:
        layout = "contig" if values.ndim == 3 else None
        tifffile.imwrite(
            partial, values, description=json.dumps(about), metadata=None, photometric="minisblack", planarconfig=layout
        )


def plan_views(
    run: FittedRun,
    frames: FrameChoice | None,
    times: Sequence[float],
    cameras: Path | None,
    eye: Literal["left", "right"],
    orbit: float | None = None,
) -> list[PlannedView]:
    """Return the views that the flags of `render` ask for."""
    viewpoints = read_viewpoints(cameras) if cameras else [Viewpoint()]
    if orbit is not None and any(viewpoint.world_from_camera for viewpoint in viewpoints):
        raise Endo4dError(str(cameras), "places the camera, and so does --orbit", "drop that or world_from_camera")
    camera_at = run.camera if orbit is None else SideView(run, orbit).camera
    if camera_times := [viewpoint.time for viewpoint in viewpoints if viewpoint.time is not None]:
        if frames is not None or len(times) or len(camera_times) < len(viewpoints):
            remedy = "give every camera a time, and drop --frames and --time"
            raise Endo4dError(str(cameras), "sets times of its own", remedy)
        times, names = camera_times, [format_frame_name(index) for index in range(len(camera_times))]
    else:
        chosen = choose_frames(run, "all" if frames is None and not len(times) else frames)
        times = list(dict.fromkeys([*chosen, *times]))
        names = [format_frame_name(time) for time in times]
        if len(viewpoints) not in (1, len(times)):
            cause = f"has {len(viewpoints)} cameras for {len(times)} frames"
            raise Endo4dError(str(cameras), cause, "give one camera, one per frame, or a time in each")
        viewpoints *= len(times) // len(viewpoints)
    return [
        PlannedView(name, time, view.camera(camera_at(time, eye)))
        for name, time, view in zip(names, times, viewpoints, strict=True)
    ]
