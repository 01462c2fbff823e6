"""What is expected of a depth map where nothing measures it, as banded normal equations."""

import numpy as np
from jaxtyping import Float

from endo4d.estimate.tracks.texture import Plane

# Standard deviations of log depth, less what shading explains: of its step between nodes, and of that step's change
# times the nodes along the longer side.
_SLOPE, _BEND = 0.2, 3.0
_EDGE, _OUTLINE = 2.0, 0.03  # past these, a step in depth (times the nodes) or in log brightness may be a fold's edge
_STENCILS = (
    ((0, 0, -1), (0, 1, 1)),
    ((0, 0, -1), (1, 0, 1)),
    ((0, 0, 1), (0, 1, -2), (0, 2, 1)),
    ((0, 0, 1), (1, 0, -2), (2, 0, 1)),
    ((0, 0, 1), (0, 1, -1), (1, 0, -1), (1, 1, 1)),
)


def smoothness(relief: Plane, shade: Plane) -> tuple[Float[np.ndarray, "band node"], Float[np.ndarray, " node"]]:
    """The lower bands, and the pull on `relief`. Large steps pull less, so that the edge of a fold stays one."""
    rows, columns = relief.shape
    bands, pull, side = np.zeros((2 * columns + 1, rows, columns)), np.zeros((rows, columns)), max(rows, columns)
    for stencil in _STENCILS:
        down, across = (max(tap[axis] for tap in stencil) for axis in (0, 1))
        parts = [np.s_[row : rows - down + row, column : columns - across + column] for row, column, _ in stencil]
        value = sum(tap[2] * relief[part] for tap, part in zip(stencil, parts, strict=True))
        usual = _SLOPE if len(stencil) == 2 else _BEND / side
        outline = np.ptp([shade[part] for part in parts], axis=0) / (down + across + 1) * 2
        weight = 1 / (usual**2 * np.sqrt(1 + (value * side / _EDGE) ** 2) * (1 + (outline / _OUTLINE) ** 2))
        for first, (tap, part) in enumerate(zip(stencil, parts, strict=True)):
            pull[part] -= tap[2] * weight * value
            for other in stencil[first:]:
                bands[(other[0] - tap[0]) * columns + other[1] - tap[1]][part] += tap[2] * other[2] * weight
    return bands.reshape(len(bands), -1), pull.ravel()
