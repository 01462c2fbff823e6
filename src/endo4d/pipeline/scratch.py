"""Fills a new folder all at once, for `endo4d prepare`, and leaves nothing behind if that is interrupted.

Files are written in a hidden, locked scratch folder inside the output folder, and moved out at the end.
"""

import shutil
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp
from threading import current_thread, main_thread

from filelock import FileLock, Timeout

from endo4d.errors import Endo4dError
from endo4d.files import PARTIAL_SUFFIX
from endo4d.runs.folder import LOCK

_SCRATCH_GLOB = f".{'[a-z0-9_]' * 8}{PARTIAL_SUFFIX}"  # as `mkdtemp` names them
_INCOMPLETE, _COMPLETE = "growing", "whole"  # the content's folder while it is written, and once it is complete
_TERMINATION_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def check_empty(out: Path, last_name: str) -> None:
    """Refuse a folder that holds anything but hidden files, after cleaning up what a killed `fill_atomically` left."""
    for scratch in out.glob(_SCRATCH_GLOB) if out.is_dir() else ():
        if scratch.is_dir() and {path.name for path in scratch.iterdir()} <= {LOCK, _INCOMPLETE, _COMPLETE}:
            try:
                with FileLock(scratch / LOCK, timeout=0):
                    pass  # the lock is free, so its process is dead
            except Timeout:
                remedy = "wait for that one, or choose another --out"
                raise Endo4dError(out, "is being written by another `prepare`", remedy) from None
            _clear(scratch, last_name)
    _refuse_content(out)


@contextmanager
def fill_atomically(out: Path, last_name: str) -> Iterator[Path]:
    """Yield a hidden folder, whose content moves into `out` if the block succeeds. The file `last_name` moves last."""
    with ExitStack() as stack:
        stack.enter_context(_unwind_on_termination())
        for folder in reversed([out, *out.parents]):
            if not folder.exists():
                folder.mkdir(exist_ok=True)
                stack.callback(_remove_if_empty, folder)
        scratch = Path(mkdtemp(PARTIAL_SUFFIX, ".", out))
        stack.callback(_clear, scratch, last_name)
        stack.enter_context(FileLock(scratch / LOCK))
        (scratch / _INCOMPLETE).mkdir()
        yield scratch / _INCOMPLETE
        _refuse_content(out)
        (scratch / _INCOMPLETE).rename(scratch / _COMPLETE)
        _move_out(scratch, last_name)


def _refuse_content(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(not path.name.startswith(".") for path in out.iterdir())):
        raise Endo4dError(out, "already exists, and is not an empty folder", "give --out a new folder")


def _move_out(scratch: Path, last_name: str) -> None:
    """Move complete content from the scratch folder into its parent, with the file `last_name` last."""
    for path in sorted(scratch.glob(f"{_COMPLETE}/*"), key=lambda path: path.name == last_name):
        if not (scratch.parent / path.name).exists():
            path.rename(scratch.parent / path.name)


def _clear(scratch: Path, last_name: str) -> None:
    """Delete a scratch folder. If its content was complete and only the move was interrupted, finish the move first."""
    _move_out(scratch, last_name)
    shutil.rmtree(scratch)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def _unwind_on_termination() -> Iterator[None]:
    """Let the clean-up run before SIGTERM or SIGHUP ends the process. A program's own handlers are left in place."""
    is_main, received = current_thread() is main_thread(), list[int]()
    numbers = [number for number in _TERMINATION_SIGNALS if is_main and signal.getsignal(number) == signal.SIG_DFL]

    def unwind(number: int, frame: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise SystemExit(128 + number)

    for number in numbers:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
