"""Real spherical harmonics for view-dependent colour, with the order and signs of 3DGS files."""

from math import pi, sqrt

import numpy as np
import torch
from jaxtyping import Float, Float32
from torch import Tensor

DEGREE_0 = sqrt(1 / (4 * pi))
"""The value of the constant harmonic."""


def count_harmonics(degree: int) -> int:
    """Return the number of harmonics from degree 1 up to `degree`."""
    return (degree + 1) ** 2 - 1


def evaluate_harmonics(directions: Float[Tensor, "n 3"]) -> Float[Tensor, "n 15"]:
    """Return the 15 harmonics of degrees 1 to 3 at each unit direction."""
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


def _build_linear_forms() -> Float32[np.ndarray, "form=3 term=4 lane=16"]:
    x, y, z, one = np.eye(4)
    r3, r5 = sqrt(3), sqrt(5)
    harmonics = [
        (-r3 * y, one, one),
        (r3 * z, one, one),
        (-r3 * x, one, one),
        (sqrt(15) * x, y, one),
        (-sqrt(15) * y, z, one),
        (sqrt(5 / 4) * one, r3 * z - one, r3 * z + one),
        (-sqrt(15) * x, z, one),
        (sqrt(15 / 4) * one, x - y, x + y),
        (-sqrt(35 / 8) * y, r3 * x - y, r3 * x + y),
        (sqrt(105) * x, y, z),
        (-sqrt(21 / 8) * y, r5 * z - one, r5 * z + one),
        (sqrt(7 / 4) * z, r5 * z - r3 * one, r5 * z + r3 * one),
        (-sqrt(21 / 8) * x, r5 * z - one, r5 * z + one),
        (sqrt(105 / 4) * z, x - y, x + y),
        (-sqrt(35 / 8) * x, x - r3 * y, x + r3 * y),
        (0 * one, one, one),
    ]
    forms = np.array(harmonics).transpose(1, 2, 0) * np.array([DEGREE_0, 1, 1])[:, None, None]
    return np.ascontiguousarray(forms, np.float32)


LINEAR_FORMS = _build_linear_forms()
"""On the unit sphere each harmonic up to degree 3 is a product of three linear forms in (x, y, z, 1). So the whole
basis costs a kernel a dozen vector operations, and its derivative follows by the product rule."""


def compute_harmonic_rotation(rotation: Float[np.ndarray, "3 3"]) -> Float[np.ndarray, "15 15"]:
    """Return the matrix that maps the coefficients of a function on the sphere to those of the rotated function."""
    directions = torch.nn.functional.normalize(torch.from_numpy(np.random.default_rng(0).normal(size=(40, 3))))
    return np.linalg.lstsq(
        evaluate_harmonics(directions @ torch.tensor(rotation).T).numpy(), evaluate_harmonics(directions).numpy()
    )[0]
