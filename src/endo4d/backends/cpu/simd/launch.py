"""Compiling kernels and running them on every core.

Kernels release the GIL and run on one pool of sleeping threads.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any

import numba
import numpy as np
import torch

from endo4d.backends.threads import THREADS, works_alone

_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use. Numba caches beside the source or, where that is read-only, in the user's cache."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no folder is writable
        return numba.njit(**_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """A helper that only kernels call."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One per process: a forked child inherits no threads."""
    return ThreadPoolExecutor(max(THREADS - 1, 1), "endo4d", torch.set_flush_denormal, (True,))


def launch(compiled: Any, *args: Any) -> list[Any]:
    """Call `compiled(part, parts, *args)` once per thread. Tensors are passed as the arrays that they wrap."""
    arrays = [arg.detach().numpy() if isinstance(arg, torch.Tensor) else arg for arg in args]
    if works_alone():
        return [compiled(0, 1, *arrays)]
    others = [_pool(os.getpid()).submit(compiled, part, THREADS, *arrays) for part in range(1, THREADS)]
    try:
        first = compiled(0, THREADS, *arrays)
    finally:
        wait(others)
    return [first, *(other.result() for other in others)]


@inline
def share(part: int, parts: int, count: int, step: int) -> tuple[int, int]:
    """This part's start and stop in range(count); both are multiples of `step`, except the last stop."""
    steps = (count + step - 1) // step
    return steps * part // parts * step, min(steps * (part + 1) // parts * step, count)


@inline
def scratch(count: int) -> np.ndarray:
    """Zeros that start on a cache line."""
    padded = np.zeros(count + 16, np.float32)
    skip = (-np.int64(padded.ctypes.data) & 63) >> 2
    return padded[skip : skip + count]
