"""The renderer on gsplat.

It caps alpha at 0.999 and ends a pixel when 1e-4 of the light is left, where ours has 0.99 and 1e-5. So the
centre of a fully opaque splat can differ by 1%.
"""

import numpy as np
import torch
from gsplat import rasterization
from jaxtyping import Float
from torch import Tensor

from endo4d.backends import gaussians as spec
from endo4d.backends.gaussians import Harmonics, ImagePlanes, Rows, Usage
from endo4d.backends.rows import checked
from endo4d.geometry.camera import Camera
from endo4d.geometry.harmonics import harmonic_basis

_LARGEST_LOG_SCALE = 40.0  # its square still fits float32


def camera_matrices(camera: Camera, device: torch.device) -> tuple[Float[Tensor, "1 4 4"], Float[Tensor, "1 3 3"]]:
    """World to camera, and intrinsics for pixels whose centres lie at halves."""
    lens = np.array([[camera.fx, 0, camera.cx + 0.5], [0, camera.fy, camera.cy + 0.5], [0, 0, 1]])
    view = np.linalg.inv(camera.world_from_camera)
    return torch.tensor(view[None]).float().to(device), torch.tensor(lens[None]).float().to(device)


def render(
    rows: Rows,
    harmonics: Harmonics,
    camera: Camera,
    *,
    coverage_floor: float = 1.0,
    usage: Usage | None = None,
) -> ImagePlanes:
    """See `Backend.render`."""
    rows, harmonics = checked(rows, harmonics)
    view, lens = camera_matrices(camera, rows.device)
    axes, eye = view[0, :3, :3], -view[0, :3, 3] @ view[0, :3, :3]
    with torch.no_grad():
        sound = rows[:, : spec.USED_COLUMNS].isfinite().all(1) & harmonics.flatten(1).isfinite().all(1)
        sound &= (rows[:, spec.ROTATION] != 0).any(1) & (rows[:, spec.LOG_SCALE] < _LARGEST_LOG_SCALE).all(1)
        drawn = (sound & ((rows[:, spec.MEAN] - eye) @ axes[2] > 2 * spec.NEAR)).nonzero()[:, 0]
    rows, harmonics = rows[drawn], harmonics[drawn]
    if usage is not None:
        usage.zero_()
    if not len(drawn):
        return rows.new_zeros(spec.PLANES, camera.height, camera.width) + rows.sum() + harmonics.sum()

    offsets = rows[:, spec.MEAN] - eye
    count = harmonics.shape[2]
    basis = harmonic_basis(offsets / offsets.norm(dim=1, keepdim=True))[:, None, :count] if count else 0
    colors = (rows[:, spec.COLOR] + (harmonics * basis).sum(2)).clamp(min=0)
    # A channel of zeros changes nothing, and its gradient can be made each Gaussian's area.
    gauge = rows.new_zeros(len(rows), 1).requires_grad_(usage is not None and rows.requires_grad)
    sums, coverage, meta = rasterization(
        means=rows[:, spec.MEAN],
        quats=rows[:, spec.ROTATION],
        scales=rows[:, spec.LOG_SCALE].exp(),
        opacities=rows[:, spec.OPACITY].sigmoid(),
        colors=(features := torch.cat([colors, gauge], 1)),
        viewmats=view,
        Ks=lens,
        width=camera.width,
        height=camera.height,
        near_plane=spec.NEAR,
        eps2d=spec.BLUR,
        packed=False,
        render_mode="RGB+D",
        absgrad=gauge.requires_grad,
    )
    sums, coverage = sums[0].permute(2, 0, 1), coverage[0].permute(2, 0, 1)
    divisor = (
        coverage.clamp(min=max(coverage_floor, spec.MIN_COVERAGE)) if coverage_floor < 1 else torch.ones_like(coverage)
    )
    if usage is not None and gauge.requires_grad:
        gain, centres = 1 / divisor.detach(), meta["means2d"]

        def record(gradient: Float[Tensor, "n 4"]) -> None:
            x, y = centres.absgrad[0].unbind(1)
            usage[:, drawn] = torch.stack([torch.maximum(x * camera.width, y * camera.height) / 2, gradient[:, 3]])

        sums.register_hook(lambda gradient: torch.cat([gradient[:3], gain, gradient[4:]]))
        features.register_hook(record)
    return torch.cat([sums[:3] / divisor, sums[4:] / coverage.clamp(min=spec.MIN_COVERAGE), coverage])
