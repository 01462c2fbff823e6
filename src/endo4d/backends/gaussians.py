"""What every renderer takes and gives.

A Gaussian is a row of 16 floats: one SIMD vector and one cache line. Two columns are spare.
An image has five planes: red, green, blue, depth and coverage.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Float32

from endo4d.geometry.camera import Camera

if TYPE_CHECKING:
    from torch import Tensor
else:  # measuring reads rows too, and does not wait for PyTorch
    Tensor = Any

COLUMNS = 16
OPACITY = 0
"""A logit."""
COLOR = slice(1, 4)
"""RGB in [0, 1] before harmonics: 0.5 + 0.282 times the degree-0 coefficient."""
MEAN = slice(4, 7)
"""In the world, in the clip's unit."""
LOG_SCALE = slice(7, 10)
"""Natural logarithms of the standard deviations."""
ROTATION = slice(10, 14)
"""A quaternion w, x, y, z of any length."""
USED_COLUMNS = 14
APPEARANCE = 4
"""The first columns of a row, opacity and colour, are those that curves change."""

DEPTH, COVERAGE, PLANES = 3, 4, 5

Rows = Float[Tensor, "gaussian 16"]
RowArray = Float32[np.ndarray, "gaussian 16"]
Harmonics = Float[Tensor, "gaussian 3 harmonic"]
ImagePlanes = Float[Tensor, "5 row col"]
Usage = Float[Tensor, "2 gaussian"]
"""What a backward pass learns about each Gaussian besides its gradient."""
ABSGRAD = 0
"""The sum over pixels of |dL/d(projected mean)| in NDC units, the larger of x and y."""
AREA = 1
"""The sum over pixels of its share of the pixel's colour."""

MIN_ALPHA, MAX_ALPHA = 1 / 255, 0.99
MIN_COVERAGE = 1e-3
"""Below one splat's least alpha, so depth is exact wherever anything is drawn."""
BLUR = 0.3
"""Pixels squared, added to each projected covariance so that no splat falls between pixels."""
NEAR = 1e-4
"""In the clip's unit; small enough for scenes in metres."""
VIEW_MARGIN = 0.15
"""The projection's Jacobian is frozen this share of the image outside it, where it would explode."""

PackedCamera = Float[Tensor, "22"]
"""A camera as kernels read it: its three axes, position, fx, fy, cx, cy, width, height and `tangent_limits`."""
VIEW_POSITION, VIEW_LENS, VIEW_SIZE, VIEW_LIMITS = 9, 12, 16, 18


def pack_view(camera: Camera) -> Float32[np.ndarray, "22"]:
    """See `PackedCamera`."""
    lens = camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height
    return np.array([*camera.rotation.T.ravel(), *camera.position, *lens, *tangent_limits(camera)], np.float32)


def tangent_limits(camera: Camera) -> tuple[float, float, float, float]:
    """The least and greatest x / z, then y / z, at which the Jacobian is taken."""
    return (
        (-0.5 - VIEW_MARGIN * camera.width - camera.cx) / camera.fx,
        (-0.5 + (1 + VIEW_MARGIN) * camera.width - camera.cx) / camera.fx,
        (-0.5 - VIEW_MARGIN * camera.height - camera.cy) / camera.fy,
        (-0.5 + (1 + VIEW_MARGIN) * camera.height - camera.cy) / camera.fy,
    )
