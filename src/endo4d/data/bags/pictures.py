"""The pixels of `sensor_msgs/Image` and `sensor_msgs/CompressedImage`."""

from io import BytesIO
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from jaxtyping import UInt8
from PIL import Image

from endo4d.data.decode import IMAGE_FORMATS, MAX_FRAME_PIXELS, too_large

_BAYER = {
    "rggb": cv2.COLOR_BayerRGGB2RGB,
    "bggr": cv2.COLOR_BayerBGGR2RGB,
    "gbrg": cv2.COLOR_BayerGBRG2RGB,
    "grbg": cv2.COLOR_BayerGRBG2RGB,
}
_LAYOUTS: dict[str, tuple[int, int | None]] = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
} | {f"bayer_{pattern}": (1, code) for pattern, code in _BAYER.items()}

_RAW = {f"{name}{bits}": (bits // 8, *layout) for name, layout in _LAYOUTS.items() for bits in (8, 16)}
"""Bytes a value, values a pixel, and OpenCV's conversion to RGB."""
_RAW |= {"8uc1": _RAW["mono8"], "8uc3": _RAW["bgr8"], "8uc4": _RAW["bgra8"]}
_RAW |= dict.fromkeys(["yuv422", "uyvy"], (1, 2, cv2.COLOR_YUV2RGB_UYVY))
_RAW |= dict.fromkeys(["yuv422_yuy2", "yuyv"], (1, 2, cv2.COLOR_YUV2RGB_YUY2))
_PLANAR = {"nv12": cv2.COLOR_YUV2RGB_NV12, "nv21": cv2.COLOR_YUV2RGB_NV21}
_RAW |= {name: (1, 1, code) for name, code in _PLANAR.items()}
_COMPRESSIONS = "jpeg", "jpg", "png", "bmp", "webp"


def encoding_of(message: Any) -> str:
    """As the message states it, such as `bgr8`, `jpeg` or `rgb8; jpeg compressed bgr8`."""
    return str(message.format if hasattr(message, "format") else message.encoding).strip().lower()


def is_picture(encoding: str) -> bool:
    """False for depth, and for what cannot be decoded."""
    original, stated, stored = encoding.partition(";")
    if stated and (original not in _RAW or "depth" in stored):
        return False
    return encoding in _RAW or any(name in encoding for name in _COMPRESSIONS)


def is_grey(encoding: str) -> bool:
    """As far as the encoding says."""
    return encoding.startswith(("mono", "8uc1"))


def picture_of(bag: Path, message: Any) -> UInt8[np.ndarray, "row col 3"]:
    """RGB. Raises whatever its decoder raises."""
    if not is_picture(encoding := encoding_of(message)):
        raise ValueError(f"an image is encoded as {encoding[:40]!r}")
    values, code = _unpacked(bag, message, encoding) if hasattr(message, "format") else _raw(bag, message, encoding)
    image = values if code is None else cv2.cvtColor(values, code)
    return np.array(image) if image.dtype == np.uint8 else np.rint(image / np.float32(257)).astype(np.uint8)


def _raw(bag: Path, message: Any, encoding: str) -> tuple[np.ndarray, int | None]:
    _check_size(bag, message.width, message.height)
    size, channels, code = _RAW[encoding]
    rows = message.height * 3 // 2 if encoding in _PLANAR else message.height
    stored = message.data.reshape(rows, -1)[:, : message.width * channels * size]  # rows may be padded
    values = np.ascontiguousarray(stored).view(f"{'>' if message.is_bigendian else '<'}u{size}")
    return values.astype(f"u{size}", copy=False).reshape(rows, message.width, channels), code


def _unpacked(bag: Path, message: Any, encoding: str) -> tuple[np.ndarray, int | None]:
    with Image.open(BytesIO(message.data), formats=IMAGE_FORMATS) as image:
        _check_size(bag, *image.size)
        values = np.asarray(image if image.mode in ("L", "I;16") else image.convert("RGB"))
    original, _, stored = encoding.partition(";")
    if values.ndim == 2:
        return values, _RAW[original][2] if original.startswith("bayer") else cv2.COLOR_GRAY2RGB
    # image_transport names the order of the channels that it gave to OpenCV's encoder, which expects BGR.
    return values, cv2.COLOR_BGR2RGB if "compressed rgb" in stored else None


def _check_size(bag: Path, width: int, height: int) -> None:
    if width * height > MAX_FRAME_PIXELS:
        raise too_large(bag, f"{width}x{height}")
