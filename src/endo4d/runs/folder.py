"""Taking hold of the folder that a fit writes to."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from endo4d.errors import Endo4dError
from endo4d.files import MANIFEST, partial_path
from endo4d.runs.companions import own_companions
from endo4d.runs.masks import MASKS
from endo4d.runs.record import ANCHORING, BY_FIT, RECORD, REPORT, WINDOWS

LOCK = ".lock"
_LEFTOVERS = LOCK, MANIFEST, partial_path(Path(RECORD)).name


def check_flags(*, resume: bool, overwrite: bool) -> None:
    """Refuse the two together."""
    if resume and overwrite:
        raise Endo4dError("--resume", "contradicts --overwrite", "to go on with a stopped fit, drop --overwrite")


def holds_run(folder: Path) -> bool:
    """Whole or not. Another tool's run.json does not count."""
    return (folder / RECORD).is_file() and b'"source_sha256"' in (folder / RECORD).read_bytes()


def check_free(folder: Path, *, resume: bool, overwrite: bool, resumable: bool = True) -> None:
    """Refuse a folder in which a fit would lose something."""
    check_flags(resume=resume, overwrite=overwrite)
    if folder.exists() and not folder.is_dir():
        raise Endo4dError(folder, "is a file", "give --out a new folder")
    if holds_run(folder):
        if not (resume or overwrite):
            remedy = f"choose another --out, {'go on with --resume, ' * resumable}or replace it with --overwrite"
            raise Endo4dError(folder, "already holds a run", remedy)
    elif folder.exists() and any(path.name not in _LEFTOVERS for path in folder.iterdir()):
        raise Endo4dError(folder, "is not empty, and is not a run", "give --out a new or empty folder")


def clear(folder: Path) -> None:
    """Remove what an earlier run here wrote, but for its run.json. Other files stay."""
    windows = [path for path in folder.glob(f"{WINDOWS}/{'[0-9]' * 6}") if path.is_dir()]
    written = [name for name in (*BY_FIT, MASKS, ANCHORING) if name != REPORT]
    for path in own_companions(folder):
        path.unlink(missing_ok=True)
    for each in folder, *windows:
        for name in written if each == folder else (*written, LOCK, RECORD):
            (each / name).unlink(missing_ok=True)
            partial_path(each / name).unlink(missing_ok=True)
    for each in [*windows, folder / WINDOWS] if windows else ():
        with suppress(OSError):  # it holds something else
            each.rmdir()


@contextmanager
def locked(folder: Path, patience: float = 0) -> Iterator[None]:
    """The system drops the lock when its process dies, however that happens."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / LOCK).acquire(timeout=patience)
    except Timeout:
        raise Endo4dError(
            folder, "is being written by another fit", "wait for that one, or choose another --out"
        ) from None
    with held:
        yield
