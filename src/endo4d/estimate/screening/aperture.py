"""The field of view: the image without black borders, the corners round a circular image, and status bars."""

import cv2
import numpy as np
from jaxtyping import Bool, UInt8

from endo4d.imaging.sampling import disc, grow_mask, shrink_mask

_SAMPLES = 16
_BLACK = 20  # grey levels; video that was stored without its range has black at 16
_LEAST_BORDER = 0.002
_MARGIN = 0.008  # of the longer side: a border's blur
_BAR_REACH, _BAR_STEP, _BAR_LENGTH = 0.2, 10, 0.5


def field_of_view(color: UInt8[np.ndarray, "frame row col 3"]) -> Bool[np.ndarray, "row col"]:
    """False on black borders and status bars."""
    frames, bars = _sampled(color), status_bars(color)
    side, lit = max(frames.shape[1:3]), _lit(frames)
    # Opening parts the image from text and icons beside it; the hull takes back shadows at its edge.
    solid = cv2.morphologyEx((lit & ~bars).view(np.uint8), cv2.MORPH_OPEN, np.ones((2 * round(side / 100) + 1,) * 2))
    outlines = cv2.findContours(solid, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    largest = max(map(cv2.contourArea, outlines), default=0)
    if largest < 0.05 * lit.size:
        return np.ones(lit.shape, bool)
    hull = cv2.convexHull(np.concatenate([each for each in outlines if cv2.contourArea(each) > largest / 4]))
    view = cv2.fillConvexPoly(np.zeros_like(solid), hull, (1,)) > 0
    if view.mean() > 1 - _LEAST_BORDER or not (bars.any() or _is_a_border(frames.max(0), view)):
        return np.ones(lit.shape, bool)
    return ~grow_mask(~view, max(_MARGIN * side, 1))


def status_bars(color: UInt8[np.ndarray, "frame row col 3"]) -> Bool[np.ndarray, "row col"]:
    """True on whatever lies beyond a straight edge near a side of the image."""
    frames = _sampled(color)
    usual, lit = frames.mean(0, dtype=np.float32), _lit(frames)
    return _beyond_bars(usual, lit)[:, None] | _beyond_bars(usual.transpose(1, 0, 2), lit.T)


def _sampled(color: UInt8[np.ndarray, "frame row col 3"]) -> UInt8[np.ndarray, "sample row col 3"]:
    return color[np.unique(np.linspace(0, len(color) - 1, _SAMPLES).round().astype(int))]


def _lit(frames: UInt8[np.ndarray, "sample row col 3"]) -> Bool[np.ndarray, "row col"]:
    return np.maximum.reduce(list(np.moveaxis(frames.max(0), 2, 0))) > _BLACK


def _is_a_border(brightest: UInt8[np.ndarray, "row col 3"], view: Bool[np.ndarray, "row col"]) -> bool:
    """A border is flat, and the image rises steeply from it. A shadow in a corner fades."""
    reach = max(0.02 * max(view.shape), 2)
    inside = view & ~shrink_mask(view, reach) & ~(cv2.dilate((~view).view(np.uint8), disc(reach / 2)) > 0)
    level = brightest.max(2)
    return bool(inside.any() and np.median(level[inside]) > np.median(level[~view]) + _BLACK)


def _beyond_bars(usual: np.ndarray, lit: Bool[np.ndarray, "row col"]) -> Bool[np.ndarray, " row"]:
    """Rows outside an edge that is level to the pixel for half the image's width, as nothing in a body is."""
    count, beyond = len(usual), np.zeros(len(usual), bool)
    for rows in np.arange(count), np.arange(count)[::-1]:
        outer = rows[: round(_BAR_REACH * count) + 5]
        steps = np.abs(usual[outer[2:]] - usual[outer[:-2]]).max(2)
        sharp = (steps[:-3] > _BAR_STEP) & (steps[:-3] > 3 * steps[3:])
        edges = np.flatnonzero(sharp.sum(1) > _BAR_LENGTH * max(lit.any(0).sum(), 32))
        beyond[outer[: edges[-1] + 1] if len(edges) else []] = True
    return beyond
