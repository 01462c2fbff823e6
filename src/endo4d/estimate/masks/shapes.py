"""Morphology of binary masks, and the conversion of tool probabilities to a final mask."""

import cv2
import numpy as np
from jaxtyping import Bool, Float32

from endo4d.estimate.masks.options import TOOLS
from endo4d.imaging.sampling import grow_mask, make_disc

Mask = Bool[np.ndarray, "row col"]


def fill_holes(mask: Mask) -> Mask:
    """Return the mask with its holes filled."""
    outside = np.pad(mask, 1).astype(np.uint8)
    cv2.floodFill(outside, np.zeros(np.add(outside.shape, 2), np.uint8), (0, 0), (2,))
    return outside[1:-1, 1:-1] != 2


def close_gaps(mask: Mask, radius_px: float) -> Mask:
    """Return the morphological closing of the mask, which fills gaps up to twice the radius."""
    return cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_CLOSE, make_disc(radius_px)) > 0


def split_components(mask: Mask) -> list[Mask]:
    """Return the mask's connected components, largest first and without specks."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    areas = stats[1:, cv2.CC_STAT_AREA]
    return [
        labels == 1 + k
        for k in np.argsort(-areas, kind="stable")
        if areas[k] > TOOLS.min_component_fraction * mask.size
    ]


def compute_margin_px(width: int, height: int) -> float:
    """Return the pixels by which found tools are grown in an image of this size."""
    return max(TOOLS.margin_fraction * max(height, width), 1)


def probabilities_to_mask(probabilities: Float32[np.ndarray, "r c"], width: int, height: int) -> Mask:
    """Threshold tool probabilities into a mask of this size, without specks and grown by the margin."""
    if not (found := split_components(probabilities > 0.5)):
        return np.zeros((height, width), bool)
    kept = probabilities * grow_mask(np.logical_or.reduce(found), 2)
    larger = cv2.resize(kept, (width, height), interpolation=cv2.INTER_CUBIC)  # a linear blend would blunt thin tips
    return grow_mask(larger > 0.5, compute_margin_px(width, height))
