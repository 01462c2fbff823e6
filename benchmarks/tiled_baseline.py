"""The fair baseline: a tiled, vectorised, float32 renderer in plain PyTorch, with autograd for its backward pass.

It culls by the same opacity-aware boxes as the kernels, and batches tiles of similar length to keep padding small.
"""

from collections.abc import Callable

import torch
from jaxtyping import Float, Int
from torch import Tensor

from endo4d.backends import gaussians as spec
from endo4d.backends.gaussians import Harmonics, ImagePlanes, Rows
from endo4d.backends.reference.render import project
from endo4d.geometry.camera import Camera

TILE = 8
_BATCH_VALUES = 1 << 20


def to_splats(rows: Rows, harmonics: Harmonics, camera: Camera) -> Float[Tensor, "n 10"]:
    """x, y, the conic's a, b and c, opacity, red, green, blue and z."""
    splats = project(rows, harmonics, camera)
    xx, xy, _, yy = splats.covariances.flatten(1).unbind(1)
    conic = torch.stack([yy, -xy, xx], 1) / (xx * yy - xy * xy)[:, None]
    return torch.cat([splats.centres, conic, splats.opacities[:, None], splats.features], 1)


def composite(
    splats: Float[Tensor, "tile splat 10"], pixels: Float[Tensor, "tile pixel 2"]
) -> Float[Tensor, "tile pixel 5"]:
    x, y, a, b, c, opacity = splats[:, None, :, :6].unbind(3)
    dx, dy = pixels[..., :1] - x, pixels[..., 1:] - y
    alpha = opacity * torch.exp(-0.5 * (a * dx * dx + c * dy * dy) - b * dx * dy)
    alpha = torch.where(alpha < spec.MIN_ALPHA, 0, alpha.clamp(max=spec.MAX_ALPHA))
    absorbed = torch.log1p(-alpha)
    weights = alpha * (absorbed.cumsum(2) - absorbed).exp()
    return torch.cat([weights @ splats[..., 6:], weights.sum(2, keepdim=True)], 2)


@torch.no_grad()
def _bin(splats: Float[Tensor, "n 10"], across: int, down: int) -> tuple[Int[Tensor, " pair"], Int[Tensor, " tile"]]:
    order = splats[:, 9].argsort(stable=True)
    x, y, a, b, c, opacity = splats[order, :6].unbind(1)
    reach = (2 * (opacity / spec.MIN_ALPHA).log() / (a * c - b * b)).clamp(min=0)
    centre, radius, most = torch.stack([x, y]), (reach * torch.stack([c, a])).sqrt(), torch.tensor([[across], [down]])
    low = ((centre - radius).ceil() // TILE).long().clamp(min=0)
    spans = (((centre + radius) // TILE + 1).long().minimum(most) - low).clamp(min=0)
    counts = spans.prod(0)
    owner = torch.repeat_interleave(counts)
    within = torch.arange(len(owner)) - (counts.cumsum(0) - counts)[owner]
    tiles = (low[1, owner] + within // spans[0, owner]) * across + low[0, owner] + within % spans[0, owner]
    return order[owner[tiles.argsort(stable=True)]], tiles.bincount(minlength=across * down)


def make_renderer(compiled: bool) -> Callable[[Rows, Harmonics, Camera], ImagePlanes]:
    """For Gaussians that are finite and in front of the camera."""
    project_all = torch.compile(to_splats, dynamic=True) if compiled else to_splats
    blend = torch.compile(composite, dynamic=True) if compiled else composite

    def render(rows: Rows, harmonics: Harmonics, camera: Camera) -> ImagePlanes:
        across, down = -(-camera.width // TILE), -(-camera.height // TILE)
        splats = project_all(rows, harmonics, camera)
        members, lengths = _bin(splats, across, down)
        members = torch.cat([members, torch.tensor([len(splats)])])  # padding points at a clear splat
        starts, order, batches, lists = lengths.cumsum(0) - lengths, lengths.argsort(descending=True), [], []
        rest = order
        while len(rest):
            slots = torch.arange(max(int(lengths[rest[0]]), 1))
            tiles, rest = rest.tensor_split([max(_BATCH_VALUES // (len(slots) * TILE * TILE), 1)])
            batches.append(tiles)
            lists.append(members[torch.where(slots < lengths[tiles, None], starts[tiles, None] + slots, -1)])
        # One gather for all batches, so that the backward pass scatters once.
        gathered = torch.cat([splats, splats.new_zeros(1, 10)]).index_select(
            0, torch.cat([each.flatten() for each in lists])
        )
        local, parts = torch.cartesian_prod(torch.arange(TILE), torch.arange(TILE)).flip(1), []
        for tiles, each, flat in zip(batches, lists, gathered.split([each.numel() for each in lists]), strict=True):
            corners = torch.stack([tiles % across, tiles // across], 1) * TILE
            parts.append(blend(flat.view(*each.shape, 10), (corners[:, None] + local).float()))
        sums = torch.cat(parts)[order.argsort()].view(down, across, TILE, TILE, 5).permute(4, 0, 2, 1, 3)
        sums = sums.reshape(5, down * TILE, across * TILE)[:, : camera.height, : camera.width]
        return torch.cat([sums[:3], sums[3:4] / sums[4:].clamp(min=spec.MIN_COVERAGE), sums[4:]])

    return render
