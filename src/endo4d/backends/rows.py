"""Small operations on rows and images that lie on a device."""

import numpy as np
import torch
from jaxtyping import Bool, Float, Int, UInt8
from torch import Tensor

from endo4d.backends.gaussians import COLUMNS, DEPTH, MEAN, NEAR, VIEW_SIZE, Harmonics, ImagePlanes, PackedCamera, Rows
from endo4d.backends.shapes import require
from endo4d.geometry.camera import Camera


def checked(rows: Rows, harmonics: Harmonics) -> tuple[Rows, Harmonics]:
    """Both as the kernels need them, which trust their shapes."""
    return require(rows, len(rows), COLUMNS), require(harmonics, len(rows), 3, min(harmonics.shape[-1], 15))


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


def srgb8_on_device(image: ImagePlanes) -> UInt8[Tensor, "row col 3"]:
    """The colour planes, rounded and saturated."""
    return (image[:DEPTH] * 255).round_().clamp_(max=255).to(torch.uint8).permute(1, 2, 0).contiguous()
