"""A loose organ in front of the phantom's tissue, which is lifted off the tissue or slides over it.

Material coordinates (u, v) name a point of a surface however it moves. `progress` runs from 0 to 1 over the clip.
"""

import math

import numpy as np
from jaxtyping import Bool, Float

from endo4d.data.phantom.surface import DISTANCE_MM, Surface

_MATERIAL_OFFSET_MM = 192.0
"""The offset of the organ's u coordinate, which keeps it apart from the tissue's and on other texture."""
_RADII_MM = 10.0, 13.0
_DOME_MM = 2.0


class Organ(Surface):
    """A domed elliptic sheet that moves rigidly."""

    tint = (0.72, 0.8, 0.66)  # dark enough not to burn out near the light

    def __init__(self, random: np.random.Generator, under: Surface, *, lifted: bool) -> None:
        """Place the organ just in front of the nearest point that the tissue `under` its path ever reaches."""
        self._start = random.uniform(-17, -14), random.uniform(-14, -11)
        self._travel = (22.0, random.uniform(2, 6), -22.0) if lifted else (random.uniform(22, 26), 3.0, 0.0)
        swept = np.mgrid[-28:22, -28:8].reshape(2, -1).T.astype(float)
        self._depth = min(float(under.positions(swept, p)[:, 2].min()) for p in np.linspace(0, 1, 9)) - 0.5

    @staticmethod
    def owns(material: Float[np.ndarray, "*n 2"]) -> Bool[np.ndarray, "*n"]:
        """Return which material coordinates are in the organ's range, as opposed to the tissue's."""
        return material[..., 0] > _MATERIAL_OFFSET_MM * 0.75

    @property
    def is_bed(self) -> bool:
        """Whether this surface is the floor of an incision, which an organ never is."""
        return False

    def contains(self, material: Float[np.ndarray, "*n 2"]) -> Bool[np.ndarray, "*n"]:
        """Return which material coordinates lie inside the organ's outline."""
        return self._compute_radius_squared(material) < 1

    def guess(
        self, origin: np.ndarray, directions: Float[np.ndarray, "n 2"], progress: float
    ) -> Float[np.ndarray, "n 2"]:
        """Return the material coordinates where the rays cross the plane of the organ's centre."""
        x, y, z = self._compute_centre(progress)
        return origin[:2] + directions * (z - origin[2]) + np.array([_MATERIAL_OFFSET_MM - x, -y], directions.dtype)

    def positions(self, material: Float[np.ndarray, "*n 2"], progress: float) -> Float[np.ndarray, "*n 3"]:
        """Return the world positions of material points, in mm."""
        (x, y, z), dome = self._compute_centre(progress), 2 / (1 + self._compute_radius_squared(material)) - 1
        return np.stack(
            [material[..., 0] - _MATERIAL_OFFSET_MM + x, material[..., 1] + y, z - _DOME_MM * dome], axis=-1
        )

    def compute_fold_depth(self, u: Float[np.ndarray, "*n"], v: Float[np.ndarray, "*n"]) -> Float[np.ndarray, "*n"]:
        """Return zeros, since the organ has no folds."""
        return np.zeros_like(u)

    def _compute_radius_squared(self, material: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n"]:
        """Return the squared elliptic radius, which is 1 on the outline."""
        return ((material[..., 0] - _MATERIAL_OFFSET_MM) / _RADII_MM[0]) ** 2 + (material[..., 1] / _RADII_MM[1]) ** 2

    def _compute_centre(self, progress: float) -> tuple[float, float, float]:
        fraction = math.sin(math.pi / 2 * progress) ** 2
        (x, y), (dx, dy, dz) = self._start, self._travel
        scale = self._depth / DISTANCE_MM
        return scale * x + fraction * dx, scale * y + fraction * dy, self._depth + fraction * dz
