"""Which frames a video file holds and when each is shown, as far as possible from its packets alone."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import av
import numpy as np
from jaxtyping import Int

from endo4d.data.truncation import is_cut_short
from endo4d.data.video_container import VideoFile, open_file
from endo4d.data.video_damage import decode_pictures
from endo4d.errors import Endo4dError

_EXACT_STAMPS = "mov", "matroska"  # containers that store when each frame is shown, so that seeking is exact
_TRUE_STAMPS = *_EXACT_STAMPS, "mpegts"  # elsewhere, FFmpeg may have guessed them
_FLAGGED_AT_A_CUT = 2  # a corrupt packet among so many last ones is where the file was cut, not damage within it
_FIELD_PROBES = 4  # frames

Stamps = Int[np.ndarray, " frame"]
"""Rising, in the stream's time base."""


@dataclass(frozen=True, eq=False)
class FrameIndex:
    count: int
    stamps: Stamps | None
    keys: Int[np.ndarray, " key"] | None
    """The stamps of the key frames; None if seeking is not exact."""
    rate: float | None
    """The frames a second that the file states."""
    corrupt_packets: int = 0
    """How many lie within the file. One more is where it was cut."""
    packets: int | None = None
    """How many are whole, where FFmpeg would hand on one that is not."""

    def whole_packets(self, container: av.container.InputContainer, stream: av.VideoStream) -> Iterator[av.Packet]:
        """Read on, up to the file's end or the place where it was cut."""
        corrupt = 0
        for packet in islice(container.demux(stream), self.packets):
            if (corrupt := corrupt + packet.is_corrupt) > self.corrupt_packets:
                return
            yield packet


def index_frames(
    file: VideoFile, container: av.container.InputContainer, stream: av.VideoStream, warnings: list[str]
) -> FrameIndex:
    """Read through the packets of `container`, which is `file` newly opened."""
    kind, exact = container.format.name, container.format.name.startswith(_EXACT_STAMPS)
    packets, broken = _list_packets(container, stream)
    with file.embedded() if file.embedded else file.path.open("rb") as content:
        is_cut = is_cut_short(content, kind)
    truncated = broken or is_cut or (exact and len(packets) < stream.frames)
    # These containers hand on their last frame however little of it is there.
    if ends_in_a_part := is_cut and not broken and kind in ("mpegts", "asf"):
        del packets[-1:]
    shown = [packet for packet in packets if packet.is_shown]
    keys = sorted(packet.pts for packet in packets if packet.is_key and packet.pts is not None)
    rate = stream.average_rate or stream.guessed_rate
    index = FrameIndex(
        count=len(shown),
        stamps=_distinct_stamps([packet.pts for packet in shown]),
        keys=np.array(keys, np.int64) if exact else None,
        rate=float(rate) if rate else None,
        corrupt_packets=sum(packet.is_corrupt for packet in packets),
        packets=len(packets) if ends_in_a_part else None,
    )
    if shown and stream.codec_context.name == "h264":
        index = _join_fields(file, index)
    if (stamps := index.stamps) is not None and len(stamps) and kind.startswith(_TRUE_STAMPS):
        if keys and stamps[0] < keys[0]:
            stamps = _from_first_picture(file, index, stamps, warnings)
        if truncated and (last_decoded := shown[-1].dts) is not None:
            stamps = stamps[stamps <= last_decoded]  # between later ones, frames may be missing
        index = replace(index, count=len(stamps), stamps=stamps)
    if not index.count:
        raise Endo4dError(file.path, "is truncated before its first frame", "copy or export it again")
    if truncated:
        warnings.append(f"{file.path}: it is truncated; its first {index.count} frames are used")
    return index


@dataclass(frozen=True, slots=True)
class _Packet:
    pts: int | None
    dts: int | None
    is_key: bool
    is_shown: bool
    is_corrupt: bool


def _list_packets(container: av.container.InputContainer, stream: av.VideoStream) -> tuple[list[_Packet], bool]:
    """Return the packets that hold data, and whether the file breaks off after them."""
    packets, broken = [], False
    try:
        for each in container.demux(stream):
            if each.size:
                packets.append(_Packet(each.pts, each.dts, each.is_keyframe, not each.is_discard, each.is_corrupt))
    except av.FFmpegError:
        broken = True
    last = range(len(packets))[-_FLAGGED_AT_A_CUT:]
    cut = next((place for place in last if packets[place].is_corrupt), None)
    return packets[:cut], broken or cut is not None


def _distinct_stamps(times: list[int | None]) -> Stamps | None:
    return np.sort(np.array(times, np.int64)) if None not in times and len(set(times)) == len(times) else None


def _decode_frames(file: VideoFile, index: FrameIndex) -> Iterator[av.VideoFrame]:
    with open_file(file) as (container, stream):
        yield from (frame for frame, _ in decode_pictures(stream, index.whole_packets(container, stream)))


def _join_fields(file: VideoFile, index: FrameIndex) -> FrameIndex:
    """Interlaced H.264 may store each field in a packet of its own, which only decoding shows."""
    if not any(frame.interlaced_frame for frame in islice(_decode_frames(file, index), 1)):
        return index
    if (stamps := index.stamps) is not None and len(stamps) > 1 and np.ptp(steps := np.diff(stamps)) < steps.min() / 2:
        # Evenly spaced packets are all frames or all fields, so the first few decide for the whole file.
        first = [frame.pts for frame in islice(_decode_frames(file, index), _FIELD_PROBES)]
        start = int(stamps.searchsorted(first[0] or 0))
        if stamps[start:][: len(first)].tolist() == first:
            return index
        if (frames := stamps[start:-1:2])[: len(first)].tolist() == first:
            return replace(index, count=len(frames), stamps=frames)
    times = [frame.pts for frame in _decode_frames(file, index)]
    return replace(index, count=len(times), stamps=_distinct_stamps(times))


def _from_first_picture(file: VideoFile, index: FrameIndex, stamps: Stamps, warnings: list[str]) -> Stamps:
    """A video that was cut from a longer one may begin with frames that refer to what was cut off."""
    first = next(_decode_frames(file, index), None)
    if lost := int(stamps.searchsorted(first.pts)) if first and first.pts is not None else 0:
        warnings.append(f"{file.path}: {lost} frames before its first key frame cannot be decoded, and are not counted")
    return stamps[lost:]
