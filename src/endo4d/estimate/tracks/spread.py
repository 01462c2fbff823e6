"""From standard deviations across and along the ray to error bars."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from endo4d.estimate.tracks.states import INTERVAL
from endo4d.geometry.camera import Camera

Paths = Float[np.ndarray, "time *n 3"]


@dataclass(frozen=True, eq=False)
class Spread:
    """Standard deviations of paths, in the run's unit."""

    across: Float[np.ndarray, "time *n"]
    """In each direction across the endoscope's ray. It is 0 where a point was picked."""
    along: Float[np.ndarray, "time *n"]
    guessed: Float[np.ndarray, "time *n"]
    """Along the ray too, because the depth is a prior."""
    rays: Paths
    """Unit vectors."""
    pixel: Float[np.ndarray, "time *n"]
    """The length of one pixel of the source there."""

    def flattened(self) -> "Spread":
        """Return the same with one axis of points."""
        shape = len(self.across), -1
        parts = (each.reshape(shape) for each in (self.across, self.along, self.guessed))
        return Spread(*parts, self.rays.reshape(*shape, 3), self.pixel.reshape(shape))  # type: ignore[call-arg]

    def beside(self, other: "Spread") -> "Spread":
        """Return these points and then the other's. Both have one axis of points."""
        return Spread(
            *(np.concatenate(pair, 1) for pair in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def pixel_errors(self) -> Float[np.ndarray, "time *n 2"]:
        """Of x and y."""
        return np.stack([INTERVAL * self.across / self.pixel] * 2, -1)

    def position_errors(self) -> Paths:
        """Of X, Y and Z."""
        along, share = (self.along**2 + self.guessed**2)[..., None], self.rays**2
        return INTERVAL * np.sqrt(self.across[..., None] ** 2 * (1 - share) + along * share)


def with_other_focal(
    camera: Camera, points: Float[np.ndarray, "*n 3"], focal_std: tuple[float, float]
) -> Float[np.ndarray, "*n 3"]:
    """Return the points as they would be with a focal length that is one standard deviation away.

    `focal_std` is the share by which that stretches lengths across the view, and along it.
    """
    across, along = focal_std
    stretch = 1 + np.array([across, across, along])
    return ((points - camera.position) @ camera.rotation * stretch) @ camera.rotation.T + camera.position
