"""Replacing a run so that, however that ends, its folder opens as the whole old run or the whole new one.

The new run is written in a folder inside the old. Once whole, that is renamed, and from then on whoever opens the
run finishes the exchange, which only deletes and renames. A live recording that did not end well is never deleted:
it is moved to a folder of its own inside the run.
"""

import shutil
from pathlib import Path

from endo4d.errors import Endo4dError
from endo4d.files import PARTIAL
from endo4d.runs.companions import LIVE_FILES, is_unsealed_live, kept_folder
from endo4d.runs.folder import LOCK, check_free, clear, holds_run, locked
from endo4d.runs.record import MODEL, RECORD, SKIPPED, WINDOWS, Record, window_folder

REPLACEMENT = "replacement" + PARTIAL
_WHOLE, _MOVING = ".replacement.whole", ".replacement.moving"  # before and after the old run's files are deleted
_PATIENCE = 60  # seconds that a reader waits for an exchange


def destination(folder: Path, *, resume: bool, overwrite: bool, resumable: bool = True) -> Path:
    """Where to write the run that is to end up in `folder`. Call `take_over` when it is whole."""
    settle(folder)
    check_free(folder, resume=resume, overwrite=overwrite, resumable=resumable)
    if overwrite and holds_run(folder):
        with locked(folder):  # refuses while the old run is still being written
            if is_unsealed_live(folder / REPLACEMENT):
                with locked(folder / REPLACEMENT):
                    pass  # refuses while it is still being recorded
                (folder / REPLACEMENT).rename(kept_folder(folder, folder / REPLACEMENT))
            return folder / REPLACEMENT
    return newest(folder) if resume else folder


def newest(folder: Path) -> Path:
    """The run's replacement, if one has been begun, or else the run."""
    return folder / REPLACEMENT if holds_run(folder / REPLACEMENT) else folder


def unreplaced(folder: Path) -> list[str]:
    """A warning, if a replacement has been begun."""
    if (new := newest(folder)) == folder:
        return []
    return [f"{folder} is still the earlier run: the one that is to replace it is unfinished, and in {new}"]


def take_over(folder: Path, written: Path) -> None:
    """Put the run at `written`, which `destination` gave, in the place of the old one."""
    if written == folder:
        return
    with locked(folder):
        with locked(written):
            if not _is_whole(written):
                raise Endo4dError(
                    written, "has no whole model, so the earlier run is kept", "check the source, or delete this folder"
                )
        written.rename(folder / _WHOLE)
        _exchange(folder)


def settle(folder: Path) -> None:
    """Finish an exchange that was cut short, or wait for one that goes on."""
    if (folder / _WHOLE).is_dir() or (folder / _MOVING).is_dir():
        with locked(folder, _PATIENCE):
            _exchange(folder)


def _is_whole(folder: Path) -> bool:
    parts = [window_folder(folder, index) for index in range(len(Record.read(folder).windows))] or [folder]
    fitted = [part for part in parts if not (part / SKIPPED).exists()]
    return bool(fitted) and all((part / MODEL).exists() for part in fitted)


def _exchange(folder: Path) -> None:
    if (folder / _WHOLE).is_dir():
        if is_unsealed_live(folder):
            _keep_live(folder)
        clear(folder)
        (folder / _WHOLE).rename(folder / _MOVING)
    if (folder / _MOVING).is_dir():
        (folder / _MOVING / LOCK).unlink(missing_ok=True)
        _merge(folder / _MOVING, folder)


def _keep_live(folder: Path) -> None:
    """Move the recording aside. Its run.json, which names the new place, is copied, so this can be done again."""
    (kept := kept_folder(folder, folder)).mkdir(exist_ok=True)
    shutil.copy2(folder / RECORD, kept / RECORD)
    for name in WINDOWS, *LIVE_FILES:
        if (folder / name).exists():
            (folder / name).rename(kept / name)


def _merge(new: Path, old: Path) -> None:
    """A folder of the old run is still there only if it holds the user's files."""
    for path in sorted(new.iterdir(), key=lambda path: path.name == RECORD):
        if path.is_dir() and (old / path.name).is_dir():
            _merge(path, old / path.name)
        else:
            path.replace(old / path.name)
    new.rmdir()
