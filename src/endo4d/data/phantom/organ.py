"""A loose organ in front of the tissue, which is lifted off it or slides over it."""

import math

import numpy as np
from jaxtyping import Bool, Float

from endo4d.data.phantom.surface import DISTANCE_MM, Surface

_HOME_MM = 192.0  # added to u: far from the tissue's own material, and on another part of the texture
_RADII_MM = 10.0, 13.0
_DOME_MM = 2.0


class Organ(Surface):
    """An elliptic sheet that moves without deforming."""

    tint = (0.72, 0.8, 0.66)  # dark enough not to burn out near the light

    def __init__(self, random: np.random.Generator, under: Surface, *, lifted: bool) -> None:
        self._start = random.uniform(-17, -14), random.uniform(-14, -11)
        self._travel = (22.0, random.uniform(2, 6), -22.0) if lifted else (random.uniform(22, 26), 3.0, 0.0)
        swept = np.mgrid[-28:22, -28:8].reshape(2, -1).T.astype(float)
        self._depth = min(float(under.positions(swept, p)[:, 2].min()) for p in np.linspace(0, 1, 9)) - 0.5

    @staticmethod
    def owns(material: Float[np.ndarray, "*n 2"]) -> Bool[np.ndarray, "*n"]:
        return material[..., 0] > _HOME_MM * 0.75

    @property
    def is_bed(self) -> bool:
        return False

    def holds(self, material: Float[np.ndarray, "*n 2"]) -> Bool[np.ndarray, "*n"]:
        return self._radius_squared(material) < 1

    def guess(self, eye: np.ndarray, slopes: Float[np.ndarray, "n 2"], progress: float) -> Float[np.ndarray, "n 2"]:
        x, y, z = self._centre(progress)
        return eye[:2] + slopes * (z - eye[2]) + np.array([_HOME_MM - x, -y], slopes.dtype)

    def positions(self, material: Float[np.ndarray, "*n 2"], progress: float) -> Float[np.ndarray, "*n 3"]:
        (x, y, z), dome = self._centre(progress), 2 / (1 + self._radius_squared(material)) - 1
        return np.stack([material[..., 0] - _HOME_MM + x, material[..., 1] + y, z - _DOME_MM * dome], axis=-1)

    def groove(self, u: Float[np.ndarray, "*n"], v: Float[np.ndarray, "*n"]) -> Float[np.ndarray, "*n"]:
        return np.zeros_like(u)

    def _radius_squared(self, material: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n"]:
        return ((material[..., 0] - _HOME_MM) / _RADII_MM[0]) ** 2 + (material[..., 1] / _RADII_MM[1]) ** 2

    def _centre(self, progress: float) -> tuple[float, float, float]:
        share = math.sin(math.pi / 2 * progress) ** 2
        (x, y), (dx, dy, dz) = self._start, self._travel
        scale = self._depth / DISTANCE_MM
        return scale * x + share * dx, scale * y + share * dy, self._depth + share * dz
