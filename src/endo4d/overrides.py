"""Change a process-wide setting for the length of a `with` block, safely when blocks overlap in several threads."""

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
_IMPORTING_PID = os.getpid()
_lock = threading.RLock()
_overridden: dict[Hashable, dict[object, Any]] = {}
"""For each setting that is overridden: its original value, and then the value of each block that is still open."""


def _renew_lock() -> None:
    """Replace the lock in a forked child, since a thread of the parent, which the child lacks, may have held it."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def is_forked() -> bool:
    """Return whether this is a forked child, where libraries still count on their parent's threads.

    Only Linux can reveal a fork from before this module was imported.
    """
    with suppress(OSError):
        if int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC:
            return True
    return os.getpid() != _IMPORTING_PID


@contextmanager
def override_setting(
    key: Hashable, read: Callable[[], Any], write: Callable[[Any], object], value: object
) -> Iterator[None]:
    """Set the setting that `key` names to `value` within a block, through its getter `read` and setter `write`.

    Blocks may end in any order, and the last restores the original value. If each restored what it had found, one
    thread's change would outlive them all.
    """
    block = object()
    with _lock:
        values = _overridden.get(key) or {None: read()}
        write(value)
        values[block], _overridden[key] = value, values
    try:
        yield
    finally:
        with _lock:
            del values[block]
            if len(values) == 1:
                del _overridden[key]
            write(next(reversed(values.values())))


@contextmanager
def override_environment(**values: str) -> Iterator[None]:
    """Set these environment variables within a block."""
    with ExitStack() as stack:
        for name, value in values.items():
            stack.enter_context(
                override_setting(
                    ("environ", name), partial(os.getenv, name), partial(_set_environment_variable, name), value
                )
            )
        yield


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Keep NumPy's and SciPy's BLAS to one thread within a block, since its sums depend on the number of threads."""
    with ExitStack() as stack:
        for blas in _find_blas_libraries():
            stack.enter_context(
                override_setting(("blas", blas.filepath), blas.get_num_threads, blas.set_num_threads, 1)
            )
        yield


@cache
def _find_blas_libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401 (it loads a library of its own)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


def return_free_memory() -> None:
    """Give freed memory back to the system. glibc keeps it for the thread that had it, which may since have ended."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def override_attribute(owner: object, name: str, value: object) -> AbstractContextManager[None]:
    """Replace an existing attribute within a block. Each use needs a bound on that library's version, and a test."""
    return override_setting((id(owner), name), partial(getattr, owner, name), partial(setattr, owner, name), value)


@contextmanager
def ignore_warnings(module: str) -> Iterator[None]:
    """Ignore these modules' warnings within a block. `module` is a pattern, as for `warnings.filterwarnings`.

    It adds one filter and removes it again. `warnings.catch_warnings` swaps the whole list, which threads share.
    """
    filters: Any = warnings.filters
    entry = "ignore", None, Warning, re.compile(module), 0
    filters.insert(0, entry)
    try:
        yield
    finally:
        with suppress(ValueError):  # the program has reset its filters
            filters.remove(entry)


def _set_environment_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
