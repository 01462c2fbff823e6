"""gsplat's own `rasterization`, with its CUDA calls replaced by PyTorch: the projection by gsplat's own twin."""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from gsplat import rendering
from gsplat.cuda._torch_impl import _fully_fused_projection, _quat_scale_to_covar_preci, _spherical_harmonics


def project(means, covars, quats, scales, viewmats, Ks, width, height, *, eps2d, near_plane, far_plane, packed, **rest):
    assert not packed and not rest["calc_compensations"] and rest["camera_model"] == "pinhole"
    covars = _quat_scale_to_covar_preci(quats, scales, compute_preci=False)[0]
    return _fully_fused_projection(means, covars, viewmats, Ks, width, height, eps2d, near_plane, far_plane)


def shade(degree, directions, coefficients, masks):
    return _spherical_harmonics(degree, directions, coefficients)


def composite(means2d, conics, colors, opacities, width, height, tile_size, offsets, order, *, absgrad, **rest):
    """As in RasterizeToPixels3DGSFwd.cu: centres at halves, alpha from 1/255 to 0.999, a stop before 1e-4."""
    ys, xs = torch.meshgrid(*(torch.arange(n, device=order.device) + 0.5 for n in (height, width)), indexing="ij")
    apart = means2d[0, order, None, None] - torch.stack([xs, ys], 2)
    (dx, dy), (a, b, c) = apart.unbind(3), conics[0, order, None, None].unbind(3)
    alpha = (opacities[0, order, None, None] * torch.exp(-(a * dx * dx + c * dy * dy) / 2 - b * dx * dy)).clamp(
        max=0.999
    )
    alpha = alpha * (alpha >= 1 / 255)
    light = (1 - alpha).log().cumsum(0).exp()
    weights = alpha * light / (1 - alpha) * (light > 1e-4)
    if absgrad:

        def record(gradient):
            means2d.absgrad = torch.zeros_like(means2d).index_copy(1, order, gradient.abs().sum((1, 2))[None])

        apart.register_hook(record)
    return torch.einsum("nrc,nf->rcf", weights, colors[0, order])[None], weights.sum(0)[None, ..., None]


@contextmanager
def without_cuda():
    twins = {
        "fully_fused_projection": project,
        "spherical_harmonics": shade,
        "isect_tiles": lambda means2d, radii, depths, *args, **rest: (None, depths, depths[0].argsort(stable=True)),
        "isect_offset_encode": lambda ids, images, across, down: ids.new_zeros(images, down, across),
        "rasterize_to_pixels": composite,
    }
    with patch.multiple(rendering, **twins):
        yield
