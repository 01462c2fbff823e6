"""From the plainly grey part of a tool to the whole of it: its wrist, its jaws and its flanks.

These mirror the tissue, so no fixed colour tells them from it. But they are joined to the grey part, lie mostly
ahead of it, and have colours that this clip's tissue lacks, or are thin lines less red than what they cross.
"""

import cv2
import numpy as np
from jaxtyping import Float32

from endo4d.estimate.masks.palette import Palette
from endo4d.estimate.masks.shapes import Mask, box_round, closed, distance_to, filled, joined_to, opened, parts
from endo4d.estimate.masks.tool_features import ToolFeatures
from endo4d.imaging.robust import percentile

_FLANK = 10  # pixels beside the grey part that may still be tool
_JAWS, _LEAST_JAWS, _MOST_JAWS = 2.0, 25, 70  # how far jaws reach: in the tool's widths, and in pixels
_PLAIN, _SURE = 2.0, 3.0  # log odds
_LAX, _SIDE = 2.5, 0.6  # how much less is asked at a tool's tip, and the share of that allowed on its flanks
_SPUR = 0.4  # of a tool's width
_LINE = np.ones((11, 11), np.uint8)  # wider than a jaw


class Outliner:
    """It takes frames in order, and looks at none ahead."""

    def __init__(self) -> None:
        self._palette = Palette()

    def whole(self, features: ToolFeatures, grey: Mask, expected: Mask) -> Mask:
        """The tools of which `grey` is a part, and those that are still where the frame before `expected` them."""
        view, color, known = features.view, features.color, grey | expected
        if not known.any():
            return known
        away, ahead = distance_to(grey), _ahead(grey, features.rim)
        self._palette.learn_tools(color, grey, view & (away > 3) & (away < 3 * _FLANK))
        self._palette.learn_tissue(color, view & (distance_to(known) > _FLANK) & (ahead < 0.3))
        odds = cv2.GaussianBlur(self._palette.odds(color), (0, 0), 0.8)
        # A wrist can be longer than jaws, which then lie ahead of it in turn.
        wrists = joined_to(grey, grey | ((odds > _PLAIN) & (ahead > 0) & ~features.glare))
        ahead = np.maximum(ahead, _ahead(wrists, features.rim))
        near = np.maximum(ahead, _SIDE * (1 - away / (2 * _FLANK)))
        near[expected & ~joined_to(grey, known)] = _SIDE  # jaws alone
        likely = (odds > _PLAIN - _LAX * near) & ((near > 0) | expected)
        likely &= ~features.dark | (away < _FLANK / 3) | (ahead > 0.5)
        likely |= _lines(features, ahead, away)
        likely &= view & ~features.glare & ~features.dyed
        core = grey & (odds > 0)
        seeds = core | (expected & features.rim & likely)
        tools = joined_to(seeds, closed(likely | core, 1))
        return filled(closed(_trimmed(tools, ahead, odds), 3)) & view


def _trimmed(tools: Mask, ahead: Float32[np.ndarray, "row col"], odds: Float32[np.ndarray, "row col"]) -> Mask:
    """A shaft's sides are smooth: spurs on them are creases and highlights, unless their colour is plainly a tool's."""
    solid = filled(tools)
    depth, kept = distance_to(~solid), np.zeros_like(tools)
    for part in parts(solid):
        box = box_round(part, 1)
        kept[box] |= opened(part[box], _SPUR * depth[part].max())
    return joined_to(kept, solid & (kept | (ahead > 0) | (odds > _SURE)))


def _ahead(tools: Mask, rim: Mask) -> Float32[np.ndarray, "row col"]:
    """Where jaws may be: 1 at each tool's far end, falling to 0 at their reach, and sooner to the sides."""
    ahead = np.zeros(tools.shape, np.float32)
    rows, columns = (np.arange(count, dtype=np.float32) for count in tools.shape)
    for part in parts(tools):
        if not (part & rim).any():
            continue
        pixels, entry = _pixels(part)[::3], _pixels(part & rim).mean(0)
        reach = np.hypot(*(pixels - entry).T)
        tip = pixels[reach >= 0.9 * reach.max()].mean(0)
        x, y = ((tip - entry) / max(np.hypot(*(tip - entry)), 1e-6)).tolist()
        length = float(np.clip(_JAWS * np.count_nonzero(part) / max(reach.max(), 1), _LEAST_JAWS, _MOST_JAWS))
        right, down = (columns - float(tip[0])) / length, (rows[:, None] - float(tip[1])) / length
        ahead = np.maximum(ahead, 1 - (right * x + down * y) ** 2 - (1.7 * (down * x - right * y)) ** 2)
    return ahead


def _pixels(mask: Mask) -> Float32[np.ndarray, "pixel 2"]:
    """As (x, y)."""
    return np.asarray(cv2.findNonZero(mask.view(np.uint8)), np.float32).reshape(-1, 2)


def _lines(features: ToolFeatures, ahead: Float32[np.ndarray, "row col"], away: Float32[np.ndarray, "row col"]) -> Mask:
    """Thin steel. A vessel is as thin, but redder than its bed, and a highlight is brighter."""
    around = features.view & (away > 4) & (ahead > 0)
    if not around.any():
        return around
    red, green, _ = cv2.split(features.color)
    paler = cv2.morphologyEx(red - green, cv2.MORPH_BLACKHAT, _LINE)
    darker = cv2.morphologyEx(red, cv2.MORPH_BLACKHAT, _LINE)
    strength = np.minimum(paler, darker) / (red + darker + 20)
    return (ahead > 0.2) & (strength > max(3 * percentile(strength[around], 75), 0.05))
