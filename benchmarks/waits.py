"""Tables of what users wait for: playback beside its bound, whole fits, and `track`."""

import os
from pathlib import Path
from statistics import median
from time import perf_counter
from unittest.mock import patch

import numpy as np
from fitted import USUAL, fitted, read_yardstick, scratch, timed
from footage import SUPER
from real_images import BENCHMARK
from tables import markdown

import endo4d
from endo4d.api.run import fitted_of
from endo4d.backends import splat_layout as at
from endo4d.backends.cpu.composite import composite_srgb8
from endo4d.backends.cpu.forward import to_splats
from endo4d.backends.cpu.simd.launch import launch
from endo4d.backends.cpu.simd.vector import LANES, broadcast, sum_lanes
from endo4d.compiling import kernel
from endo4d.evaluation.scoring import measure_playback_fps
from endo4d.runs.fitted import FittedRun

_OPERATIONS = 21  # for a pixel and a splat: 5 for the exponent, 11 for alpha, 5 to blend
_FIT_REPEATS = 3
_USUAL_YARDSTICK_MS = 25
_CHAINS, _TURNS, _REPEATS = 8, 20_000_000, 7


@kernel
def _multiply_add(part: int, parts: int, x: float) -> float:
    a, b, c, d = broadcast(1.0), broadcast(2.0), broadcast(3.0), broadcast(4.0)
    e, f, g, h = broadcast(5.0), broadcast(6.0), broadcast(7.0), broadcast(8.0)
    for _ in range(_TURNS):
        a, b, c, d = a * x + x, b * x + x, c * x + x, d * x + x
        e, f, g, h = e * x + x, f * x + x, g * x + x, h * x + x
    return sum_lanes(a + b + c + d + e + f + g + h)


def _peak_rate() -> float:
    """Operations on single floats a second, of all cores."""
    rates = []
    for _ in range(_REPEATS):
        started, cores = perf_counter(), len(launch(_multiply_add, 0.5))
        rates.append(cores * _CHAINS * _TURNS * LANES / (perf_counter() - started))
    return max(rates)


def _blended(run: FittedRun) -> tuple[float, int]:
    """In the middle frame: the pairs of a pixel and a splat that reaches it, and the lanes spent on them."""
    frame, scene = run.frames[len(run.frames) // 2], run.windows[0].scene
    camera = run.camera(frame)
    splats, bins = to_splats(scene.shape_at(run.windows[0].model_time(frame)), camera)
    visited, image = np.empty(len(bins.members), np.uint64), np.empty((camera.height, camera.width, 3), np.uint8)
    launch(composite_srgb8, splats, bins.starts, bins.members, scene.coverage_floor, visited, image)
    drawn = splats[np.unique(bins.members)]
    areas = np.pi * drawn[:, at.RADIUS_SQ] / (drawn[:, at.KU] * drawn[:, at.KV])
    return float(areas.sum()), LANES * int(np.bitwise_count(visited).sum())


def playback(data: Path) -> str:
    rows, peak = [], _peak_rate()
    for preset in "default", "fast":
        run = fitted_of(endo4d.Run(fitted(data / BENCHMARK, preset)["run"]))
        rate, counts = median(measure_playback_fps(run) for _ in range(_REPEATS)), _blended(run)
        bounds = [f"{peak / _OPERATIONS / count:.0f}" for count in counts]
        rows.append([f"`{preset}`", f"{rate:.0f}", f"{counts[0] / 1e6:.1f}", *bounds])
    header = ["", "Playback, FPS", "Pixel-splat pairs, millions", "Bound, FPS", "Bound in whole 4x4 blocks"]
    return markdown(header, rows) + f"\n\nThe cores' peak was {peak / 1e9:.0f} billion multiply-adds a second."


def waits(data: Path) -> str:
    source, points = data / BENCHMARK, scratch() / "points.csv"
    arguments = "fit", source, "--preset", "fast", *USUAL.split(), "--depth-scale", 1, "--no-report", "--out"
    with patch.dict(os.environ, NUMBA_CACHE_DIR=str(scratch())):
        first, later = (timed(*arguments, scratch())["seconds"] for _ in range(2))
    pixels, run = np.random.default_rng(0).uniform(0, (639, 511), (1000, 2)), fitted(source, "default")["run"]
    points.write_text("point,frame,x,y\n" + "".join(f"{name},0,{x},{y}\n" for name, (x, y) in enumerate(pixels)))
    track = median(timed("track", run, "--points", points, "--out", scratch() / "t.csv")["seconds"] for _ in range(3))
    rows = [
        ["The first `fast` fit after installing, over a later one", f"{first - later:.0f}"],
        ["`track`, 1,000 points in `default`'s run", f"{track:.1f}"],
        ["`default` on `super_trial3`, 151 frames", f"{fitted(data / SUPER, 'default')['seconds']:.0f}"],
    ]
    return markdown(["", "Seconds"], rows)


def fit_times(data: Path) -> str:
    """Return the table of whole fits with their reports, as medians of a few, with the yardstick read in between."""
    eyes = scratch()
    for ours, theirs in {"left": "images", "right": "images_right"}.items():
        (eyes / ours).symlink_to((data / BENCHMARK / theirs).resolve())
    fits = {
        "`fast`, `pulling_full`'s two eyes alone": (eyes, "fast", "--calibration", data / "reference/pulling_rig.yaml"),
        "`fast`, `pulling_full` with its masks and depth": (data / BENCHMARK, "fast"),
        "`default`, the same": (data / BENCHMARK, "default"),
        "`fast`, `heart`, 300 frames": (data / "heart", "fast"),
        "`fast`, 100 frames of `robot_dissection`": (
            data / "wild/robot_dissection/clip.mp4",
            "fast",
            "--frames",
            ":100",
        ),
    }
    rows = []
    for name, (source, preset, *flags) in fits.items():
        readings, costs = [read_yardstick(data)], []
        for _ in range(_FIT_REPEATS):
            costs.append(timed("fit", source, "--preset", preset, *flags, "--out", scratch()))
            readings.append(read_yardstick(data))
        seconds, yardstick = median(cost["seconds"] for cost in costs), median(readings)
        figures = seconds, yardstick, seconds * _USUAL_YARDSTICK_MS / yardstick
        rows.append([name, *(f"{each:.0f}" for each in figures), f"{max(cost['memory_gb'] for cost in costs):.2f}"])
    return markdown(["", "Seconds", "Yardstick, ms", f"Seconds at {_USUAL_YARDSTICK_MS} ms", "Memory, GB"], rows)
