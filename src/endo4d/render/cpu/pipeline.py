"""The stages in order, as one differentiable function."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from endo4d.geometry.camera import Camera
from endo4d.render.cpu.binning import bin_splats
from endo4d.render.cpu.composite import composite, composite_backward
from endo4d.render.cpu.project import pack_view, project, project_backward
from endo4d.render.cpu.shade import shade, shade_backward
from endo4d.render.interface import COLUMNS, MIN_COVERAGE, PLANES, Harmonics, Picture, Rows, Usage
from endo4d.simd.launch import launch, require


def render(
    rows: Rows,
    harmonics: Harmonics,
    camera: Camera,
    *,
    coverage_floor: float = 1.0,
    usage: Usage | None = None,
) -> Picture:
    """See `interface.Renderer`."""
    count = len(rows)
    rows, harmonics = require(rows, count, COLUMNS), require(harmonics, count, 3, min(harmonics.shape[-1], 15))
    usage = torch.empty(2, count) if usage is None else require(usage, 2, count)
    return _Render.apply(rows, harmonics, camera, max(float(coverage_floor), MIN_COVERAGE), usage)


class _Render(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Rows, harmonics: Harmonics, camera: Camera, floor: float, usage: Tensor) -> Picture:
        view, eye = pack_view(camera), camera.position.astype(np.float32)
        shaded = rows
        if harmonics.numel():
            shaded = torch.empty_like(rows)
            launch(shade, rows, harmonics, eye, shaded)
        splats, boxes = torch.empty_like(rows), np.empty((5, len(rows)), np.float32)
        launch(project, shaded, view, splats, boxes)
        bins = bin_splats(boxes, camera.width, camera.height)
        visited, picture = np.empty(len(bins.pairs), np.uint64), rows.new_empty(PLANES, camera.height, camera.width)
        launch(composite, splats, bins.starts, bins.members, floor, visited, picture)
        ctx.save_for_backward(shaded, harmonics, picture)
        ctx.stages = view, eye, splats, bins, floor, visited, usage
        return picture

    @staticmethod
    def backward(ctx: Any, upstream: Picture) -> tuple[Tensor | None, ...]:
        shaded, harmonics, picture = ctx.saved_tensors
        view, eye, splats, bins, floor, visited, usage = ctx.stages
        moments = shaded.new_empty(len(bins.pairs), COLUMNS)
        tiles = bins.starts, bins.members, bins.pairs
        launch(composite_backward, splats, *tiles, floor, visited, picture, upstream.contiguous(), moments)
        gradient, d_harmonics = torch.empty_like(shaded), torch.empty_like(harmonics)
        launch(project_backward, shaded, view, bins.first_pair, moments, gradient, usage)
        if harmonics.numel():
            launch(shade_backward, shaded, harmonics, eye, gradient, d_harmonics)
        return gradient, d_harmonics, None, None, None
