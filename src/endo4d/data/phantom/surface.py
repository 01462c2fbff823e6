"""The phantom's tissue: an analytic map from material (u, v) and progress through the clip (0 to 1) to world mm.

At rest, (u, v) lies on the ray from the origin through (u, v, DISTANCE_MM). Relief along those rays cannot hide itself
from an endoscope near the origin, so folds can be steep.
"""

import math
from copy import copy

import numpy as np
from jaxtyping import Bool, Float

DISTANCE_MM = 65.0


class Surface:
    """The deforming tissue, with a random shape and motion.

    Its parameters are Python floats, so that results keep the precision of the material coordinates.
    """

    tint = (1.0, 1.0, 1.0)

    def __init__(self, random: np.random.Generator, *, pulled: bool, bed_mm: float = 0, beats: float = 0) -> None:
        """With `pulled` a tool drags the tissue. `bed_mm` is an incision's depth, and `beats` counts heartbeats."""
        uniform = random.uniform
        self.grasp: tuple[float, float] = (uniform(-10, -5), uniform(-4, 4))
        """The material point that the tool holds."""

        heading = uniform(0, math.tau)
        self._tilt = _from_polar(uniform(5, 7), uniform(0, math.tau))
        self._bumps = [
            (height, *_from_polar(math.tau / length, heading + 2.4 * index + uniform(-0.4, 0.4)), uniform(0, math.tau))
            for index, (height, length) in enumerate([(2.0, 61), (1.3, 43), (0.8, 29), (0.45, 21), (0.25, 15)])
        ]
        self._folds = [
            (*_from_polar(1, heading + rotation + uniform(-0.2, 0.2)), offset + uniform(-3, 3), uniform(0, math.tau))
            for rotation, offset in [(0.0, 13), (0.35, -16), (1.7, 22)]
        ]

        self._breaths = uniform(1.25, 1.75)
        self._breath_mm = uniform(1.5, 1.9)
        self._breath_wave = _from_polar(math.tau / 170, uniform(0, math.tau))
        self._breath_drift = _from_polar(0.4, uniform(0, math.tau))

        self._pull_mm = uniform(6.5, 7.5) if pulled else 0.0
        self._pull_drift = _from_polar(0.66, uniform(-0.7, 0.7))
        self._pull_peak = uniform(0.58, 0.7)

        self._incision_mm = uniform(2.0, 2.6) if bed_mm else 0.0
        self._incision_centre, self._incision_normal = (
            (uniform(-12, -4), uniform(-4, 4)),
            _from_polar(1, uniform(-0.5, 0.5)),
        )
        self._side: float | None = None
        """Which sheet this is: -1 or 1 for a flap, 0 for the incision's bed, and None for the whole tissue."""
        self._beats, self._bed_mm = beats, bed_mm

    def split_into_layers(self) -> "list[Surface]":
        """Return the smooth sheets to draw: the whole tissue, or an incision's bed and its two flaps."""
        layers = [copy(self) for _ in range(3)] if self._incision_mm else [self]
        for layer, side in zip(layers, (0, -1, 1) if self._incision_mm else (), strict=False):
            layer._side = side
        return layers

    @property
    def is_bed(self) -> bool:
        """Whether this sheet is the floor of an incision."""
        return self._side == 0

    def contains(self, material: Float[np.ndarray, "*n 2"]) -> Bool[np.ndarray, "*n"]:
        """Return which material points belong to this sheet. A flap has only its own side of the incision."""
        return self._to_incision_axes(material[..., 0], material[..., 1])[0] * (self._side or 0) >= 0

    def guess(
        self, origin: np.ndarray, directions: Float[np.ndarray, "n 2"], progress: float
    ) -> Float[np.ndarray, "n 2"]:
        """Return rough material coordinates on the rays from `origin`, whose `directions` are dx/dz and dy/dz."""
        return origin[:2] + directions * (DISTANCE_MM - origin[2])

    def beside_incision(self, across: float, along: Float[np.ndarray, " n"]) -> Float[np.ndarray, "side n 2"]:
        """Return the material points `across` mm to either side of the incision, and `along` mm from its middle."""
        cos, sin = self._incision_normal
        return self._incision_centre + np.outer(along, (-sin, cos)) + across * np.outer((-1, 1), (cos, sin))[:, None]

    def _to_incision_axes(
        self, u: Float[np.ndarray, "*n"], v: Float[np.ndarray, "*n"]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the signed distances across the incision and along it, from its middle."""
        (cos, sin), du, dv = self._incision_normal, u - self._incision_centre[0], v - self._incision_centre[1]
        return cos * du + sin * dv, cos * dv - sin * du

    def positions(self, material: Float[np.ndarray, "*n 2"], progress: float) -> Float[np.ndarray, "*n 3"]:
        """Return the world positions of material points, under breathing, pulling, beating and the incision."""
        u, v = material[..., 0].copy(), material[..., 1].copy()
        depth = self._compute_rest_depth(u, v) + self._bed_mm * self.is_bed
        # Breathing travels as a long wave, so that it deforms the tissue and does not only carry it.
        lag = self._breath_wave[0] * u + self._breath_wave[1] * v
        breath = self._breath_mm * np.sin(math.tau * self._breaths * progress - lag)
        pull = self._pull_mm * math.sin(math.pi / 2 * progress / self._pull_peak) ** 2
        from_grasp_squared = (u - self.grasp[0]) ** 2 + (v - self.grasp[1]) ** 2
        drag = pull / (1 + from_grasp_squared / 22**2) ** 2
        lift = 0.75 * pull / (1 + from_grasp_squared / 20**2) ** 2
        x = u * depth / DISTANCE_MM + self._breath_drift[0] * breath + self._pull_drift[0] * drag
        y = v * depth / DISTANCE_MM + self._breath_drift[1] * breath + self._pull_drift[1] * drag
        if self._beats:  # the tissue squeezes and twists about the grasp, quickly, and then rests
            squeeze = math.sin(math.pi * self._beats * progress) ** 4 / (1 + from_grasp_squared / 30**2)
            du, dv = u - self.grasp[0], v - self.grasp[1]
            x, y = x + squeeze * (2.2 - 0.1 * du - 0.06 * dv), y + squeeze * (1.6 - 0.06 * dv + 0.06 * du)
            depth = depth + 2.5 * squeeze
        if self._incision_mm:  # the flaps spring apart, and slide past each other
            (across, along), (cos, sin) = self._to_incision_axes(u, v), self._incision_normal
            opened = math.sin(math.pi / 2 * min(max((progress - 0.2) / 0.6, 0), 1)) ** 2
            gape = self._incision_mm * opened * np.exp(-((along / 13) ** 2)) / (1 + (across / 14) ** 2)
            gape *= np.sign(across) if self._side is None else self._side
            x, y = x + gape * (cos - 0.4 * sin), y + gape * (sin + 0.4 * cos)
        return np.stack([x, y, depth - 0.92 * breath - lift], axis=-1)

    def compute_tangents(
        self, material: Float[np.ndarray, "*n 2"], progress: float, *, step: float = 1e-4
    ) -> Float[np.ndarray, "*n 3 2"]:
        """Return the derivatives of position along u and v, by central differences. The default step needs float64."""
        differences = [
            self.positions(material + offset, progress) - self.positions(material - offset, progress)
            for offset in step * np.eye(2, dtype=material.dtype)
        ]
        return np.stack(differences, axis=-1) / (2 * step)

    def compute_principal_strains(
        self, material: Float[np.ndarray, "*n 2"], progress: float, reference: float
    ) -> Float[np.ndarray, "*n 2"]:
        """Return the principal strains (stretch - 1, larger first) between the progress `reference` and `progress`."""
        before, after = self.compute_tangents(material, reference), self.compute_tangents(material, progress)
        whiten = np.linalg.inv(np.linalg.cholesky(before.mT @ before))
        return np.linalg.svd(after @ whiten.mT, compute_uv=False) - 1

    def compute_fold_depth(self, u: Float[np.ndarray, "*n"], v: Float[np.ndarray, "*n"]) -> Float[np.ndarray, "*n"]:
        """Return how deep in a fold each point lies: 1 at the bottom, falling to 0 on open tissue."""
        openness = np.ones_like(u)
        for cos, sin, offset, phase in self._folds:
            across = cos * u + sin * v - offset + 5 * np.sin((cos * v - sin * u) / 12 + phase)
            openness *= 1 - 1 / (1 + (across / 5.2) ** 2)
        return 1 - openness

    def _compute_rest_depth(self, u: Float[np.ndarray, "*n"], v: Float[np.ndarray, "*n"]) -> Float[np.ndarray, "*n"]:
        cavity = 9 / (1 + (u * u + v * v) / 40**2)
        tilt = np.tanh(u / 40) * self._tilt[0] + np.tanh(v / 40) * self._tilt[1]
        depth = 57 + cavity + tilt + 3.8 * self.compute_fold_depth(u, v)
        for height, along_u, along_v, phase in self._bumps:
            depth += height * np.sin(along_u * u + along_v * v + phase)
        return depth


def _from_polar(length: float, angle: float) -> tuple[float, float]:
    return length * math.cos(angle), length * math.sin(angle)
