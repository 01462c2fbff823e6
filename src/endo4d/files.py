"""Write files atomically, and keep a manifest of them so that only endo4d's own files are ever replaced."""

import hashlib
import json
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Self

from endo4d.errors import Endo4dError

PARTIAL_SUFFIX = ".partial"
MANIFEST_NAME = ".endo4d-written"


class Manifest:
    """The hidden list of what endo4d has written in an output folder, with the SHA-256 of each file.

    Names are relative, so the list holds for a moved or copied folder. Lines are only ever appended, so commands can
    share a folder, and a kill spoils one line at most.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._digests = folder, dict[str, set[str]]()
        with suppress(OSError):  # without a list, no file counts as ours
            for line in (folder / MANIFEST_NAME).read_text("ascii", "replace").splitlines():
                digest, _, name = line.partition(" ")
                self._digests.setdefault(name, set()).add(digest)

    def lists(self, path: Path) -> bool:
        """Return whether endo4d has ever written a file of this name."""
        return self._name(path) in self._digests

    def vouches_for(self, path: Path) -> bool:
        """Return whether the file is there, exactly as endo4d wrote it."""
        is_plain = path.is_file() and not path.is_symlink()
        return is_plain and self.lists(path) and hash_file(path) in self._digests[self._name(path)]

    def add(self, path: Path, content: Path | None = None) -> None:
        """Record the file's hash. `content` is the file that holds its bytes, if they are not yet at `path`."""
        name, digest = self._name(path), hash_file(content or path)
        if digest not in (known := self._digests.setdefault(name, set())):
            # In a shared folder the list may be another user's. The file is then written, but never replaced.
            with suppress(PermissionError), (self._folder / MANIFEST_NAME).open("a", encoding="ascii") as file:
                file.write(f"\n{digest} {name}")
            known.add(digest)

    def _name(self, path: Path) -> str:
        return json.dumps(path.relative_to(self._folder).as_posix())


class Claim:
    """Permission to write certain files in an output folder. `export/guard.py` makes one before any work is done.

    Inside its `with` block, `write_atomically` writes only those files, makes their folders and lists them in the
    manifest.
    """

    def __init__(
        self, folder: Path, paths: Iterable[Path], *, overwrite: bool | None, known: Collection[Path] = ()
    ) -> None:
        """Claim `paths`, or raise `Endo4dError` if writing one would destroy a file that must be kept.

        `overwrite` is None for a command that never replaces a file, and so needs no manifest. The `known` files count
        as endo4d's own without being listed.
        """
        self._paths, self._overwrite, self._known = dict.fromkeys(paths), overwrite, known
        self._manifest = Manifest(folder)
        for path in self._paths:
            self.check(path)

    def __enter__(self) -> Self:
        self._token = _claim.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        _claim.reset(self._token)

    def check(self, path: Path) -> None:
        """Raise if `path` was not claimed, or if a file is there that may not be replaced."""
        if path not in self._paths:
            raise RuntimeError(f"{path} is being written, but was not claimed")
        if not os.path.lexists(path):
            return
        if self._overwrite is None:
            raise Endo4dError(path, "already exists", "choose another --out")
        if not (path in self._known or self._manifest.vouches_for(path)):
            why = "was changed after endo4d wrote it" if self._manifest.lists(path) else "is not listed as endo4d's own"
            remedy = "choose another --out, or move or delete the file yourself"
            raise Endo4dError(path, f"already exists and {why}, so even --overwrite keeps it", remedy)
        if not self._overwrite:
            raise Endo4dError(path, "already exists", "choose another --out, or replace it with --overwrite")

    def admit(self, path: Path, content: Path) -> None:
        """Check `path` again, since it may have appeared or changed meanwhile, and list `content` under its name."""
        self.check(path)
        if self._overwrite is not None:
            self._manifest.add(path, content)


_claim: ContextVar[Claim | None] = ContextVar("claim", default=None)


def to_partial_path(path: Path) -> Path:
    """Return where a file is written until it is whole. The name is hidden, so no reader takes it for a frame."""
    return path.with_name(f".{path.name}{PARTIAL_SUFFIX}")


@contextmanager
def write_atomically(path: Path, *, sync: bool = True) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` once it is whole and, with `sync`, on disk."""
    partial = to_partial_path(path)
    if claim := _claim.get():
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        partial.unlink(missing_ok=True)  # a link left here would be written through
        yield partial
        if sync:
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
        if claim:
            claim.admit(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str | Iterable[str], *, sync: bool = True) -> None:
    """Write a text, or its pieces, atomically as UTF-8. A file name's undecodable bytes become question marks."""
    with (
        write_atomically(path, sync=sync) as partial,
        partial.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        file.writelines([text] if isinstance(text, str) else text)


def write_json(path: Path, content: object, *, indent: int | None = 1, sync: bool = True) -> None:
    """Write a JSON file atomically."""
    write_text(path, json.dumps(content, indent=indent) + "\n", sync=sync)


def hash_file(path: Path) -> str:
    """Return the SHA-256 of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
