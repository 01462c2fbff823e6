"""Where a call's progress, warnings and notes go."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from inspect import currentframe
from itertools import takewhile
from traceback import walk_stack

from endo4d.progress import Progress, Warn, ignore_progress


def _warn_in_python(message: str) -> None:
    """Issue a Python warning that points at the caller's own line."""
    ours = takewhile(
        lambda found: found[0].f_globals.get("__name__", "").startswith(("endo4d.", "contextlib")),
        walk_stack(currentframe()),
    )
    warnings.warn(message, stacklevel=len(list(ours)) + 1)


@dataclass(frozen=True)
class _Monitor:
    progress: Progress = ignore_progress
    warn: Warn = _warn_in_python
    note: Callable[[str], None] = lambda message: None


_current = ContextVar("monitor", default=_Monitor())  # noqa: B039 (frozen)


@contextmanager
def monitored(
    *, progress: Progress | None = None, warn: Warn | None = None, note: Callable[[str], None] | None = None
) -> Iterator[None]:
    """Receive the progress, warnings and notes of the calls in this block, as the command line does.

    `progress(stage, done, total, loss)` follows long work. `warn(message)` takes the place of Python's warnings.
    `note(message)` gets what was done, in words.
    """
    before = _current.get()
    token = _current.set(
        replace(before, progress=progress or before.progress, warn=warn or before.warn, note=note or before.note)
    )
    try:
        yield
    finally:
        _current.reset(token)


def progress(stage: str, done: int, total: int, loss: float | None) -> None:
    """Tell the caller how far a stage is."""
    _current.get().progress(stage, done, total, loss)


def warn(message: str) -> None:
    """Pass a warning on to the caller."""
    _current.get().warn(message)


def note(message: str) -> None:
    """Tell the caller what was done."""
    _current.get().note(message)
