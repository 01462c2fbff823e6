"""Decodes image files (PNG, JPEG, BMP, WebP, TIFF, NumPy) to arrays of their stored values.

The decoders' own logs are silenced, and every failure becomes an error that names the file. `pixels.py` interprets the
values as colour, mask or depth.
"""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from os import cpu_count
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
import tifffile
from jaxtyping import Shaped
from PIL import Image, UnidentifiedImageError

from endo4d.errors import Endo4dError
from endo4d.overrides import ignore_warnings, override_setting

MAX_FRAME_PIXELS = 40_000_000
TIFF_SUFFIXES = (".tif", ".tiff")
IMAGE_FORMATS = ("PNG", "JPEG", "BMP", "WEBP")
Decoded = TypeVar("Decoded")
_thread_state = threading.local()

# Without a handler, Python prints tifffile's complaints about a damaged file beside our own message.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def read_image_size(path: Path) -> tuple[int, int]:
    """Return an image's width and height, reading only its header."""
    with explain_decoding_errors(path), _silence_decoders():
        if path.suffix.lower() == ".npy":
            height, width = _move_channels_last(np.load(path, mmap_mode="r", allow_pickle=False), path).shape[:2]
        elif path.suffix.lower() in TIFF_SUFFIXES:
            with tifffile.TiffFile(path) as tiff:
                page = tiff.pages.first
                width, height = int(page.imagewidth), int(page.imagelength)
                if page.samplesperpixel > 4 or page.imagedepth > 1:
                    raise Endo4dError(path, f"has shape {page.shape}", "store one image of 1 to 4 channels a file")
        else:
            with Image.open(path, formats=IMAGE_FORMATS) as image:
                width, height = image.size
    if width * height > MAX_FRAME_PIXELS:
        raise make_too_large_error(path, f"{width}x{height}")
    return width, height


def decode_image(path: Path) -> Shaped[np.ndarray, "row col channel"]:
    """Return an image as grey, grey and alpha, RGB or RGBA, in its stored dtype."""
    with explain_decoding_errors(path):
        if path.suffix.lower() == ".npy":
            return _move_channels_last(np.load(path, allow_pickle=False), path)
        return _move_channels_last(_decode_tiff(path) if path.suffix.lower() in TIFF_SUFFIXES else _image(path), path)


def disable_batch_decoding() -> None:
    """Make this thread decode each file only when it is asked for, so that no frame waits for a batch."""
    _thread_state.is_unbatched = True


def read_in_parallel(read: Callable[[int], Decoded], indices: Iterable[int]) -> Iterator[Decoded]:
    """Yield `read(index)` for each index in order, computed in batches on several threads.

    If several frames are bad, the earliest is the one reported.
    """
    if getattr(_thread_state, "is_unbatched", False):
        yield from map(read, indices)
        return
    threads, remaining = min(cpu_count() or 1, 8), iter(indices)
    while batch := list(islice(remaining, 4 * threads)):
        with _silence_decoders(), ThreadPoolExecutor(threads) as pool:
            frames = list(pool.map(read, batch))
        yield from frames


def _image(path: Path) -> np.ndarray:
    """Decode any format but TIFF and NumPy's, with Pillow."""
    with Image.open(path, formats=IMAGE_FORMATS) as image:
        image.verify()  # decoding alone skips PNG's checksums
    with Image.open(path, formats=IMAGE_FORMATS) as image:
        is_16_bit_color = image.mode in ("RGB", "RGBA") and ";16B" in str(image.tile)
        image.load()  # unlike OpenCV, Pillow raises on a truncated file
        if is_16_bit_color:  # Pillow keeps only the high byte of these
            return _decode_with_opencv(path)
        if image.mode in ("L", "LA", "RGB", "RGBA", "I", "I;16"):
            return np.asarray(image)
        return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))


def _decode_tiff(path: Path) -> np.ndarray:
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > tiff.filehandle.size:
            raise EOFError("the pixels stop short")
        # tifffile needs a further package for LZW and the rest, and leaves palettes unapplied.
        is_supported = page.compression in (tifffile.COMPRESSION.NONE, tifffile.COMPRESSION.ADOBE_DEFLATE)
        if is_supported and page.predictor != tifffile.PREDICTOR.FLOATINGPOINT and page.colormap is None:
            return page.asarray()
    return _decode_with_opencv(path)


def _decode_with_opencv(path: Path) -> np.ndarray:
    values = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise ValueError("damaged, or in an unusual encoding")
    return values if values.ndim == 2 else values[..., [2, 1, 0, 3][: values.shape[2]]]


def _move_channels_last(values: np.ndarray, path: Path) -> Shaped[np.ndarray, "row col channel"]:
    if values.ndim == 2:
        values = values[..., None]
    elif values.ndim == 3 and values.shape[0] <= 4 < values.shape[2]:
        values = np.moveaxis(values, 0, -1)
    if values.ndim != 3 or values.shape[2] > 4 or not values.size or values.dtype.kind not in "buif":
        cause = f"holds {values.dtype} values of shape {values.shape}"
        raise Endo4dError(path, cause, "store one image of 1 to 4 channels a file")
    return values


def make_too_large_error(path: Path, size: str) -> Endo4dError:
    """Return the error for a frame of more than `MAX_FRAME_PIXELS`."""
    cause = f"is {size}, past the limit of {MAX_FRAME_PIXELS // 10**6} megapixels a frame"
    return Endo4dError(path, cause, "scale the frames down")


@contextmanager
def explain_decoding_errors(path: Path) -> Iterator[None]:
    """Turn whatever a decoder raises into a message that names the file."""
    try:
        yield
    except (Endo4dError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise make_too_large_error(path, "too large") from error
    except (PermissionError, FileNotFoundError) as error:
        raise Endo4dError(path, f"cannot be opened ({error.strerror})", "check its permissions and links") from error
    except Exception as error:  # on damaged files, decoders raise anything from SyntaxError to zlib.error
        detail = "no image header" if isinstance(error, UnidentifiedImageError) else str(error).partition("\n")[0]
        cause = f"is truncated or unreadable ({detail})"
        raise Endo4dError(path, cause, "copy or export it again, or leave it out with --frames") from error


@contextmanager
def _silence_decoders() -> Iterator[None]:
    """Silence the decoders' logs and warnings. Both settings are process-wide, so enter this outside worker threads."""
    log = cv2.utils.logging
    with (
        override_setting("OpenCV's log level", log.getLogLevel, log.setLogLevel, log.LOG_LEVEL_SILENT),
        ignore_warnings(r"(PIL|tifffile|numpy|pydicom|endo4d\.data)\b"),
    ):
        yield
