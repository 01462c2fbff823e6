"""Smoothing on a grid that stops where tissue is not joined to its neighbour."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Bool, Float32

from endo4d.backends.cpu.diffusion import ROUNDS, diffused
from endo4d.estimate.tracks.texture import Plane, blurred, spread

Grid = Float32[np.ndarray, "row col *channel"]
Mask = Bool[np.ndarray, "row col"]
_STEEPEST = 2.0


@dataclass(frozen=True, eq=False)
class Cuts:
    """Of the links between a grid's neighbouring samples."""

    across: Bool[np.ndarray, "row col-1"]
    down: Bool[np.ndarray, "row-1 col"]

    @classmethod
    def none(cls, shape: tuple[int, ...]) -> "Cuts":
        return cls.at_steps(np.zeros(shape, np.float32), 1)

    @classmethod
    def at_steps(cls, values: Plane, step: float) -> "Cuts":
        """Where neighbours differ by more than `step`."""
        return cls(*(np.abs(np.diff(values, axis=axis)) > step for axis in (1, 0)))

    @cached_property
    def exist(self) -> bool:
        return bool(self.across.any() or self.down.any())

    def __or__(self, other: "Cuts") -> "Cuts":
        return Cuts(self.across | other.across, self.down | other.down)

    def among(self, samples: Mask) -> "Cuts":
        """Those that touch one of these samples."""
        return Cuts(self.across & (samples[:, 1:] | samples[:, :-1]), self.down & (samples[1:] | samples[:-1]))

    def beside(self) -> Mask:
        """The samples on either side of a cut."""
        found = np.zeros((self.across.shape[0], self.down.shape[1]), bool)
        for cut, mask in (self.across.T, found.T), (self.down, found):
            mask[1:] |= cut
            mask[:-1] |= cut
        return found

    def blurred(self, values: Grid, sigma: float) -> Grid:
        if not self.exist:
            return blurred(values, sigma)
        strength = np.float32(sigma**2 / (2 * ROUNDS))
        planes = diffused(np.atleast_3d(values).transpose(2, 0, 1), strength * ~self.across, strength * ~self.down)
        return cv2.transpose(cv2.merge(list(planes.mT))) if len(planes) <= 4 else cv2.merge(list(planes))

    def spread(self, values: Grid, weight: Plane, sigma: float) -> Grid:
        return spread(values, weight, sigma, self.blurred)

    def slopes(self, values: Grid, sigma: float) -> tuple[Grid, Grid]:
        """Of each channel, from column to column and from row to row, over about `sigma`. A gap is no slope."""
        found = []
        for axis, cut in (1, self.across), (0, self.down):
            parts = np.zeros((*values.shape[:2], values.shape[2] + 1), np.float32)
            inner = parts[:, 1:] if axis else parts[1:]
            inner[..., :-1], inner[..., -1] = np.diff(values, axis=axis).clip(-_STEEPEST, _STEEPEST), 1
            inner[cut] = 0
            parts = self.blurred(parts, sigma)
            found.append(parts[..., :-1] / (parts[..., -1:] + np.float32(0.01)))
        return found[0], found[1]


def long_cuts(cuts: Cuts, length: float, shown: Mask, least_share: float = 0.0) -> Cuts:
    """Those that join up into lines, of which `length` samples and `least_share` lie on `shown`."""
    count, labels = cv2.connectedComponents((beside := cuts.beside()).view(np.uint8))
    on_shown, whole = (np.bincount(labels[each], minlength=count) for each in (beside & shown, beside))
    return cuts.among((on_shown >= np.maximum(2 * length, least_share * whole)).take(labels.astype(np.intp)))
