"""Opens DICOM video as `Images`, with `pydicom`: frames stored one by one, or one MPEG-2, H.264 or HEVC stream.

To keep patient data out, only the elements that describe the pixels and their timing are read. A library's error
message could quote other elements, so none is passed on.
"""

import io
import os
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pydicom
from jaxtyping import Float, Int, UInt8
from pydicom.encaps import parse_basic_offsets, parse_fragments
from pydicom.pixels import apply_color_lut, get_decoder, iter_pixels
from pydicom.pixels.utils import get_expected_length
from pydicom.uid import UID, ImplicitVRLittleEndian, MPEGTransferSyntaxes

from endo4d.data.decode import MAX_FRAME_PIXELS, make_too_large_error
from endo4d.data.decoding_options import DECODING
from endo4d.data.images import Eyes, Images, Indices, check_frame_count
from endo4d.data.options import ReadOptions
from endo4d.data.video import read_video
from endo4d.data.video_pairs import StampedVideo
from endo4d.errors import Endo4dError
from endo4d.overrides import ignore_warnings

_PALETTE_TAGS = [
    f"{color}PaletteColorLookupTable{part}" for color in ("Red", "Green", "Blue") for part in ("Descriptor", "Data")
]
_PIXEL_TAGS = (
    "Rows",
    "Columns",
    "NumberOfFrames",
    "SamplesPerPixel",
    "BitsAllocated",
    "BitsStored",
    "PixelRepresentation",
)
_TIMING_TAGS = "FrameTime", "FrameTimeVector", "CineRate", "RecommendedDisplayFrameRate"
_DISPLAY_TAGS = "PhotometricInterpretation", "PixelAspectRatio", "BurnedInAnnotation", "StereoPairsPresent"
_TAGS_TO_READ: list[Any] = [*_PIXEL_TAGS, *_TIMING_TAGS, *_DISPLAY_TAGS, *_PALETTE_TAGS]
_PIXEL_DATA_MARKERS = b"\xe0\x7f\x10\x00", b"\x7f\xe0\x00\x10"  # the tag (7FE0,0010), in both byte orders
_ITEM_HEADER_BYTES = 8
_EXPORT_REMEDY = "export it again, uncompressed or as JPEG or H.264"
Fragment = tuple[int, int]
"""A piece of encapsulated pixel data: its offset in the file, and its stated length in bytes."""


def read_dicom(path: Path, options: ReadOptions, warnings: list[str]) -> Images:
    """Return the file's frames with their times, to be decoded on demand."""
    with _explain_dicom_errors(path), ignore_warnings("pydicom"), path.open("rb") as file:
        header = pydicom.dcmread(file, stop_before_pixels=True, force=True, specific_tags=_TAGS_TO_READ)
        syntax = UID(header.file_meta.get("TransferSyntaxUID") or ImplicitVRLittleEndian)
        if not syntax.is_transfer_syntax or syntax.is_deflated:
            raise Endo4dError(path, "is DICOM in a private or deflated encoding", _EXPORT_REMEDY)
        if file.read(8 if syntax.is_implicit_VR else 12)[:4] not in _PIXEL_DATA_MARKERS:
            raise Endo4dError(path, "is a DICOM file without pictures", "give the file that holds the video")
        start, fragments = file.tell(), _list_fragments(file) if syntax.is_encapsulated else []
        stated = int(header.get("NumberOfFrames") or 1)
        if syntax in MPEGTransferSyntaxes:
            images = read_video(path, options, warnings, lambda: io.BufferedReader(_FragmentStream(path, fragments)))
        else:
            images = _open_frames(path, header, syntax, start, fragments, options)
        if len(images.numbers) < stated:
            warnings.append(f"{path}: it is truncated; it holds {len(images.numbers)} of the {stated} frames it states")
        if header.get("BurnedInAnnotation") == "YES":
            warnings.append(f"{path}: it says that its pictures show text that identifies the patient; runs keep it")
        if header.get("StereoPairsPresent") == "YES" and options.stereo is None:
            warnings.append(
                f"{path}: it says that it is stereo; eyes that share a frame are read (see --stereo), but a second "
                "view is not, and eyes in alternate frames must be exported as two videos"
            )
        if (shape := header.get("PixelAspectRatio")) and min(shape) > 0 and images.pixel_aspect == 1:
            images = replace(images, pixel_aspect=int(shape[1]) / int(shape[0]))
        return _apply_frame_times(images, _read_frame_times(header, len(images.numbers)), warnings)


@contextmanager
def _explain_dicom_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (Endo4dError, MemoryError, PermissionError):
        raise
    except Exception:
        raise Endo4dError(path, "is a DICOM file that is truncated or damaged", _EXPORT_REMEDY) from None


def _list_fragments(file: BinaryIO) -> list[Fragment]:
    parse_basic_offsets(file)
    fragments = []
    for offset in parse_fragments(file)[1]:
        file.seek(offset + 4)
        fragments.append((offset + _ITEM_HEADER_BYTES, int.from_bytes(file.read(4), "little")))
    return fragments


def _open_frames(
    path: Path, header: pydicom.Dataset, syntax: UID, start: int, fragments: list[Fragment], options: ReadOptions
) -> Images:
    """Open frames that are stored one by one. The pixel data begins at the byte offset `start`."""
    width, height, stated = int(header.Columns), int(header.Rows), int(header.get("NumberOfFrames") or 1)
    if width * height > MAX_FRAME_PIXELS:
        raise make_too_large_error(path, f"{width}x{height}")
    _check_decoder(path, syntax)
    size, decoder_options = path.stat().st_size, dict[str, Any](transfer_syntax_uid=syntax)
    if not syntax.is_encapsulated:
        count = min(stated, (size - start) // (get_expected_length(header) // stated))
    elif len(complete := [(offset, length) for offset, length in fragments if offset + length <= size]) <= stated:
        # One fragment a frame. Without this table, pydicom walks through all of them for each.
        offsets, lengths = [offset - complete[0][0] for offset, _ in complete], [length for _, length in complete]
        count, decoder_options = (
            len(complete),
            decoder_options | {"extended_offsets": (offsets, lengths), "number_of_frames": len(complete)},
        )
    else:
        count = stated
    if count < 1:
        raise Endo4dError(path, "is truncated before its first frame", "copy or export it again")
    if options.frames is None:
        check_frame_count(path, count)
    positions = options.positions(count)
    check_frame_count(path, len(positions))

    def read_at(chosen: Int[np.ndarray, " n"]) -> Iterator[Eyes]:
        if wanted := chosen.tolist():  # pydicom reads every frame if given no indices
            with _explain_dicom_errors(path):
                for values in iter_pixels(path, indices=wanted, **decoder_options):
                    yield (_convert_to_rgb(values, header),)

    def read(indices: Indices) -> Iterator[Eyes]:
        return read_at(positions[list(indices)])

    stamped = (
        None
        if (seconds := _read_frame_times(header, count)) is None
        else StampedVideo(seconds, read_at, options.holdout)
    )
    return Images(path, range(count), positions, (width, height), read, f"{path.name}, {syntax.name}", stamped=stamped)


def _check_decoder(path: Path, syntax: UID) -> None:
    try:
        is_available = get_decoder(syntax).is_available
    except NotImplementedError:
        raise Endo4dError(
            path, f"is DICOM in an encoding that cannot be read ({syntax.name})", _EXPORT_REMEDY
        ) from None
    if not is_available:
        remedy = f"install one with `pip install python-gdcm`, or {_EXPORT_REMEDY}"
        raise Endo4dError(path, f"is DICOM in an encoding that needs a further decoder ({syntax.name})", remedy)


def _convert_to_rgb(values: np.ndarray, header: pydicom.Dataset) -> UInt8[np.ndarray, "row col 3"]:
    """Convert to 8-bit RGB by the range of the stored bits, never the frame's own. pydicom has converted YCbCr."""
    bits, interpretation = int(header.BitsStored), header.PhotometricInterpretation
    if interpretation == "PALETTE COLOR":
        values, bits = apply_color_lut(values, header), int(header.RedPaletteColorLookupTableDescriptor[2])
    if bits != 8 or values.dtype != np.uint8:
        black = -(2 ** (bits - 1)) if values.dtype.kind == "i" else 0
        values = np.rint((values.astype(np.float32) - black) * (255 / (2**bits - 1))).clip(0, 255).astype(np.uint8)
    if values.ndim == 2:
        values = np.dstack([255 - values if interpretation == "MONOCHROME1" else values] * 3)
    return np.ascontiguousarray(values)


def _read_frame_times(header: pydicom.Dataset, count: int) -> Float[np.ndarray, " frame"] | None:
    """Return every frame's time in seconds, or None if the header does not state the timing."""
    # The vector holds the milliseconds since the frame before, and starts with 0.
    steps = np.atleast_1d(np.array(header.get("FrameTimeVector") or [], float))[1:count]
    if count > 1 and len(steps) == count - 1 and np.isfinite(steps).all() and (steps > 0).all():
        return np.r_[0, steps.cumsum()] / 1000
    if 0 < (milliseconds := float(header.get("FrameTime") or 0)) < np.inf:
        return np.arange(count) * milliseconds / 1000
    rate = float(header.get("CineRate") or header.get("RecommendedDisplayFrameRate") or 0)
    return np.arange(count) / rate if rate > 0 else None


def _apply_frame_times(images: Images, seconds: Float[np.ndarray, " frame"] | None, warnings: list[str]) -> Images:
    """Apply the header's times. A stream's own timestamps are kept if they agree, since they show dropped frames."""
    if seconds is None:
        return images
    stated = seconds[images.positions]
    if images.seconds is not None and len(stated) > 1:
        stream_period, header_period = np.median(np.diff(images.seconds)), np.median(np.diff(stated))
        if abs(stream_period / header_period - 1) < DECODING.timestamps.dicom_rate_tolerance_fraction:
            return images
        warnings.append(
            f"{images.subject}: its header says {1 / header_period:.4g} frames a second "
            f"and its video {1 / stream_period:.4g}; the header is followed, and --fps overrides it"
        )
    return replace(images, seconds=stated, stamped=images.stamped and replace(images.stamped, seconds=seconds))


class _FragmentStream(io.RawIOBase):
    """A read-only file that joins the fragments of an embedded video, without copying them."""

    def __init__(self, path: Path, fragments: list[Fragment]) -> None:
        self._file, self._fragments, self._position = path.open("rb"), fragments, 0
        size = path.stat().st_size
        self._starts = [0, *accumulate(min(length, size - offset) for offset, length in fragments)]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._starts[-1])[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        if (part := bisect_right(self._starts, self._position) - 1) == len(self._fragments):
            return 0
        self._file.seek(self._fragments[part][0] + self._position - self._starts[part])
        count = self._file.readinto(memoryview(buffer)[: self._starts[part + 1] - self._position])
        self._position += count
        return count

    def close(self) -> None:
        self._file.close()
        super().close()
