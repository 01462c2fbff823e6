"""Tables of `endo4d live`, each run in a process of its own. Landmarks only score."""

import json
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from time import perf_counter, sleep

import numpy as np
from fitted import Scores, fitted, read_yardstick, scratch, timed
from landmarks import STEREO_CLIPS, stereo_source, track_errors
from tables import markdown

import endo4d
from endo4d.api.run import fitted_of
from endo4d.data.options import ReadOptions
from endo4d.data.recording import read_clip
from endo4d.evaluation.scoring import evaluate_run
from endo4d.export.video import write_video

_RUN = (
    "import dataclasses, json, sys, endo4d; source, out, flags = sys.argv[1:];"
    "print(json.dumps(dataclasses.asdict(endo4d.run_live(source, out, **json.loads(flags)))))"
)
_HEART_CYCLE = 598  # frames, forward and back


def _live(source: Path, **flags: object) -> Scores:
    """Its summary, its folder at `run`, and the seconds from the process's start to the first answer at `first`."""
    out, started, first = scratch(), perf_counter(), None
    command = [sys.executable, "-W", "ignore", "-c", _RUN, source, out, json.dumps(flags, default=str)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:  # type: ignore[arg-type]
        while first is None and process.poll() is None:
            first = perf_counter() - started if (out / "tracks.about.json").exists() else sleep(0.01)
        return json.loads(process.communicate()[0]) | {"run": out, "first": first}


def _points(pixels: np.ndarray) -> Path:
    path = scratch() / "points.csv"
    path.write_text("point,frame,x,y\n" + "".join(f"{k},0,{x},{y}\n" for k, (x, y) in enumerate(pixels)))
    return path


def _grid(width: int, height: int) -> Path:
    """Of 500 points."""
    return _points((np.indices((25, 20)).reshape(2, -1).T + 0.5) * (width / 25, height / 20))


def _to_and_fro(source: Path, calibration: Path, count: int) -> Path:
    """A clip played forward and back for `count` frames, as two H.264 files with no masks."""
    clip, folder = read_clip(source, ReadOptions(calibration=calibration, right_lead=0)), scratch()
    assert clip.right is not None
    last = len(clip.frames) - 1
    order = last - np.abs(np.arange(count) % (2 * last) - last)
    for name, eye in ("left", clip.color), ("right", clip.right):
        write_video(folder / f"{name}.mp4", (eye[index] for index in order), 25)
    shutil.copy(calibration, folder / "calibration.yaml")
    return folder


def live_speed(data: Path) -> str:
    source = _to_and_fro(stereo_source(data, "pulling")[0], data / "reference" / "pulling_rig.yaml", 500)
    runs = [_live(source, points=_grid(640, 512)) for _ in range(4)][1:]  # the first warms the kernels' cache
    figures = np.median([[run["frames_per_second"], *run["latency_ms"].values(), run["first"]] for run in runs], 0)
    header = ["FPS", "Latency, ms: median", "95th percentile", "99th", "First answer, s", "Yardstick, ms"]
    row = [f"{figures[0]:.1f}", *(f"{each:.0f}" for each in figures[1:4]), f"{figures[4]:.1f}"]
    return markdown(header, [[*row, f"{read_yardstick(data):.0f}"]])


def _table(path: Path) -> np.ndarray:
    return np.genfromtxt(path, delimiter=",", names=True, dtype=None, encoding="utf-8")


@cache
def _on_landmarks(data: Path, name: str) -> tuple[Scores, np.ndarray]:
    labels = _table(data / "reference" / f"{name}_landmarks.csv")
    starts = labels[labels["frame"] == 0]
    labels = labels[np.isin(labels["point"], starts["point"])]
    labels["point"] = np.searchsorted(np.sort(starts["point"]), labels["point"])
    starts = np.sort(starts, order="point")
    source, flags = stereo_source(data, name)
    # `pulling`'s landmarks were triangulated from the eyes as recorded, a frame apart.
    rig = {"calibration": flags.split()[1], "right_lead": 0} if flags else {}
    return _live(source, points=_points(np.column_stack([starts["x"], starts["y"]])), errors=True, **rig), labels


def live_tracks(data: Path) -> str:
    rows = []
    for name in STEREO_CLIPS:
        run, labels = _on_landmarks(data, name)
        table = _table(run["run"] / "tracks.csv")
        ours = table.reshape(-1, labels["point"].max() + 1)[labels["frame"].astype(int), labels["point"]]
        misses = np.column_stack([ours[axis] - labels[axis] for axis in "xyXYZ"])
        inside = np.abs(misses) <= np.column_stack([ours[f"{axis}_error"] for axis in "xyXYZ"])
        is_first, is_late = labels["frame"] == 0, labels["frame"] >= (table["frame"].max() + 1) / 2
        moved = misses[:, 2:] - misses[is_first][np.argsort(labels["point"][is_first])][labels["point"], 2:]
        rows.append(
            [
                f"`{name}`",
                f"{np.hypot(*misses[is_late, :2].T).mean():.2f}",
                f"{np.nanmedian(np.linalg.norm(moved[~is_first], axis=1)):.2f}",
                *(f"{inside[~is_first, axes].mean():.0%}" for axes in (slice(2), slice(2, 5))),
                f"{evaluate_run(fitted_of(endo4d.Run(run['run'])))['psnr_tissue']:.1f}",
            ]
        )
    whole = evaluate_run(fitted_of(endo4d.Run(_live(data / "pulling_full", depth_scale=1)["run"])))
    header = ["", "Track, px", "Displacement, mm", "x, y inside their bars", "X, Y, Z", "Tissue PSNR, frames seen"]
    return (
        markdown(header, rows) + f"\n\n`pulling_full`, with its own depth, is drawn at {whole['psnr_tissue']:.1f} dB."
    )


def live_length(data: Path) -> str:
    source, rows = _to_and_fro(data / "heart", data / "heart" / "calibration.yaml", 10_000), []
    for count in 1000, 10_000:
        out, flags = scratch(), ("--points", _grid(360, 288), "--frames", f"0:{count}")
        cost = timed("live", source, "--out", out, *flags)
        pixels = np.loadtxt(out / "tracks.csv", delimiter=",", skiprows=1, usecols=(2, 3)).reshape(count, -1, 2)
        drift = np.median(np.hypot(*(pixels[::_HEART_CYCLE][-1] - pixels[0]).T))
        size = sum(path.stat().st_size for path in out.glob("windows/*/*")) / 1e6
        rows.append(
            [f"{count:,}", f"{count / cost['seconds']:.1f}", f"{cost['memory_gb']:.2f}", f"{size:.0f}", f"{drift:.2f}"]
        )
    return markdown(["Frames", "FPS, whole process", "Memory, GB", "Model, MB", "Back at frame 0, px"], rows)


def live_start(data: Path) -> str:
    live, rows = _on_landmarks(data, "pulling")[0]["run"], []
    source, flags = stereo_source(data, "pulling")
    for name, more in ("`fit`", ""), ("`fit --start-from`", f" --start-from {live}"):
        scores = fitted(source, "fast", flags=f"{flags} --right-lead 0{more}")
        errors = track_errors(endo4d.Run(scores["run"]), data / "reference" / "pulling_landmarks.csv")
        rows.append([name, *(f"{each:.2f}" for each in (*errors, scores["psnr_tissue"])), f"{scores['seconds']:.0f}"])
    return markdown(["", "Track, px", "Displacement, mm", "Tissue PSNR, frames seen", "Fit, s"], rows)
