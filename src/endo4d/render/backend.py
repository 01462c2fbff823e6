"""Which kernels run, and on which device."""

import os
import subprocess
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Literal, get_args
from unittest.mock import patch

import torch

from endo4d.errors import Endo4dError
from endo4d.render.interface import Renderer, View
from endo4d.render.room import Room

BackendName = Literal["cpu", "triton", "gsplat"]
Device = Literal["cpu", "cuda"]
NAMES: tuple[BackendName, ...] = get_args(BackendName)
HOST = torch.device("cpu")


@dataclass(frozen=True)
class Backend:
    """`gsplat` only renders; Triton's kernels do the rest of its work."""

    name: BackendName
    device: torch.device

    @property
    def uses_triton(self) -> bool:
        return self.name != "cpu"

    @property
    def graphed(self) -> bool:
        """gsplat waits for the device to count its pairs, which no CUDA graph can hold."""
        return self.name == "triton" and self.device != HOST

    def renderer(self, view: View | None = None, room: Room | None = None) -> Renderer:
        render = import_module(f"endo4d.render.{self.name}").render
        return partial(render, view=view, room=room) if self.graphed else render

    def __str__(self) -> str:
        if self.device.type == "cuda":
            return f"{self.name} on {torch.cuda.get_device_name(self.device)}"
        return f"{self.name} in Triton's interpreter" if self.uses_triton else "the CPU kernels"


CPU = Backend("cpu", HOST)


class Unavailable(Exception):
    """The arguments say why, and what would help."""


def find(name: BackendName) -> Backend:
    """Raises `Unavailable`."""
    if name == "cpu":
        return CPU
    if (
        name == "triton"
        and find_spec("triton")
        and import_module("endo4d.gpu.launch").INTERPRETED
        and not gpu_is_there()
    ):
        return Backend(name, HOST)
    if not gpu_is_there():
        if torch.version.cuda:
            raise Unavailable("PyTorch finds no GPU", "check `nvidia-smi` and CUDA_VISIBLE_DEVICES")
        raise Unavailable(f"PyTorch {torch.__version__} is not a CUDA build", "with an NVIDIA GPU, install one")
    if not find_spec("triton"):
        raise Unavailable("Triton is not installed", "PyTorch's CUDA builds bring it on Linux and in WSL")
    device = _started_gpu()
    if name == "gsplat":
        if not find_spec("gsplat"):
            raise Unavailable("gsplat is not installed", "install endo4d's `gsplat` extra")
        if _gsplat_kernels() is None:
            raise Unavailable("gsplat finds no CUDA toolkit to build with", "install nvcc, or a wheel of gsplat")
    return Backend(name, device)


def gpu_is_there() -> bool:
    return bool(torch.version.cuda) and torch.cuda.is_available()


def _started_gpu() -> torch.device:
    try:
        import_module("triton.runtime").driver.active.get_current_target()
    except (AssertionError, ImportError, OSError, RuntimeError, subprocess.SubprocessError) as error:
        remedy = "it builds a small launcher, so it needs gcc or clang and Python's headers"
        raise Unavailable(f"Triton does not start ({first_line(error)})", remedy) from error
    return torch.device("cuda", torch.cuda.current_device())


def _gsplat_kernels() -> object:
    """The first call builds them, which takes minutes, with the ninja that pip put beside Python."""
    try:
        with patch.dict(os.environ, PATH=os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])):
            return import_module("gsplat.cuda._backend")._C
    except (ImportError, OSError, RuntimeError, subprocess.SubprocessError) as error:
        raise Unavailable(f"gsplat does not build ({first_line(error)})", "install a wheel of it") from error


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:200]


def choose(device: Device | None, name: BackendName | None, warn: Callable[[str], None] = lambda text: None) -> Backend:
    """With neither given: Triton where it can use a GPU, and else the CPU."""
    for flag, given, known in ("--device", device, get_args(Device)), ("--backend", name, NAMES):
        if given not in (None, *known):
            raise Endo4dError(flag, f"{given!r} is not known", f"give one of {', '.join(known)}")
    if device and name and (device == "cpu") != (name == "cpu"):
        raise Endo4dError(f"--backend {name}", f"does not run on --device {device}", "give just one of the two")
    if device == "cpu" or not (device or name or gpu_is_there()):
        return CPU
    try:
        backend = find(name or "triton")
    except Unavailable as error:
        cause, remedy = error.args
        if device or name:
            flag = f"--backend {name}" if name else "--device cuda"
            raise Endo4dError(flag, cause, f"{remedy}, or use --device cpu") from error
        warn(f"the GPU is not used, because {cause}; {remedy}")
        return CPU
    if device == "cuda" and backend.device == HOST:
        raise Endo4dError("--device cuda", "there is no GPU, only Triton's interpreter", "use --device cpu")
    return backend
