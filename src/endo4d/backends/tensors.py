"""Gaussians and images as named tensors, for code that should not know the kernels' layout."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from endo4d.backends import gaussians as spec


class Gaussians(NamedTuple):
    """A set of 3D Gaussians as five tensors, in the order of the arguments of `render_gaussians`."""

    means: Float[Tensor, "n 3"]
    """The centres, in world coordinates."""
    quaternions: Float[Tensor, "n 4"]
    """The rotations as w, x, y, z, of any length."""
    log_scales: Float[Tensor, "n 3"]
    """The natural logarithms of the standard deviations along each Gaussian's own axes."""
    opacity_logits: Float[Tensor, " n"]
    """The opacities before the sigmoid."""
    colors: Float[Tensor, "n 3"]
    """RGB, from 0 to 1."""


class RenderedTensors(NamedTuple):
    """A rendered image as tensors that carry gradients."""

    color: Float[Tensor, "row col 3"]
    """RGB, from 0 to 1."""
    depth: Float[Tensor, "row col"]
    """Depth along the camera's z; 0 where nothing is drawn."""
    coverage: Float[Tensor, "row col"]
    """Accumulated alpha, from 0 where nothing is drawn to 1 where the image is opaque."""


def unpack_gaussians(rows: spec.Rows) -> Gaussians:
    """Return named views of the columns of the kernels' rows."""
    return Gaussians(
        means=rows[:, spec.MEAN],
        quaternions=rows[:, spec.ROTATION],
        log_scales=rows[:, spec.LOG_SCALE],
        opacity_logits=rows[:, spec.OPACITY],
        colors=rows[:, spec.COLOR],
    )


def pack_gaussians(gaussians: Gaussians) -> spec.Rows:
    """Return the kernels' float32 rows for these Gaussians; the inverse of `unpack_gaussians`."""
    spare = gaussians.means.new_zeros(len(gaussians.means), spec.COLUMNS - spec.USED_COLUMNS)
    columns = (
        gaussians.opacity_logits[:, None],
        gaussians.colors,
        gaussians.means,
        gaussians.log_scales,
        gaussians.quaternions,
        spare,
    )
    return torch.cat(columns, 1).float()


def unpack_image(planes: spec.ImagePlanes) -> RenderedTensors:
    """Return named views of a rendered image's five planes."""
    return RenderedTensors(planes[: spec.DEPTH].permute(1, 2, 0), planes[spec.DEPTH], planes[spec.COVERAGE])
