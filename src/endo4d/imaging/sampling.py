"""Reading images between pixels, and filling their holes."""

from functools import lru_cache
from typing import Literal

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32, UInt8

_REMAP_WIDTH = 32_000  # OpenCV's maps must stay under 32767 in each direction


def sample(
    image: Float32[np.ndarray, "row col *channel"], pixels: Float[np.ndarray, "n 2"]
) -> Float32[np.ndarray, "n *channel"]:
    """Bilinear, at (x, y); outside the image its edge holds."""
    return _look_up(image, pixels, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)


def nearest(image: np.ndarray, pixels: Float[np.ndarray, "n 2"]) -> np.ndarray:
    """The value of the pixel that each (x, y) falls on; outside the image its edge holds."""
    stored = image.view(np.uint8) if image.dtype == bool else image
    return _look_up(stored, pixels, cv2.INTER_NEAREST, cv2.BORDER_REPLICATE).view(image.dtype)


def lands_on(mask: Bool[np.ndarray, "row col"], pixels: Float[np.ndarray, "n 2"]) -> Bool[np.ndarray, " n"]:
    """Whether each (x, y) lies inside the image, on a true pixel."""
    return _look_up(mask.view(np.uint8), pixels, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT) > 0


def _look_up(image: np.ndarray, pixels: Float[np.ndarray, "n 2"], interpolation: int, border: int) -> np.ndarray:
    count, rows = len(pixels), len(pixels) // _REMAP_WIDTH + 1
    where = np.zeros((rows, count // rows + 1, 2), np.float32)
    np.clip(pixels, -1, max(image.shape[:2]), out=where.reshape(-1, 2)[:count], casting="unsafe")
    found = cv2.remap(image, cv2.patchNaNs(where, -1), None, interpolation, borderMode=border)  # NaN lands outside
    return found.reshape(-1, *image.shape[2:])[:count]


def shrink_mask(mask: Bool[np.ndarray, "row col"], pixels: float) -> Bool[np.ndarray, "row col"]:
    """Without what lies within `pixels` of a false pixel; the image's border does not count as one."""
    side = 2 * round(pixels) + 1
    return cv2.erode(mask.astype(np.uint8), np.ones((side, side), np.uint8)) > 0


def fill(
    image: Float32[np.ndarray, "row col *channel"], known: Bool[np.ndarray, "row col"]
) -> Float32[np.ndarray, "row col *channel"]:
    """Known pixels as they are, and a smooth blend of them elsewhere; zeros if none is known."""
    if known.all():
        return image
    share = known.astype(np.float32)
    weighted = np.zeros_like(image)
    cv2.copyTo(image, known.view(np.uint8), weighted)
    return _pull_and_push(weighted, share)


def _pull_and_push(weighted: np.ndarray, share: np.ndarray) -> np.ndarray:
    height, width = share.shape
    per_channel = (..., None) if weighted.ndim == 3 else (...,)
    if height == width == 1:
        return weighted / np.maximum(share, 1e-12)[per_channel]
    coarse_share = cv2.pyrDown(share)
    boost = np.minimum(2, 1 / np.maximum(coarse_share, 1e-12))  # so that near pixels outweigh far ones
    coarse = _pull_and_push(cv2.pyrDown(weighted) * boost[per_channel], coarse_share * boost)
    return weighted + cv2.pyrUp(coarse, dstsize=(width, height)) * (1 - share)[per_channel]


def resize(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """By area when shrinking, and else bilinear."""
    smaller = width < image.shape[1]
    # Exact halving is ten times as quick as any other ratio. Bytes would be rounded twice.
    while image.dtype == np.float32 and smaller and _halves(image.shape[1], width) and _halves(len(image), height):
        image = cv2.resize(image, (image.shape[1] // 2, len(image) // 2))
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if smaller else cv2.INTER_LINEAR)


def resize_known(
    values: Float32[np.ndarray, "r c"], width: int, height: int, least_share: float = 0.5
) -> Float32[np.ndarray, "row col"]:
    """Resize a map in which 0 is unknown. A pixel of which less than `least_share` is known is unknown."""
    share = resize((values > 0).astype(np.float32), width, height)
    return resize(values, width, height) * (share > least_share) / (share + np.float32(1e-9))


def _halves(side: int, wanted: int) -> bool:
    return side % 2 == 0 and side >= 2 * wanted and (side % (2 * wanted) == 0 or side >= 3 * wanted)


def reduced(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """Nearly `resize`, and several times as quick where the sizes are in no whole ratio."""
    while image.shape[1] > 1.5 * width and len(image) > 1.5 * height:
        half = max(image.shape[1] // 2, width), max(len(image) // 2, height)
        image = cv2.resize(image, half)
    return image if image.shape[1::-1] == (width, height) else cv2.resize(image, (width, height))


def disc(radius: float) -> UInt8[np.ndarray, "side side"]:
    """A round structuring element."""
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(radius) + 1,) * 2)


def grow_mask(mask: Bool[np.ndarray, "row col"], pixels: float) -> Bool[np.ndarray, "row col"]:
    """With what lies within `pixels` of a true pixel."""
    return cv2.dilate(mask.astype(np.uint8), disc(pixels)) > 0


def size_within(shape: tuple[int, ...], side: int) -> tuple[int, int]:
    """The width and height of an image of this shape, shrunk until its longer side is at most `side`."""
    scale = min(side / max(shape[:2]), 1)
    return max(round(shape[1] * scale), 1), max(round(shape[0] * scale), 1)


@lru_cache(maxsize=16)
def pixel_grid(width: int, height: int) -> Float32[np.ndarray, "row col 2"]:
    """Each pixel's own (x, y); read-only."""
    grid = np.dstack(np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)))
    grid.flags.writeable = False
    return grid


def warp(image: np.ndarray, flow: Float32[np.ndarray, "row col 2"], border: Literal[0] | None = None) -> np.ndarray:
    """What `image` holds where each pixel's flow ends. Outside it, that is its edge or else `border`."""
    mode = cv2.BORDER_REPLICATE if border is None else cv2.BORDER_CONSTANT
    return cv2.remap(image, flow + pixel_grid(*flow.shape[1::-1]), None, cv2.INTER_LINEAR, None, mode)


def rescaled(
    pixels: Float[np.ndarray, "*n 2"], size: tuple[int, int], to: tuple[int, int]
) -> Float32[np.ndarray, "*n 2"]:
    """The same places (x, y) on a grid of another width and height."""
    moved = np.empty(pixels.shape, np.float32)
    for axis, scale in enumerate(np.divide(to, size)):  # NumPy is slow along an axis of two
        moved[..., axis] = (pixels[..., axis] + 0.5) * scale - 0.5
    return moved


def splat(
    values: Float[np.ndarray, "n channel"],
    weights: Float[np.ndarray, " n"],
    pixels: Float[np.ndarray, "n 2"],
    size: tuple[int, int],
) -> tuple[Float32[np.ndarray, "row col channel"], Float32[np.ndarray, "row col"]]:
    """The weighted sum of the values that fall on each pixel of an image, and the sum of their weights."""
    (width, height), (x, y) = size, np.rint(pixels).T
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height) & (weights > 0)
    index, weights = (y[inside] * width + x[inside]).astype(np.intp), weights[inside]
    sums = [np.bincount(index, each, width * height) for each in (*(values[inside].T * weights), weights)]
    planes = np.stack(sums, 1).reshape(height, width, -1).astype(np.float32)
    return planes[..., :-1].copy(), planes[..., -1].copy()
