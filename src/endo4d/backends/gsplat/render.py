"""`Backend.render` on gsplat's rasteriser.

gsplat caps alpha at 0.999 and ends a pixel at a transmittance of 1e-4, where the other renderers have 0.99 and 1e-5. So
the centre of a fully opaque splat can differ by 1%.
"""

import numpy as np
import torch
from gsplat import rasterization
from jaxtyping import Float
from torch import Tensor

from endo4d.backends import gaussians as spec
from endo4d.backends.gaussians import Harmonics, ImagePlanes, Rows, Usage
from endo4d.backends.rows import require_render_inputs
from endo4d.geometry.camera import Camera
from endo4d.geometry.harmonics import evaluate_harmonics

_MAX_LOG_SCALE = 40.0  # its square still fits float32


def make_camera_matrices(camera: Camera, device: torch.device) -> tuple[Float[Tensor, "1 4 4"], Float[Tensor, "1 3 3"]]:
    """Return the world-to-camera matrix and the intrinsics, in gsplat's convention of pixel centres at halves."""
    intrinsics = np.array([[camera.fx, 0, camera.cx + 0.5], [0, camera.fy, camera.cy + 0.5], [0, 0, 1]])
    camera_from_world = np.linalg.inv(camera.world_from_camera)
    return torch.tensor(camera_from_world[None]).float().to(device), torch.tensor(intrinsics[None]).float().to(device)


def render(
    rows: Rows, harmonics: Harmonics, camera: Camera, *, coverage_floor: float = 1.0, usage: Usage | None = None
) -> ImagePlanes:
    """Render planes of RGB, depth and coverage (accumulated alpha).

    The backward pass fills `usage` with each Gaussian's absolute screen-space gradient and the area that it colours.
    """
    rows, harmonics = require_render_inputs(rows, harmonics)
    camera_from_world, intrinsics = make_camera_matrices(camera, rows.device)
    axes, camera_position = camera_from_world[0, :3, :3], -camera_from_world[0, :3, 3] @ camera_from_world[0, :3, :3]
    with torch.no_grad():
        valid = rows[:, : spec.USED_COLUMNS].isfinite().all(1) & harmonics.flatten(1).isfinite().all(1)
        valid &= (rows[:, spec.ROTATION] != 0).any(1) & (rows[:, spec.LOG_SCALE] < _MAX_LOG_SCALE).all(1)
        drawn = (valid & ((rows[:, spec.MEAN] - camera_position) @ axes[2] > 2 * spec.NEAR)).nonzero()[:, 0]
    rows, harmonics = rows[drawn], harmonics[drawn]
    if usage is not None:
        usage.zero_()
    if not len(drawn):
        return rows.new_zeros(spec.PLANES, camera.height, camera.width) + rows.sum() + harmonics.sum()

    offsets = rows[:, spec.MEAN] - camera_position
    count = harmonics.shape[2]
    basis = evaluate_harmonics(offsets / offsets.norm(dim=1, keepdim=True))[:, None, :count] if count else 0
    colors = (rows[:, spec.COLOR] + (harmonics * basis).sum(2)).clamp(min=0)
    # An extra channel of zeros changes no pixel. The hook below sets its upstream gradient, so that a Gaussian's
    # gradient in it is the sum of its blending weights: its area.
    area_probe = rows.new_zeros(len(rows), 1).requires_grad_(usage is not None and rows.requires_grad)
    sums, coverage, meta = rasterization(
        means=rows[:, spec.MEAN],
        quats=rows[:, spec.ROTATION],
        scales=rows[:, spec.LOG_SCALE].exp(),
        opacities=rows[:, spec.OPACITY].sigmoid(),
        colors=(features := torch.cat([colors, area_probe], 1)),
        viewmats=camera_from_world,
        Ks=intrinsics,
        width=camera.width,
        height=camera.height,
        near_plane=spec.NEAR,
        eps2d=spec.BLUR,
        packed=False,
        render_mode="RGB+D",
        absgrad=area_probe.requires_grad,
    )
    sums, coverage = sums[0].permute(2, 0, 1), coverage[0].permute(2, 0, 1)
    divisor = (
        coverage.clamp(min=max(coverage_floor, spec.MIN_COVERAGE)) if coverage_floor < 1 else torch.ones_like(coverage)
    )
    if usage is not None and area_probe.requires_grad:
        gain, centres = 1 / divisor.detach(), meta["means2d"]

        def record(gradient: Float[Tensor, "n 4"]) -> None:
            x, y = centres.absgrad[0].unbind(1)
            usage[:, drawn] = torch.stack([torch.maximum(x * camera.width, y * camera.height) / 2, gradient[:, 3]])

        sums.register_hook(lambda gradient: torch.cat([gradient[:3], gain, gradient[4:]]))
        features.register_hook(record)
    return torch.cat([sums[:3] / divisor, sums[4:] / coverage.clamp(min=spec.MIN_COVERAGE), coverage])
