"""Sample, resize and warp images, grow and shrink masks, and fill holes. Pixel centres lie at whole (x, y)."""

from functools import lru_cache
from typing import Literal

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32, UInt8

Plane = Float32[np.ndarray, "row col"]
"""A single-channel float image, or one value for each node of a grid."""

_MAX_REMAP_WIDTH = 32_000  # OpenCV's maps must stay under 32767 in each direction


def sample_bilinear(
    image: Float32[np.ndarray, "row col *channel"], pixels: Float[np.ndarray, "n 2"]
) -> Float32[np.ndarray, "n *channel"]:
    """Return the image's bilinear value at each (x, y). Outside the image, its edge is repeated."""
    return _look_up(image, pixels, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)


def sample_nearest(image: np.ndarray, pixels: Float[np.ndarray, "n 2"]) -> np.ndarray:
    """Return the value of the pixel that each (x, y) falls on. Outside the image, its edge is repeated."""
    stored = image.view(np.uint8) if image.dtype == bool else image
    return _look_up(stored, pixels, cv2.INTER_NEAREST, cv2.BORDER_REPLICATE).view(image.dtype)


def is_on_mask(mask: Bool[np.ndarray, "row col"], pixels: Float[np.ndarray, "n 2"]) -> Bool[np.ndarray, " n"]:
    """Return whether each (x, y) lies inside the image, on a true pixel."""
    return _look_up(mask.view(np.uint8), pixels, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT) > 0


def _look_up(image: np.ndarray, pixels: Float[np.ndarray, "n 2"], interpolation: int, border: int) -> np.ndarray:
    """Sample the image at a list of (x, y), which is folded into a 2D map for `cv2.remap`."""
    count, rows = len(pixels), len(pixels) // _MAX_REMAP_WIDTH + 1
    coordinates = np.zeros((rows, count // rows + 1, 2), np.float32)
    np.clip(pixels, -1, max(image.shape[:2]), out=coordinates.reshape(-1, 2)[:count], casting="unsafe")
    found = cv2.remap(image, cv2.patchNaNs(coordinates, -1), None, interpolation, None, border)  # NaN lands outside
    return found.reshape(-1, *image.shape[2:])[:count]


def shrink_mask(mask: Bool[np.ndarray, "row col"], radius_px: float) -> Bool[np.ndarray, "row col"]:
    """Erode the mask by a square of this radius. The image's border does not erode it."""
    side = 2 * round(radius_px) + 1
    return cv2.erode(mask.astype(np.uint8), np.ones((side, side), np.uint8)) > 0


def shrink_view(view: Bool[np.ndarray, "row col"], radius_px: float) -> Bool[np.ndarray, "row col"]:
    """Erode a field of view as `shrink_mask` does, but from the image's border too."""
    return shrink_mask(np.pad(view, 1), radius_px)[1:-1, 1:-1]


def inpaint_smoothly(
    image: Float32[np.ndarray, "row col *channel"], known: Bool[np.ndarray, "row col"]
) -> Float32[np.ndarray, "row col *channel"]:
    """Return the image with its unknown pixels set to a smooth blend of the known ones; zeros if none is known."""
    if known.all():
        return image
    weight = known.astype(np.float32)
    weighted = np.zeros_like(image)
    cv2.copyTo(image, known.view(np.uint8), weighted)
    return _pull_and_push(weighted, weight)


def _pull_and_push(weighted: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Fill an image that is premultiplied by `weight` from its own pyramid (pull-push interpolation)."""
    height, width = weight.shape
    per_channel = (..., None) if weighted.ndim == 3 else (...,)
    if height == width == 1:
        return weighted / np.maximum(weight, 1e-12)[per_channel]
    coarse_weight = cv2.pyrDown(weight)
    boost = np.minimum(2, 1 / np.maximum(coarse_weight, 1e-12))  # so that near pixels outweigh far ones
    coarse = _pull_and_push(cv2.pyrDown(weighted) * boost[per_channel], coarse_weight * boost)
    return weighted + cv2.pyrUp(coarse, dstsize=(width, height)) * (1 - weight)[per_channel]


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
    return cv2.dilate(mask.astype(np.uint8), make_disc(radius_px)) > 0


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


def rescale_pixels(
    pixels: Float[np.ndarray, "*n 2"], size: tuple[int, int], to: tuple[int, int]
) -> Float32[np.ndarray, "*n 2"]:
    """Convert positions (x, y) from an image whose width and height are `size` to one in which they are `to`."""
    moved = np.empty(pixels.shape, np.float32)
    for axis, scale in enumerate(np.divide(to, size)):  # NumPy is slow along an axis of two
        moved[..., axis] = (pixels[..., axis] + 0.5) * scale - 0.5
    return moved


def splat_points(
    values: Float[np.ndarray, "n channel"],
    weights: Float[np.ndarray, " n"],
    pixels: Float[np.ndarray, "n 2"],
    size: tuple[int, int],
) -> tuple[Float32[np.ndarray, "row col channel"], Float32[np.ndarray, "row col"]]:
    """Return the weighted sum of the values that fall on each pixel of an image, and the sum of their weights."""
    (width, height), (x, y) = size, np.rint(pixels.T, order="C")
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height) & (weights > 0)
    with np.errstate(invalid="ignore"):  # the points outside, which may not be finite, share one spare bin
        index = np.where(inside, y * width + x, width * height).astype(np.intp)
        terms = [channel * weights for channel in values.T]
    total = np.empty((height, width, len(terms)), np.float32)
    for channel, term in enumerate(terms):
        total[..., channel] = np.bincount(index, term, width * height + 1)[:-1].reshape(height, width)
    return total, np.bincount(index, weights, width * height + 1)[:-1].reshape(height, width).astype(np.float32)
