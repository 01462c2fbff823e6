"""Edge-aware smoothing on a grid, which stops at depth edges and tears so that motion is not blended across them."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Bool, Float32

from endo4d.estimate.tracks.options import TRACKING
from endo4d.imaging.blurring import gaussian_blur, weighted_blur
from endo4d.imaging.diffusion import diffuse_on_grid
from endo4d.imaging.sampling import Plane

Grid = Float32[np.ndarray, "row col *channel"]
Mask = Bool[np.ndarray, "row col"]


@dataclass(frozen=True, eq=False)
class Cuts:
    """The severed links between neighbouring samples of a grid."""

    across: Bool[np.ndarray, "row col-1"]
    """True where a sample is cut from its neighbour to the right."""
    down: Bool[np.ndarray, "row-1 col"]
    """True where a sample is cut from its neighbour below."""

    @classmethod
    def none(cls, shape: tuple[int, ...]) -> "Cuts":
        """Return a grid of this shape without cuts."""
        return cls.at_steps(np.zeros(shape, np.float32), 1)

    @classmethod
    def at_steps(cls, values: Plane, step: float) -> "Cuts":
        """Return cuts wherever neighbouring `values` differ by more than `step`."""
        return cls(*(np.abs(np.diff(values, axis=axis)) > step for axis in (1, 0)))

    @cached_property
    def exist(self) -> bool:
        """Whether any link is cut."""
        return bool(self.across.any() or self.down.any())

    def __or__(self, other: "Cuts") -> "Cuts":
        return Cuts(self.across | other.across, self.down | other.down)

    def touching(self, samples: Mask) -> "Cuts":
        """Return only the cuts that touch one of these samples."""
        return Cuts(self.across & (samples[:, 1:] | samples[:, :-1]), self.down & (samples[1:] | samples[:-1]))

    def beside(self) -> Mask:
        """Return a mask of the samples on either side of a cut."""
        adjacent = np.zeros((self.across.shape[0], self.down.shape[1]), bool)
        for cut, mask in (self.across.T, adjacent.T), (self.down, adjacent):
            mask[1:] |= cut
            mask[:-1] |= cut
        return adjacent

    def blurred(self, values: Grid, sigma: float) -> Grid:
        """Blur `values` over about `sigma` samples, by diffusion that does not cross the cuts."""
        if not self.exist:
            return gaussian_blur(values, sigma)
        blurred = diffuse_on_grid(np.atleast_3d(values), *self._links, sigma)
        return blurred[..., 0] if blurred.shape[2] == 1 else blurred  # as OpenCV's blur has it

    @cached_property
    def _links(self) -> tuple[Plane, Plane]:
        """The weights of the links across and down, in the layouts that `diffuse_on_grid` need not copy."""
        return np.asfortranarray(~self.across, np.float32), np.ascontiguousarray(~self.down, np.float32)

    def weighted_blur(self, values: Grid, weight: Plane, sigma: float) -> Grid:
        """Return the weighted local mean over about `sigma` samples, without crossing the cuts."""
        return weighted_blur(values, weight, sigma, self.blurred)

    def compute_gradients(self, values: Grid, sigma: float) -> tuple[Grid, Grid]:
        """Return each channel's derivatives by x and by y, averaged over about `sigma`. Cut links are left out."""
        channels, limit, gradients = np.stack(cv2.split(values)), TRACKING.matching.max_gradient, []
        for axis, cut in (1, self.across), (0, self.down):
            is_joined, inner = ~cut, np.s_[:, 1:] if axis else np.s_[1:]
            parts = np.zeros((values.shape[2] + 1, *values.shape[:2]), np.float32)
            for part, link in zip(parts, [*np.diff(channels, axis=axis + 1).clip(-limit, limit), 1], strict=True):
                part[inner] = link * is_joined
            *sums, weight = cv2.split(self.blurred(cv2.merge(list(parts)), sigma))
            gradients.append(cv2.merge([total / (weight + np.float32(0.01)) for total in sums]))
        return gradients[0], gradients[1]


def keep_long_cuts(cuts: Cuts, min_length: float, evidence: Mask, min_fraction: float = 0.0) -> Cuts:
    """Keep the connected lines of cuts that lie on `evidence` for `min_length` links and `min_fraction` of them."""
    count, labels = cv2.connectedComponents((beside := cuts.beside()).view(np.uint8))
    with_evidence, total = (np.bincount(labels[each], minlength=count) for each in (beside & evidence, beside))
    return cuts.touching(  # each link has a sample on either side, hence the 2
        (with_evidence >= np.maximum(2 * min_length, min_fraction * total)).take(labels.astype(np.intp))
    )
