"""Telling tools from tissue in one frame, with no network.

Blood makes tissue redder than any tool. But glare, shadow and pale organs have as little red, so a region counts
only if it comes in from the edge of the view, and either stands out from what is round it or is shaped like a shaft.
"""

import cv2
import numpy as np
from jaxtyping import Float32, UInt8

from endo4d.estimate.masks.shapes import Mask, box_round, filled, joined_to, opened
from endo4d.imaging.robust import median, percentile
from endo4d.imaging.sampling import disc, fill, grow_mask

SIDE = 320
"""Lengths here are pixels of a frame with at most this many along its longer side."""
LEAST_SIDE = SIDE // 5
"""Smaller frames hold no shape that tells a tool from a shadow."""
_GREY, _GREYISH = 0.085, 0.15  # redness: tissue has 0.15 to 0.6, and steel that mirrors it up to 0.15
_SHADOW = 45  # grey levels
_STEP = 0.12  # in redness, from a tool to the tissue beside it
_BURNT = 225  # grey levels
_WIDEST = 61  # wider than a shaft
_LEAST_AREA, _MOST_AREA = 0.002, 0.4
_LEAST_REACH, _SLENDER = 0.18, 2.2  # a shaft's length, against the frame's longer side and its own width


def _glare(red: Float32[np.ndarray, "row col"], redness: Float32[np.ndarray, "row col"], rim: Mask) -> Mask:
    """Tissue so bright that it has lost its colour. It lies in bright pink; a white tool comes in from the rim."""
    count, labels = cv2.connectedComponents((red > _BURNT).view(np.uint8), connectivity=4)
    bright = labels > 0
    pink = np.bincount(labels[bright], redness[bright] > _GREY, count) > 0.3 * np.bincount(labels[bright], None, count)
    return pink.take(np.asarray(labels, np.int32)) & ~joined_to(rim, bright & (redness < _GREY))


def _without_dark_strips(light: Float32[np.ndarray, "row col"], view: Mask) -> Float32[np.ndarray, "row col"]:
    """How bright the tissue would be without shafts. Light that falls off towards the edge stays as it is."""
    padded = np.pad(fill(light, view).astype(np.uint8), _WIDEST // 2, "edge")
    lit = cv2.morphologyEx(padded, cv2.MORPH_CLOSE, np.ones((_WIDEST, _WIDEST), np.uint8))
    return lit[_WIDEST // 2 : -(_WIDEST // 2), _WIDEST // 2 : -(_WIDEST // 2)].astype(np.float32)


class ToolFeatures:
    def __init__(self, color: UInt8[np.ndarray, "row col 3"], view: Mask) -> None:
        self.color: Float32[np.ndarray, "row col 3"] = cv2.GaussianBlur(color.astype(np.float32), (0, 0), 0.6)
        red, green, blue = cv2.split(cv2.GaussianBlur(self.color, (0, 0), 0.8))
        self.view, self.rim = view, view & grow_mask(~np.pad(view, 1), 4)[1:-1, 1:-1]
        self.redness: Float32[np.ndarray, "row col"] = (red - green) / (red + green + 10)
        self.brightness = np.maximum(np.maximum(red, green), blue)
        self.dyed = green - np.maximum(red, blue) > 0.12 * green + 4  # bile, fluorescence, markers
        self.dark = self.brightness < _SHADOW  # too dark to have a colour
        usual = percentile(self.redness[view][::7], 65)
        shade = self.brightness / max(median(self.brightness[view][::7]), 1)
        self.is_pale = usual < 1.5 * _GREY
        if self.is_pale:  # against pale tissue, tools are dark
            self.dyed = grow_mask(self.dyed, 2)  # its fringe is as dark and colourless as steel
            self.glare = np.zeros_like(view)
            self.grey = (self.redness < _GREY) & (red < 0.8 * _without_dark_strips(red, view))
            self.greyish = (self.redness < _GREY) & (shade < 0.75)
        else:
            self.glare = _glare(red, self.redness, self.rim)
            self.grey = (self.redness < min(_GREY, 0.45 * usual)) & ~self.glare
            fat = green - blue > 0.25 * green
            self.greyish = self.grey | ((self.redness < min(_GREYISH, 0.6 * usual)) & (shade < 0.95) & ~fat)

    def regions(self, pixels: Mask) -> list[Mask]:
        """The patches of `pixels` that reach the edge of the view."""
        kept = cv2.morphologyEx((pixels & self.view & ~self.dyed).view(np.uint8), cv2.MORPH_OPEN, disc(1))
        _, labels, stats, _ = cv2.connectedComponentsWithStats(cv2.morphologyEx(kept, cv2.MORPH_CLOSE, disc(3)))
        large = stats[:, cv2.CC_STAT_AREA] >= _LEAST_AREA * self.view.sum()
        return [filled(labels == label) for label in np.unique(labels[self.rim]) if label and large[label]]

    def could_be_tool(self, region: Mask) -> bool:
        if not (_LEAST_AREA <= region.sum() / self.view.sum() <= _MOST_AREA and (region & self.rim).any()):
            return False
        return bool(
            self.greyish[region].mean() > 0.4 and self.grey[region].mean() > 0.15 and self.dyed[region].mean() < 0.4
        )

    def is_tool(self, region: Mask) -> bool:
        if not self.could_be_tool(region):
            return False
        if self._stands_out(region):
            return True
        # On pale tissue every crease is as grey as steel, and those that touch a shaft spoil its shape.
        is_a_shaft = self._is_a_shaft(region) or (self.is_pale and self._is_a_shaft(opened(region, 5)))
        return is_a_shaft and self._has_an_edge(region)

    def _stands_out(self, region: Mask) -> bool:
        box = box_round(region, 9)
        region, redness = region[box], self.redness[box]
        outside, edge = grow_mask(region, 6) & ~grow_mask(region, 2) & self.view[box], region & grow_mask(~region, 8)
        if not (outside.any() and edge.any()) or median(self.brightness[box][region]) < _SHADOW:
            return False
        own = median(redness[edge])
        return bool(own < 0.6 * _GREY and median(redness[outside]) - own > _STEP)

    def _has_an_edge(self, region: Mask) -> bool:
        """A sheen on tissue fades out; a shaft ends at once, in colour or in brightness."""
        outside, edge = grow_mask(region, 3) & ~region & self.view, region & grow_mask(~region, 3)
        if not outside.any():
            return False
        darker = median(self.brightness[edge]) < 0.8 * median(self.brightness[outside])
        return bool(darker or median(self.redness[outside]) - median(self.redness[edge]) > _STEP / 3)

    def _is_a_shaft(self, region: Mask) -> bool:
        """Long, slender and straight, and at the edge of the view with one end alone."""
        if not (region & self.rim).any():
            return False
        pixels = np.argwhere(region)
        middle = pixels.mean(0)
        axes = np.linalg.eigh(np.cov(pixels.T))[1]
        (across, along), at_rim = ((pixels - middle) @ axes).T, self.rim[region]
        length, slices = np.ptp(along), ((along - along.min()) // 4).astype(int)
        counts = np.bincount(slices)
        width = percentile(counts, 70) / 4
        if length < max(_LEAST_REACH * max(region.shape), _SLENDER * width):
            return False
        if np.ptp(along[at_rim]) > max(0.35 * length, 1.2 * width):  # the edge cuts a slanting shaft over its width
            return False
        centres = (np.bincount(slices, across) / np.maximum(counts, 1))[slices]
        return bool(np.sqrt(np.mean(centres**2)) < 0.13 * width and np.std(across) < 0.36 * width)
