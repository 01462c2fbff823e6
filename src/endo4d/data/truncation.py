"""Detects a truncated video, whose container states more bytes than the file has, for `video_packets.py`.

FFmpeg reads such a file to its end, and only logs the problem.
"""

import os
from typing import BinaryIO
from uuid import UUID

_ASF_PROPERTIES = UUID("8CABDCA1-A947-11CF-8EE4-00C00C205365").bytes_le
_TS_SYNC = b"\x47"
_MAX_ELEMENTS = 200_000  # a file of very many small elements is not walked to its end


def is_truncated(file: BinaryIO, container: str) -> bool:
    """Return whether the file is truncated; False if its format cannot show that. `container` is FFmpeg's name."""
    check = _CHECKS.get(container.partition(",")[0])
    return bool(check and check(file, file.seek(0, os.SEEK_END)))


def _read_at(file: BinaryIO, offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count)


def _is_matroska_truncated(file: BinaryIO, size: int) -> bool:
    """Walk the EBML elements, each of which starts with an ID and a length of variable width."""
    offset = 0
    for _ in range(_MAX_ELEMENTS):
        head = _read_at(file, offset, 12).ljust(12, b"\0")
        if (
            offset >= size
            or (id_bytes := 9 - head[0].bit_length()) > 4
            or (length_bytes := 9 - head[id_bytes].bit_length()) > 8
        ):
            break
        unknown = (1 << 7 * length_bytes) - 1
        length = int.from_bytes(head[id_bytes : id_bytes + length_bytes]) & unknown
        # A recorder that streams leaves the outer lengths unknown; the elements inside still have theirs.
        offset += id_bytes + length_bytes + (0 if length == unknown else length)
        if head.startswith(b"\x18\x53\x80\x67") and length != unknown:  # the segment, which holds everything
            break
    return offset > size


def _is_mp4_truncated(file: BinaryIO, size: int) -> bool:
    """Walk the top-level boxes. The file is truncated if it ends after a fragment's header, or inside media data."""
    offset, kind = 0, b""
    for _ in range(_MAX_ELEMENTS):
        if offset + 8 > size:
            break
        head = _read_at(file, offset, 16)
        length = int.from_bytes(head[8:] if head[:4] == b"\0\0\0\1" else head[:4])
        if length < 8 or not head[4:8].isalnum():
            return False
        offset, kind = offset + length, head[4:8]
    return kind == b"moof" or (kind == b"mdat" and offset > size)


def _is_avi_truncated(file: BinaryIO, size: int) -> bool:
    offset = 0
    while (head := _read_at(file, offset, 8)).startswith(b"RIFF"):
        if (length := int.from_bytes(head[4:], "little")) == 2**32 - 1:  # written to a pipe
            return False
        offset += 8 + length
    return offset > size


def _is_asf_truncated(file: BinaryIO, size: int) -> bool:
    _, found, properties = _read_at(file, 0, 1 << 16).partition(_ASF_PROPERTIES)
    is_broadcast = len(properties) < 76 or properties[72] & 1  # its size is then not valid
    return bool(found) and not is_broadcast and int.from_bytes(properties[24:32], "little") > size


def _is_mxf_truncated(file: BinaryIO, size: int) -> bool:
    """Walk the key-length-value packets, whose lengths are BER-encoded."""
    offset = 0
    for _ in range(_MAX_ELEMENTS):
        if not (head := _read_at(file, offset, 25).ljust(25, b"\0")).startswith(b"\x06\x0e\x2b\x34"):
            break
        length_bytes = head[16] & 0x7F if head[16] & 0x80 else 0
        offset += 17 + length_bytes + (int.from_bytes(head[17 : 17 + length_bytes]) if length_bytes else head[16])
    return offset > size


def _is_mpegts_truncated(file: BinaryIO, size: int) -> bool:
    """MPEG-TS states no length, but its packets are of equal size, so look for a partial one at the end."""
    for length, sync in (188, 0), (192, 4), (204, 0):
        if all(_read_at(file, sync + length * packet, 1) == _TS_SYNC for packet in range(4)):
            return _read_at(file, size - size % length + sync, 1) == _TS_SYNC
    return False


_CHECKS = {
    "matroska": _is_matroska_truncated,
    "mov": _is_mp4_truncated,
    "avi": _is_avi_truncated,
    "asf": _is_asf_truncated,
    "mxf": _is_mxf_truncated,
    "mpegts": _is_mpegts_truncated,
}
