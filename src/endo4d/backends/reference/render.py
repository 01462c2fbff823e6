"""The reference for `Backend.render`: plain PyTorch in float64, with every Gaussian against every pixel."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from endo4d.backends import gaussians as spec
from endo4d.backends.gaussians import Harmonics, ImagePlanes, Rows, Usage
from endo4d.geometry.camera import Camera
from endo4d.geometry.harmonics import evaluate_harmonics
from endo4d.geometry.quaternions import to_rotation_matrices


class Splats(NamedTuple):
    """Gaussians projected onto the image, in pixels."""

    centres: Float[Tensor, "n 2"]
    covariances: Float[Tensor, "n 2 2"]
    opacities: Float[Tensor, " n"]
    features: Float[Tensor, "n 4"]
    """Red, green, blue and camera z."""


def project(rows: Rows, harmonics: Harmonics, camera: Camera) -> Splats:
    """Project the Gaussians onto the image (EWA splatting), in the precision of `rows`."""
    to_world = rows.new_tensor(camera.rotation)
    offsets = rows[:, spec.MEAN] - rows.new_tensor(camera.position)
    x, y, z = (offsets @ to_world).unbind(1)
    left, right, top, bottom = spec.compute_tangent_limits(camera)
    zero = torch.zeros_like(z)
    jacobian = torch.stack(
        [
            *(camera.fx / z, zero, -camera.fx * (x / z).clamp(left, right) / z),
            *(zero, camera.fy / z, -camera.fy * (y / z).clamp(top, bottom) / z),
        ],
        1,
    ).reshape(-1, 2, 3)
    axes = jacobian @ to_world.T @ (to_rotation_matrices(rows[:, spec.ROTATION]) * rows[:, None, spec.LOG_SCALE].exp())
    basis = evaluate_harmonics(offsets / offsets.norm(dim=1, keepdim=True))[:, None, : harmonics.shape[2]]
    colors = (rows[:, spec.COLOR] + (harmonics * basis).sum(2)).clamp(min=0)
    return Splats(
        centres=torch.stack([camera.fx * x / z + camera.cx, camera.fy * y / z + camera.cy], 1),
        covariances=axes @ axes.mT + spec.BLUR * torch.eye(2, dtype=rows.dtype),
        opacities=rows[:, spec.OPACITY].sigmoid(),
        features=torch.cat([colors, z[:, None]], 1),
    )


def render(
    rows: Rows, harmonics: Harmonics, camera: Camera, *, coverage_floor: float = 1.0, usage: Usage | None = None
) -> ImagePlanes:
    """Alpha-composite the Gaussians front to back into planes of RGB, depth and coverage, as `Backend.render` says."""
    rows, harmonics = rows.double(), harmonics.double()
    with torch.no_grad():
        splats = project(rows, harmonics, camera)
        # What overflows float32 counts as not finite, as it does in the fast renderers.
        values = [rows[:, : spec.USED_COLUMNS], splats.centres, splats.covariances.flatten(1), splats.features]
        depths = splats.features[:, spec.DEPTH]
        drawn = (torch.cat(values, 1).float().isfinite().all(1) & (depths > spec.NEAR)).nonzero()[:, 0]
        drawn = drawn[depths[drawn].argsort(stable=True)]
    splats = project(rows[drawn], harmonics[drawn], camera)

    offsets = rows.new_tensor(camera.pixel_grid()) - splats.centres[:, None, None]
    distances = torch.einsum("nrci,nij,nrcj->nrc", offsets, splats.covariances.inverse(), offsets)
    alpha = splats.opacities[:, None, None] * torch.exp(-distances / 2)
    alpha = torch.where(alpha < spec.MIN_ALPHA, 0, alpha.clamp(max=spec.MAX_ALPHA))
    weights = alpha * torch.cumprod(1 - alpha, 0) / (1 - alpha)
    sums, coverage = torch.einsum("nrc,nf->frc", weights, splats.features), weights.sum(0, keepdim=True)
    divisor = coverage.clamp(min=coverage_floor) if coverage_floor < 1 else 1

    if usage is not None and offsets.requires_grad:

        def record(gradient: Float[Tensor, "n row col 2"]) -> None:
            absgrad = (gradient.abs().sum((1, 2)) * rows.new_tensor([camera.width, camera.height]) / 2).amax(1)
            usage.zero_()[:, drawn] = torch.stack([absgrad, (weights / divisor).sum((1, 2))]).to(usage.dtype)

        offsets.register_hook(record)
    return torch.cat(
        [sums[: spec.DEPTH] / divisor, sums[spec.DEPTH :] / coverage.clamp(min=spec.MIN_COVERAGE), coverage]
    )
