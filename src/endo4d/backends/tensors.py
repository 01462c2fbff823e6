"""Gaussians and images as named tensors, for code that should not know the kernels' layout."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from endo4d.backends import gaussians as spec


class Gaussians(NamedTuple):
    """In the order of `render_gaussians`."""

    means: Float[Tensor, "n 3"]
    """In the world."""
    quaternions: Float[Tensor, "n 4"]
    """w, x, y, z, of any length."""
    log_scales: Float[Tensor, "n 3"]
    """Natural logarithms of the standard deviations along its axes."""
    opacity_logits: Float[Tensor, " n"]
    colors: Float[Tensor, "n 3"]
    """RGB, from 0 to 1."""


class RenderedTensors(NamedTuple):
    """An image that autograd can see through."""

    color: Float[Tensor, "row col 3"]
    """RGB, from 0 to 1."""
    depth: Float[Tensor, "row col"]
    """Along the camera's z; 0 where nothing is drawn."""
    coverage: Float[Tensor, "row col"]
    """From 0, nothing drawn, to 1, opaque."""


def gaussians_of(rows: spec.Rows) -> Gaussians:
    """Views of the rows."""
    return Gaussians(
        means=rows[:, spec.MEAN],
        quaternions=rows[:, spec.ROTATION],
        log_scales=rows[:, spec.LOG_SCALE],
        opacity_logits=rows[:, spec.OPACITY],
        colors=rows[:, spec.COLOR],
    )


def rows_from(gaussians: Gaussians) -> spec.Rows:
    """The inverse of `gaussians_of`, in float32."""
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


def tensors_of(planes: spec.ImagePlanes) -> RenderedTensors:
    """Views of the planes."""
    return RenderedTensors(planes[: spec.DEPTH].permute(1, 2, 0), planes[spec.DEPTH], planes[spec.COVERAGE])
