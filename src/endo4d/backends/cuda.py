"""Find a CUDA GPU for the Triton and gsplat back ends, or explain why none can be used."""

import subprocess
from importlib import import_module
from importlib.util import find_spec

import torch

from endo4d.errors import Unavailable, summarise_error


def gpu_is_there() -> bool:
    """Return whether PyTorch is a CUDA build and sees a GPU."""
    return bool(torch.version.cuda) and torch.cuda.is_available()


def require_triton_gpu() -> torch.device:
    """Return the current GPU, or raise `Unavailable` if Triton cannot run on it."""
    if not gpu_is_there():
        if torch.version.cuda:
            raise Unavailable("PyTorch finds no GPU", "check `nvidia-smi` and CUDA_VISIBLE_DEVICES")
        raise Unavailable(f"PyTorch {torch.__version__} is not a CUDA build", "with an NVIDIA GPU, install one")
    if not find_spec("triton"):
        raise Unavailable("Triton is not installed", "PyTorch's CUDA builds bring it on Linux and in WSL")
    return _started_gpu()


def _started_gpu() -> torch.device:
    """Start Triton's driver, which compiles a launcher on first use, and return the current GPU."""
    try:
        import_module("triton.runtime").driver.active.get_current_target()
    except (AssertionError, ImportError, OSError, RuntimeError, subprocess.SubprocessError) as error:
        remedy = "it builds a small launcher, so it needs gcc or clang and Python's headers"
        raise Unavailable(f"Triton does not start ({summarise_error(error)})", remedy) from error
    return torch.device("cuda", torch.cuda.current_device())
