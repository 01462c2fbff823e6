"""Tables of the solid: a buried sphere against an independent solver, and withheld surface on real stereo."""

import warnings
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import numpy as np
from block_phantom import BlockPhantom
from fitted import fitted, read_yardstick, scratch
from jaxtyping import Float
from tables import markdown

import endo4d
from endo4d.data.phantom.recording import write_recording
from endo4d.estimate.tracks.states import SEEN
from endo4d.geometry.nearest import build_tree
from endo4d.measurement.evidence import Visibility
from endo4d.measurement.solid.body import EmbeddedPoints, Solid
from endo4d.measurement.solid.meshing import SurfaceLayers
from endo4d.measurement.solid.options import SOLID
from endo4d.measurement.visible_surface import VisibleSurface
from endo4d.runs.fitted import FittedRun

_SEEDS = range(114, 120)  # two at each depth; the options were set on seeds 0 to 5
_WITHHELD_MM, _LANDMARKS = 5.0, 12


def follow_sphere(phantom: BlockPhantom, folder: Path) -> Float[np.ndarray, "3 frame 3"]:
    """Fit the block from stereo, and return our errors, their bars, and the errors of moving with the surface above."""
    write_recording(phantom, folder / "clip")
    sphere = phantom.block.sphere[None]
    true = np.array([phantom.buried(sphere, frame)[0] for frame in range(phantom.frames)])
    above = phantom.camera(0).project(phantom.block.place(sphere * (1, 1, 0)))[0][0]
    rows = "point,frame,x,y,X,Y,Z", "sphere,0,,,{},{},{}".format(*true[0]), "above,0,{},{},,,".format(*above)
    (points := folder / "points.csv").write_text("\n".join(rows))
    with warnings.catch_warnings(action="ignore"):
        run = endo4d.fit_clip(folder / "clip", folder / "run", preset="fast", report=False)
        tracks = endo4d.track(run, points, errors=True)
    # Video cannot tell a block that turns from an endoscope that does, so the truth goes with the run's camera.
    true = np.array([run.camera(k).world_from_camera[:3] @ (*place, 1) for k, place in enumerate(true)])
    ours, surface = tracks.positions.swapaxes(0, 1)
    return np.array([ours - true, tracks.position_errors[:, 0], surface - surface[0] + true[0] - true])[:, 1:]


def _by_depth(values: np.ndarray, summary: Callable = np.median, form: str = ".2f") -> str:
    return f"{summary(values):{form}} ({', '.join(format(summary(values[start::3]), form) for start in range(3))})"


def solid_block() -> str:
    kinds = {
        "Pressed and pulled, all in view": {"frames": 41, "shows_tool": False},
        "The same, with a grasper over the grip": {"frames": 41},
        "Turned by 20°, in the last frame": {"frames": 21, "shows_tool": False, "turn_degrees": 20},
    }
    rows = []
    for name, choices in kinds.items():
        found = np.stack([follow_sphere(BlockPhantom(384, 304, seed=seed, **choices), scratch()) for seed in _SEEDS], 1)
        errors, bars, plain = found[:, :, -1:] if "turn_degrees" in choices else found
        ours, theirs = (np.linalg.norm(each, axis=2) for each in (errors, plain))
        inside = _by_depth(np.abs(errors) <= bars, np.mean, ".0%")
        rows.append([name, _by_depth(ours), f"{ours.max():.2f}", _by_depth(theirs), inside])
    header = ["", "Median error, mm", "Largest", "Moved with the surface", "Inside the bars"]
    return markdown(header, rows)


def _score_withheld(run: FittedRun) -> list[str]:
    layers = SurfaceLayers.from_surface(VisibleSurface(run, run.frames[0]), SOLID)
    visibility, own = Visibility(run), layers.labels == 0
    candidates = np.flatnonzero(own & (visibility.state(layers.positions, run.frames[0]) == SEEN))
    chosen = np.random.default_rng(0).choice(candidates, _LANDMARKS, replace=False)
    places, material = (
        layers.positions.reshape(-1, 3)[chosen],
        layers.visible.material(layers.pixels.reshape(-1, 2)[chosen]),
    )
    drives = own & (build_tree(places).query(layers.positions)[0] > _WITHHELD_MM)
    solid, true = Solid(layers, layers.extend(0, SOLID.thickness_mm, SOLID), drives), material.at(run.frames)
    started = perf_counter()
    solid.prepare(run.frames)
    milliseconds = 1000 * (perf_counter() - started) / len(run.frames)
    nearest = solid.material.at(run.frames)[:, build_tree(solid.samples).query(places)[1]]
    guesses = EmbeddedPoints(solid, places).paths(run.frames), nearest - nearest[0] + places, places
    errors = [np.linalg.norm(each - true, axis=2)[1:][visibility.states(true)[1:] == SEEN] for each in guesses]
    least = min((solid.mesh.volumes(solid.at(k).vertices) / solid.mesh.volumes()).min() for k in run.frames)
    figures = [f"{np.median(each):.2f} ({np.percentile(each, 90):.2f})" for each in errors]
    return [*figures, f"{least:.0%}", f"{len(solid.mesh.corners):,}", f"{milliseconds:.0f}"]


def solid_real(data: Path) -> str:
    runs = {name: FittedRun(Path(fitted(data / name, "fast")["run"])) for name in ("heart", "bowel")}
    header = ["", "The solid, mm", "Nearest tissue", "Standing still", "Least volume", "Tetrahedra", "ms a frame"]
    table = markdown(header, [[f"`{name}`", *_score_withheld(run)] for name, run in runs.items()])
    return f"{table}\n\nThe yardstick read {read_yardstick(data):.0f} ms."
