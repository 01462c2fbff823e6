"""The colours of one clip's tools and of its tissue, learnt as the frames pass."""

import cv2
import numpy as np
from jaxtyping import Float32, Int
from scipy.ndimage import gaussian_filter

from endo4d.estimate.masks.shapes import Mask

Colors = Float32[np.ndarray, "*pixel 3"]
"""RGB, from 0 to 255."""

_BINS, _HUE_STEP = 24, 0.025
_MEMORY = 0.7  # the share of what was learnt that outlasts a frame
_MIRRORED = 0.5  # the share of a tool's colours that are taken to be steel mirroring the tissue
_RARE = 3e-5  # a colour that fewer pixels have says nothing
_SAMPLES = 4000


class Palette:
    def __init__(self) -> None:
        self._tool, self._tissue = np.zeros((2, _BINS**3), np.float32)
        self._random = np.random.default_rng(0)

    def learn_tools(self, color: Colors, tools: Mask, beside: Mask) -> None:
        """Steel also shows the tissue `beside` it, darker and greyer. Those colours are never plain, so are made up."""
        if not (tools.any() and beside.any()):
            return
        own, around = (self._drawn(color, where) for where in (tools, beside))
        share, shade = self._random.uniform((0.3, 0.4), (1, 0.9), (_SAMPLES, 2)).astype(np.float32).T[..., None]
        mirrored = shade * (around + share * (around[:, 1:].mean(1, keepdims=True) - around))
        self._tool = _MEMORY * self._tool + (1 - _MIRRORED) * _density(own) + _MIRRORED * _density(mirrored)

    def learn_tissue(self, color: Colors, tissue: Mask) -> None:
        if tissue[::2, ::2].any():
            self._tissue = _MEMORY * self._tissue + _density(color[::2, ::2][tissue[::2, ::2]])

    def odds(self, color: Colors) -> Float32[np.ndarray, "row col"]:
        """The log of how much likelier each pixel's colour is on a tool than on tissue."""
        tool, tissue = (
            gaussian_filter(each.reshape((_BINS,) * 3) / max(each.sum(), 1), 0.7, truncate=3).ravel() + _RARE
            for each in (self._tool, self._tissue)
        )
        return np.log(tool / tissue).clip(-4, 4).take(_bins(color))

    def _drawn(self, color: Colors, where: Mask) -> Colors:
        return color.reshape(-1, 3)[self._random.choice(np.flatnonzero(where), _SAMPLES)]


def _density(colors: Colors) -> Float32[np.ndarray, " bin"]:
    return (np.bincount(_bins(colors[None])[0], minlength=_BINS**3) / len(colors)).astype(np.float32)


def _bins(color: Colors) -> Int[np.ndarray, "row col"]:
    """By brightness and two ratios, so that shading moves a colour along one axis alone."""
    red, green, blue = cv2.split(color)
    total = red + green + blue + 30
    axes = np.sqrt(total / 795) * _BINS, (red - green) / total / _HUE_STEP + 6, (green - blue) / total / _HUE_STEP + 8
    light, redness, yellowness = (axis.clip(0, _BINS - 1).astype(np.int32) for axis in axes)
    return (light * _BINS + redness) * _BINS + yellowness
