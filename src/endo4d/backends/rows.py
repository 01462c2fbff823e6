"""Small PyTorch operations on Gaussians' rows and rendered images, which all back ends share."""

import numpy as np
import torch
from jaxtyping import Bool, Float, Int, UInt8
from torch import Tensor

from endo4d.backends.gaussians import COLUMNS, DEPTH, MEAN, NEAR, VIEW_SIZE, Harmonics, ImagePlanes, PackedCamera, Rows
from endo4d.backends.shapes import require
from endo4d.geometry.camera import Camera


def require_render_inputs(rows: Rows, harmonics: Harmonics) -> tuple[Rows, Harmonics]:
    """Return both tensors contiguous, after checking their shapes, which the kernels do not."""
    return require(rows, len(rows), COLUMNS), require(harmonics, len(rows), 3, min(harmonics.shape[-1], 15))


def project_centres(rows: Rows, camera: Camera) -> Float[np.ndarray, "gaussian 2"]:
    """Return the pixel (x, y) of each Gaussian's centre, or NaN behind the camera."""
    matrix = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]]) @ camera.rotation.T
    x, y, z = torch.addmm(
        rows.new_tensor(-matrix @ camera.position)[:, None], rows.new_tensor(matrix), rows.detach()[:, MEAN].T
    )
    return (torch.stack([x, y]) / z.where(z > NEAR, torch.nan)).numpy().T


def find_centre_pixels(
    rows: Rows, view: PackedCamera, shape: tuple[int, ...]
) -> tuple[Int[Tensor, " gaussian"], Float[Tensor, " gaussian"], Bool[Tensor, " gaussian"]]:
    """Return each centre's index in a flattened image of this shape, its depth, and whether it lies inside.

    The results stay on the rows' device. Index and depth are 0 for a centre outside the image.
    """
    axes, position, focal, principal_point = view[:VIEW_SIZE].view(-1, 1).split([9, 3, 2, 2])
    padded_axes = torch.nn.functional.pad(axes.view(3, 3), (MEAN.start, COLUMNS - MEAN.stop))  # a slice would be copied
    local = torch.addmm(axes.view(3, 3) @ position, padded_axes, rows.detach().T, beta=-1)
    (x, y), (height, width) = torch.addcmul(principal_point, local[:2] / local[2], focal).round(), shape
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    return torch.where(inside, y * width + x, 0).long(), local[2] * inside, inside


def to_srgb8_on_device(image: ImagePlanes) -> UInt8[Tensor, "row col 3"]:
    """Return the colour planes as an 8-bit image, rounded and saturated, on the same device."""
    return (image[:DEPTH] * 255).round_().clamp_(max=255).to(torch.uint8).permute(1, 2, 0).contiguous()
