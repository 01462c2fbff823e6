"""Saying whether a back end works here, and remembering that it does."""

import platform
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from statistics import median
from time import perf_counter

import torch
from platformdirs import user_cache_path

from endo4d.backends.choice import BACKENDS, choose
from endo4d.backends.interface import Backend, Device
from endo4d.backends.threads import one_torch_thread
from endo4d.errors import Endo4dError, Unavailable, first_line
from endo4d.pipeline import conformance, random_inputs
from endo4d.progress import Warn

_TIMED, _TIMED_INTERPRETED = (30_000, 640, 512), (100, 32, 24)


@dataclass(frozen=True)
class Finding:
    text: str
    failed: bool = False


def examine(name: str) -> Finding:
    """Start the back end of this name, check it against the reference, and time it."""
    try:
        backend = BACKENDS[name].start()
    except Unavailable as error:
        return Finding(f"unavailable: {error.cause}; {error.remedy}")
    verdict = _check(backend)
    if verdict.failed:
        return Finding(f"{backend}; FAILED: {verdict.text}", True)
    count, width, height = _TIMED_INTERPRETED if backend.is_emulated else _TIMED
    timing = f"{_milliseconds(backend, count, width, height):.3g} ms for {count:,} Gaussians at {width}x{height}"
    return Finding(f"{backend}; {verdict.text}; {timing}, with backward")


def trusted_backend(device: Device | None, name: str | None, warn: Warn) -> Backend:
    """`choose`, and the check if a GPU back end has not passed it on this machine with these versions."""
    backend = choose(device, name, warn)
    if backend.needs_check and not _stamp(backend).exists() and (verdict := _check(backend)).failed:
        other = "gsplat" if backend.name == "triton" else "triton"
        remedy = f"use --device cpu or --backend {other}; `endo4d doctor` checks each"
        raise Endo4dError(str(backend), f"failed its check ({verdict.text})", remedy)
    return backend


def _check(backend: Backend) -> Finding:
    try:
        errors = conformance.errors(backend)
        wrong = [f"the {part}: {error:.1e} off" for part, error in errors.items() if not error <= conformance.TOLERANCE]
    except Exception as error:  # a compiler or a driver can raise anything
        wrong = [f"{type(error).__name__}: {first_line(error)}"]
    if backend.needs_check:
        with suppress(OSError):  # without a cache, the check runs each time
            _stamp(backend).parent.mkdir(parents=True, exist_ok=True)
            _stamp(backend).unlink(missing_ok=True) if wrong else _stamp(backend).touch()
    if wrong:
        return Finding(", ".join(wrong), True)
    return Finding(f"values and gradients agree with the reference to {max(errors.values()):.0e}")


def _stamp(backend: Backend) -> Path:
    packages = [version("endo4d"), torch.__version__, *backend.versions()]
    machine = " ".join([platform.node(), str(backend), *packages])
    return user_cache_path("endo4d") / "checked" / sha256(machine.encode()).hexdigest()[:32]


@one_torch_thread()
@torch.enable_grad()
def _milliseconds(backend: Backend, count: int, width: int, height: int) -> float:
    camera, render, times = random_inputs.tilted_camera(width, height), backend.render, []
    inputs = [
        part.to(backend.device).requires_grad_() for part in random_inputs.random_gaussians(count, camera, size=0.15)
    ]
    for _ in range(3):
        started = perf_counter()
        torch.autograd.grad(render(inputs[0], inputs[1], camera).sum(), inputs)[0][0, 0].item()  # waits for the device
        times.append(1e3 * (perf_counter() - started))
    return median(times)
