"""Check, lock and clear the folder that a run is written to."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from endo4d.errors import Endo4dError
from endo4d.files import MANIFEST_NAME, to_partial_path
from endo4d.runs.companions import list_own_companions
from endo4d.runs.masks import MASKS
from endo4d.runs.record import ANCHORING, FIT_OUTPUTS, RECORD, REPORT, WINDOWS

LOCK = ".lock"
_LEFTOVERS = LOCK, MANIFEST_NAME, to_partial_path(Path(RECORD)).name
"""A folder that holds nothing but these files counts as empty."""


def check_flags(*, resume: bool, overwrite: bool) -> None:
    """Refuse `--resume` together with `--overwrite`."""
    if resume and overwrite:
        raise Endo4dError("--resume", "contradicts --overwrite", "to go on with a stopped fit, drop --overwrite")


def holds_run(folder: Path) -> bool:
    """Return whether the folder holds a run, finished or not. Another program's run.json does not count."""
    return (folder / RECORD).is_file() and b'"source_sha256"' in (folder / RECORD).read_bytes()


def check_free(folder: Path, *, resume: bool, overwrite: bool, resumable: bool = True) -> None:
    """Refuse a folder in which a fit would overwrite or mix with something that the flags do not allow."""
    check_flags(resume=resume, overwrite=overwrite)
    if folder.exists() and not folder.is_dir():
        raise Endo4dError(folder, "is a file", "give --out a new folder")
    if holds_run(folder):
        if not (resume or overwrite):
            remedy = f"choose another --out, {'go on with --resume, ' * resumable}or replace it with --overwrite"
            raise Endo4dError(folder, "already holds a run", remedy)
    elif folder.exists() and any(path.name not in _LEFTOVERS for path in folder.iterdir()):
        raise Endo4dError(folder, "is not empty, and is not a run", "give --out a new or empty folder")


def clear_run(folder: Path) -> None:
    """Delete what an earlier run in this folder wrote, except its run.json. Other files stay."""
    windows = [path for path in folder.glob(f"{WINDOWS}/{'[0-9]' * 6}") if path.is_dir()]
    written = [name for name in (*FIT_OUTPUTS, MASKS, ANCHORING) if name != REPORT]
    for path in list_own_companions(folder):
        path.unlink(missing_ok=True)
    for each in folder, *windows:
        for name in written if each == folder else (*written, LOCK, RECORD):
            (each / name).unlink(missing_ok=True)
            to_partial_path(each / name).unlink(missing_ok=True)
    for each in [*windows, folder / WINDOWS] if windows else ():
        with suppress(OSError):  # it holds something else
            each.rmdir()


@contextmanager
def lock_folder(folder: Path, timeout_s: float = 0) -> Iterator[None]:
    """Create the folder and lock it against other writers, waiting up to `timeout_s`.

    The system releases the lock when the process dies, however that happens.
    """
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / LOCK).acquire(timeout=timeout_s)
    except Timeout:
        raise Endo4dError(
            folder, "is being written by another fit", "wait for that one, or choose another --out"
        ) from None
    with held:
        yield
