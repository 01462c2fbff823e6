"""Compile every Triton kernel for GPUs that need not be here, and report its registers and spills.

The kernels are reached through their own wrappers, so each is compiled just as a fit or a playback launches it.
"""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pkgutil import walk_packages
from tempfile import NamedTemporaryFile
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
import triton
from tables import markdown
from triton.backends.compiler import GPUTarget

import endo4d
from endo4d.backends.interface import HOST
from endo4d.backends.pair_buffer import PairBuffer
from endo4d.backends.triton import launch as launching
from endo4d.backends.triton.backend import TritonBackend
from endo4d.data.phantom import Phantom
from endo4d.progress import ignore_progress
from endo4d.train.init.start import initialise_state
from endo4d.train.presets import make_config
from endo4d.train.trainer import Trainer
from endo4d.train.views import TrainingViews

CASES: list[tuple[str, dict[str, Any]]] = [("default", {}), ("paper", {"warm_up": 0})]
UNUSUAL: list[tuple[str, dict[str, Any]]] = [
    ("static", {"harmonic_degree": 1}),
    ("default", {"field.combine": "concatenate", "field.features": 48, "field.width": 256, "curves.degree": 1}),
    ("default", {"field.resolutions": (4, 8, 12, 16), "field.features": 256, "harmonic_degree": 2}),
]


def launches(cases: list[tuple[str, dict[str, Any]]]) -> list[tuple[str, Callable[[], Any]]]:
    """One step of each case, with the kernels' calls noted instead of made."""
    noted = []

    def note(kernel: Any, count: int, per_program: int, *args: Any, **options: Any) -> None:
        name = f"{kernel.fn.__module__.rpartition('.')[2]}.{kernel.fn.__name__.lstrip('_')}"
        noted.append((name, partial(kernel.warmup, *args, per_program, grid=(1,), **launching.OPTIONS, **options)))

    modules = [
        import_module(about.name) for about in walk_packages(endo4d.__path__, "endo4d.") if ".triton." in about.name
    ]
    clip = Phantom(32, 24, frames=4).clip()
    with ExitStack() as stack:
        for module in modules:
            if hasattr(module, "launch"):
                stack.enter_context(patch.object(module, "launch", note))
        stack.enter_context(patch("endo4d.backends.triton.binning.check_pairs", lambda count: 1))
        stack.enter_context(patch.object(torch.Tensor, "new_empty", torch.Tensor.new_zeros))
        stack.enter_context(patch.object(PairBuffer, "adjust"))
        for preset, settings in cases:
            config = make_config(preset, settings | {"flow.start_steps": 0})
            state = initialise_state(clip, config, ignore_progress).on(TritonBackend(HOST))
            Trainer(TrainingViews.of(clip, config), config, state).step()
    kernels = {value for module in modules for value in vars(module).values() if getattr(value, "do_not_specialize", 0)}
    assert kernels == {call.func.__self__ for _, call in noted}, "a kernel was never launched"
    return noted


def resources(compiled: Any) -> dict[str, int]:
    with NamedTemporaryFile() as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True)
    found = {name: int(value) for name, value in re.findall(r"(REG|STACK|LOCAL):(\d+)", usage)}
    return {"registers": found["REG"], "spilled": found["STACK"] + found["LOCAL"], "shared": compiled.metadata.shared}


def compile_all(
    cases: list[tuple[str, dict[str, Any]]], capabilities: list[int]
) -> dict[str, dict[int, dict[str, int]]]:
    """For each kernel and GPU, the most that any of its variants takes."""
    noted, table = launches(cases), {}
    for capability in capabilities:
        driver = SimpleNamespace(
            get_current_device=partial(int, capability),  # compiled kernels are kept by device
            get_current_stream=lambda device: 0,
            get_current_target=partial(GPUTarget, "cuda", capability, 32),
        )
        triton.runtime.driver.set_active(driver)
        for name, warm_up in noted:
            most = table.setdefault(name, {}).setdefault(capability, {})
            most |= {key: max(value, most.get(key, 0)) for key, value in resources(warm_up()).items()}
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sm", type=int, nargs="+", default=[80, 90], help="compute capabilities")
    parser.add_argument("--presets-only", action="store_true", help="skip the variants that only --set reaches")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    if launching.INTERPRETED:
        sys.exit("unset TRITON_INTERPRET")
    table = compile_all(CASES + UNUSUAL * (not args.presets_only), args.sm)
    if args.json:
        return print(json.dumps(table))
    head = ["Kernel", *(f"Registers, sm_{capability}" for capability in args.sm), "Spilled bytes", "Shared bytes"]
    rows = [
        [f"`{name}`", *(str(one["registers"]) for one in found.values())]
        + [str(max(one[key] for one in found.values())) for key in ("spilled", "shared")]
        for name, found in table.items()
    ]
    print(f"With Triton {triton.__version__}:\n\n{markdown(head, rows)}")


if __name__ == "__main__":
    main()
