"""Tracked points of which some lie beneath the surface, where an elastic solid carries them.

This module does not import the solver, so that tracking on the surface alone need not load it.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from endo4d.estimate.tracks.path_uncertainty import PathUncertainty, PointPaths
from endo4d.measurement.material import Material

if TYPE_CHECKING:
    from endo4d.measurement.solid.body import EmbeddedPoints

SUBSURFACE_WARNING = (
    "what lies beneath the surface is a model's estimate, for uniform tissue that keeps its volume; "
    "it has not been checked on real tissue"
)


class SubsurfaceMaterial(Material):
    """Points on the surface and beneath it. The paths of those beneath are a model's estimate."""

    def __init__(self, surface: Material, parts: "list[tuple[Int[np.ndarray, ' few'], EmbeddedPoints]]") -> None:
        """`surface` holds every point or, for one beneath the surface, the tissue in front of it.

        Each of `parts` pairs the indices of some points beneath the surface with their embedding in one solid.
        """
        self.surface, self.parts, self.picked_in = surface, parts, surface.picked_in

    def at(self, frames: ArrayLike) -> PointPaths:
        """Return the points' world positions at these frames."""
        paths = self.surface.at(frames)
        for which, embedded in self.parts:
            paths[:, which] = embedded.paths(frames)
        return paths

    def lost(self, frames: ArrayLike) -> np.ndarray:
        """Return where a frame lies in another shot than the one in which the point was given."""
        return self.surface.lost(frames)

    def depths(self, frames: ArrayLike) -> Float[np.ndarray, "time point"]:
        """Return how far each point lies under the surface, in millimetres; 0 for one on it."""
        return self._read(lambda embedded, frame: embedded.depths(frame), frames)

    def lost_fractions(self, frames: ArrayLike) -> Float[np.ndarray, "time point"]:
        """Return the fraction of the surface above each point that tracking has lost; 0 for a point on the surface."""
        return self._read(lambda embedded, frame: embedded.lost_fractions(frame), frames)

    def _read(self, read: "Callable[[EmbeddedPoints, float], np.ndarray]", frames: ArrayLike) -> np.ndarray:
        values = np.zeros((np.size(frames), len(self.picked_in)))
        for which, embedded in self.parts:
            values[:, which] = [read(embedded, frame) for frame in np.asarray(frames, float)]
        return values

    def replace_stds(self, surface_stds: PathUncertainty, frames: ArrayLike) -> PathUncertainty:
        """Return the standard deviations of `surface`, with the solid's own for the points beneath it."""
        across, along = surface_stds.across.copy(), surface_stds.along.copy()
        for which, embedded in self.parts:
            embedded.solid.prepare(frames)
            stds = np.array([embedded.stds(frame) for frame in np.asarray(frames, float)])
            across[:, which], along[:, which] = stds[..., 0], stds[..., 1]
        return replace(surface_stds, across=across, along=along)
