"""Video files, through PyAV. A frame's position is its place in the order of display."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter
from jaxtyping import Int, UInt8

from endo4d.data.clip import is_held_out
from endo4d.data.decode import MAX_FRAME_PIXELS, too_large
from endo4d.data.images import Eyes, Images, Indices, check_length
from endo4d.data.options import ReadOptions
from endo4d.errors import Endo4dError

_EXACT_STAMPS = "mov", "matroska"  # containers that store when each frame is shown, so that seeking is exact
_COMBED = 1.15  # in a whole image, neighbouring rows differ less than rows two apart


@dataclass(frozen=True, eq=False)
class _Index:
    count: int
    stamps: Int[np.ndarray, " frame"] | None
    """Rising, in the stream's time base."""
    seekable: bool


def read_video(path: Path, options: ReadOptions, warnings: list[str]) -> Images:
    """Its frames, upright and with their timestamps, to be decoded on demand."""
    with _opened(path) as (container, stream):
        width, height = stream.codec_context.width, stream.codec_context.height
        if width * height > MAX_FRAME_PIXELS:
            raise too_large(path, f"{width}x{height}")
        if options.frames is None and stream.frames:
            check_length(path, stream.frames)
        index, tick = _index(path, container, stream, warnings), float(stream.time_base or 0)
        aspect, rate = float(stream.sample_aspect_ratio or 1), stream.average_rate or stream.guessed_rate
        about = f"{path.name}, {stream.codec_context.name}"
    positions = options.positions(index.count)
    check_length(path, len(positions))

    probes = list(_decode(path, index, positions[~is_held_out(positions, options.holdout)][:24:4]))
    turns, width, height = round(probes[0].rotation / 90) % 4, probes[0].width, probes[0].height
    interlaced = probes[0].interlaced_frame or np.median([_combing(frame) for frame in probes]) > _COMBED
    if interlaced:
        warnings.append(f"{path}: it is interlaced, so one field of each frame is used")

    def read(indices: Indices) -> Iterator[Eyes]:
        converter = VideoReformatter()  # making one costs more than using it
        for frame in _decode(path, index, positions[list(indices)]):
            if (frame.width, frame.height) != (width, height) and not options.skips_other_sizes:
                raise Endo4dError(path, "changes its size part of the way", "choose one part with --frames")
            image = converter.reformat(frame, format="rgb24").to_ndarray()
            yield (np.ascontiguousarray(np.rot90(_one_field(image) if interlaced else image, turns)),)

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


@contextmanager
def _opened(path: Path) -> Iterator[tuple[av.container.InputContainer, av.VideoStream]]:
    try:
        # A playlist may name addresses; only local files are followed.
        options = {"protocol_whitelist": "file"}
        with av.open(f"file:{path.resolve()}", container_options=options, metadata_errors="ignore") as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or not stream.codec_context or container.format.name == "tty":
                raise Endo4dError(path, "holds no video", "give a video, or a folder of frames")
            yield container, stream
    except av.FFmpegError as error:
        cause = f"is truncated, damaged or not a video ({error.strerror})"
        raise Endo4dError(path, cause, "copy or export it again, or read a sound part with --frames") from error


def _index(path: Path, container: av.container.InputContainer, stream: av.VideoStream, warnings: list[str]) -> _Index:
    """From the packets, without decoding them."""
    shown, last_decoded, stored, broken = [], None, 0, False
    try:
        for packet in container.demux(stream):
            if broken := broken or packet.is_corrupt:
                break
            stored += bool(packet.size)
            if packet.size and not packet.is_discard:
                shown.append(packet.pts)
                last_decoded = packet.dts
    except av.FFmpegError:
        broken = True
    stamped = None not in shown and len(set(shown)) == len(shown)
    stamps, exact = (
        np.sort(np.array(shown, np.int64)) if stamped else None,
        container.format.name.startswith(_EXACT_STAMPS),
    )
    if broken or (exact and stored < stream.frames):
        if stamps is not None and last_decoded is not None and exact:
            stamps = stamps[stamps <= last_decoded]  # between later ones, frames may be missing
        warnings.append(
            f"{path}: it is truncated; its first {len(shown if stamps is None else stamps)} frames are used"
        )
    if not (count := len(shown if stamps is None else stamps)):
        raise Endo4dError(path, "is truncated before its first frame", "copy or export it again")
    return _Index(count, stamps, exact and stamps is not None)


def _decode(path: Path, index: _Index, positions: Int[np.ndarray, " n"]) -> Iterator[av.VideoFrame]:
    if not len(positions):
        return
    with _opened(path) as (container, stream):
        stream.thread_type = "AUTO"
        stamps = index.stamps if index.seekable else None
        if stamps is not None and positions[0]:
            container.seek(int(stamps[positions[0]]), stream=stream)
        frames, passed = _frames(container, stream), 0
        for position in positions:
            if stamps is None:
                frame, passed = next(islice(frames, position - passed, None), None), position + 1
            else:
                frame = next((each for each in frames if (each.pts or 0) >= stamps[position]), None)
            if frame is None or (stamps is not None and frame.pts != stamps[position]):
                remedy = "copy or export it again, or read a sound part with --frames"
                raise Endo4dError(path, f"is truncated or damaged at frame {position}", remedy)
            yield frame


def _frames(container: av.container.InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    for packet in container.demux(stream):
        if packet.is_corrupt:
            yield from stream.decode(None)
            return
        yield from stream.decode(packet)


def _rgb(frame: av.VideoFrame) -> UInt8[np.ndarray, "row col 3"]:
    return frame.to_ndarray(format="rgb24")


def _combing(frame: av.VideoFrame) -> float:
    green = _rgb(frame)[..., 1].astype(np.int16)
    if len(green) < 8:
        return 0.0
    return float(np.abs(green[1:] - green[:-1]).mean() / (np.abs(green[2:] - green[:-2]).mean() + 0.05))


def _one_field(image: UInt8[np.ndarray, "row col 3"]) -> UInt8[np.ndarray, "row col 3"]:
    """From this frame alone: the usual filters would mix a held-out frame into its neighbours."""
    whole, even = image.copy(), image[::2]
    whole[1::2] = cv2.addWeighted(even, 0.5, np.concatenate([even[1:], even[-1:]]), 0.5, 0)[: len(image) // 2]
    return whole
