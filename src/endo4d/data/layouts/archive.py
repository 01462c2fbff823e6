"""Read SCARED's numbered files from a folder or a tar archive, in any order, without unpacking anything to disk."""

import lzma
import re
import tarfile
import weakref
import zlib
from collections.abc import Iterator
from pathlib import Path
from threading import Lock

from endo4d.data.decode import MAX_FRAME_PIXELS
from endo4d.data.layouts.options import LAYOUT_READING
from endo4d.data.numbering import list_visible_files
from endo4d.errors import Endo4dError

_MAX_MEMBER_BYTES = 24 * MAX_FRAME_PIXELS  # two eyes of X, Y, Z in float32
_GZIP_MAGIC = b"\x1f\x8b"


class NumberedFiles:
    """The files of a folder or an archive, by the last number in their names.

    An archive is scanned once, and only as far as the requested files.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, Lock()
        self._folder_files = {_parse_frame_number(each.name): each for each in list_visible_files(path)}
        self._archive: tarfile.TarFile | None = None
        self._members: dict[int | None, tarfile.TarInfo] = {}

    def read(self, *numbers: int) -> Iterator[tuple[str, bytes]]:
        """Yield the name and the content of each frame's file."""
        for number in numbers:
            if file := self._folder_files.get(number):
                yield str(file), file.read_bytes()
            elif member := None if self.path.is_dir() else self._read_member(number):
                yield member
            else:
                raise Endo4dError(self.path, f"has no file for frame {number}", "add it, or leave it out with --frames")

    def _read_member(self, number: int) -> tuple[str, bytes] | None:
        """Return the name and the content of a file in the archive, or None if it has none with this number."""
        try:
            with self._lock:
                archive = self._archive = self._archive or self._open_archive()
                while number not in self._members:
                    if (each := archive.next()) is None:
                        return None
                    if each.isfile() and not Path(each.name).name.startswith("."):
                        self._members.setdefault(_parse_frame_number(each.name), each)
                member = self._members[number]
                if member.size > _MAX_MEMBER_BYTES or not (content := archive.extractfile(member)):
                    raise tarfile.TarError(f"{member.name} is too large")
                return f"{self.path}/{member.name}", content.read()
        except (PermissionError, FileNotFoundError):
            raise
        except (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            raise Endo4dError(self.path, f"is truncated or unreadable ({error})", "copy it again") from error

    def _open_archive(self) -> tarfile.TarFile:
        with self.path.open("rb") as file:
            is_gzip = file.read(2) == _GZIP_MAGIC
        if is_gzip:
            from indexed_gzip import IndexedGzipFile  # Python's gzip rewinds to the start on every backward seek

            stream = IndexedGzipFile(str(self.path), spacing=LAYOUT_READING.gzip_seek_spacing_bytes, buffer_size=2**20)
            weakref.finalize(self, stream.close)
            return tarfile.open(fileobj=stream, mode="r:")
        archive = tarfile.open(self.path)  # noqa: SIM115 (closed when this object is collected)
        weakref.finalize(self, archive.close)
        return archive


def _parse_frame_number(name: str) -> int | None:
    digits = re.findall(r"\d{1,18}", Path(name).stem)
    return int(digits[-1]) if digits else None
