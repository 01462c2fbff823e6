"""Numbered files in a folder or a tar archive, read in any order. Nothing is unpacked to disk."""

import lzma
import re
import tarfile
import weakref
import zlib
from collections.abc import Iterator
from pathlib import Path
from threading import Lock

from endo4d.data.decode import MAX_FRAME_PIXELS
from endo4d.data.numbering import visible_files
from endo4d.errors import Endo4dError

_MOST_BYTES = 24 * MAX_FRAME_PIXELS  # two eyes of X, Y, Z in float32
_GZIP = b"\x1f\x8b"
_SPACING = 8 * 2**20  # bytes between the places that decompression can start from; each takes 32 kB of memory


class NumberedFiles:
    """An archive is looked through once, and only as far as the files that are asked for."""

    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, Lock()
        self._loose = {_number(each.name): each for each in visible_files(path)}
        self._archive: tarfile.TarFile | None = None
        self._members: dict[int | None, tarfile.TarInfo] = {}

    def read(self, *numbers: int) -> Iterator[tuple[str, bytes]]:
        """The name and content of each frame's file."""
        for number in numbers:
            if file := self._loose.get(number):
                yield str(file), file.read_bytes()
            elif member := None if self.path.is_dir() else self._member(number):
                yield member
            else:
                raise Endo4dError(self.path, f"has no file for frame {number}", "add it, or leave it out with --frames")

    def _member(self, number: int) -> tuple[str, bytes] | None:
        try:
            with self._lock:
                archive = self._archive = self._archive or self._opened()
                while number not in self._members:
                    if (each := archive.next()) is None:
                        return None
                    if each.isfile() and not Path(each.name).name.startswith("."):
                        self._members.setdefault(_number(each.name), each)
                member = self._members[number]
                if member.size > _MOST_BYTES or not (content := archive.extractfile(member)):
                    raise tarfile.TarError(f"{member.name} is too large")
                return f"{self.path}/{member.name}", content.read()
        except (PermissionError, FileNotFoundError):
            raise
        except (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            raise Endo4dError(self.path, f"is truncated or unreadable ({error})", "copy it again") from error

    def _opened(self) -> tarfile.TarFile:
        with self.path.open("rb") as file:
            is_gzip = file.read(2) == _GZIP
        if is_gzip:
            from indexed_gzip import IndexedGzipFile  # Python's own gzip starts again for each step back

            stream = IndexedGzipFile(str(self.path), spacing=_SPACING, buffer_size=2**20)
            weakref.finalize(self, stream.close)
            return tarfile.open(fileobj=stream, mode="r:")
        archive = tarfile.open(self.path)  # noqa: SIM115 (it lives as long as this does)
        weakref.finalize(self, archive.close)
        return archive


def _number(name: str) -> int | None:
    digits = re.findall(r"\d{1,18}", Path(name).stem)
    return int(digits[-1]) if digits else None
