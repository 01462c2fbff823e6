"""Opens video files as `Images`, through PyAV. A frame's position is its index in display order."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
from jaxtyping import Int

from endo4d.data.clip import is_held_out
from endo4d.data.decode import MAX_FRAME_PIXELS, make_too_large_error
from endo4d.data.decoding_options import DECODING
from endo4d.data.images import DAMAGED, Eyes, Images, Indices, check_frame_count
from endo4d.data.interlacing import interpolate_field, measure_combing
from endo4d.data.options import ReadOptions
from endo4d.data.video_color import ColorConverter, describe_color_conversion
from endo4d.data.video_container import COPY_AGAIN_REMEDY, VideoFile, open_video_file
from endo4d.data.video_damage import DecodedPicture, decode_pictures
from endo4d.data.video_indices import get_or_build_index
from endo4d.data.video_orientation import Orientation
from endo4d.data.video_packets import FrameIndex, Stamps, index_frames
from endo4d.data.video_pairs import StampedVideo
from endo4d.errors import Endo4dError


def read_video(
    path: Path, options: ReadOptions, warnings: list[str], embedded: Callable[[], BinaryIO] | None = None
) -> Images:
    """Return a video's frames, as players show them and with their timestamps, to be decoded on demand.

    `embedded` opens the video's bytes, where they are only a part of the file, as in DICOM.
    """
    file = VideoFile(path, embedded)
    with open_video_file(file) as (container, stream):
        width, height = stream.codec_context.width, stream.codec_context.height
        if width * height > MAX_FRAME_PIXELS:
            raise make_too_large_error(path, f"{width}x{height}")
        if options.frames is None and stream.frames:
            check_frame_count(path, stream.frames)
        index = get_or_build_index(path, partial(index_frames, file, container, stream), warnings)
        tick, aspect = float(stream.time_base or 0), float(stream.sample_aspect_ratio or 1)
        about = f"{path.name}, {stream.codec_context.name}"
    positions = options.positions(index.count)
    check_frame_count(path, len(positions))

    probed = positions[~is_held_out(positions, options.holdout)][:24:4]
    probes = [picture.frame for picture in _decode(file, index, probed)]
    orientation, width, height = Orientation.from_frame(probes[0]), probes[0].width, probes[0].height
    about += describe_color_conversion(path, probes[0], warnings)
    if options.stereo == "interleaved":
        _check_interleaved(path, probes[0], orientation, warnings)
    interlaced = options.stereo != "interleaved" and _is_interlaced(probes)
    if interlaced:
        remedy = "if its rows are two eyes in turn, give --stereo interleaved"
        warnings.append(f"{path}: it is interlaced, so one field of each frame is used; {remedy}")
    faults: dict[int, str] = {}

    def read_at(wanted: Int[np.ndarray, " n"]) -> Iterator[Eyes]:
        to_rgb = ColorConverter()
        for position, (frame, is_damaged) in zip(wanted.tolist(), _decode(file, index, wanted), strict=True):
            if (frame.width, frame.height) != (width, height) and not options.skips_other_sizes:
                raise Endo4dError(path, "changes its size part of the way", "choose one part with --frames")
            if is_damaged:
                faults[position] = DAMAGED
            image = to_rgb(frame)
            yield (orientation.apply(interpolate_field(image) if interlaced else image),)

    def read(indices: Indices) -> Iterator[Eyes]:
        return read_at(positions[list(indices)])

    if index.stamps is not None:
        seconds = (index.stamps[positions] - index.stamps[0]) * tick
        stamped = StampedVideo(index.stamps * tick, read_at, options.holdout)
    else:
        seconds, stamped = positions / index.rate if index.rate else None, None
    size, aspect = ((height, width), 1 / aspect) if orientation.transposes else ((width, height), aspect)
    about = ", ".join(filter(None, [about, orientation.describe(), "deinterlaced" * interlaced]))
    return Images(
        path,
        range(index.count),
        positions,
        size,
        read,
        about,
        seconds=seconds,
        pixel_aspect=aspect,
        stamped=stamped,
        fault_at=faults.get,
    )


def _is_interlaced(probes: list[av.VideoFrame]) -> bool:
    to_rgb = ColorConverter()
    return bool(
        probes[0].interlaced_frame
        or np.median([measure_combing(to_rgb(frame)) for frame in probes]) > DECODING.interlacing.min_combing_ratio
    )


def _check_interleaved(path: Path, frame: av.VideoFrame, orientation: Orientation, warnings: list[str]) -> None:
    """Refuse row-interleaved stereo that is tagged as rotated or mirrored, and warn if the eyes share chroma."""
    if change := orientation.describe():
        cause = f"is tagged to be {change}, which leaves open which rows are which eye"
        raise Endo4dError(path, cause, "remove the tag, or drop --stereo interleaved")
    if frame.format.chroma_height(frame.height) < frame.height and not frame.interlaced_frame:
        warnings.append(f"{path}: its colour is stored for pairs of rows (4:2:0), so the two eyes' colours are mixed")


def _decode(file: VideoFile, index: FrameIndex, positions: Int[np.ndarray, " n"]) -> Iterator[DecodedPicture]:
    """Yield the pictures at increasing positions. Where seeking is exact, start from a keyframe before the first."""
    if not len(positions):
        return
    stamps, starts = None, list[int | None]([None])
    if index.corrupt_packets:  # the decoder may drop frames, so select by timestamp and not by count
        stamps = index.stamps
    if index.keyframe_stamps is not None and (stamps := index.stamps) is not None and positions[0]:
        starts[:0] = index.keyframe_stamps[index.keyframe_stamps <= stamps[positions[0]]][::-1][
            : DECODING.video.max_seek_attempts
        ].tolist()
    for start in starts:
        with open_video_file(file) as (container, stream):
            stream.codec_context.thread_type = "AUTO"
            if start is not None:
                container.seek(start, stream=stream)
            packets = index.read_complete_packets(container, stream)
            if start is not None and stamps is not None:
                # In an open GOP, frames shown before a keyframe are stored after it, and need the GOP before.
                landed = next(packets, None)
                if landed is None or landed.pts is None or landed.pts > stamps[positions[0]]:
                    continue
                packets = chain([landed], packets)
            pictures = decode_pictures(stream, packets)
            chosen = (
                _select_by_count(pictures, positions)
                if stamps is None
                else _select_by_timestamp(pictures, stamps[positions])
            )
            for position, picture in zip(positions, chosen, strict=True):
                if picture is None and position == positions[0] and start is not None:
                    break  # a keyframe may only begin a gradual refresh
                if picture is None:
                    raise Endo4dError(file.path, f"is truncated or damaged at frame {position}", COPY_AGAIN_REMEDY)
                yield picture
            else:
                return


def _select_by_count(
    pictures: Iterator[DecodedPicture], positions: Int[np.ndarray, " n"]
) -> Iterator[DecodedPicture | None]:
    """Yield the picture at each position, or None past the last."""
    for step in np.diff(positions, prepend=-1):
        yield next(islice(pictures, step - 1, None), None)


def _select_by_timestamp(pictures: Iterator[DecodedPicture], stamps: Stamps) -> Iterator[DecodedPicture | None]:
    """Yield the picture with each timestamp. For one that is missing, yield a damaged neighbour or else None."""
    before, after = None, next(pictures, None)
    for stamp in stamps:
        while after and (after.frame.pts or 0) < stamp:
            before, after = after, next(pictures, None)
        if after and after.frame.pts == stamp:
            yield after
        else:
            yield next((each for each in (before, after) if each and each.is_damaged), None)
