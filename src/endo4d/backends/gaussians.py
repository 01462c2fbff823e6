"""What every renderer takes and gives.

A Gaussian is a row of 16 floats: one SIMD vector and one cache line. Two columns are spare.
An image has five planes: red, green, blue, depth and coverage.
"""

import numpy as np
import torch
from jaxtyping import Bool, Float, Float32, Int, UInt8
from torch import Tensor

from endo4d.backends.shapes import require
from endo4d.geometry.camera import Camera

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


def checked(rows: Rows, harmonics: Harmonics) -> tuple[Rows, Harmonics]:
    """Both as the kernels need them, which trust their shapes."""
    return require(rows, len(rows), COLUMNS), require(harmonics, len(rows), 3, min(harmonics.shape[-1], 15))


def pack_view(camera: Camera) -> Float32[np.ndarray, "22"]:
    """See `PackedCamera`."""
    lens = camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height
    return np.array([*camera.rotation.T.ravel(), *camera.position, *lens, *tangent_limits(camera)], np.float32)


def centres(rows: Rows, camera: Camera) -> Float[np.ndarray, "gaussian 2"]:
    """Each Gaussian's pixel; NaN behind the camera."""
    matrix = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]]) @ camera.rotation.T
    x, y, z = torch.addmm(
        rows.new_tensor(-matrix @ camera.position)[:, None], rows.new_tensor(matrix), rows.detach()[:, MEAN].T
    )
    return (torch.stack([x, y]) / z.where(z > NEAR, torch.nan)).numpy().T


def centre_pixels(
    rows: Rows, view: PackedCamera, shape: tuple[int, ...]
) -> tuple[Int[Tensor, " gaussian"], Float[Tensor, " gaussian"], Bool[Tensor, " gaussian"]]:
    """On the rows' device: each centre's index in a flattened image, its depth, and whether it is inside; else 0."""
    axes, eye, zoom, centre = view[:VIEW_SIZE].view(-1, 1).split([9, 3, 2, 2])
    of_rows = torch.nn.functional.pad(axes.view(3, 3), (MEAN.start, COLUMNS - MEAN.stop))  # a slice would be copied
    local = torch.addmm(axes.view(3, 3) @ eye, of_rows, rows.detach().T, beta=-1)
    (x, y), (height, width) = torch.addcmul(centre, local[:2] / local[2], zoom).round(), shape
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    return torch.where(inside, y * width + x, 0).long(), local[2] * inside, inside


def tangent_limits(camera: Camera) -> tuple[float, float, float, float]:
    """The least and greatest x / z, then y / z, at which the Jacobian is taken."""
    return (
        (-0.5 - VIEW_MARGIN * camera.width - camera.cx) / camera.fx,
        (-0.5 + (1 + VIEW_MARGIN) * camera.width - camera.cx) / camera.fx,
        (-0.5 - VIEW_MARGIN * camera.height - camera.cy) / camera.fy,
        (-0.5 + (1 + VIEW_MARGIN) * camera.height - camera.cy) / camera.fy,
    )


def srgb8_on_device(image: ImagePlanes) -> UInt8[Tensor, "row col 3"]:
    """The colour planes, rounded and saturated."""
    return (image[:DEPTH] * 255).round_().clamp_(max=255).to(torch.uint8).permute(1, 2, 0).contiguous()
