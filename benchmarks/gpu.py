"""Time the GPU back ends on the phantom, beside gsplat's own call and the CPU's fit. It needs no network."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import torch
from speed import milliseconds, random_gaussians
from tables import markdown, publish

import endo4d
from endo4d.backends import gaussians as spec
from endo4d.backends.choice import BACKENDS
from endo4d.backends.interface import Backend
from endo4d.data.layouts.endonerf import write_endonerf
from endo4d.data.phantom import Phantom
from endo4d.errors import Unavailable
from endo4d.geometry.camera import Camera
from endo4d.geometry.harmonics import DEGREE_0

_BURST = 20  # calls between two waits, as in training


def per_call(call: Callable[[], torch.Tensor], repeats: int) -> float:
    def burst() -> float:
        return [call() for _ in range(min(_BURST, repeats))][-1].view(-1)[0].item()

    return milliseconds(burst, repeats) / min(_BURST, repeats)


def ours(backend: Backend, count: int, camera: Camera) -> Callable[[], torch.Tensor]:
    """Without a graph, as gsplat runs."""
    inputs = [part.detach().to(backend.device).requires_grad_() for part in random_gaussians(count, camera)]
    upstream, render = torch.randn(spec.PLANES, camera.height, camera.width).to(backend.device), backend.render
    return lambda: torch.autograd.grad(render(*inputs, camera), inputs, upstream)[0]


def gsplats_own(device: torch.device, count: int, camera: Camera, packed: bool) -> Callable[[], torch.Tensor]:
    """The same Gaussians, harmonics, depth and absgrad, with its inputs already activated."""
    from gsplat import rasterization

    from endo4d.backends.gsplat.render import make_camera_matrices

    rows, harmonics = (part.detach() for part in random_gaussians(count, camera))
    colors = torch.cat([(rows[:, None, spec.COLOR] - 0.5) / DEGREE_0, harmonics.mT], 1)
    parts = rows[:, spec.MEAN], rows[:, spec.ROTATION], rows[:, spec.LOG_SCALE].exp(), rows[:, spec.OPACITY].sigmoid()
    inputs = [part.contiguous().to(device).requires_grad_() for part in (*parts, colors)]
    upstream = [torch.randn(1, camera.height, camera.width, channels).to(device) for channels in (4, 1)]
    view = *make_camera_matrices(camera, device), camera.width, camera.height
    options = {"sh_degree": 3, "render_mode": "RGB+ED", "absgrad": True, "packed": packed}
    return lambda: torch.autograd.grad(rasterization(*inputs, *view, **options)[:2], inputs, upstream)[0]


def fit_and_play(backend: Backend, source: Path, steps: int | None) -> dict[str, str]:
    options = {"backend": backend.name, "holdout": 8, "depth_scale": 1, "report": False, "overwrite": True}
    out = source.with_name(backend.name)
    endo4d.fit_clip(source, out, steps=min(steps or 20, 20), **options)  # compiles
    started = perf_counter()
    run = endo4d.fit_clip(source, out, steps=steps, **options)
    seconds, frames = perf_counter() - started, list(run.frames)
    return {
        "`default` fit after warm-up, s": f"{seconds:.1f}",
        "Held-out PSNR, dB": f"{endo4d.evaluate(run)['psnr']:.2f}",
        "Playback into host memory, FPS": f"{1e3 * len(frames) / milliseconds(lambda: list(run.play(frames)), 3):.0f}",
    }


def table(phantom: Phantom, count: int, steps: int | None = None, repeats: int = 30) -> str:
    camera, columns, notes = phantom.camera(0), {}, []
    with TemporaryDirectory() as folder:
        write_endonerf(phantom.clip(), source := Path(folder) / "clip")
        for name in BACKENDS:
            try:
                backend = BACKENDS[name].start()
            except Unavailable as error:
                notes.append(f"`{name}` did not run: {error.args[0]}.")
                continue
            timed = {f"Renderer with backward, {count:,} Gaussians, ms": ours(backend, count, camera)}
            if name == "gsplat":
                timed |= {
                    f"gsplat's own call, packed={p}, ms": gsplats_own(backend.device, count, camera, p)
                    for p in (False, True)
                }
            columns[str(backend)] = {row: f"{per_call(call, repeats):.3g}" for row, call in timed.items()}
            columns[str(backend)] |= fit_and_play(backend, source, steps)
    labels = dict.fromkeys(label for column in reversed(columns.values()) for label in column)
    rows = [[label, *(column.get(label, "") for column in columns.values())] for label in labels]
    title = f"{phantom.frames} frames at {phantom.width}x{phantom.height}"
    return "\n\n".join([markdown([title, *columns], rows), *notes])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="put the table in docs/results.md")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    publish("gpu", table(Phantom(640, 512, frames=63), 100_000), args.write)


if __name__ == "__main__":
    main()
