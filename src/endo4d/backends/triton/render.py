"""`Backend.render` in Triton: project, bin and composite, as one differentiable function."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from endo4d.backends.gaussians import MIN_COVERAGE, PLANES, Harmonics, ImagePlanes, PackedCamera, Rows, Usage, pack_view
from endo4d.backends.pair_buffer import PairBuffer
from endo4d.backends.rows import require_render_inputs
from endo4d.backends.shapes import require
from endo4d.backends.triton.binning import bin_splats
from endo4d.backends.triton.composite import composite, composite_backward
from endo4d.backends.triton.launch import launch, pick_block_size
from endo4d.backends.triton.project import project, project_backward
from endo4d.geometry.camera import Camera
from endo4d.geometry.harmonics import LINEAR_FORMS


def render(
    rows: Rows,
    harmonics: Harmonics,
    camera: Camera,
    *,
    coverage_floor: float = 1.0,
    usage: Usage | None = None,
    view: PackedCamera | None = None,
    buffer: PairBuffer | None = None,
) -> ImagePlanes:
    """Render planes of RGB, depth and coverage (accumulated alpha). Colour is divided by max(coverage, coverage_floor).

    The backward pass fills `usage` with each Gaussian's absolute screen-space gradient and the area that it colours.
    Given `view`, the packed camera on the device, and a `buffer`, the call can be captured in a CUDA graph.
    """
    view = torch.from_numpy(pack_view(camera)).to(rows.device) if view is None else view
    usage = rows.new_empty(2, len(rows)) if usage is None else require(usage, 2, len(rows))
    image_settings = max(float(coverage_floor), MIN_COVERAGE), int(camera.width), int(camera.height)
    return _Render.apply(*require_render_inputs(rows, harmonics), view, image_settings, usage, buffer)


@cache
def _get_linear_forms(device: torch.device) -> Tensor:
    return torch.from_numpy(LINEAR_FORMS).to(device)


def _get_shading_arguments(harmonics: Harmonics) -> dict[str, int]:
    """Return the projection's launch arguments. Harmonics get more warps, or they would spill from the registers."""
    return {"HARMONICS": harmonics.shape[2], "num_warps": 4 if harmonics.shape[2] else 2}


class _Render(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        rows: Rows,
        harmonics: Harmonics,
        view: PackedCamera,
        image_settings: tuple,
        usage: Usage,
        buffer: PairBuffer | None,
    ) -> ImagePlanes:
        count, (_, width, height) = len(rows), image_settings
        splats, depths, tile_counts = (
            torch.empty_like(rows),
            rows.new_empty(count),
            rows.new_empty(count, dtype=torch.int32),
        )
        inputs = rows, harmonics, _get_linear_forms(rows.device), view
        launch(
            project,
            count,
            pick_block_size(64, 4096),
            *inputs,
            splats,
            depths,
            tile_counts,
            count,
            **_get_shading_arguments(harmonics),
        )
        bins = bin_splats(splats, depths, tile_counts, width, height, buffer)
        stops, image = torch.empty_like(bins.starts[1:]), rows.new_empty(PLANES, height, width)
        tiles = splats, bins.starts, bins.members, stops
        launch(
            composite,
            len(stops),
            pick_block_size(1, 16),
            *tiles,
            image,
            *image_settings,
            CHUNK=pick_block_size(8, 32),
            num_warps=1,
        )
        ctx.save_for_backward(*inputs, image)
        ctx.stages = tiles, tile_counts, bins, image_settings, usage
        return image

    @staticmethod
    def backward(ctx: Any, upstream: ImagePlanes) -> tuple[Tensor | None, ...]:
        *inputs, image = ctx.saved_tensors
        (rows, harmonics, _, _), (tiles, tile_counts, bins, image_settings, usage) = inputs, ctx.stages
        moments, gradient, d_harmonics = torch.zeros_like(rows), torch.empty_like(rows), torch.empty_like(harmonics)
        pixels = image, upstream.contiguous(), moments, *image_settings
        launch(
            composite_backward,
            len(bins.starts) - 1,
            pick_block_size(1, 16),
            *tiles,
            *pixels,
            CHUNK=pick_block_size(4, 32),
            num_warps=1,
        )
        outputs = gradient, d_harmonics, usage, len(bins.members), len(rows)
        launch(
            project_backward,
            len(rows),
            pick_block_size(64, 4096),
            *inputs,
            tiles[0],
            tile_counts,
            bins.needed,
            moments,
            *outputs,
            **_get_shading_arguments(harmonics),
        )
        return gradient, d_harmonics, None, None, None, None
