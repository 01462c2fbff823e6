"""Writing files so that nothing is half written and nothing of the user's is lost."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from endo4d.errors import Endo4dError

PARTIAL = ".partial"


@contextmanager
def atomically(path: Path, *, sync: bool = True) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` once it is whole and, with `sync`, on disk."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        yield partial
        if sync:
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def refuse_existing(paths: list[Path]) -> None:
    """Before anything is written, so that a refusal leaves nothing behind."""
    for path in paths:
        if os.path.lexists(path):
            raise Endo4dError(path, "already exists", "choose another --out, or replace it with --overwrite")
