"""Checks that a back end works on this machine, for `endo4d doctor` and before a GPU back end's first use."""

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

from endo4d.backends.choice import BACKENDS, choose_backend
from endo4d.backends.interface import Backend, Device
from endo4d.backends.threads import limit_torch_threads
from endo4d.errors import Endo4dError, Unavailable, summarise_error
from endo4d.pipeline import conformance, random_inputs
from endo4d.pipeline.options import PIPELINE
from endo4d.progress import Warn


@dataclass(frozen=True)
class Finding:
    """The outcome of checking a back end, with the line that is shown to the user."""

    text: str
    failed: bool = False


def examine_backend(name: str) -> Finding:
    """Start the back end of this name, check it against the reference, and time it."""
    try:
        backend = BACKENDS[name].start()
    except Unavailable as error:
        return Finding(f"unavailable: {error.cause}; {error.remedy}")
    finding = _check_backend(backend)
    if finding.failed:
        return Finding(f"{backend}; FAILED: {finding.text}", True)
    count, width, height = (
        PIPELINE.backend_check.emulated_timed_scene if backend.is_emulated else PIPELINE.backend_check.timed_scene
    )
    timing = f"{_time_render_ms(backend, count, width, height):.3g} ms for {count:,} Gaussians at {width}x{height}"
    return Finding(f"{backend}; {finding.text}; {timing}, with backward")


def choose_checked_backend(device: Device | None, name: str | None, warn: Warn) -> Backend:
    """Choose a back end, and check it first if it is a GPU one that has not yet passed here with these versions."""
    backend = choose_backend(device, name, warn)
    if backend.needs_check and not _get_pass_marker(backend).exists() and (finding := _check_backend(backend)).failed:
        other = "gsplat" if backend.name == "triton" else "triton"
        remedy = f"use --device cpu or --backend {other}; `endo4d doctor` checks each"
        raise Endo4dError(str(backend), f"failed its check ({finding.text})", remedy)
    return backend


def _check_backend(backend: Backend) -> Finding:
    """Compare the back end with the reference, and record in the user's cache whether it passed."""
    try:
        errors = conformance.compare_with_reference(backend)
        failures = [
            f"the {part}: {error:.1e} off"
            for part, error in errors.items()
            if not error <= PIPELINE.backend_check.max_relative_error
        ]
    except Exception as error:  # a compiler or a driver can raise anything
        failures = [f"{type(error).__name__}: {summarise_error(error)}"]
    if backend.needs_check:
        with suppress(OSError):  # without a cache, the check runs each time
            _get_pass_marker(backend).parent.mkdir(parents=True, exist_ok=True)
            _get_pass_marker(backend).unlink(missing_ok=True) if failures else _get_pass_marker(backend).touch()
    if failures:
        return Finding(", ".join(failures), True)
    return Finding(f"values and gradients agree with the reference to {max(errors.values()):.0e}")


def _get_pass_marker(backend: Backend) -> Path:
    """Return the file whose existence says that this back end has passed on this machine with these versions."""
    packages = [version("endo4d"), torch.__version__, *backend.versions()]
    machine = " ".join([platform.node(), str(backend), *packages])
    return user_cache_path("endo4d") / "checked" / sha256(machine.encode()).hexdigest()[:32]


@limit_torch_threads()
@torch.enable_grad()
def _time_render_ms(backend: Backend, count: int, width: int, height: int) -> float:
    """Return the median time of one forward and backward render of `count` random Gaussians."""
    camera, render, times = random_inputs.make_tilted_camera(width, height), backend.render, []
    inputs = [
        part.to(backend.device).requires_grad_()
        for part in random_inputs.make_random_gaussians(count, camera, size=0.15)
    ]
    for _ in range(3):
        started = perf_counter()
        torch.autograd.grad(render(inputs[0], inputs[1], camera).sum(), inputs)[0][0, 0].item()  # waits for the device
        times.append(1e3 * (perf_counter() - started))
    return median(times)
