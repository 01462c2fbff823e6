"""Small operations on Gaussians' rows and rendered images, which all back ends share."""

import numpy as np
import torch
from jaxtyping import Bool, Float, Int, UInt8
from torch import Tensor

from endo4d.backends.gaussians import COLUMNS, DEPTH, MEAN, NEAR, VIEW_SIZE, Harmonics, ImagePlanes, PackedCamera, Rows
from endo4d.backends.shapes import require
from endo4d.compiling import kernel
from endo4d.geometry.camera import Camera

_X = MEAN.start


def require_render_inputs(rows: Rows, harmonics: Harmonics) -> tuple[Rows, Harmonics]:
    """Return both tensors contiguous, after checking their shapes, which the kernels do not."""
    return require(rows, len(rows), COLUMNS), require(harmonics, len(rows), 3, min(harmonics.shape[-1], 15))


def project_centres(rows: Rows, camera: Camera) -> Float[np.ndarray, "gaussian 2"]:
    """Return the pixel (x, y) of each Gaussian's centre, or NaN behind the camera."""
    matrix = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]]) @ camera.rotation.T
    projection = np.column_stack([matrix, -matrix @ camera.position]).astype(np.float32, order="C")
    return _project_centres(require(rows, len(rows), COLUMNS).detach().numpy(), projection)


@kernel
def _project_centres(rows: np.ndarray, projection: np.ndarray) -> np.ndarray:
    pixels = np.empty((len(rows), 2), np.float32)
    (xx, xy, xz, x0), (yx, yy, yz, y0), (zx, zy, zz, z0) = projection[0], projection[1], projection[2]
    for i in range(len(rows)):
        x, y, z = rows[i, _X], rows[i, _X + 1], rows[i, _X + 2]
        depth = zx * x + zy * y + zz * z + z0
        scale = np.float32(1) / depth if depth > NEAR else np.float32(np.nan)
        pixels[i, 0], pixels[i, 1] = (xx * x + xy * y + xz * z + x0) * scale, (yx * x + yy * y + yz * z + y0) * scale
    return pixels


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
