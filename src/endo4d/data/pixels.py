"""What stored values mean as colour, mask and depth. Each frame is judged alone, so none can sway another."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Bool, Float32, UInt8

from endo4d.data.decode import decode, stored_size
from endo4d.errors import Endo4dError

ABSURD_RATIO = 30
"""Depth this many times nearer or farther than the frame's median is taken for an error."""
MAX_STORED_DEPTH = 1e9
SATURATED_DEPTH = 65535
MAX_MASK_LABELS = 16
INVERSE_DEPTH_SCALE = 255
"""Stored inverse depth is this over depth."""


def common_size(paths: Sequence[Path]) -> tuple[int, int]:
    """The width and height that all the files must share."""
    sizes = [stored_size(path) for path in paths]
    usual = Counter(sizes).most_common(1)[0][0]
    for path, size in zip(paths, sizes, strict=True):
        if size != usual:
            cause = "is {}x{}, but the others in its folder are {}x{}".format(*size, *usual)
            raise Endo4dError(path, cause, "replace it, or leave it out with --frames")
    return usual


def same_aspect(size: tuple[float, float], other: tuple[float, float]) -> bool:
    """Whether one is the other resized, give or take rounding each side to whole pixels."""
    (small_width, small_height), (width, height) = sorted((size, other))
    return abs(small_height - height * small_width / width) <= 0.5 + 0.5 * height / width


def looks_inverted(color: UInt8[np.ndarray, "*pixel 3"], tissue: Bool[np.ndarray, "*pixel"]) -> bool:
    """Tools are greyer than tissue, and seldom fill most of the view."""
    lit = color.max(axis=-1) > 20  # a black border may be masked or not
    color, tissue = color[lit | ~lit.any()], tissue[lit | ~lit.any()]
    masked_share = 1 - tissue.mean()
    if not 0.25 < masked_share < 1:
        return bool(masked_share == 1)
    redness = color[..., 0] / (color.sum(axis=-1) + 1.0)
    masked_is_redder_by = np.median(redness[~tissue]) - np.median(redness[tissue])
    return bool(masked_is_redder_by > (-0.02 if masked_share > 0.5 else 0.05))


def _without_alpha(values: np.ndarray) -> np.ndarray:
    return values[..., : 3 if values.shape[2] >= 3 else 1]


def read_color(path: Path) -> UInt8[np.ndarray, "row col 3"]:
    values = _without_alpha(decode(path))
    values = np.ascontiguousarray(np.broadcast_to(values, (*values.shape[:2], 3)))
    if values.dtype == np.uint8:
        return values
    white = 65535 if values.dtype.kind == "u" and values.dtype.itemsize == 2 else 1
    if not 0 <= values.min() <= values.max() <= white * 1.1:
        cause = f"holds {values.dtype} colours from {values.min():g} to {values.max():g}"
        raise Endo4dError(path, cause, "store 8 or 16 bits a channel, or floats from 0 to 1")
    return np.rint(np.minimum(values / np.float32(white), 1) * 255).astype(np.uint8)


def read_white(path: Path) -> Bool[np.ndarray, "row col"]:
    """Return where a mask's file is white, or painted."""
    stored = decode(path)
    values = np.maximum.reduce(list(np.moveaxis(_without_alpha(stored), -1, 0)))
    if stored.shape[2] in (2, 4) and values.min() == values.max() and stored[..., -1].min() == 0:
        values = stored[..., -1]  # one colour, painted on a transparent ground
    if not np.isfinite(peak := float(values.max())):
        raise Endo4dError(path, "holds values that are not finite", "store the mask as black and white")
    if values.dtype.kind == "f" and 0 < peak < 1:
        return values > 0.5  # probabilities
    # Every label counts, however dark. Soft edges and JPEG's ringing do not.
    between = values[(values > 0) & (values < peak)]
    lossy = path.suffix.lower() in (".jpg", ".jpeg", ".webp") and peak >= 32
    return values > (peak / 2 if lossy or len(np.unique(between)) >= MAX_MASK_LABELS else 0)


def read_depth(path: Path, inverse: bool = False) -> Float32[np.ndarray, "row col"]:
    channels = _without_alpha(decode(path))
    if not all(np.array_equal(channels[..., 0], channels[..., c], equal_nan=True) for c in range(1, channels.shape[2])):
        raise Endo4dError(path, "has channels that differ, like a colour image of depth", "store the depth itself")
    with np.errstate(all="ignore"):
        stored = channels[..., 0].astype(np.float32)
        return known_depth(INVERSE_DEPTH_SCALE / stored if inverse else np.where(stored == SATURATED_DEPTH, 0, stored))


def known_depth(
    depth: Float32[np.ndarray, "row col"], most: float = MAX_STORED_DEPTH
) -> Float32[np.ndarray, "row col"]:
    """0 in place of NaN, and of values that no depth has."""
    return np.where((depth > 0) & (depth <= most), depth, 0).astype(np.float32)


def resize_tissue(tissue: Bool[np.ndarray, "r c"], size: tuple[int, int]) -> Bool[np.ndarray, "row col"]:
    """When shrinking, a pixel that a tool touches is tool."""
    if tissue.shape[::-1] == size:
        return tissue
    shrinks = size[0] < tissue.shape[1]
    share = cv2.resize(tissue * np.uint8(255), size, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)
    return share > (240 if shrinks else 127)


def resize_depth(depth: Float32[np.ndarray, "r c"], width: int, height: int) -> Float32[np.ndarray, "row col"]:
    """Bilinear on a surface, but nearest at holes and steps, where a blend would lie in mid-air."""
    if depth.shape == (height, width):
        return depth
    return np.where(
        cv2.resize(_on_a_surface(depth), (width, height), interpolation=cv2.INTER_NEAREST_EXACT),
        cv2.resize(depth, (width, height), interpolation=cv2.INTER_LINEAR),
        cv2.resize(depth, (width, height), interpolation=cv2.INTER_NEAREST_EXACT),
    )


def remap_depth(
    depth: Float32[np.ndarray, "r c"], where: Float32[np.ndarray, "row col 2"]
) -> Float32[np.ndarray, "row col"]:
    """The same, at each pixel's (x, y)."""
    x, y = np.moveaxis(where, 2, 0)
    return np.where(
        cv2.remap(_on_a_surface(depth), x, y, cv2.INTER_NEAREST),
        cv2.remap(depth, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE),
        cv2.remap(depth, x, y, cv2.INTER_NEAREST),
    )


def _on_a_surface(depth: Float32[np.ndarray, "row col"]) -> UInt8[np.ndarray, "row col"]:
    around = np.ones((3, 3), np.uint8)
    return (cv2.dilate(depth, around) < 1.2 * cv2.erode(depth, around)).astype(np.uint8)


def without_absurd(
    depth: Float32[np.ndarray, "row col"], tissue: Bool[np.ndarray, "row col"]
) -> Float32[np.ndarray, "row col"]:
    """Depth far from the tissue's median becomes unknown."""
    known = depth > 0
    if not known.any():
        return depth
    on_tissue = depth[known & tissue]
    median = np.median(on_tissue if on_tissue.size else depth[known], overwrite_input=True)
    return np.where((depth >= median / ABSURD_RATIO) & (depth <= median * ABSURD_RATIO), depth, 0)
