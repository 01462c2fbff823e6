"""Write the fixtures of the current format versions, if they are not there. Run it once after raising a version."""

import json
import shutil
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from fits import fit_tiny
from safetensors.numpy import save_file
from writers import save, storage

import endo4d
from endo4d.api.run import fitted_of
from endo4d.data.layouts import prepared
from endo4d.data.layouts.endonerf import write_endonerf
from endo4d.data.phantom import Phantom
from endo4d.estimate.tracks.options import TRACKING
from endo4d.export.side_view import SideView
from endo4d.pipeline import fitting
from endo4d.runs import record as runs

FIXTURES = Path(__file__).resolve().parent / "fixtures"
PHANTOM = Phantom(24, 18, frames=4, camera_travel=2)
SETTINGS = {"field.resolutions": "3,4", "density.budget": 0.2, "field.node_pixels": 200}


def recording():
    """Two windows, and a gap in the second."""
    clip = Phantom(24, 18, frames=16, camera_travel=4).clip()
    clip.color[13] = 3
    return clip


def layered_run(folder):
    """With highlights, and tracks that all lie at a break."""

    clip = PHANTOM.clip()
    clip.color[:, 13, 5] = 255
    write_endonerf(clip, "wet")
    with patch.dict(vars(TRACKING.hidden), min_break_fraction=-1):
        fit_tiny("wet", folder, settings=SETTINGS)
    (folder / ".lock").unlink(missing_ok=True)
    record = folder / runs.RECORD
    record.write_text(json.dumps(json.loads(record.read_text()) | {"source": "wet"}))
    return endo4d.Run(folder)


def layered_views(run):
    side = run.render(2.5, SideView(fitted_of(run), 25).camera(2.5))
    return {"layered.color": side.color, "layered.track": endo4d.track(run, [[5, 13]], 0).positions}


def lifted_run(folder):
    """With shreds behind a block that stands before the tissue."""
    clip = PHANTOM.clip()
    clip.depth[:, 5:13, 6:14] *= 0.6
    write_endonerf(clip, "lifted")
    fit_tiny("lifted", folder, settings=SETTINGS | {"start.floor": 1, "density.budget": 1})
    return endo4d.Run(folder)


def lifted_views(run):
    return {"lifted.color": run.render(2.5, SideView(fitted_of(run), 25).camera(2.5)).color}


def live_run(folder):
    """Two windows, and a gap in the second."""
    clip = recording()
    with endo4d.Live(folder, camera=clip.lens, depth_scale=1, fps=25) as live:
        for color, tissue, depth, pose in zip(clip.color, clip.tissue, clip.depth, clip.world_from_camera, strict=True):
            live.step(color, tissue=tissue, depth=depth, world_from_camera=pose)
    (folder / ".lock").unlink(missing_ok=True)
    return endo4d.Run(folder)


def live_views(run):
    track = endo4d.track(run, [[10, 8]], 0, errors=True)
    colors = np.stack(list(run.play([0, 2.5, 8, 15])))
    return {"live.color": colors, "live.track": track.positions, "live.depth": run.render(11).depth}


def lens_run(folder):
    """Of a lens with distortion, whose points are in the stored frame's pixels."""
    save(Path("barrel"), "{}.png", PHANTOM.clip().color)
    lens = {"M1": np.array([[24, 0, 12], [0, 24, 9], [0, 0, 1.0]]), "D1": np.array([[-0.3, 0.05, 0, 0]])}
    calibration = storage(Path("barrel/calibration.yaml"), **lens, image_width=24, image_height=18)
    flags = {"depth_model": "shading", "tools": "none", "poses": "still", "depth_scale": None, "pose_axes": None}
    fit_tiny(calibration.parent, folder, settings=SETTINGS, **flags)
    return endo4d.Run(folder)


def lens_views(run):
    tracks = endo4d.track(run, [[3, 4]], 0)
    return {"lens.pixels": tracks.pixels, "lens.track": tracks.positions}


def write_runs(folder):
    expected = {}
    for kind in "default", "paper", "unfinished":
        with patch.object(fitting, "_save", None if kind == "unfinished" else fitting._save), suppress(TypeError):
            fit_tiny("clip", folder / kind, preset="paper" if kind == "paper" else "default", settings=SETTINGS)
        (folder / kind / ".lock").unlink(missing_ok=True)
        record = folder / kind / runs.RECORD
        record.write_text(json.dumps(json.loads(record.read_text()) | {"source": "clip"}))
        run = endo4d.Run(folder / kind)
        view, track = run.render(2.5), endo4d.track(run, [[10, 8]], 0).positions
        expected |= {f"{kind}.color": view.color, f"{kind}.depth": view.depth, f"{kind}.track": track}
    windowed = folder / "windows"
    write_endonerf(recording(), "recording")
    fit_tiny("recording", windowed, steps=12, settings=SETTINGS | {"windows.frames": 12, "windows.overlap": 4})
    for record in windowed.rglob(runs.RECORD):
        record.with_name(".lock").unlink(missing_ok=True)
        record.write_text(json.dumps(json.loads(record.read_text()) | {"source": "recording"}))
    run = endo4d.Run(windowed)
    expected |= {
        "windows.color": np.stack(list(run.play(run.frames))),
        "windows.track": endo4d.track(run, [[10, 8]], 0).positions,
    }
    expected |= layered_views(layered_run(folder / "layered")) | live_views(live_run(folder / "live"))
    expected |= lens_views(lens_run(folder / "lens")) | lifted_views(lifted_run(folder / "lifted"))
    for record in folder.rglob(runs.RECORD):
        record.write_text(record.read_text().replace(f"{Path.cwd()}/", ""))
    for stray in [*folder.rglob(".lock"), *folder.rglob(".endo4d-written")]:
        stray.unlink()
    save_file({name: values.copy() for name, values in expected.items()}, folder / "expected.safetensors")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, chdir(scratch):
        write_endonerf(PHANTOM.clip(), "clip")
        if not (folder := FIXTURES / f"run-v{runs.FORMAT_VERSION}").exists():
            write_runs(folder)
        if not (folder := FIXTURES / f"clip-v{prepared.FORMAT_VERSION}").exists():
            shutil.copytree(endo4d.prepare_clip("clip", "prepared", depth_scale=1, fps=25, pose_axes="opencv"), folder)
