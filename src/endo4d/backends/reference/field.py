"""The references for the HexPlane deformation field: sampling its planes, its MLP, and its total variation."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

Plane = tuple[int, int, int, int]
"""A plane within a tensor of cells whose last axis is features: its first cell, rows, columns and row stride."""
LevelTable = tuple[tuple[int, ...], ...]
"""For each level of resolution: its sizes in x, y and z, where its three planes start, and where its three lines
start. A line is a space-time plane sliced at one time."""
SPACE_PAIRS = (0, 1), (0, 2), (1, 2)
"""The axes of the spatial planes: xy, xz and yz."""


def field_reference(
    points: Float[Tensor, "n 3"],
    instant: Int[Tensor, " n"],
    space: Float[Tensor, "cell channel"],
    lines: Float[Tensor, "instant entry channel"],
    layers: list[Float[Tensor, "inputs+1 outputs"]],
    table: LevelTable,
    multiply: bool,
) -> Float[Tensor, "n 16"]:
    """Return the change to a Gaussian's row at each point: the MLP's output for the planes' and lines' samples."""
    levels = []
    for level in table:
        sizes = points.new_tensor(level[:3])
        position = torch.where(points > 0, points.clamp(max=1), 0) * (sizes - 1)
        cell = position.floor().minimum(sizes - 2).long()
        fraction = (position - cell)[..., None]
        samples = []
        for axis, (a, b) in enumerate(SPACE_PAIRS):
            corner = level[3 + axis] + cell[:, a] * level[b] + cell[:, b]
            low, high = (space[index].lerp(space[index + 1], fraction[:, b]) for index in (corner, corner + level[b]))
            entry = level[6 + axis] + cell[:, axis]
            samples += [
                low.lerp(high, fraction[:, a]),
                lines[instant, entry].lerp(lines[instant, entry + 1], fraction[:, axis]),
            ]
        levels.append(torch.stack(samples))
    hidden = torch.cat([level.prod(0) for level in levels], 1) if multiply else torch.cat(levels).sum(0).relu()
    *inner, heads = layers
    for layer in inner:
        hidden = (hidden @ layer[:-1] + layer[-1]).relu()
    return hidden @ heads[:-1] + heads[-1]


def plane_variation_reference(values: Float[Tensor, "*cell feature"], planes: list[Plane]) -> Float[Tensor, ""]:
    """Return the total variation: the mean over planes of the mean absolute differences along both axes."""
    features = values.shape[-1]
    grids = [
        values.as_strided((rows, columns, features), (stride * features, features, 1), first * features)
        for first, rows, columns, stride in planes
    ]
    return torch.stack([grid.diff(dim=0).abs().mean() + grid.diff(dim=1).abs().mean() for grid in grids]).mean()
