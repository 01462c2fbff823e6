"""Choose and start the back end that the user's `--device` and `--backend` ask for."""

from typing import get_args

from endo4d.backends import cuda
from endo4d.backends.cpu.backend import CPU, CpuBackend
from endo4d.backends.gsplat.backend import GsplatBackend
from endo4d.backends.interface import HOST, Backend, Device
from endo4d.backends.triton.backend import TritonBackend
from endo4d.errors import Endo4dError, Unavailable, check_choice
from endo4d.progress import Warn

BACKENDS: dict[str, type[Backend]] = {"cpu": CpuBackend, "triton": TritonBackend, "gsplat": GsplatBackend}
"""The back ends by the names that `--backend` takes."""


def choose_backend(device: Device | None, name: str | None, warn: Warn = lambda message: None) -> Backend:
    """Return the requested back end, started. The default is Triton where it can use a GPU, and else the CPU."""
    check_backend_names(device, name)
    if not name and device != "cuda" and (device == "cpu" or not cuda.gpu_is_there()):
        return CPU
    if device and name and device != BACKENDS[name].runs_on:
        raise Endo4dError(f"--backend {name}", f"does not run on --device {device}", "give just one of the two")
    try:
        backend = BACKENDS[name or "triton"].start()
    except Unavailable as error:
        if device or name:
            flag = f"--backend {name}" if name else "--device cuda"
            raise Endo4dError(flag, error.cause, f"{error.remedy}, or use --device cpu") from error
        warn(f"the GPU is not used, because {error.cause}; {error.remedy}")
        return CPU
    if device == "cuda" and backend.device == HOST:
        raise Endo4dError("--device cuda", "there is no GPU, only Triton's interpreter", "use --device cpu")
    return backend


def check_backend_names(device: Device | None, name: str | None) -> None:
    """Raise `Endo4dError` for an unknown name of a device or back end, without starting either."""
    check_choice("--device", device, get_args(Device))
    check_choice("--backend", name, BACKENDS)
