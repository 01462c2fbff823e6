"""Real spherical harmonics, with the order and signs of 3DGS files."""

from math import pi, sqrt

import torch
from jaxtyping import Float
from torch import Tensor

DEGREE_0 = sqrt(1 / (4 * pi))


def harmonic_count(degree: int) -> int:
    """How many harmonics lie above degree 0."""
    return (degree + 1) ** 2 - 1


def harmonic_basis(directions: Float[Tensor, "n 3"]) -> Float[Tensor, "n 15"]:
    """Degrees 1 to 3 at unit directions."""
    x, y, z = directions.unbind(1)
    xx, yy, zz = x * x, y * y, z * z
    terms = [
        -sqrt(3) * y,
        sqrt(3) * z,
        -sqrt(3) * x,
        sqrt(15) * x * y,
        -sqrt(15) * y * z,
        sqrt(5 / 4) * (2 * zz - xx - yy),
        -sqrt(15) * x * z,
        sqrt(15 / 4) * (xx - yy),
        -sqrt(35 / 8) * y * (3 * xx - yy),
        sqrt(105) * x * y * z,
        -sqrt(21 / 8) * y * (4 * zz - xx - yy),
        sqrt(7 / 4) * z * (2 * zz - 3 * xx - 3 * yy),
        -sqrt(21 / 8) * x * (4 * zz - xx - yy),
        sqrt(105 / 4) * z * (xx - yy),
        -sqrt(35 / 8) * x * (xx - 3 * yy),
    ]
    return DEGREE_0 * torch.stack(terms, 1)
