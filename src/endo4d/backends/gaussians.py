"""The array layouts and constants that all renderers share: Gaussians and a camera in, an image out.

A Gaussian is a row of 16 floats: one SIMD vector and one cache line. Two columns are spare. An image has five planes:
red, green, blue, depth and coverage.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Float32

from endo4d.backends.options import BACKEND
from endo4d.geometry.camera import Camera

if TYPE_CHECKING:
    from torch import Tensor
else:  # measuring uses this layout too, and should not have to import PyTorch
    Tensor = Any

COLUMNS = 16
"""The number of floats in a Gaussian's row. The constants below index them."""
OPACITY = 0
"""The logit of the opacity."""
COLOR = slice(1, 4)
"""RGB in [0, 1] before view-dependent harmonics are added: 0.5 + 0.282 times the degree-0 coefficient."""
MEAN = slice(4, 7)
"""The centre in world coordinates, in the clip's unit of length."""
LOG_SCALE = slice(7, 10)
"""The natural logarithms of the standard deviations along the Gaussian's own axes."""
ROTATION = slice(10, 14)
"""A quaternion w, x, y, z of any length."""
USED_COLUMNS = 14
APPEARANCE = 4
"""The number of leading columns (opacity and colour) that the appearance curves change over time."""

DEPTH, COVERAGE, PLANES = 3, 4, 5
"""The indices of an image's depth and coverage (accumulated alpha) planes, and the number of planes."""

Rows = Float[Tensor, "gaussian 16"]
RowArray = Float32[np.ndarray, "gaussian 16"]
Harmonics = Float[Tensor, "gaussian 3 harmonic"]
"""The spherical-harmonic coefficients above degree 0, for each colour channel."""
ImagePlanes = Float[Tensor, "5 row col"]
Usage = Float[Tensor, "2 gaussian"]
"""Statistics that the backward pass collects for each Gaussian besides its gradient: `ABSGRAD` and `AREA`."""
ABSGRAD = 0
"""The sum over pixels of |dL/d(projected mean)| in NDC units, the larger of x and y."""
AREA = 1
"""The area that a Gaussian colours, in pixels: the sum of its blending weights."""

MIN_ALPHA, MAX_ALPHA = 1 / 255, 0.99
"""A splat is skipped at a pixel where its alpha is below the first, and its alpha is capped at the second."""
MIN_COVERAGE = 1e-3
"""The smallest coverage that is divided by. It is below `MIN_ALPHA`, so depth is exact wherever anything is drawn."""
BLUR = 0.3
"""The variance, in pixels squared, added to each projected covariance so that no splat falls between pixels."""
HIDDEN_LOGIT = -12.0
"""The opacity that hides a Gaussian. It lies far below `MIN_ALPHA`."""
NEAR = 1e-4
"""The near clipping plane, in the clip's unit. It is small enough for scenes in metres."""

PackedCamera = Float[Tensor, "22"]
"""A camera as kernels read it, called `view`: its three axes, position, fx, fy, cx, cy, width, height and the four
values of `compute_tangent_limits`."""
VIEW_POSITION, VIEW_LENS, VIEW_SIZE, VIEW_LIMITS = 9, 12, 16, 18
"""Where the position, the intrinsics, the image size and the tangent limits start in a `PackedCamera`."""


def pack_view(camera: Camera) -> Float32[np.ndarray, "22"]:
    """Return the camera as a flat array, in the layout of `PackedCamera`."""
    intrinsics = camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height
    return np.array(
        [*camera.rotation.T.ravel(), *camera.position, *intrinsics, *compute_tangent_limits(camera)], np.float32
    )


def compute_tangent_limits(camera: Camera) -> tuple[float, float, float, float]:
    """Return the ranges of x / z and then y / z, to which a mean is clamped for the projection's Jacobian."""
    return (
        (-0.5 - BACKEND.view_margin_fraction * camera.width - camera.cx) / camera.fx,
        (-0.5 + (1 + BACKEND.view_margin_fraction) * camera.width - camera.cx) / camera.fx,
        (-0.5 - BACKEND.view_margin_fraction * camera.height - camera.cy) / camera.fy,
        (-0.5 + (1 + BACKEND.view_margin_fraction) * camera.height - camera.cy) / camera.fy,
    )
