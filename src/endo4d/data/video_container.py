"""Opens a video's container with PyAV, for both files and network streams."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import av

from endo4d.errors import Endo4dError

COPY_AGAIN_REMEDY = "copy or export it again, or read a sound part with --frames"
_EMBEDDED_FORMATS = "mov,mpegts,mpeg,mpegvideo,h264,hevc"
# Recorders write tags in any encoding. PyAV 19 accepts them by itself, and rejects the argument that 17 and 18 need.
_IGNORE_BAD_METADATA: dict[str, Any] = (
    {"metadata_errors": "ignore"} if av.__version__.startswith(("17.", "18.")) else {}
)


@dataclass(frozen=True, eq=False)
class VideoFile:
    """A video on disk: a whole file, or a stream that is embedded in one, as in DICOM."""

    path: Path
    embedded: Callable[[], BinaryIO] | None
    """Opens the video's bytes, where they are only a part of the file."""


def open_container(
    source: str | BinaryIO, options: dict[str, str], timeout: tuple[float, float] | None = None
) -> av.container.InputContainer:
    """Open a source for reading. `options` are FFmpeg's, and `timeout` is in seconds, for opening and for reading."""
    return av.open(source, "r", container_options=options, timeout=timeout, **_IGNORE_BAD_METADATA)


@contextmanager
def open_video_file(file: VideoFile) -> Iterator[tuple[av.container.InputContainer, av.VideoStream]]:
    """Open a file's main video stream. Any failure of FFmpeg's within the block is reported as the file's."""
    # A playlist may name addresses; only local files are followed.
    options = {"protocol_whitelist": "file"} | ({"format_whitelist": _EMBEDDED_FORMATS} if file.embedded else {})
    try:
        with (
            file.embedded() if file.embedded else nullcontext(f"file:{file.path.resolve()}") as source,
            open_container(source, options) as container,
        ):
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or not stream.codec_context or container.format.name == "tty":
                raise Endo4dError(file.path, "holds no video", "give a video, or a folder of frames")
            yield container, stream
    except av.FFmpegError as error:
        raise Endo4dError(
            file.path, f"is truncated, damaged or not a video ({error.strerror})", COPY_AGAIN_REMEDY
        ) from error
