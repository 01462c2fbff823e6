"""Video files, through PyAV. A frame's position is its place in the order of display."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
from jaxtyping import Int

from endo4d.data.clip import is_held_out
from endo4d.data.decode import MAX_FRAME_PIXELS, too_large
from endo4d.data.fields import COMBED, combing, one_field
from endo4d.data.images import Eyes, Images, Indices, check_length
from endo4d.data.options import ReadOptions
from endo4d.data.truncation import is_cut_short
from endo4d.data.video_color import ColorConverter, color_notes
from endo4d.data.video_indices import index_of
from endo4d.errors import Endo4dError

_EXACT_STAMPS = "mov", "matroska"  # containers that store when each frame is shown, so that seeking is exact
_TRUE_STAMPS = *_EXACT_STAMPS, "mpegts"  # elsewhere, FFmpeg may have guessed them
_EMBEDDED = "mov,mpegts,mpeg,mpegvideo,h264,hevc"
_SEEKS = 3  # key frames to try, before decoding from the start
_AGAIN = "copy or export it again, or read a sound part with --frames"


@dataclass(frozen=True, eq=False)
class _File:
    path: Path
    embedded: Callable[[], BinaryIO] | None


@dataclass(frozen=True, eq=False)
class _Index:
    count: int
    stamps: Int[np.ndarray, " frame"] | None
    """Rising, in the stream's time base."""
    keys: Int[np.ndarray, " key"] | None
    """The stamps of the key frames; None if seeking is not exact."""
    packets: int | None = None
    """How many are whole, where FFmpeg would hand on one that is not."""


def read_video(
    path: Path, options: ReadOptions, warnings: list[str], embedded: Callable[[], BinaryIO] | None = None
) -> Images:
    """Its frames, upright and with their timestamps, to be decoded on demand.

    `embedded` opens the video's bytes, where they are only a part of the file.
    """
    file = _File(path, embedded)
    with _opened(file) as (container, stream):
        width, height = stream.codec_context.width, stream.codec_context.height
        if width * height > MAX_FRAME_PIXELS:
            raise too_large(path, f"{width}x{height}")
        if options.frames is None and stream.frames:
            check_length(path, stream.frames)
        index, tick = index_of(path, partial(_index, file, container, stream), warnings), float(stream.time_base or 0)
        aspect, rate = float(stream.sample_aspect_ratio or 1), stream.average_rate or stream.guessed_rate
        about = f"{path.name}, {stream.codec_context.name}"
    positions = options.positions(index.count)
    check_length(path, len(positions))

    probes = list(_decode(file, index, positions[~is_held_out(positions, options.holdout)][:24:4]))
    turns, width, height = round(probes[0].rotation / 90) % 4, probes[0].width, probes[0].height
    about += color_notes(path, probes[0], warnings)
    if options.stereo == "interleaved":
        _check_interleaved(path, probes[0], turns, warnings)
    interlaced = options.stereo != "interleaved" and _is_interlaced(probes)
    if interlaced:
        remedy = "if its rows are two eyes in turn, give --stereo interleaved"
        warnings.append(f"{path}: it is interlaced, so one field of each frame is used; {remedy}")

    def read(indices: Indices) -> Iterator[Eyes]:
        to_rgb = ColorConverter()
        for frame in _decode(file, index, positions[list(indices)]):
            if (frame.width, frame.height) != (width, height) and not options.skips_other_sizes:
                raise Endo4dError(path, "changes its size part of the way", "choose one part with --frames")
            image = to_rgb(frame)
            yield (np.ascontiguousarray(np.rot90(one_field(image) if interlaced else image, turns)),)

    if index.stamps is not None:
        seconds = (index.stamps[positions] - index.stamps[0]) * tick
    else:
        seconds = positions / float(rate) if rate else None
    size, aspect = ((height, width), 1 / aspect) if turns % 2 else ((width, height), aspect)
    if turns:
        about += f", turned by {90 * turns} degrees"
    if interlaced:
        about += ", deinterlaced"
    return Images(path, range(index.count), positions, size, read, about, seconds=seconds, pixel_aspect=aspect)


def _is_interlaced(probes: list[av.VideoFrame]) -> bool:
    to_rgb = ColorConverter()
    return bool(probes[0].interlaced_frame or np.median([combing(to_rgb(frame)) for frame in probes]) > COMBED)


def _check_interleaved(path: Path, frame: av.VideoFrame, turns: int, warnings: list[str]) -> None:
    if turns:
        cause = f"is tagged to be turned by {90 * turns} degrees, which leaves open which rows are which eye"
        raise Endo4dError(path, cause, "remove the tag, or drop --stereo interleaved")
    if frame.format.chroma_height(frame.height) < frame.height and not frame.interlaced_frame:
        warnings.append(f"{path}: its colour is stored for pairs of rows (4:2:0), so the two eyes' colours are mixed")


@contextmanager
def _opened(file: _File) -> Iterator[tuple[av.container.InputContainer, av.VideoStream]]:
    # A playlist may name addresses; only local files are followed.
    options = {"protocol_whitelist": "file"} | ({"format_whitelist": _EMBEDDED} if file.embedded else {})
    try:
        with (
            file.embedded() if file.embedded else nullcontext(f"file:{file.path.resolve()}") as source,
            av.open(source, "r", container_options=options, metadata_errors="ignore") as container,
        ):
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or not stream.codec_context or container.format.name == "tty":
                raise Endo4dError(file.path, "holds no video", "give a video, or a folder of frames")
            yield container, stream
    except av.FFmpegError as error:
        raise Endo4dError(file.path, f"is truncated, damaged or not a video ({error.strerror})", _AGAIN) from error


def _index(file: _File, container: av.container.InputContainer, stream: av.VideoStream, warnings: list[str]) -> _Index:
    """From the packets, without decoding them."""
    kind, shown, keys, stored, broken = container.format.name, [], [], 0, False
    try:
        for packet in container.demux(stream):
            if broken := packet.is_corrupt:
                break
            stored += bool(packet.size)
            if packet.size and packet.is_keyframe and packet.pts is not None:
                keys.append(packet.pts)
            if packet.size and not packet.is_discard:
                shown.append((packet.pts, packet.dts))
    except av.FFmpegError:
        broken = True
    with file.embedded() if file.embedded else file.path.open("rb") as content:
        is_cut = is_cut_short(content, kind)
    # These containers hand on their last frame however little of it is there.
    if ends_in_a_part := is_cut and not broken and kind in ("mpegts", "asf"):
        del shown[-1:]
    times, exact = [time for time, _ in shown], kind.startswith(_EXACT_STAMPS)
    stamps = np.sort(np.array(times, np.int64)) if None not in times and len(set(times)) == len(times) else None
    truncated = broken or is_cut or (exact and stored < stream.frames)
    if stamps is not None and len(stamps) and kind.startswith(_TRUE_STAMPS):
        if keys and stamps[0] < keys[0]:
            stamps = _from_first_picture(file, stamps, warnings)
        if truncated and (last_decoded := shown[-1][1]) is not None:
            stamps = stamps[stamps <= last_decoded]  # between later ones, frames may be missing
    if not (count := len(shown if stamps is None else stamps)):
        raise Endo4dError(file.path, "is truncated before its first frame", "copy or export it again")
    if truncated:
        warnings.append(f"{file.path}: it is truncated; its first {count} frames are used")
    index = _Index(count, stamps, np.sort(np.array(keys, np.int64)) if exact and stamps is not None else None)
    return replace(index, packets=stored - 1) if ends_in_a_part else index


def _from_first_picture(
    file: _File, stamps: Int[np.ndarray, " frame"], warnings: list[str]
) -> Int[np.ndarray, " kept"]:
    """A video that was cut from a longer one may begin with frames that refer to what was cut off."""
    with _opened(file) as (container, stream):
        first = next(_frames(stream, container.demux(stream)), None)
    if lost := int(stamps.searchsorted(first.pts)) if first and first.pts is not None else 0:
        warnings.append(f"{file.path}: {lost} frames before its first key frame cannot be decoded, and are not counted")
    return stamps[lost:]


def _decode(file: _File, index: _Index, positions: Int[np.ndarray, " n"]) -> Iterator[av.VideoFrame]:
    if not len(positions):
        return
    stamps, starts = None, list[int | None]([None])
    if index.keys is not None and (stamps := index.stamps) is not None and positions[0]:
        starts[:0] = index.keys[index.keys <= stamps[positions[0]]][::-1][:_SEEKS].tolist()
    for start in starts:
        with _opened(file) as (container, stream):
            stream.thread_type = "AUTO"
            if start is not None:
                container.seek(start, stream=stream)
            packets: Iterator[av.Packet] = islice(container.demux(stream), index.packets)
            if start is not None and stamps is not None:
                # In an open GOP, frames shown before a key frame are stored after it, and need the GOP before.
                landed = next(packets, None)
                if landed is None or landed.pts is None or landed.pts > stamps[positions[0]]:
                    continue
                packets = chain([landed], packets)
            frames = _chosen(_frames(stream, packets), stamps, positions)
            for position, frame in zip(positions, frames, strict=True):
                if frame is None and position == positions[0] and start is not None:
                    break  # a key frame may only begin a gradual refresh
                if frame is None:
                    raise Endo4dError(file.path, f"is truncated or damaged at frame {position}", _AGAIN)
                yield frame
            else:
                return


def _chosen(
    frames: Iterator[av.VideoFrame], stamps: Int[np.ndarray, " frame"] | None, positions: Int[np.ndarray, " n"]
) -> Iterator[av.VideoFrame | None]:
    """By their stamps, or else by counting. None for one that is missing."""
    passed = 0
    for position in positions:
        if stamps is None:
            yield next(islice(frames, position - passed, None), None)
            passed = position + 1
        else:
            frame = next((each for each in frames if (each.pts or 0) >= stamps[position]), None)
            yield frame if frame and frame.pts == stamps[position] else None


def _frames(stream: av.VideoStream, packets: Iterable[av.Packet]) -> Iterator[av.VideoFrame]:
    for packet in packets:
        if packet.is_corrupt:
            break
        if packet.size:
            yield from stream.decode(packet)
    yield from stream.decode(None)
