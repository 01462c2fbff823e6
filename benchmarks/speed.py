"""Time every stage, a whole step and playback, beside the PyTorch baselines and the prototype kernel.

Run it on an idle machine. Times are medians, in milliseconds.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from tables import markdown
from tiled_baseline import make_renderer, to_splats

from endo4d.backends import gaussians as spec
from endo4d.backends.cpu.backend import CPU
from endo4d.backends.cpu.simd import launch as launching
from endo4d.backends.threads import limit_torch_threads, map_in_parallel
from endo4d.data.clip import DecodedClip
from endo4d.data.phantom import Phantom
from endo4d.geometry.camera import Camera
from endo4d.train.init.start import initialise_state
from endo4d.train.presets import make_config
from endo4d.train.trainer import Trainer
from endo4d.train.views import TrainingViews

COUNTS, SIZES = (30_000, 100_000, 300_000), ((640, 512), (1280, 1024))
STAGES = {
    "field": "field",
    "deform": "deform",
    "shade": "harmonics",
    "project": "projection",
    "binning": "binning",
    "composite": "compositing",
    "image_loss": "colour and depth loss",
    "ssim": "SSIM",
    "plane_variation": "plane TV",
    "optimiser": "optimiser",
}


def milliseconds(action: Callable[[], object], repeats: int) -> float:
    action()
    times = []
    for _ in range(repeats):
        started = perf_counter()
        action()
        times.append(1e3 * (perf_counter() - started))
    return median(times)


@contextmanager
def stage_times(calls: int) -> Iterator[dict[str, float]]:
    """Mean milliseconds per call in each stage's kernels, forward and backward together."""
    times: dict[str, float] = defaultdict(float)
    launch = launching.launch

    def timed(kernel: Any, *args: Any) -> list[Any]:
        started, result = perf_counter(), launch(kernel, *args)
        times[STAGES[kernel.__module__.rpartition(".")[2]]] += 1e3 * (perf_counter() - started) / calls
        return result

    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name.startswith("endo4d.") and getattr(module, "launch", None) is launch:
                stack.enter_context(patch.object(module, "launch", timed))
        yield times


def random_gaussians(count: int, camera: Camera) -> tuple[spec.Rows, spec.Harmonics]:
    """Like the prototype's own scene: anywhere on the screen, 1 to 3.5 pixels in sigma, any opacity and order."""
    random = np.random.default_rng(0)
    rows, depth = random.normal(size=(count, spec.COLUMNS)), random.uniform(50, 100, count)
    rows[:, spec.MEAN] = camera.unproject(random.random((count, 2)) * (camera.width, camera.height), depth)
    rows[:, spec.LOG_SCALE] = np.log(random.uniform(0.85, 3.3, (count, 3)) * depth[:, None] / camera.fx)
    rows[:, spec.OPACITY], rows[:, spec.COLOR] = random.logistic(size=count), random.random((count, 3))
    return torch.tensor(rows).float().requires_grad_(), (0.05 * torch.randn(count, 3, 15)).requires_grad_()


def renderer_column(
    count: int, camera: Camera, baselines: dict[str, Callable[..., Any]], spike: Any
) -> dict[str, float]:
    inputs, upstream = random_gaussians(count, camera), torch.randn(spec.PLANES, camera.height, camera.width)

    def both_ways(render: Callable[..., Any]) -> Callable[[], object]:
        return lambda: torch.autograd.grad(render(*inputs, camera), inputs, upstream)

    with limit_torch_threads():
        column = {"Ours, forward": milliseconds(lambda: CPU.render(*inputs, camera), 9)}
        column["Ours, with backward"] = ours = milliseconds(both_ways(CPU.render), 15)
        with stage_times(10) as stages:
            milliseconds(both_ways(CPU.render), 9)
    column |= {f"- {stage}": time for stage, time in stages.items()}
    if spike:
        splats = to_splats(*inputs, camera).detach().requires_grad_()
        theirs = milliseconds(lambda: spike.Rasterize.apply(splats, camera.width, camera.height).backward(upstream), 9)
        column["Prototype: binning and compositing"] = theirs
        column["Prototype / ours, those stages"] = theirs / (stages["binning"] + stages["compositing"])
    for name, render in baselines.items():
        column[f"PyTorch, {name}"] = milliseconds(both_ways(render), 1)
    if baselines:
        column["Faster PyTorch / ours"] = min(column[f"PyTorch, {name}"] for name in baselines) / ours
    return column


@cache
def phantom_clip(width: int, height: int) -> DecodedClip:
    return Phantom(width, height, frames=5).clip()


@limit_torch_threads()
def step_column(preset: str, count: int, clip: DecodedClip) -> dict[str, float]:
    """On the preset's own start, so that splats shrink as their number grows."""
    share = count / (clip.lens.width * clip.lens.height)
    config = make_config(preset, {"start.floor": share, "density.budget": share, "warm_up": 0, "flow.start_steps": 0})
    trainer = Trainer(TrainingViews.of(clip, config), config, initialise_state(clip, config, lambda *progress: None))
    scene = trainer.state.scene
    step = milliseconds(trainer.step, 7)
    with stage_times(6) as stages:
        milliseconds(trainer.step, 5)
    playback = milliseconds(lambda: list(map_in_parallel(partial(scene.draw, 1.5), [clip.camera(1)] * 8)), 3) / 8
    return (
        {"Whole step": step}
        | {f"- {stage}": time for stage, time in stages.items()}
        | {"Playback, FPS": 1e3 / playback}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spike", type=Path, help="the folder of the prototype kernel, rasterize.py, if you have it")
    parser.add_argument("--no-baselines", action="store_true", help="skip PyTorch, which takes most of the time")
    args = parser.parse_args()
    tables, spike = [], None
    if args.spike:
        sys.path.insert(0, str(args.spike))
        spike = import_module("rasterize")
        splats, upstream = spike.random_splats(30_000, 640, 512).requires_grad_(), torch.randn(5, 512, 640)
        yardstick = min(
            milliseconds(lambda: spike.Rasterize.apply(splats, 640, 512).backward(upstream), 1) for _ in range(20)
        )
        tables.append(f"The yardstick read {yardstick:.0f} ms in this run.")
    baselines = {} if args.no_baselines else {"eager": make_renderer(False), "compiled": make_renderer(True)}
    cases = {
        f"{width}x{height}, {count // 1000}k": (count, width, height) for width, height in SIZES for count in COUNTS
    }
    columns = {
        name: renderer_column(count, Phantom(*size).camera(0), baselines, spike)
        for name, (count, *size) in cases.items()
    }
    tables.append(by_column("Renderer, ms", columns))
    for preset in "default", "paper":
        columns = {name: step_column(preset, count, phantom_clip(*size)) for name, (count, *size) in cases.items()}
        tables.append(by_column(f"`{preset}`, ms", columns))
    print("\n\n".join(tables))


def by_column(title: str, columns: dict[str, dict[str, float]]) -> str:
    labels = next(iter(columns.values()))
    return markdown(
        [title, *columns], [[label, *(f"{column[label]:.1f}" for column in columns.values())] for label in labels]
    )


if __name__ == "__main__":
    main()
