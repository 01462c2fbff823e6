"""The edge-aware smoothness prior on a keyframe's depth, as banded normal equations for the bundle adjustment.

It decides the depth wherever no match between keyframes measures it.
"""

import numpy as np
from jaxtyping import Float

from endo4d.estimate.shape.options import SHAPE
from endo4d.imaging.sampling import Plane

_STENCILS = (
    ((0, 0, -1), (0, 1, 1)),
    ((0, 0, -1), (1, 0, 1)),
    ((0, 0, 1), (0, 1, -2), (0, 2, 1)),
    ((0, 0, 1), (1, 0, -2), (2, 0, 1)),
    ((0, 0, 1), (0, 1, -1), (1, 0, -1), (1, 1, 1)),
)
"""The first and second finite differences, each as taps of (row, column, coefficient)."""


def build_smoothness_system(
    relief: Plane, log_brightness: Plane
) -> tuple[Float[np.ndarray, "band node"], Float[np.ndarray, " node"]]:
    """Return the lower bands of the prior's normal matrix, and its right-hand side.

    `relief` is log depth minus the guessed log depth. Large steps are down-weighted (IRLS), so that the edge of a fold
    stays sharp.
    """
    options = SHAPE.smoothness
    rows, columns = relief.shape
    bands, rhs, side = np.zeros((2 * columns + 1, rows, columns)), np.zeros((rows, columns)), max(rows, columns)
    for stencil in _STENCILS:
        down, across = (max(tap[axis] for tap in stencil) for axis in (0, 1))
        parts = [np.s_[row : rows - down + row, column : columns - across + column] for row, column, _ in stencil]
        value = sum(tap[2] * relief[part] for tap, part in zip(stencil, parts, strict=True))
        std = options.gradient_std if len(stencil) == 2 else options.curvature_std / side
        brightness_step = np.ptp([log_brightness[part] for part in parts], axis=0) / (down + across + 1) * 2
        weight = 1 / (
            std**2
            * np.sqrt(1 + (value * side / options.depth_edge_scale) ** 2)
            * (1 + (brightness_step / options.brightness_edge_scale) ** 2)
        )
        for first, (tap, part) in enumerate(zip(stencil, parts, strict=True)):
            rhs[part] -= tap[2] * weight * value
            for other in stencil[first:]:
                bands[(other[0] - tap[0]) * columns + other[1] - tap[1]][part] += tap[2] * other[2] * weight
    return bands.reshape(len(bands), -1), rhs.ravel()
