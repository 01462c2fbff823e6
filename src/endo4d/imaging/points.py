"""Read images at scattered points, and add points into images. Pixel centres lie at whole (x, y)."""

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32

from endo4d.compiling import kernel, to_plain_array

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
    return _look_up(mask.view(np.uint8), pixels, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT).view(bool)


def rescale_pixels(
    pixels: Float[np.ndarray, "*n 2"], size: tuple[int, int], to: tuple[int, int]
) -> Float32[np.ndarray, "*n 2"]:
    """Convert positions (x, y) from an image whose width and height are `size` to one in which they are `to`."""
    flat = _require_pixels(pixels.reshape(-1, pixels.shape[-1]))
    return _rescale(flat, to[0] / size[0], to[1] / size[1]).reshape(pixels.shape)


def splat_points(
    values: Float[np.ndarray, "n channel"],
    weights: Float[np.ndarray, " n"],
    pixels: Float[np.ndarray, "n 2"],
    size: tuple[int, int],
) -> tuple[Float32[np.ndarray, "row col channel"], Float32[np.ndarray, "row col"]]:
    """Return the weighted sum of the values that fall on each pixel of an image, and the sum of their weights."""
    if not len(values) == len(weights) == len(pixels):
        raise ValueError(f"{len(values)} values and {len(weights)} weights do not fit {len(pixels)} points")
    values, weights = (to_plain_array(each, np.float32) for each in (values, weights))
    return _accumulate(values, weights, _require_pixels(pixels), int(size[1]), int(size[0]))


def _look_up(image: np.ndarray, pixels: Float[np.ndarray, "n 2"], interpolation: int, border: int) -> np.ndarray:
    coordinates = _fold_into_map(_require_pixels(pixels), max(image.shape[:2]))
    found = cv2.remap(image, coordinates, None, interpolation, None, border)
    return found.reshape(-1, *image.shape[2:])[: len(pixels)]


def _require_pixels(pixels: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "n 2"]:
    """Return the pixels in one of the two layouts that the kernels are compiled for."""
    if pixels.shape[1:] != (2,):
        raise ValueError(f"expected a list of (x, y), got the shape {pixels.shape}")
    return to_plain_array(pixels, np.float32 if pixels.dtype == np.float32 else float)


@kernel
def _fold_into_map(pixels: np.ndarray, limit: int) -> Float32[np.ndarray, "row col 2"]:
    """Return the list as a 2D map for `cv2.remap`, with each coordinate from -1 to `limit`. NaN lands at -1."""
    rows, given = len(pixels) // _MAX_REMAP_WIDTH + 1, pixels.reshape(-1)
    folded = np.zeros((rows, len(pixels) // rows + 1, 2), np.float32)
    flat = folded.reshape(-1)
    for i in range(len(given)):
        value = np.float32(given[i])
        flat[i] = min(value, np.float32(limit)) if value > np.float32(-1) else np.float32(-1)
    return folded


@kernel
def _rescale(pixels: np.ndarray, x_scale: float, y_scale: float) -> Float32[np.ndarray, "n 2"]:
    moved = np.empty(pixels.shape, np.float32)
    for i in range(len(pixels)):
        moved[i, 0], moved[i, 1] = (pixels[i, 0] + 0.5) * x_scale - 0.5, (pixels[i, 1] + 0.5) * y_scale - 0.5
    return moved


@kernel
def _accumulate(
    values: np.ndarray, weights: np.ndarray, pixels: np.ndarray, height: int, width: int
) -> tuple[np.ndarray, np.ndarray]:
    total, weight = np.zeros((height, width, values.shape[1]), np.float32), np.zeros((height, width), np.float32)
    for i in range(len(pixels)):
        x, y = np.rint(pixels[i, 0]), np.rint(pixels[i, 1])
        if 0 <= x < np.float32(width) and 0 <= y < np.float32(height) and weights[i] > 0:
            row, column = np.uint32(y), np.uint32(x)
            weight[row, column] += weights[i]
            for channel in range(values.shape[1]):
                total[row, column, channel] += weights[i] * values[i, channel]
    return total, weight
