"""Unmask tissue that was mistaken for a tool, starting from points that the user marks as tissue."""

import cv2
import numpy as np
from jaxtyping import Float

from endo4d.estimate.masks.options import TOOLS
from endo4d.estimate.masks.propagation import ToolPropagator
from endo4d.estimate.masks.refiner import PROBABILITY_MAP_SIZE, ToolProbabilities
from endo4d.estimate.masks.shapes import Mask, close_gaps, fill_holes
from endo4d.imaging.points import sample_nearest
from endo4d.imaging.sampling import grow_mask, pixel_grid, resize


def clear_tissue(
    probabilities: list[ToolProbabilities],
    colors: np.ndarray,
    propagator: ToolPropagator,
    points: dict[int, list[Float[np.ndarray, "2"]]],
) -> list[ToolProbabilities]:
    """Return the tool probabilities with 0 on the tissue at `points`, which are by frame and in the maps' pixels.

    The cleared region adjoins the point and has its colour. It is warped through the frames in both directions, and
    cleared only where it still looks as it did, so a tool that passes over it stays masked.
    """
    labs = [
        cv2.cvtColor(cv2.medianBlur(resize(each, *PROBABILITY_MAP_SIZE), 3) / np.float32(255), cv2.COLOR_RGB2Lab)
        for each in colors
    ]
    cleared = np.zeros((len(probabilities), *PROBABILITY_MAP_SIZE[::-1]), bool)
    for start, point in ((start, point) for start, frame_points in points.items() for point in frame_points):
        is_similar = (
            _compute_color_distances(labs[start], sample_nearest(labs[start], point[None])[0])
            < TOOLS.tissue_tolerance_lab
        )
        seed = np.linalg.norm(pixel_grid(*PROBABILITY_MAP_SIZE) - point, axis=2) < TOOLS.tissue_seed_radius_px
        region = fill_holes(
            close_gaps(_find_touching(is_similar & (probabilities[start] > 0.5), seed), 1)
        )  # with its highlights
        cleared[start] |= region
        for step, stop in (1, len(probabilities)), (-1, -1):
            carried = np.dstack([labs[start], grow_mask(region, TOOLS.tissue_seed_radius_px)])
            for index in range(start + step, stop, step):
                carried = propagator.warp_to_neighbour(carried, index - step, index)
                changes = cv2.blur(_compute_color_distances(labs[index], carried[..., :3]), (3, 3))
                cleared[index] |= (carried[..., 3] > 0.5) & (changes < TOOLS.tissue_tolerance_lab)
    return [each * ~gone for each, gone in zip(probabilities, cleared, strict=True)]


def _compute_color_distances(
    lab: Float[np.ndarray, "row col 3"], other: Float[np.ndarray, "*n 3"]
) -> Float[np.ndarray, "row col"]:
    return np.linalg.norm((lab - other) * np.array(TOOLS.lab_weights, np.float32), axis=2)


def _find_touching(mask: Mask, region: Mask) -> Mask:
    """Return the connected parts of the mask that overlap the region."""
    labels = cv2.connectedComponents(mask.view(np.uint8), connectivity=4)[1]
    return mask & np.isin(labels, labels[region & mask])
