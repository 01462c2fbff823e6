"""Replace a run atomically: however that ends, its folder opens as the whole old run or the whole new one.

The new run is written in a folder inside the old one. Once it is complete, that folder is renamed, and from then on
whoever opens the run finishes the exchange, which only deletes and renames. An unsealed live recording (one that was
killed or failed) may be the only copy of its footage, so it is moved to a folder inside the run, and never deleted.
"""

import shutil
from pathlib import Path

from endo4d.errors import Endo4dError
from endo4d.files import PARTIAL_SUFFIX
from endo4d.runs.companions import LIVE_FILES, is_unsealed_live, name_kept_folder
from endo4d.runs.folder import LOCK, check_free, clear_run, holds_run, lock_folder
from endo4d.runs.options import RUNS
from endo4d.runs.record import MODEL, RECORD, SKIPPED, WINDOWS, Record, window_folder

REPLACEMENT = "replacement" + PARTIAL_SUFFIX
_COMPLETE, _MOVING = ".replacement.whole", ".replacement.moving"
"""The names of the complete replacement's folder, before and after the old run's files are deleted."""


def choose_destination(folder: Path, *, resume: bool, overwrite: bool, resumable: bool = True) -> Path:
    """Return where to write the run that is to end up in `folder`. Call `commit_replacement` once it is complete."""
    finish_replacement(folder)
    check_free(folder, resume=resume, overwrite=overwrite, resumable=resumable)
    if overwrite and holds_run(folder):
        with lock_folder(folder):  # refuses while the old run is still being written
            if is_unsealed_live(folder / REPLACEMENT):
                with lock_folder(folder / REPLACEMENT):
                    pass  # refuses while it is still being recorded
                (folder / REPLACEMENT).rename(name_kept_folder(folder, folder / REPLACEMENT))
            return folder / REPLACEMENT
    return find_newest_run(folder) if resume else folder


def find_newest_run(folder: Path) -> Path:
    """Return the folder of the run's replacement, if one has been begun, or else the run's own."""
    return folder / REPLACEMENT if holds_run(folder / REPLACEMENT) else folder


def list_replacement_warnings(folder: Path) -> list[str]:
    """Return a warning if the run has an unfinished replacement, and otherwise an empty list."""
    if (new := find_newest_run(folder)) == folder:
        return []
    return [f"{folder} is still the earlier run: the one that is to replace it is unfinished, and in {new}"]


def commit_replacement(folder: Path, written: Path) -> None:
    """Put the run in `written`, which `choose_destination` returned, in the place of the old one."""
    if written == folder:
        return
    with lock_folder(folder):
        with lock_folder(written):
            if not _is_complete(written):
                raise Endo4dError(
                    written, "has no whole model, so the earlier run is kept", "check the source, or delete this folder"
                )
        written.rename(folder / _COMPLETE)
        _exchange(folder)


def finish_replacement(folder: Path) -> None:
    """Finish an exchange that was interrupted, or wait for one that another process is making."""
    if (folder / _COMPLETE).is_dir() or (folder / _MOVING).is_dir():
        with lock_folder(folder, RUNS.replacement_timeout_s):
            _exchange(folder)


def _is_complete(folder: Path) -> bool:
    parts = [window_folder(folder, index) for index in range(len(Record.read(folder).windows))] or [folder]
    fitted = [part for part in parts if not (part / SKIPPED).exists()]
    return bool(fitted) and all((part / MODEL).exists() for part in fitted)


def _exchange(folder: Path) -> None:
    """Delete the old run's files and move the new ones up. It is safe to repeat after an interruption."""
    if (folder / _COMPLETE).is_dir():
        if is_unsealed_live(folder):
            _move_live_aside(folder)
        clear_run(folder)
        (folder / _COMPLETE).rename(folder / _MOVING)
    if (folder / _MOVING).is_dir():
        (folder / _MOVING / LOCK).unlink(missing_ok=True)
        _merge(folder / _MOVING, folder)


def _move_live_aside(folder: Path) -> None:
    """Move an unsealed recording aside. Its run.json names the new folder, and is copied so that this can repeat."""
    (kept := name_kept_folder(folder, folder)).mkdir(exist_ok=True)
    shutil.copy2(folder / RECORD, kept / RECORD)
    for name in WINDOWS, *LIVE_FILES:
        if (folder / name).exists():
            (folder / name).rename(kept / name)


def _merge(new: Path, old: Path) -> None:
    """Move the content of `new` into `old`, run.json last. A subfolder of `old` remains only for the user's files."""
    for path in sorted(new.iterdir(), key=lambda path: path.name == RECORD):
        if path.is_dir() and (old / path.name).is_dir():
            _merge(path, old / path.name)
        else:
            path.replace(old / path.name)
    new.rmdir()
