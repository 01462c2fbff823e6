"""Timed fits in a process of their own, and their scores as table cells."""

import re
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from time import perf_counter
from typing import Any

from tables import markdown

import endo4d
from endo4d.api.run import fitted_of
from endo4d.data.clip import DecodedClip
from endo4d.data.layouts.endonerf import write_endonerf
from endo4d.evaluation.scoring import evaluate_run

IMAGE_HEADER = ["PSNR", "SSIM", "Tissue PSNR", "Tissue SSIM"]
COST_HEADER = ["Fit, s", "Memory, GB", "Playback, FPS", "Gaussians", "Saved, MB"]
GEOMETRY_HEADER = ["Depth RMSE, mm", "Track, seen, mm", "Track, hidden, mm", "Second view, mm", "Second view, PSNR"]
USUAL = "--holdout 8 --depth-model shading --tools none"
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


_RUNS = TemporaryDirectory()


def scratch() -> Path:
    """A new folder that lasts until this process ends."""
    return Path(mkdtemp(dir=_RUNS.name))


def fitted(source: str | Path, preset: str, settings: str = "seed=0", flags: str = USUAL) -> Scores:
    """Once for each set of arguments. The run's folder is at the key `run`."""
    return _fitted(source, preset, settings, flags + " --no-report")


@cache
def _fitted(source: str | Path, preset: str, settings: str, flags: str) -> Scores:
    out = scratch()
    scale = ["--depth-scale", 1] if Path(source, "depth").is_dir() else []
    cost = timed("fit", source, "--out", out, "--preset", preset, *flags.split(), *scale, "--set", *settings.split())
    scores = evaluate_run(fitted_of(endo4d.Run(out))) | cost  # without LPIPS, which is slow
    print(Path(source).name, preset, settings, *images(scores), *costs(scores), file=sys.stderr, flush=True)
    return scores


def fitted_clip(clip: DecodedClip, preset: str, settings: str = "seed=0", flags: str = USUAL) -> Scores:
    write_endonerf(clip, folder := scratch())
    return fitted(folder, preset, settings, flags)


def images(scores: Scores) -> list[str]:
    return [f"{scores[key]:.{3 if 'ssim' in key else 2}f}" for key in ("psnr", "ssim", "psnr_tissue", "ssim_tissue")]


def costs(scores: Scores) -> list[str]:
    return "{seconds:.0f} {memory_gb:.2f} {playback_fps:.0f} {gaussians:,} {size_mb:.1f}".format_map(scores).split()


def geometry(scores: Scores) -> list[str]:
    keys = "track_error_seen_mm", "track_error_hidden_mm", "second_view_depth_rmse_mm", "second_view_psnr"
    return [f"{value:.2f}" for value in (scores["depth"]["rmse"], *(scores["phantom"][key] for key in keys))]


def beside_blends(runs: dict[str, Scores]) -> str:
    first = next(iter(runs.values()))
    rows = runs | {f"{blend} blend, no model": first[f"{blend}_blend"] for blend in ("flow", "neighbour")}
    return markdown(["", *IMAGE_HEADER], [[name, *images(scores)] for name, scores in rows.items()])


def read_yardstick(data: Path) -> float:
    """Return the milliseconds that the fixed rasterising kernel takes now."""
    said = subprocess.check_output([sys.executable, data.parent / "spike" / "rasterize.py"], text=True)
    return float(re.findall(r"with backward ([\d.]+) ms", said)[0])
