"""Measuring and mending masks."""

import cv2
import numpy as np
from jaxtyping import Bool, Float32

from endo4d.estimate.masks.options import TOOLS
from endo4d.imaging.sampling import disc, grow_mask

Mask = Bool[np.ndarray, "row col"]


def filled(mask: Mask) -> Mask:
    """Return the mask without its holes."""
    outside = np.pad(mask, 1).astype(np.uint8)
    cv2.floodFill(outside, np.zeros(np.add(outside.shape, 2), np.uint8), (0, 0), (2,))
    return outside[1:-1, 1:-1] != 2


def closed(mask: Mask, pixels: float) -> Mask:
    """Return the mask without gaps up to twice that wide."""
    return cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_CLOSE, disc(pixels)) > 0


def parts(mask: Mask) -> list[Mask]:
    """Return its connected parts, largest first and without specks."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    areas = stats[1:, cv2.CC_STAT_AREA]
    return [labels == 1 + k for k in np.argsort(-areas, kind="stable") if areas[k] > TOOLS.min_part_share * mask.size]


def margin_px(width: int, height: int) -> float:
    """Return the pixels by which found tools are grown in an image of this size."""
    return max(TOOLS.margin * max(height, width), 1)


def to_mask(chances: Float32[np.ndarray, "r c"], width: int, height: int) -> Mask:
    """Return the tools in a map of their probability, at this size and with the margin."""
    if not (found := parts(chances > 0.5)):
        return np.zeros((height, width), bool)
    kept = chances * grow_mask(np.logical_or.reduce(found), 2)
    larger = cv2.resize(kept, (width, height), interpolation=cv2.INTER_CUBIC)  # a linear blend would blunt thin tips
    return grow_mask(larger > 0.5, margin_px(width, height))
