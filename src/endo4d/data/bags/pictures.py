"""Decodes ROS's `sensor_msgs/Image` and `sensor_msgs/CompressedImage` messages to RGB, for `reading.py`."""

from io import BytesIO
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from jaxtyping import UInt8
from PIL import Image

from endo4d.data.decode import IMAGE_FORMATS, MAX_FRAME_PIXELS, make_too_large_error

_BAYER = {
    "rggb": cv2.COLOR_BayerRGGB2RGB,
    "bggr": cv2.COLOR_BayerBGGR2RGB,
    "gbrg": cv2.COLOR_BayerGBRG2RGB,
    "grbg": cv2.COLOR_BayerGRBG2RGB,
}
_CHANNEL_LAYOUTS: dict[str, tuple[int, int | None]] = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
} | {f"bayer_{pattern}": (1, code) for pattern, code in _BAYER.items()}

_RAW_ENCODINGS = {
    f"{name}{bits}": (bits // 8, *layout) for name, layout in _CHANNEL_LAYOUTS.items() for bits in (8, 16)
}
"""For each encoding: the bytes per value, the values per pixel, and OpenCV's code for converting to RGB."""
_RAW_ENCODINGS |= {"8uc1": _RAW_ENCODINGS["mono8"], "8uc3": _RAW_ENCODINGS["bgr8"], "8uc4": _RAW_ENCODINGS["bgra8"]}
_RAW_ENCODINGS |= dict.fromkeys(["yuv422", "uyvy"], (1, 2, cv2.COLOR_YUV2RGB_UYVY))
_RAW_ENCODINGS |= dict.fromkeys(["yuv422_yuy2", "yuyv"], (1, 2, cv2.COLOR_YUV2RGB_YUY2))
_PLANAR = {"nv12": cv2.COLOR_YUV2RGB_NV12, "nv21": cv2.COLOR_YUV2RGB_NV21}
_RAW_ENCODINGS |= {name: (1, 1, code) for name, code in _PLANAR.items()}
_COMPRESSIONS = "jpeg", "jpg", "png", "bmp", "webp"


def get_encoding(message: Any) -> str:
    """Return the encoding that a message states, such as `bgr8`, `jpeg` or `rgb8; jpeg compressed bgr8`."""
    return str(message.format if hasattr(message, "format") else message.encoding).strip().lower()


def is_picture(encoding: str) -> bool:
    """Return whether the encoding is of a colour or grey image that can be decoded, and not of depth."""
    original, stated, stored = encoding.partition(";")
    if stated and (original not in _RAW_ENCODINGS or "depth" in stored):
        return False
    return encoding in _RAW_ENCODINGS or any(name in encoding for name in _COMPRESSIONS)


def is_grey(encoding: str) -> bool:
    """Return whether the encoding says that the image is grey."""
    return encoding.startswith(("mono", "8uc1"))


def decode_image_message(bag: Path, message: Any) -> UInt8[np.ndarray, "row col 3"]:
    """Return a message's image as 8-bit RGB. A decoder's exceptions are passed on."""
    if not is_picture(encoding := get_encoding(message)):
        raise ValueError(f"an image is encoded as {encoding[:40]!r}")
    values, code = (
        _decompress(bag, message, encoding) if hasattr(message, "format") else _unpack_raw(bag, message, encoding)
    )
    image = values if code is None else cv2.cvtColor(values, code)
    return np.array(image) if image.dtype == np.uint8 else np.rint(image / np.float32(257)).astype(np.uint8)


def _unpack_raw(bag: Path, message: Any, encoding: str) -> tuple[np.ndarray, int | None]:
    """Return an `Image` message's values, and OpenCV's code for converting them to RGB."""
    _check_size(bag, message.width, message.height)
    value_bytes, channels, code = _RAW_ENCODINGS[encoding]
    rows = message.height * 3 // 2 if encoding in _PLANAR else message.height
    stored = message.data.reshape(rows, -1)[:, : message.width * channels * value_bytes]  # rows may be padded
    values = np.ascontiguousarray(stored).view(f"{'>' if message.is_bigendian else '<'}u{value_bytes}")
    return values.astype(f"u{value_bytes}", copy=False).reshape(rows, message.width, channels), code


def _decompress(bag: Path, message: Any, encoding: str) -> tuple[np.ndarray, int | None]:
    """Return a `CompressedImage` message's values, and OpenCV's code for converting them to RGB."""
    with Image.open(BytesIO(message.data), formats=IMAGE_FORMATS) as image:
        _check_size(bag, *image.size)
        values = np.asarray(image if image.mode in ("L", "I;16") else image.convert("RGB"))
    original, _, stored = encoding.partition(";")
    if values.ndim == 2:
        return values, _RAW_ENCODINGS[original][2] if original.startswith("bayer") else cv2.COLOR_GRAY2RGB
    # image_transport names the order of the channels that it gave to OpenCV's encoder, which expects BGR.
    return values, cv2.COLOR_BGR2RGB if "compressed rgb" in stored else None


def _check_size(bag: Path, width: int, height: int) -> None:
    if width * height > MAX_FRAME_PIXELS:
        raise make_too_large_error(bag, f"{width}x{height}")
