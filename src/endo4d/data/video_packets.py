"""Indexes a video file for `video.py`: which frames it holds and when each is shown, decoding as little as possible."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import av
import numpy as np
from jaxtyping import Int

from endo4d.data.decoding_options import DECODING
from endo4d.data.truncation import is_truncated
from endo4d.data.video_container import VideoFile, open_video_file
from endo4d.data.video_damage import decode_pictures
from endo4d.errors import Endo4dError

_SEEKABLE_CONTAINERS = "mov", "matroska"  # they store when each frame is shown, so seeking is exact
_TIMESTAMPED_CONTAINERS = *_SEEKABLE_CONTAINERS, "mpegts"  # in other containers, FFmpeg may have guessed the timestamps

Stamps = Int[np.ndarray, " frame"]
"""Increasing presentation timestamps, in the stream's time base."""


@dataclass(frozen=True, eq=False)
class FrameIndex:
    """The number and the times of a video's frames, and what is needed to seek among them."""

    count: int
    stamps: Stamps | None
    """Each frame's timestamp; None if any is missing or repeated."""
    keyframe_stamps: Int[np.ndarray, " key"] | None
    """The keyframes' timestamps; None if seeking is not exact."""
    rate: float | None
    """The frames a second that the file states."""
    corrupt_packets: int = 0
    """The number of corrupt packets within the file. A further one marks where the file was truncated."""
    complete_packets: int | None = None
    """The number of complete packets, if FFmpeg would go on to deliver an incomplete one."""

    def read_complete_packets(
        self, container: av.container.InputContainer, stream: av.VideoStream
    ) -> Iterator[av.Packet]:
        """Yield packets from the current position, up to the file's end or the point where it was truncated."""
        corrupt = 0
        for packet in islice(container.demux(stream), self.complete_packets):
            if (corrupt := corrupt + packet.is_corrupt) > self.corrupt_packets:
                return
            yield packet


def index_frames(
    file: VideoFile, container: av.container.InputContainer, stream: av.VideoStream, warnings: list[str]
) -> FrameIndex:
    """Build the index by reading all the packets of `container`, which must be `file` newly opened."""
    kind, is_seekable = container.format.name, container.format.name.startswith(_SEEKABLE_CONTAINERS)
    packets, breaks_off = _list_packets(container, stream)
    with file.embedded() if file.embedded else file.path.open("rb") as content:
        is_cut = is_truncated(content, kind)
    truncated = breaks_off or is_cut or (is_seekable and len(packets) < stream.frames)
    # These containers deliver their last frame however little of it is there.
    if ends_in_partial_frame := is_cut and not breaks_off and kind in ("mpegts", "asf"):
        del packets[-1:]
    shown = [packet for packet in packets if packet.is_shown]
    keyframe_stamps = sorted(packet.pts for packet in packets if packet.is_keyframe and packet.pts is not None)
    rate = stream.average_rate or stream.guessed_rate
    index = FrameIndex(
        count=len(shown),
        stamps=_sort_stamps_if_distinct([packet.pts for packet in shown]),
        keyframe_stamps=np.array(keyframe_stamps, np.int64) if is_seekable else None,
        rate=float(rate) if rate else None,
        corrupt_packets=sum(packet.is_corrupt for packet in packets),
        complete_packets=len(packets) if ends_in_partial_frame else None,
    )
    if shown and stream.codec_context.name == "h264":
        index = _join_fields(file, index)
    if (stamps := index.stamps) is not None and len(stamps) and kind.startswith(_TIMESTAMPED_CONTAINERS):
        if keyframe_stamps and stamps[0] < keyframe_stamps[0]:
            stamps = _drop_undecodable_start(file, index, stamps, warnings)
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
    is_keyframe: bool
    is_shown: bool
    is_corrupt: bool


def _list_packets(container: av.container.InputContainer, stream: av.VideoStream) -> tuple[list[_Packet], bool]:
    """Return the packets that hold data, and whether the file breaks off after them."""
    packets, breaks_off = [], False
    try:
        for each in container.demux(stream):
            if each.size:
                packets.append(_Packet(each.pts, each.dts, each.is_keyframe, not each.is_discard, each.is_corrupt))
    except av.FFmpegError:
        breaks_off = True
    last = range(len(packets))[-DECODING.video.truncation_tail_packets :]
    cut = next((index for index in last if packets[index].is_corrupt), None)
    return packets[:cut], breaks_off or cut is not None


def _sort_stamps_if_distinct(times: list[int | None]) -> Stamps | None:
    return np.sort(np.array(times, np.int64)) if None not in times and len(set(times)) == len(times) else None


def _decode_frames(file: VideoFile, index: FrameIndex) -> Iterator[av.VideoFrame]:
    with open_video_file(file) as (container, stream):
        yield from (frame for frame, _ in decode_pictures(stream, index.read_complete_packets(container, stream)))


def _join_fields(file: VideoFile, index: FrameIndex) -> FrameIndex:
    """Count frames instead of fields. Interlaced H.264 may store each field as a packet, which only decoding shows."""
    if not any(frame.interlaced_frame for frame in islice(_decode_frames(file, index), 1)):
        return index
    if (stamps := index.stamps) is not None and len(stamps) > 1 and np.ptp(steps := np.diff(stamps)) < steps.min() / 2:
        # Evenly spaced packets are all frames or all fields, so the first few decide for the whole file.
        first = [frame.pts for frame in islice(_decode_frames(file, index), DECODING.video.field_probe_frames)]
        start = int(stamps.searchsorted(first[0] or 0))
        if stamps[start:][: len(first)].tolist() == first:
            return index
        if (frames := stamps[start:-1:2])[: len(first)].tolist() == first:
            return replace(index, count=len(frames), stamps=frames)
    times = [frame.pts for frame in _decode_frames(file, index)]
    return replace(index, count=len(times), stamps=_sort_stamps_if_distinct(times))


def _drop_undecodable_start(file: VideoFile, index: FrameIndex, stamps: Stamps, warnings: list[str]) -> Stamps:
    """Drop the first frames of a video that was cut from a longer one, if they refer to what was cut off."""
    first = next(_decode_frames(file, index), None)
    if undecodable := int(stamps.searchsorted(first.pts)) if first and first.pts is not None else 0:
        warnings.append(
            f"{file.path}: {undecodable} frames before its first key frame cannot be decoded, and are not counted"
        )
    return stamps[undecodable:]
