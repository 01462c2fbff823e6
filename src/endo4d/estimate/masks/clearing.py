"""Taking tissue that was wrongly masked out of the tools, from the points on it that a user gives."""

import cv2
import numpy as np
from jaxtyping import Float

from endo4d.estimate.masks.carrying import ToolCarrier
from endo4d.estimate.masks.options import TOOLS
from endo4d.estimate.masks.refiner import MAP_SIZE, Chances
from endo4d.estimate.masks.shapes import Mask, closed, filled
from endo4d.imaging.sampling import nearest, pixel_grid, resize

_LAB_WEIGHTS = np.array([0.4, 1, 1], np.float32)  # lightness counts less, since shading changes it across one organ
_SEED_RADIUS = 2.5  # pixels of the maps


def clear_tissue(
    chances: list[Chances], colors: np.ndarray, carrier: ToolCarrier, points: dict[int, list[Float[np.ndarray, "2"]]]
) -> list[Chances]:
    """Return the tools without the tissue at these points, which are by frame and in pixels of the maps.

    What is cleared adjoins the point and has its colour. It is carried through the frames both ways, and a tool that
    touches it or passes over it looks different, and so stays masked.
    """
    labs = [
        cv2.cvtColor(cv2.medianBlur(resize(color, *MAP_SIZE), 3) / np.float32(255), cv2.COLOR_RGB2Lab) * _LAB_WEIGHTS
        for color in colors
    ]
    cleared = np.zeros((len(chances), *MAP_SIZE[::-1]), bool)
    for start, point in ((start, point) for start, some in points.items() for point in some):
        seed = np.linalg.norm(pixel_grid(*MAP_SIZE) - point, axis=2) < _SEED_RADIUS
        color = nearest(labs[start], point[None])[0]
        for indices in range(start, len(chances)), range(start, -1, -1):
            region = seed.astype(np.float32)
            for index in indices:
                region = region if index == start else carrier.move(region, index - indices.step, index)
                is_alike = np.linalg.norm(labs[index] - color, axis=2) < TOOLS.tissue_tolerance
                found = _find_touching(is_alike & (chances[index] > 0.5), region > 0.25)
                cleared[index] |= filled(closed(found, 1))  # with its highlights and vessels
                region = np.maximum(region * is_alike, found) if found.any() else region
    return [each * ~gone for each, gone in zip(chances, cleared, strict=True)]


def _find_touching(mask: Mask, region: Mask) -> Mask:
    """Return the connected parts of the mask that overlap the region."""
    labels = cv2.connectedComponents(mask.view(np.uint8), connectivity=4)[1]
    return mask & np.isin(labels, labels[region & mask])
