"""Measuring and mending masks, quickly enough to do it many times a frame."""

import cv2
import numpy as np
from jaxtyping import Bool, Float32

from endo4d.imaging.sampling import disc

Mask = Bool[np.ndarray, "row col"]


def box_round(mask: Mask, pixels: int) -> tuple[slice, slice]:
    """The rows and columns within that distance of its bounds."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return slice(max(top - pixels, 0), top + height + pixels), slice(max(left - pixels, 0), left + width + pixels)


def filled(mask: Mask) -> Mask:
    """Without holes."""
    outside = np.pad(mask, 1).astype(np.uint8)
    cv2.floodFill(outside, np.zeros(np.add(outside.shape, 2), np.uint8), (0, 0), (2,))
    return outside[1:-1, 1:-1] != 2


def closed(mask: Mask, pixels: float) -> Mask:
    """Without gaps up to twice that wide."""
    return cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_CLOSE, disc(pixels)) > 0


def opened(mask: Mask, pixels: float) -> Mask:
    """Without what is thinner than twice that. It takes as long for any width."""
    return mask & (distance_to(distance_to(~mask) > pixels) <= pixels + 1)


def joined_to(seeds: Mask, pixels: Mask) -> Mask:
    """The patches of `pixels` that hold a seed."""
    count, labels = cv2.connectedComponents(pixels.astype(np.uint8))
    seeded = np.zeros(count, bool)
    seeded[labels[seeds & pixels]] = True
    return seeded.take(np.asarray(labels, np.int32))


def distance_to(mask: Mask) -> Float32[np.ndarray, "row col"]:
    """In pixels; huge if the mask is empty."""
    return np.asarray(cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3), np.float32)


def parts(mask: Mask) -> list[Mask]:
    """Largest first, without specks."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    areas = stats[1:, cv2.CC_STAT_AREA]
    return [labels == 1 + label for label in np.argsort(-areas, kind="stable") if areas[label] > 5e-4 * mask.size]
