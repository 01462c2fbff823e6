"""Taking tissue that was wrongly masked out of the tools, from the points on it that a user gives."""

import cv2
import numpy as np
from jaxtyping import Float

from endo4d.estimate.masks.carrying import ToolCarrier
from endo4d.estimate.masks.options import TOOLS
from endo4d.estimate.masks.refiner import MAP_SIZE, Chances
from endo4d.estimate.masks.shapes import Mask, closed, filled
from endo4d.imaging.sampling import grow_mask, nearest, pixel_grid, resize

_LAB_WEIGHTS = np.array([0.6, 1, 1], np.float32)  # lightness counts less, since shading changes it across one organ
_SEED_RADIUS = 2.5  # pixels of the maps


def clear_tissue(
    chances: list[Chances], colors: np.ndarray, carrier: ToolCarrier, points: dict[int, list[Float[np.ndarray, "2"]]]
) -> list[Chances]:
    """Return the tools without the tissue at these points, which are by frame and in pixels of the maps.

    What is cleared adjoins the point and has its colour. It is carried through the frames both ways, wherever it still
    looks as it did, so a tool that passes over it stays masked.
    """
    labs = [
        cv2.cvtColor(cv2.medianBlur(resize(each, *MAP_SIZE), 3) / np.float32(255), cv2.COLOR_RGB2Lab) for each in colors
    ]
    cleared = np.zeros((len(chances), *MAP_SIZE[::-1]), bool)
    for start, point in ((start, point) for start, some in points.items() for point in some):
        is_alike = _find_distances(labs[start], nearest(labs[start], point[None])[0]) < TOOLS.tissue_tolerance
        seed = np.linalg.norm(pixel_grid(*MAP_SIZE) - point, axis=2) < _SEED_RADIUS
        region = filled(closed(_find_touching(is_alike & (chances[start] > 0.5), seed), 1))  # with its highlights
        cleared[start] |= region
        for step, stop in (1, len(chances)), (-1, -1):
            carried = np.dstack([labs[start], grow_mask(region, _SEED_RADIUS)])
            for index in range(start + step, stop, step):
                carried = carrier.move(carried, index - step, index)
                changes = cv2.blur(_find_distances(labs[index], carried[..., :3]), (3, 3))
                cleared[index] |= (carried[..., 3] > 0.5) & (changes < TOOLS.tissue_tolerance)
    return [each * ~gone for each, gone in zip(chances, cleared, strict=True)]


def _find_distances(
    lab: Float[np.ndarray, "row col 3"], other: Float[np.ndarray, "*n 3"]
) -> Float[np.ndarray, "row col"]:
    return np.linalg.norm((lab - other) * _LAB_WEIGHTS, axis=2)


def _find_touching(mask: Mask, region: Mask) -> Mask:
    """Return the connected parts of the mask that overlap the region."""
    labels = cv2.connectedComponents(mask.view(np.uint8), connectivity=4)[1]
    return mask & np.isin(labels, labels[region & mask])
