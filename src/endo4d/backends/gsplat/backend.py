"""The gsplat back end. gsplat only renders; Triton's kernels do the rest."""

import os
import subprocess
import sysconfig
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any, Self

import torch

from endo4d.backends import cuda
from endo4d.backends.gaussians import Harmonics, ImagePlanes, Rows
from endo4d.backends.triton.backend import TritonBackend
from endo4d.errors import Unavailable, summarise_error
from endo4d.geometry.camera import Camera
from endo4d.overrides import override_environment


class GsplatBackend(TritonBackend):
    """The Triton back end with gsplat's rasteriser in place of its own."""

    name = "gsplat"
    graphed = False  # gsplat waits for the device to count its (splat, tile) pairs

    @classmethod
    def start(cls) -> Self:
        device = cuda.require_triton_gpu()
        if not find_spec("gsplat"):
            raise Unavailable("gsplat is not installed", "install endo4d's `gsplat` extra")
        if _gsplat_kernels() is None:
            raise Unavailable("gsplat finds no CUDA toolkit to build with", "install nvcc, or use --backend triton")
        return cls(device)

    def versions(self) -> list[str]:
        return [*super().versions(), version("gsplat")]

    def render(self, rows: Rows, harmonics: Harmonics, camera: Camera, **options: Any) -> ImagePlanes:
        from endo4d.backends.gsplat.render import render

        return render(rows, harmonics, camera, **options)


def _gsplat_kernels() -> object:
    """Return gsplat's CUDA extension, or None without a CUDA toolkit.

    The first call builds it, which takes minutes, with the ninja that pip put beside Python.
    """
    try:
        with override_environment(PATH=os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])):
            return import_module("gsplat.cuda._backend")._C
    except (ImportError, OSError, RuntimeError, subprocess.SubprocessError) as error:
        remedy = f"it needs nvcc for CUDA {torch.version.cuda}, as PyTorch was built with; --backend triton needs none"
        raise Unavailable(f"gsplat does not build ({summarise_error(error)})", remedy) from error
