"""Running kernels on every core, on one pool of sleeping threads."""

import os
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from math import prod
from types import ModuleType
from typing import Any

import numpy as np

from endo4d.backends.cpu.simd.compiling import inline
from endo4d.backends.threads import THREADS, loaded_torch, works_alone


@cache
def _pool(process: int, torch: ModuleType | None) -> ThreadPoolExecutor:
    """One per process: a forked child inherits no threads."""
    return ThreadPoolExecutor(max(THREADS - 1, 1), "endo4d", lambda: torch and torch.set_flush_denormal(True))


def launch(compiled: Any, *args: Any) -> list[Any]:
    """Call `compiled(part, parts, *args)` once per thread. Tensors are passed as the arrays that they wrap."""
    arrays = [arg.detach().numpy() if hasattr(arg, "detach") else arg for arg in args]
    if works_alone():
        return [compiled(0, 1, *arrays)]
    others = [_pool(os.getpid(), loaded_torch()).submit(compiled, part, THREADS, *arrays) for part in range(1, THREADS)]
    try:
        first = compiled(0, THREADS, *arrays)
    finally:
        wait(others)
    return [first, *(other.result() for other in others)]


def aligned_empty(*shape: int) -> np.ndarray:
    """Return float32 storage that starts on a cache line, as a tensor's does."""
    padded = np.empty(prod(shape) + 16, np.float32)
    return padded[(-padded.ctypes.data & 63) >> 2 :][: prod(shape)].reshape(shape)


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
