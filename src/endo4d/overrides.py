"""Changing a setting of the whole process for the length of a block, safely when blocks overlap in several threads."""

import ctypes
import os
import platform
import re
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, among Linux's flags of a process
_IMPORTED_IN = os.getpid()
_lock = threading.RLock()
_held: dict[Hashable, dict[object, Any]] = {}
"""For each setting that is changed: its first value, and then the value of each block that is still open."""


def _renew_lock() -> None:
    """A forked child has none of the parent's other threads, one of which may have held the lock."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def is_forked() -> bool:
    """Return whether this is a forked child, where libraries still count on their parent's threads.

    Only Linux tells of a fork from before this module was imported.
    """
    with suppress(OSError):
        if int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC:
            return True
    return os.getpid() != _IMPORTED_IN


@contextmanager
def setting(key: Hashable, read: Callable[[], Any], write: Callable[[Any], object], value: object) -> Iterator[None]:
    """Change the setting that `key` names meanwhile.

    Blocks may end in any order, and the last puts the first value back. If each restored what it had found, one
    thread's change would outlive them all.
    """
    block = object()
    with _lock:
        values = _held.get(key) or {None: read()}
        write(value)
        values[block], _held[key] = value, values
    try:
        yield
    finally:
        with _lock:
            del values[block]
            if len(values) == 1:
                del _held[key]
            write(next(reversed(values.values())))


@contextmanager
def environment(**values: str) -> Iterator[None]:
    """Set these environment variables meanwhile."""
    with ExitStack() as stack:
        for name, value in values.items():
            stack.enter_context(
                setting(("environ", name), partial(os.getenv, name), partial(_set_variable, name), value)
            )
        yield


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep NumPy's and SciPy's algebra to one thread meanwhile, since their sums depend on the number of threads."""
    with ExitStack() as stack:
        for blas in _blas_libraries():
            stack.enter_context(setting(("blas", blas.filepath), blas.get_num_threads, blas.set_num_threads, 1))
        yield


@cache
def _blas_libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401 (it loads a library of its own)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


def return_free_memory() -> None:
    """Give freed memory back to the system. glibc keeps it for the thread that had it, which may since have ended."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def attribute(owner: object, name: str, value: object) -> AbstractContextManager[None]:
    """Replace an attribute that must exist. Each use needs an upper bound on that library's version, and a test."""
    return setting((id(owner), name), partial(getattr, owner, name), partial(setattr, owner, name), value)


@contextmanager
def ignoring_warnings(module: str, message: str = "") -> Iterator[None]:
    """Ignore the warnings of these modules meanwhile. Both arguments are patterns, as for `warnings.filterwarnings`.

    It adds one filter and removes it again. `warnings.catch_warnings` swaps the whole list, which threads share.
    """
    filters: Any = warnings.filters
    entry = "ignore", re.compile(message), Warning, re.compile(module), 0
    filters.insert(0, entry)
    try:
        yield
    finally:
        with suppress(ValueError):  # the program has reset its filters
            filters.remove(entry)


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
