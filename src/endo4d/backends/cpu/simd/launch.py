"""Run CPU kernels on every core, on one pool of threads that sleep between calls.

A kernel takes `(part, parts, ...)`: the index of its thread, and the number of threads that split the work.
"""

import os
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from math import prod
from types import ModuleType
from typing import Any

import numpy as np

from endo4d.backends.threads import THREADS, get_loaded_torch, is_single_core_worker
from endo4d.compiling import inline


@cache
def _get_pool(process: int, torch: ModuleType | None) -> ThreadPoolExecutor:
    """Return the pool of this process. Its id is part of the cache's key, since a forked child inherits no threads."""
    return ThreadPoolExecutor(max(THREADS - 1, 1), "endo4d", lambda: torch and torch.set_flush_denormal(True))


def launch(compiled: Any, *args: Any) -> list[Any]:
    """Call `compiled(part, parts, *args)` once per thread, and return the results. Tensors are passed as arrays."""
    arrays = [arg.detach().numpy() if hasattr(arg, "detach") else arg for arg in args]
    if is_single_core_worker():
        return [compiled(0, 1, *arrays)]
    others = [
        _get_pool(os.getpid(), get_loaded_torch()).submit(compiled, part, THREADS, *arrays)
        for part in range(1, THREADS)
    ]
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
def split_range(part: int, parts: int, count: int, step: int) -> tuple[int, int]:
    """Return this part's start and stop in range(count). Both are multiples of `step`, except the last stop."""
    steps = (count + step - 1) // step
    return steps * part // parts * step, min(steps * (part + 1) // parts * step, count)


@inline
def aligned_zeros(count: int) -> np.ndarray:
    """Return float32 zeros that start on a cache line, as a kernel's scratch space."""
    padded = np.zeros(count + 16, np.float32)
    skip = (-np.int64(padded.ctypes.data) & 63) >> 2
    return padded[skip : skip + count]
