"""`Backend.render` on the CPU: shade, project, bin and composite, as one differentiable function."""

from typing import Any

import numpy as np
import torch
from jaxtyping import UInt8
from torch import Tensor

from endo4d.backends.cpu.composite import composite_backward, composite_srgb8
from endo4d.backends.cpu.forward import blend_splats, to_splats
from endo4d.backends.cpu.project import project_backward
from endo4d.backends.cpu.shade import shade, shade_backward
from endo4d.backends.cpu.simd.launch import launch
from endo4d.backends.gaussians import COLUMNS, MIN_COVERAGE, Harmonics, ImagePlanes, Rows, Usage, pack_view
from endo4d.backends.rows import require_render_inputs
from endo4d.backends.shapes import require
from endo4d.geometry.camera import Camera


def render(
    rows: Rows, harmonics: Harmonics, camera: Camera, *, coverage_floor: float = 1.0, usage: Usage | None = None
) -> ImagePlanes:
    """Render planes of RGB, depth and coverage (accumulated alpha). Colour is divided by max(coverage, coverage_floor).

    The backward pass fills `usage` with each Gaussian's absolute screen-space gradient and the area that it colours.
    """
    usage = torch.empty(2, len(rows)) if usage is None else require(usage, 2, len(rows))
    return _Render.apply(
        *require_render_inputs(rows, harmonics), camera, max(float(coverage_floor), MIN_COVERAGE), usage
    )


def draw(rows: Rows, harmonics: Harmonics, camera: Camera, *, coverage_floor: float) -> UInt8[np.ndarray, "row col 3"]:
    """Render colour alone as an 8-bit image, with no depth. The splats take the place of `rows`, which are spoilt."""
    shaded = _shade(*require_render_inputs(rows, harmonics), camera).detach().numpy()
    splats, bins = to_splats(shaded, camera, in_place=True)
    visited, image = np.empty(len(bins.members), np.uint64), np.empty((camera.height, camera.width, 3), np.uint8)
    launch(composite_srgb8, splats, bins.starts, bins.members, max(float(coverage_floor), MIN_COVERAGE), visited, image)
    return image


def _shade(rows: Rows, harmonics: Harmonics, camera: Camera) -> Rows:
    """Return the rows with their view-dependent colour."""
    if not harmonics.numel():
        return rows
    launch(shade, rows, harmonics, camera.position.astype(np.float32), shaded := torch.empty_like(rows))
    return shaded


class _Render(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rows: Rows, harmonics: Harmonics, camera: Camera, coverage_floor: float, usage: Tensor
    ) -> ImagePlanes:
        shaded = _shade(rows, harmonics, camera)
        splats, bins = to_splats(shaded.detach().numpy(), camera, for_backward=True)
        planes, visited = blend_splats(splats, bins, camera, coverage_floor)
        image = torch.from_numpy(planes)
        ctx.save_for_backward(shaded, harmonics, image)
        ctx.stages = pack_view(camera), camera.position.astype(np.float32), splats, bins, coverage_floor, visited, usage
        return image

    @staticmethod
    def backward(ctx: Any, upstream: ImagePlanes) -> tuple[Tensor | None, ...]:
        shaded, harmonics, image = ctx.saved_tensors
        view, camera_position, splats, bins, coverage_floor, visited, usage = ctx.stages
        moments = shaded.new_empty(len(bins.pairs), COLUMNS)
        tiles = bins.starts, bins.members, bins.pairs
        launch(composite_backward, splats, *tiles, coverage_floor, visited, image, upstream.contiguous(), moments)
        gradient, d_harmonics = torch.empty_like(shaded), torch.empty_like(harmonics)
        launch(project_backward, shaded, view, bins.first_pair, moments, gradient, usage)
        if harmonics.numel():
            launch(shade_backward, shaded, harmonics, camera_position, gradient, d_harmonics)
        return gradient, d_harmonics, None, None, None
