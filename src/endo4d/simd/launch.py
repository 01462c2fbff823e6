"""Compiling kernels and running them on every core.

Kernels release the GIL and run on one pool of sleeping threads. PyTorch is held to one thread meanwhile, because
its OpenMP workers spin between calls and would take the cores.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numba
import numpy as np
import torch

THREADS: int = min(numba.config.NUMBA_NUM_THREADS, 16)
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
_thread = threading.local()
Job = TypeVar("Job")
Result = TypeVar("Result")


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
    if getattr(_thread, "alone", False):
        return [compiled(0, 1, *arrays)]
    others = [_pool(os.getpid()).submit(compiled, part, THREADS, *arrays) for part in range(1, THREADS)]
    try:
        first = compiled(0, THREADS, *arrays)
    finally:
        wait(others)
    return [first, *(other.result() for other in others)]


def side_by_side(work: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """`work(job)` in order, one job per core and a few ahead. No core waits for another, as it does within `launch`."""

    def start_thread() -> None:
        _thread.alone = True

    ahead: deque[Future[Result]] = deque()
    with one_torch_thread(), ThreadPoolExecutor(THREADS, initializer=start_thread) as pool:
        for job in jobs:
            ahead.append(pool.submit(work, job))
            if len(ahead) > 2 * THREADS:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


@inline
def share(part: int, parts: int, count: int, step: int) -> tuple[int, int]:
    """This part's start and stop in range(count); both are multiples of `step`, except the last stop."""
    steps = (count + step - 1) // step
    return steps * part // parts * step, min(steps * (part + 1) // parts * step, count)


@inline
def scratch(count: int) -> np.ndarray:
    """Zeros that start on a cache line."""
    room = np.zeros(count + 16, np.float32)
    skip = (-np.int64(room.ctypes.data) & 63) >> 2
    return room[skip : skip + count]


def require(tensor: torch.Tensor, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """The tensor, contiguous. Kernels trust shapes, so every wrapper passes its input through here."""
    if tensor.shape != shape or tensor.dtype != dtype:
        raise ValueError(f"expected {dtype} {shape}, got {tensor.dtype} {tuple(tensor.shape)}")
    return tensor.contiguous()


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Subnormal floats count as zero meanwhile: a field's idle features decay into them, and they are very slow."""
    before, flushing = torch.get_num_threads(), not np.float32(1e-30) * np.float32(1e-10)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_num_threads(before)
        torch.set_flush_denormal(flushing)
