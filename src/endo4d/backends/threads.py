"""Sharing the cores between our kernels and PyTorch, whose OpenMP workers spin between calls."""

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

from endo4d.overrides import is_forked, setting

THREADS: int = min(numba.config.NUMBA_NUM_THREADS, 16)
_thread, _counting = threading.local(), threading.Lock()
Work = TypeVar("Work")
Result = TypeVar("Result")


def loaded_torch() -> ModuleType | None:
    """Return PyTorch if the process has imported it. Measuring does not, and then there is nothing to share with."""
    return import_module("torch") if "torch" in sys.modules else None


def _leave_openmp() -> None:
    """Keep PyTorch to one thread in a forked child, where OpenMP would wait for ever for the parent's workers."""
    global _counting
    _counting = threading.Lock()  # another of the parent's threads may have held it
    if torch := loaded_torch():
        torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_openmp)
if is_forked():
    _leave_openmp()


def works_alone() -> bool:
    """Whether this thread belongs to `side_by_side`, and must not spread its kernels over the other cores."""
    return getattr(_thread, "alone", False)


@contextmanager
def lone_workers() -> Iterator[ThreadPoolExecutor]:
    """A thread per core, each of which keeps its kernels to itself. The caller's own settings stay as they are."""
    ready, torch = threading.Barrier(THREADS), loaded_torch()
    with_grad = torch and torch.is_grad_enabled()

    def claim_thread(_: int) -> None:
        _thread.alone = True
        if torch:
            _own_torch_threads(torch, 1)
            torch.set_flush_denormal(True)
            torch.set_grad_enabled(with_grad)
        ready.wait()

    with ThreadPoolExecutor(THREADS) as pool:
        try:
            list(pool.map(claim_thread, range(THREADS)))
        finally:
            ready.abort()  # after Ctrl-C, a worker would wait for the others for ever
        yield pool


def side_by_side(work: Callable[[Work], Result], jobs: Iterable[Work]) -> Iterator[Result]:
    """`work(job)` in order, one job per core and a few ahead."""
    ahead: deque[Future[Result]] = deque()
    with lone_workers() as pool:
        for job in jobs:
            ahead.append(pool.submit(work, job))
            if len(ahead) > 2 * THREADS:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


def ahead(
    items: Generator[Result, None, None], count: int = 1, initializer: Callable[[], object] | None = None
) -> Generator[Result, None, None]:
    """Yield the items, while another thread works out up to `count` of the next. None ends them."""
    with ThreadPoolExecutor(1, initializer=initializer) as pool:
        coming = deque(pool.submit(next, items, None) for _ in range(count))
        try:
            while (item := coming.popleft().result()) is not None:
                coming.append(pool.submit(next, items, None))
                yield item
        finally:
            for future in coming:
                future.cancel()
            pool.submit(items.close)


def one_opencv_thread(most_cores: int = THREADS) -> AbstractContextManager[None]:
    """Keep OpenCV to one thread if there are at most so many cores. Its workers spin on those that others need."""
    if most_cores < THREADS or is_forked():  # in a fork, it would wait for ever for its parent's workers to stop
        return nullcontext()
    return setting("OpenCV's threads", cv2.getNumThreads, cv2.setNumThreads, 1)


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Subnormal floats count as zero meanwhile: a field's idle features decay into them, and they are very slow."""
    torch = import_module("torch")
    before = _own_torch_threads(torch, 1)
    was_flushing = not np.float32(1e-30) * np.float32(1e-10)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        _own_torch_threads(torch, before)
        torch.set_flush_denormal(was_flushing)


def _own_torch_threads(torch: ModuleType, count: int) -> int:
    """Set PyTorch's count of threads for this thread alone, and return what it was.

    Setting it also changes what every thread starts with on first use, so a passing thread puts that back.
    """
    with _counting:
        if (before := torch.get_num_threads()) != count:
            with ThreadPoolExecutor(1) as passing:
                usual = passing.submit(torch.get_num_threads).result()
                torch.set_num_threads(count)
                passing.submit(torch.set_num_threads, usual).result()
    return before
