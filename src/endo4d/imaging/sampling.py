"""Resize and warp images, and grow and shrink masks. Pixel centres lie at whole (x, y)."""

from functools import lru_cache
from typing import Literal

import cv2
import numpy as np
from jaxtyping import Bool, Float32, UInt8

Plane = Float32[np.ndarray, "row col"]
"""A single-channel float image, or one value for each node of a grid."""


def shrink_mask(mask: Bool[np.ndarray, "row col"], radius_px: float) -> Bool[np.ndarray, "row col"]:
    """Erode the mask by a square of this radius. The image's border does not erode it."""
    side = 2 * round(radius_px) + 1
    return cv2.erode(np.asarray(mask, bool).view(np.uint8), np.ones((side, side), np.uint8)).view(bool)


def shrink_view(view: Bool[np.ndarray, "row col"], radius_px: float) -> Bool[np.ndarray, "row col"]:
    """Erode a field of view as `shrink_mask` does, but from the image's border too."""
    return shrink_mask(np.pad(view, 1), radius_px)[1:-1, 1:-1]


def resize(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize the image, by area averaging when it shrinks and bilinearly otherwise."""
    smaller = width < image.shape[1]
    # Exact halving is ten times as quick as any other ratio. Bytes would be rounded twice.
    while (
        image.dtype == np.float32 and smaller and _can_halve(image.shape[1], width) and _can_halve(len(image), height)
    ):
        image = cv2.resize(image, (image.shape[1] // 2, len(image) // 2))
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if smaller else cv2.INTER_LINEAR)


def resize_known(
    values: Float32[np.ndarray, "r c"], width: int, height: int, min_known_fraction: float = 0.5
) -> Float32[np.ndarray, "row col"]:
    """Resize a map in which 0 is unknown. A new pixel is known only if more than `min_known_fraction` of it was."""
    known_fraction = resize((values > 0).astype(np.float32), width, height)
    return resize(values, width, height) * (known_fraction > min_known_fraction) / (known_fraction + np.float32(1e-9))


def _can_halve(side: int, wanted: int) -> bool:
    return side % 2 == 0 and side >= 2 * wanted and (side % (2 * wanted) == 0 or side >= 3 * wanted)


def downsample(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize by repeated halving: nearly `resize`, and several times as quick where the sizes are in no whole ratio."""
    while image.shape[1] > 1.5 * width and len(image) > 1.5 * height:
        half = max(image.shape[1] // 2, width), max(len(image) // 2, height)
        image = cv2.resize(image, half)
    return image if image.shape[1::-1] == (width, height) else cv2.resize(image, (width, height))


def make_disc(radius: float) -> UInt8[np.ndarray, "side side"]:
    """Return a round structuring element with this radius in pixels."""
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(radius) + 1,) * 2)


def grow_mask(mask: Bool[np.ndarray, "row col"], radius_px: float) -> Bool[np.ndarray, "row col"]:
    """Dilate the mask by a disc of this radius."""
    return cv2.dilate(np.asarray(mask, bool).view(np.uint8), make_disc(radius_px)).view(bool)


def limit_size(shape: tuple[int, ...], max_side: int) -> tuple[int, int]:
    """Return the width and height of an image of this shape, shrunk until its longer side is at most `max_side`."""
    scale = min(max_side / max(shape[:2]), 1)
    return max(round(shape[1] * scale), 1), max(round(shape[0] * scale), 1)


@lru_cache(maxsize=16)
def pixel_grid(width: int, height: int) -> Float32[np.ndarray, "row col 2"]:
    """Return each pixel's own (x, y), as a cached, read-only array."""
    grid = np.dstack(np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)))
    grid.flags.writeable = False
    return grid


def warp(image: np.ndarray, flow: Float32[np.ndarray, "row col 2"], border: Literal[0] | None = None) -> np.ndarray:
    """Sample `image` where each pixel's flow ends (a backward warp). Outside, use its edge, or `border` if given."""
    mode = cv2.BORDER_REPLICATE if border is None else cv2.BORDER_CONSTANT
    return cv2.remap(image, flow, None, cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP, None, mode)
