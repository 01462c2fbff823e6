"""Converts standard deviations across and along the viewing ray to the error bars of measurements and live answers."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from endo4d.estimate.tracks.states import STDS_PER_INTERVAL
from endo4d.geometry.camera import Camera

PointPaths = Float[np.ndarray, "time *n 3"]
"""The 3D positions of points over time."""


@dataclass(frozen=True, eq=False)
class PathUncertainty:
    """The standard deviations of 3D paths, in the run's unit of length."""

    across: Float[np.ndarray, "time *n"]
    """The standard deviation in each direction across the endoscope's ray. It is 0 where a point was picked."""
    along: Float[np.ndarray, "time *n"]
    """The standard deviation along the ray."""
    guessed: Float[np.ndarray, "time *n"]
    """A further standard deviation along the ray, where the depth is a prior."""
    rays: PointPaths
    """The unit direction of the ray to each point."""
    pixel: Float[np.ndarray, "time *n"]
    """The length that one pixel of the source spans at each point."""

    def flattened(self) -> "PathUncertainty":
        """Return a copy with a single axis of points."""
        shape = len(self.across), -1
        parts = (each.reshape(shape) for each in (self.across, self.along, self.guessed))
        return PathUncertainty(*parts, self.rays.reshape(*shape, 3), self.pixel.reshape(shape))  # type: ignore[call-arg]

    def beside(self, other: "PathUncertainty") -> "PathUncertainty":
        """Concatenate these points and those of `other`. Both must have a single axis of points."""
        return PathUncertainty(
            *(np.concatenate(pair, 1) for pair in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def pixel_errors(self) -> Float[np.ndarray, "time *n 2"]:
        """Return the half-widths of the 90% intervals of x and y, in pixels."""
        return np.stack([STDS_PER_INTERVAL * self.across / self.pixel] * 2, -1)

    def position_errors(self) -> PointPaths:
        """Return the half-widths of the 90% intervals of X, Y and Z."""
        along, ray_squares = (self.along**2 + self.guessed**2)[..., None], self.rays**2
        return STDS_PER_INTERVAL * np.sqrt(self.across[..., None] ** 2 * (1 - ray_squares) + along * ray_squares)


def perturb_by_focal_error(
    camera: Camera, points: Float[np.ndarray, "*n 3"], focal_std: tuple[float, float]
) -> Float[np.ndarray, "*n 3"]:
    """Return the points as they would be if the focal length were off by one standard deviation.

    `focal_std` holds the fractions by which that stretches lengths across the view and along it.
    """
    across, along = focal_std
    stretch = 1 + np.array([across, across, along])
    return ((points - camera.position) @ camera.rotation * stretch) @ camera.rotation.T + camera.position
