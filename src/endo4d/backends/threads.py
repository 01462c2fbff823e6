"""Share the cores between the CPU kernels, OpenCV and PyTorch, whose worker threads spin between calls."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from types import ModuleType
from typing import TypeVar

import cv2
import numba
import numpy as np

from endo4d.overrides import is_forked, override_setting

THREADS: int = min(numba.config.NUMBA_NUM_THREADS, 16)
"""The number of threads that a CPU kernel runs on."""
_thread = threading.local()
_counting = threading.Lock()  # held while PyTorch's thread count is being changed
Work = TypeVar("Work")
Result = TypeVar("Result")


def get_loaded_torch() -> ModuleType | None:
    """Return PyTorch if the process has imported it, and else None. Measuring runs without it."""
    return import_module("torch") if "torch" in sys.modules else None


def _disable_openmp_in_child() -> None:
    """Keep PyTorch to one thread in a forked child, where OpenMP would wait for ever for the parent's workers."""
    global _counting
    _counting = threading.Lock()  # another of the parent's threads may have held it
    if torch := get_loaded_torch():
        torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disable_openmp_in_child)
if is_forked():
    _disable_openmp_in_child()


def is_single_core_worker() -> bool:
    """Return whether this thread is from `start_single_core_workers`, and so must run its kernels on one core."""
    return getattr(_thread, "is_single_core", False)


@contextmanager
def start_single_core_workers() -> Iterator[ThreadPoolExecutor]:
    """Yield a pool with a thread per core, each of which runs its kernels serially. The caller's settings stay."""
    ready, torch = threading.Barrier(THREADS), get_loaded_torch()
    with_grad = torch and torch.is_grad_enabled()

    def set_up_worker(_: int) -> None:
        if torch:
            _set_own_torch_threads(torch, 1)
            torch.set_flush_denormal(True)
            torch.set_grad_enabled(with_grad)
        _thread.is_single_core = True
        ready.wait()

    with ThreadPoolExecutor(THREADS) as pool:
        try:
            list(pool.map(set_up_worker, range(THREADS)))
        finally:
            ready.abort()  # after Ctrl-C, a worker would wait for the others for ever
        yield pool


def map_in_parallel(work: Callable[[Work], Result], jobs: Iterable[Work]) -> Iterator[Result]:
    """Yield `work(job)` for each job in order, running one job per core and queueing a few ahead."""
    pending: deque[Future[Result]] = deque()
    with start_single_core_workers() as pool:
        for job in jobs:
            pending.append(pool.submit(work, job))
            if len(pending) > 2 * THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def prefetch_items(
    items: Generator[Result, None, None], count: int = 1, initializer: Callable[[], object] | None = None
) -> Generator[Result, None, None]:
    """Yield the items while another thread computes up to `count` of the next. An item that is None ends them."""
    with ThreadPoolExecutor(1, initializer=initializer) as pool:
        pending = deque(pool.submit(next, items, None) for _ in range(count))
        try:
            while (item := pending.popleft().result()) is not None:
                pending.append(pool.submit(next, items, None))
                yield item
        finally:
            for future in pending:
                future.cancel()
            pool.submit(items.close)


def limit_opencv_threads(most_cores: int = THREADS) -> AbstractContextManager[None]:
    """Keep OpenCV to one thread within a block, if there are at most `most_cores` cores.

    Its idle workers would spin on cores that other threads need.
    """
    if most_cores < THREADS or is_forked():  # in a fork, it would wait for ever for its parent's workers to stop
        return nullcontext()
    return override_setting("OpenCV's threads", cv2.getNumThreads, cv2.setNumThreads, 1)


@contextmanager
def limit_torch_threads() -> Iterator[None]:
    """Keep this thread's PyTorch to one thread within a block, and flush subnormal floats to zero.

    A deformation field's unused features decay into subnormals, which are very slow.
    """
    torch = import_module("torch")
    before = _set_own_torch_threads(torch, 1)
    was_flushing = not np.float32(1e-30) * np.float32(1e-10)  # the product is subnormal, so it is 0 if flushed
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        _set_own_torch_threads(torch, before)
        torch.set_flush_denormal(was_flushing)


def _set_own_torch_threads(torch: ModuleType, count: int) -> int:
    """Set PyTorch's count of threads for this thread alone, and return what it was.

    Setting it also changes what every thread starts with on first use, so a short-lived helper thread restores that.
    """
    with _counting:
        # MKL's count can differ from the one that PyTorch reports, so only a thread of our own may skip this.
        if (before := torch.get_num_threads()) != count or not is_single_core_worker():
            with ThreadPoolExecutor(1) as helper:
                default = helper.submit(torch.get_num_threads).result()
                torch.set_num_threads(count)
                helper.submit(torch.set_num_threads, default).result()
    return before
