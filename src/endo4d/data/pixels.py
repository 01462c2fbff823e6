"""Interprets image files as colour, masks and depth, and resamples masks and depth, for the readers and `load.py`.

Each file is interpreted on its own, so that no frame can influence another.
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Bool, Float32, UInt8

from endo4d.data.decode import decode_image, read_image_size
from endo4d.data.decoding_options import DECODING
from endo4d.errors import Endo4dError
from endo4d.shared_options import SHARED

SATURATED_DEPTH = 65535
"""The largest 16-bit value, which a depth map uses for unknown."""
INVERSE_DEPTH_SCALE = 255
"""Files of inverse depth store this number divided by the depth."""


def read_common_size(paths: Sequence[Path]) -> tuple[int, int]:
    """Return the width and height that all the files share, and refuse any file of another size."""
    sizes = [read_image_size(path) for path in paths]
    most_common = Counter(sizes).most_common(1)[0][0]
    for path, size in zip(paths, sizes, strict=True):
        if size != most_common:
            cause = "is {}x{}, but the others in its folder are {}x{}".format(*size, *most_common)
            raise Endo4dError(path, cause, "replace it, or leave it out with --frames")
    return most_common


def has_same_aspect(size: tuple[float, float], other: tuple[float, float]) -> bool:
    """Return whether two sizes have the same aspect ratio, allowing for each side's rounding to whole pixels."""
    (small_width, small_height), (width, height) = sorted((size, other))
    return abs(small_height - height * small_width / width) <= 0.5 + 0.5 * height / width


def is_mask_inverted(color: UInt8[np.ndarray, "*pixel 3"], tissue: Bool[np.ndarray, "*pixel"]) -> bool:
    """Guess whether a mask has tools and tissue swapped. Tools are greyer, and seldom fill most of the view."""
    lit = color.max(axis=-1) > SHARED.black_levels  # a black border may be masked or not
    color, tissue = color[lit | ~lit.any()], tissue[lit | ~lit.any()]
    masked_fraction = 1 - tissue.mean()
    if not 0.25 < masked_fraction < 1:
        return bool(masked_fraction == 1)
    redness = color[..., 0] / (color.sum(axis=-1) + 1.0)
    masked_is_redder_by = np.median(redness[~tissue]) - np.median(redness[tissue])
    return bool(masked_is_redder_by > (-0.02 if masked_fraction > 0.5 else 0.05))


def _drop_alpha(values: np.ndarray) -> np.ndarray:
    return values[..., : 3 if values.shape[2] >= 3 else 1]


def read_color(path: Path) -> UInt8[np.ndarray, "row col 3"]:
    """Read an image as 8-bit RGB. The file may hold 8 or 16 bits a channel, or floats from 0 to 1."""
    values = _drop_alpha(decode_image(path))
    values = np.ascontiguousarray(np.broadcast_to(values, (*values.shape[:2], 3)))
    if values.dtype == np.uint8:
        return values
    white = 65535 if values.dtype.kind == "u" and values.dtype.itemsize == 2 else 1
    if not 0 <= values.min() <= values.max() <= white * 1.1:
        cause = f"holds {values.dtype} colours from {values.min():g} to {values.max():g}"
        raise Endo4dError(path, cause, "store 8 or 16 bits a channel, or floats from 0 to 1")
    return np.rint(np.minimum(values / np.float32(white), 1) * 255).astype(np.uint8)


def read_binary_mask(path: Path) -> Bool[np.ndarray, "row col"]:
    """Return where a mask's file is white, labelled, or painted on a transparent background."""
    stored = decode_image(path)
    values = np.maximum.reduce(list(np.moveaxis(_drop_alpha(stored), -1, 0)))
    if stored.shape[2] in (2, 4) and values.min() == values.max() and stored[..., -1].min() == 0:
        values = stored[..., -1]  # one colour, painted on a transparent ground
    if not np.isfinite(peak := float(values.max())):
        raise Endo4dError(path, "holds values that are not finite", "store the mask as black and white")
    if values.dtype.kind == "f" and 0 < peak < 1:
        return values > 0.5  # probabilities
    # Every label counts, however dark. Soft edges and JPEG's ringing do not.
    between = values[(values > 0) & (values < peak)]
    lossy = path.suffix.lower() in (".jpg", ".jpeg", ".webp") and peak >= 32
    return values > (peak / 2 if lossy or len(np.unique(between)) >= DECODING.maps.min_soft_mask_levels else 0)


def read_depth(path: Path, inverse: bool = False) -> Float32[np.ndarray, "row col"]:
    """Read a depth map in its stored unit; 0 = unknown. With `inverse`, the file holds inverse depth."""
    channels = _drop_alpha(decode_image(path))
    if not all(np.array_equal(channels[..., 0], channels[..., c], equal_nan=True) for c in range(1, channels.shape[2])):
        raise Endo4dError(path, "has channels that differ, like a colour image of depth", "store the depth itself")
    with np.errstate(all="ignore"):
        stored = channels[..., 0].astype(np.float32)
        return zero_invalid_depth(
            INVERSE_DEPTH_SCALE / stored if inverse else np.where(stored == SATURATED_DEPTH, 0, stored)
        )


def zero_invalid_depth(
    depth: Float32[np.ndarray, "row col"], max_depth: float = DECODING.maps.max_stored_depth
) -> Float32[np.ndarray, "row col"]:
    """Return the depth with 0 in place of NaN, negative values and values above `max_depth`."""
    return np.where((depth > 0) & (depth <= max_depth), depth, 0).astype(np.float32)


def resize_tissue(tissue: Bool[np.ndarray, "r c"], size: tuple[int, int]) -> Bool[np.ndarray, "row col"]:
    """Resize a tissue mask. When shrinking, a pixel that a tool touches becomes tool."""
    if tissue.shape[::-1] == size:
        return tissue
    shrinks = size[0] < tissue.shape[1]
    coverage = cv2.resize(tissue * np.uint8(255), size, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)
    return coverage > (240 if shrinks else 127)


def resize_depth(depth: Float32[np.ndarray, "r c"], width: int, height: int) -> Float32[np.ndarray, "row col"]:
    """Resize depth bilinearly, but by nearest neighbour at holes and edges, where a blend would float in mid-air."""
    if depth.shape == (height, width):
        return depth
    return np.where(
        cv2.resize(_find_continuous_depth(depth), (width, height), interpolation=cv2.INTER_NEAREST_EXACT),
        cv2.resize(depth, (width, height), interpolation=cv2.INTER_LINEAR),
        cv2.resize(depth, (width, height), interpolation=cv2.INTER_NEAREST_EXACT),
    )


def remap_depth(
    depth: Float32[np.ndarray, "r c"], pixel_map: Float32[np.ndarray, "row col 2"]
) -> Float32[np.ndarray, "row col"]:
    """Sample depth at the (x, y) in `pixel_map`: bilinearly, but by nearest neighbour at holes and edges."""
    x, y = np.moveaxis(pixel_map, 2, 0)
    return np.where(
        cv2.remap(_find_continuous_depth(depth), x, y, cv2.INTER_NEAREST),
        cv2.remap(depth, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE),
        cv2.remap(depth, x, y, cv2.INTER_NEAREST),
    )


def _find_continuous_depth(depth: Float32[np.ndarray, "row col"]) -> UInt8[np.ndarray, "row col"]:
    """Return 1 where the 3x3 neighbourhood has neither a hole nor a depth edge (a rise of 20% or more)."""
    kernel = np.ones((3, 3), np.uint8)
    return (cv2.dilate(depth, kernel) < 1.2 * cv2.erode(depth, kernel)).astype(np.uint8)


def drop_depth_outliers(
    depth: Float32[np.ndarray, "row col"], tissue: Bool[np.ndarray, "row col"]
) -> Float32[np.ndarray, "row col"]:
    """Return the depth with 0 (unknown) wherever it is many times nearer or farther than the tissue's median."""
    known = depth > 0
    if not known.any():
        return depth
    on_tissue = depth[known & tissue]
    median = np.median(on_tissue if on_tissue.size else depth[known], overwrite_input=True)
    return np.where(
        (depth >= median / DECODING.maps.depth_outlier_ratio) & (depth <= median * DECODING.maps.depth_outlier_ratio),
        depth,
        0,
    )
