"""Fit and score everything that docs/results.md reports, and put the tables there.

Run it on an idle machine. DATA holds `pulling/`, a clip in the EndoNeRF layout, and `super_trial3/left.mp4`;
without it only the phantom's tables are made. Times and memory are those of the whole `endo4d fit` process.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import av
import numpy as np
from tables import markdown, publish

import endo4d
from endo4d.clips.clip import Clip
from endo4d.clips.phantom import Phantom
from endo4d.clips.source import write_endonerf
from endo4d.fit.presets import PRESETS

ABLATIONS = {
    "nothing": "seed=0",
    "flow, as start and guide": "flow.enabled=false",
    "flow as a guide in training": "flow.weight=0",
    "the depth loss": "loss.depth=0 loss.metric_depth=0 loss.prior_depth=0",
    "all curves": "curves.enabled=false",
    "opacity curves": "rates.opacity_curves=0",
    "textured discs as the start": "start.method=holistic",
    "density control": "density.start=1",
    "dividing colour by coverage": "coverage_floor=1",
    "cubic motion between frames": "flow.max_bend=0",
    "the lattice": "field.node_pixels=0",
    "the compact file": "compact=false",
}
PICTURE_HEADER = ["PSNR", "SSIM", "Tissue PSNR", "Tissue SSIM"]
COST_HEADER = ["Fit, s", "Memory, GB", "Playback, FPS", "Gaussians", "Saved, MB"]
GEOMETRY_HEADER = ["Depth RMSE, mm", "Track, seen, mm", "Track, hidden, mm", "Second view, mm", "Second view, PSNR"]
Scores = dict[str, Any]

# A child starts with its parent's peak memory on record, so a small process in between does the measuring.
_MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def timed(*arguments: object) -> Scores:
    command = [sys.executable, "-c", _MEASURE, sys.executable, "-m", "endo4d", *map(str, arguments)]
    started, done = perf_counter(), subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return {
        "seconds": perf_counter() - started,
        "memory_gb": int(done.stdout) / (1e9 if sys.platform == "darwin" else 1e9 / 1024),
    }


@cache
def fitted(source: str | Path, preset: str, settings: str = "seed=0") -> Scores:
    with TemporaryDirectory() as out:
        scale = ["--depth-scale", 1] if Path(source, "depth").is_dir() else []
        cost = timed(
            "fit", source, "--out", out, "--preset", preset, "--holdout", 8, *scale, "--set", *settings.split()
        )
        scores = endo4d.evaluate(endo4d.Run(out)) | cost
    print(Path(source).name, preset, settings, *pictures(scores), *costs(scores), file=sys.stderr, flush=True)
    return scores


def pictures(scores: Scores) -> list[str]:
    return [f"{scores[key]:.{3 if 'ssim' in key else 2}f}" for key in ("psnr", "ssim", "psnr_tissue", "ssim_tissue")]


def costs(scores: Scores) -> list[str]:
    return "{seconds:.0f} {memory_gb:.2f} {playback_fps:.0f} {gaussians:,} {size_mb:.1f}".format_map(scores).split()


def geometry(scores: Scores) -> list[str]:
    return [f"{value:.2f}" for value in (scores["depth"]["rmse"], *scores["phantom"].values())]


def beside_blends(runs: dict[str, Scores]) -> str:
    first = next(iter(runs.values()))
    rows = runs | {f"{blend} blend, no model": first[f"{blend}_blend"] for blend in ("flow", "neighbour")}
    return markdown(["", *PICTURE_HEADER], [[name, *pictures(scores)] for name, scores in rows.items()])


def pulling(data: Path) -> str:
    runs = {f"`{preset}`": fitted(data / "pulling", preset) for preset in PRESETS}
    rows = [[name, *costs(scores)] for name, scores in runs.items()]
    return beside_blends(runs) + "\n\n" + markdown(["", *COST_HEADER], rows)


def seeds(data: Path) -> str:
    values = [f"{fitted(data / 'pulling', 'default', f'seed={seed}')['psnr']:.2f}" for seed in range(3)]
    return f"With seeds 0, 1 and 2, `default` scores {', '.join(values)} dB."


def super_trial3(data: Path) -> str:
    with av.open(data / "super_trial3" / "left.mp4") as video:
        color = np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])
    lens, poses = endo4d.Camera(640, 480, 768.99, 768.99, 292.89, 291.61), np.tile(np.eye(4), (len(color), 1, 1))
    clip = Clip(color, np.ones(color.shape[:3], bool), None, "relative", lens, poses, np.arange(len(color)))
    return beside_blends({"`default`": fitted_clip(clip, "default")})


def ablations(data: Path) -> str:
    rows = []
    for name, settings in ABLATIONS.items():
        real, made = (fitted(source, "fast", settings) for source in (data / "pulling", "phantom"))
        rows.append([name, pictures(real)[0], costs(real)[-1], *geometry(made)[:2]])
    return markdown(["Switched off", "PSNR", "Saved, MB", "Phantom depth, mm", "Phantom track, mm"], rows)


def phantom() -> str:
    runs = {f"`{preset}`": fitted("phantom", preset) for preset in PRESETS}
    rows = [[name, pictures(scores)[2], *geometry(scores)] for name, scores in runs.items()]
    return markdown(["", "Tissue PSNR", *GEOMETRY_HEADER], rows)


def demo() -> str:
    with TemporaryDirectory() as out:
        return f"`endo4d demo` takes {timed('demo', '--out', out)['seconds']:.0f} s."


def scaling() -> str:
    rows = []
    for size in (320, 256, 33), (320, 256, 330), (640, 512, 33):
        scores = fitted_clip(Phantom(*size).clip(), "fast")
        rows.append(["{}x{}, {} frames".format(*size), pictures(scores)[2], *costs(scores)])
    return markdown(["", "Tissue PSNR", *COST_HEADER], rows)


def fitted_clip(clip: Clip, preset: str) -> Scores:
    with TemporaryDirectory() as folder:
        write_endonerf(clip, Path(folder))
        return fitted(folder, preset)


def main() -> None:
    real: dict[str, Callable[[Path], str]] = {
        table.__name__: table for table in (pulling, seeds, super_trial3, ablations)
    }
    made: dict[str, Callable[[], str]] = {table.__name__: table for table in (phantom, demo, scaling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", metavar="DATA")
    parser.add_argument("--only", nargs="+", choices=[*real, *made], help="make just these tables")
    args = parser.parse_args()
    if not args.data and set(args.only or ()) & set(real):
        parser.error("those tables need DATA")
    for preset in "fast", "paper":  # warm Numba's cache
        with TemporaryDirectory() as out:
            timed("fit", "--out", out, "--preset", preset, "--steps", 3, "--frames", "0:3")
    for name in args.only or [*(real if args.data else ()), *made]:
        publish(name, real[name](args.data) if name in real else made[name](), write=True)


if __name__ == "__main__":
    main()
