"""Filling a new folder all at once, and leaving nothing behind if that is stopped."""

import shutil
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp
from threading import current_thread, main_thread

from filelock import FileLock, Timeout

from endo4d.errors import Endo4dError
from endo4d.files import PARTIAL
from endo4d.runs.folder import LOCK

_SCRATCH = f".{'[a-z0-9_]' * 8}{PARTIAL}"  # as `mkdtemp` names them
_GROWING, _WHOLE = "growing", "whole"
_POLITE_KILLS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def check_empty(out: Path, last: str) -> None:
    """Refuse a folder that holds anything, after clearing away what a killed `filling` has left."""
    for scratch in out.glob(_SCRATCH) if out.is_dir() else ():
        if scratch.is_dir() and {path.name for path in scratch.iterdir()} <= {LOCK, _GROWING, _WHOLE}:
            try:
                with FileLock(scratch / LOCK, timeout=0):
                    pass  # the system has dropped it, so its process is dead
            except Timeout:
                remedy = "wait for that one, or choose another --out"
                raise Endo4dError(out, "is being written by another `prepare`", remedy) from None
            _clear(scratch, last)
    _refuse_content(out)


@contextmanager
def filling(out: Path, last: str) -> Iterator[Path]:
    """A hidden folder, whose content moves into `out` if the block ends well. The file named `last` does so last."""
    with ExitStack() as stack:
        stack.enter_context(_unwinding_when_killed())
        for folder in reversed([out, *out.parents]):
            if not folder.exists():
                folder.mkdir(exist_ok=True)
                stack.callback(_remove_if_empty, folder)
        scratch = Path(mkdtemp(PARTIAL, ".", out))
        stack.callback(_clear, scratch, last)
        stack.enter_context(FileLock(scratch / LOCK))
        (scratch / _GROWING).mkdir()
        yield scratch / _GROWING
        _refuse_content(out)
        (scratch / _GROWING).rename(scratch / _WHOLE)
        _move_out(scratch, last)


def _refuse_content(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(not path.name.startswith(".") for path in out.iterdir())):
        raise Endo4dError(out, "already exists, and is not an empty folder", "give --out a new folder")


def _move_out(scratch: Path, last: str) -> None:
    for path in sorted(scratch.glob(f"{_WHOLE}/*"), key=lambda path: path.name == last):
        if not (scratch.parent / path.name).exists():
            path.rename(scratch.parent / path.name)


def _clear(scratch: Path, last: str) -> None:
    """What was whole, and stopped while it was moved, is moved to the end."""
    _move_out(scratch, last)
    shutil.rmtree(scratch)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def _unwinding_when_killed() -> Iterator[None]:
    """A polite kill ends the process as ever, but after the clean-up. A program's own handlers stay."""
    is_main, received = current_thread() is main_thread(), list[int]()
    numbers = [number for number in _POLITE_KILLS if is_main and signal.getsignal(number) == signal.SIG_DFL]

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
