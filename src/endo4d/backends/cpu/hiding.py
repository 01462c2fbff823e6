"""`Backend.find_hidden` on the CPU: compare each Gaussian's depth with that of the rendered image."""

import numpy as np
import torch
from jaxtyping import Bool
from torch import Tensor

from endo4d.backends.cpu.simd.launch import launch, split_range
from endo4d.backends.gaussians import COLUMNS, DEPTH, MEAN, VIEW_LENS, VIEW_POSITION, ImagePlanes, PackedCamera, Rows
from endo4d.backends.shapes import require
from endo4d.compiling import kernel

_X = MEAN.start


def find_hidden(rows: Rows, view: PackedCamera, image: ImagePlanes, depth_ratio: float) -> Bool[Tensor, " gaussian"]:
    """Return which Gaussians' centres lie at more than `depth_ratio` times the depth that `image` has there."""
    is_hidden = np.empty(len(rows), bool)
    launch(_find_hidden, require(rows, len(rows), COLUMNS), view, image.detach().numpy()[DEPTH], depth_ratio, is_hidden)
    return torch.from_numpy(is_hidden)


@kernel
def _find_hidden(
    part: int, parts: int, rows: np.ndarray, view: np.ndarray, depth: np.ndarray, ratio: float, is_hidden: np.ndarray
) -> None:
    height, width = depth.shape
    for i in range(*split_range(part, parts, len(rows), 64)):
        x = rows[i, _X] - view[VIEW_POSITION]
        y = rows[i, _X + 1] - view[VIEW_POSITION + 1]
        z = rows[i, _X + 2] - view[VIEW_POSITION + 2]
        # `view` is the packed camera: its right, down and forward axes, its position, then fx, fy, cx and cy.
        ahead = view[6] * x + view[7] * y + view[8] * z
        column = np.rint((view[0] * x + view[1] * y + view[2] * z) / ahead * view[VIEW_LENS] + view[VIEW_LENS + 2])
        row = np.rint((view[3] * x + view[4] * y + view[5] * z) / ahead * view[VIEW_LENS + 1] + view[VIEW_LENS + 3])
        is_hidden[i] = 0 <= column < width and 0 <= row < height and ahead > ratio * depth[int(row), int(column)]
