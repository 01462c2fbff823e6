"""Whether a video's container promises more bytes than it has. FFmpeg reads such a file to its end, and only logs."""

import os
from typing import BinaryIO
from uuid import UUID

_ASF_PROPERTIES = UUID("8CABDCA1-A947-11CF-8EE4-00C00C205365").bytes_le
_TS_SYNC = b"\x47"
_MOST_PARTS = 200_000  # a file of very many small parts is not walked to its end


def is_cut_short(file: BinaryIO, container: str) -> bool:
    """`container` is FFmpeg's name for the format. False where the format does not show it."""
    check = _CHECKS.get(container.partition(",")[0])
    return bool(check and check(file, file.seek(0, os.SEEK_END)))


def _at(file: BinaryIO, offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count)


def _matroska(file: BinaryIO, size: int) -> bool:
    offset = 0
    for _ in range(_MOST_PARTS):
        head = _at(file, offset, 12).ljust(12, b"\0")
        if offset >= size or (name := 9 - head[0].bit_length()) > 4 or (digits := 9 - head[name].bit_length()) > 8:
            break
        unknown = (1 << 7 * digits) - 1
        length = int.from_bytes(head[name : name + digits]) & unknown
        # A recorder that streams leaves the outer lengths open; the parts inside still have theirs.
        offset += name + digits + (0 if length == unknown else length)
        if head.startswith(b"\x18\x53\x80\x67") and length != unknown:  # the segment, which holds everything
            break
    return offset > size


def _mp4(file: BinaryIO, size: int) -> bool:
    offset, kind = 0, b""
    for _ in range(_MOST_PARTS):
        if offset + 8 > size:
            break
        head = _at(file, offset, 16)
        length = int.from_bytes(head[8:] if head[:4] == b"\0\0\0\1" else head[:4])
        if length < 8 or not head[4:8].isalnum():
            return False
        offset, kind = offset + length, head[4:8]
    return kind == b"moof" or (kind == b"mdat" and offset > size)


def _avi(file: BinaryIO, size: int) -> bool:
    offset = 0
    while (head := _at(file, offset, 8)).startswith(b"RIFF"):
        if (length := int.from_bytes(head[4:], "little")) == 2**32 - 1:  # written to a pipe
            return False
        offset += 8 + length
    return offset > size


def _asf(file: BinaryIO, size: int) -> bool:
    _, found, properties = _at(file, 0, 1 << 16).partition(_ASF_PROPERTIES)
    is_broadcast = len(properties) < 76 or properties[72] & 1  # its size is then not valid
    return bool(found) and not is_broadcast and int.from_bytes(properties[24:32], "little") > size


def _mxf(file: BinaryIO, size: int) -> bool:
    offset = 0
    for _ in range(_MOST_PARTS):
        if not (head := _at(file, offset, 25).ljust(25, b"\0")).startswith(b"\x06\x0e\x2b\x34"):
            break
        digits = head[16] & 0x7F if head[16] & 0x80 else 0
        offset += 17 + digits + (int.from_bytes(head[17 : 17 + digits]) if digits else head[16])
    return offset > size


def _transport_stream(file: BinaryIO, size: int) -> bool:
    """It has no length, but is made of equal packets."""
    for length, sync in (188, 0), (192, 4), (204, 0):
        if all(_at(file, sync + length * packet, 1) == _TS_SYNC for packet in range(4)):
            return _at(file, size - size % length + sync, 1) == _TS_SYNC
    return False


_CHECKS = {"matroska": _matroska, "mov": _mp4, "avi": _avi, "asf": _asf, "mxf": _mxf, "mpegts": _transport_stream}
