"""Find a clip's fixed field of view: the image without black borders, black corners and status bars.

Pixels outside it are masked before any other stage runs. `round_view.py` follows a round view that moves.
"""

import cv2
import numpy as np
from jaxtyping import Bool, UInt8

from endo4d.estimate.screening.options import SCREENING
from endo4d.imaging.sampling import grow_mask, make_disc, shrink_mask
from endo4d.shared_options import SHARED


def find_field_of_view(color: UInt8[np.ndarray, "frame row col 3"]) -> Bool[np.ndarray, "row col"]:
    """Return a mask that is False on black borders and status bars, and True elsewhere."""
    frames, bars = _sample_frames(color), find_status_bars(color)
    side, lit = max(frames.shape[1:3]), _find_lit_pixels(frames)
    # Opening separates the image from text and icons beside it; the convex hull restores shadows at its edge.
    opened = cv2.morphologyEx((lit & ~bars).view(np.uint8), cv2.MORPH_OPEN, np.ones((2 * round(side / 100) + 1,) * 2))
    contours = cv2.findContours(opened, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    largest = max(map(cv2.contourArea, contours), default=0)
    if largest < 0.05 * lit.size:
        return np.ones(lit.shape, bool)
    hull = cv2.convexHull(np.concatenate([each for each in contours if cv2.contourArea(each) > largest / 4]))
    view = cv2.fillConvexPoly(np.zeros_like(opened), hull, (1,)) > 0
    if view.mean() > 1 - SCREENING.aperture.min_border_fraction or not (bars.any() or _is_border(frames.max(0), view)):
        return np.ones(lit.shape, bool)
    return ~grow_mask(~view, max(SCREENING.aperture.margin_fraction * side, 1))


def find_status_bars(color: UInt8[np.ndarray, "frame row col 3"]) -> Bool[np.ndarray, "row col"]:
    """Return a mask that is True beyond any straight edge near a side of the image."""
    frames = _sample_frames(color)
    mean_image, lit = frames.mean(0, dtype=np.float32), _find_lit_pixels(frames)
    return _find_bar_rows(mean_image, lit)[:, None] | _find_bar_rows(mean_image.transpose(1, 0, 2), lit.T)


def _sample_frames(color: UInt8[np.ndarray, "frame row col 3"]) -> UInt8[np.ndarray, "sample row col 3"]:
    return color[np.unique(np.linspace(0, len(color) - 1, SCREENING.aperture.sample_frames).round().astype(int))]


def _find_lit_pixels(frames: UInt8[np.ndarray, "sample row col 3"]) -> Bool[np.ndarray, "row col"]:
    return np.maximum.reduce(list(np.moveaxis(frames.max(0), 2, 0))) > SHARED.black_levels


def _is_border(brightest: UInt8[np.ndarray, "row col 3"], view: Bool[np.ndarray, "row col"]) -> bool:
    """Return whether the image rises steeply from the dark area outside `view`. A shadow in a corner only fades."""
    band_px = max(0.02 * max(view.shape), 2)
    inside = view & ~shrink_mask(view, band_px) & ~(cv2.dilate((~view).view(np.uint8), make_disc(band_px / 2)) > 0)
    level = brightest.max(2)
    return bool(inside.any() and np.median(level[inside]) > np.median(level[~view]) + SHARED.black_levels)


def _find_bar_rows(mean_image: np.ndarray, lit: Bool[np.ndarray, "row col"]) -> Bool[np.ndarray, " row"]:
    """Return the rows outside an edge that is level to the pixel for half the width, as nothing in a body is."""
    options = SCREENING.aperture
    count, beyond = len(mean_image), np.zeros(len(mean_image), bool)
    for rows in np.arange(count), np.arange(count)[::-1]:
        outer = rows[: round(options.max_bar_fraction * count) + 5]
        steps = np.abs(mean_image[outer[2:]] - mean_image[outer[:-2]]).max(2)
        sharp = (steps[:-3] > options.min_bar_step_levels) & (steps[:-3] > 3 * steps[3:])
        edges = np.flatnonzero(sharp.sum(1) > options.min_bar_length_fraction * max(lit.any(0).sum(), 32))
        beyond[outer[: edges[-1] + 1] if len(edges) else []] = True
    return beyond
