"""What tissue can do, as losses on the deformation gradient F = I + grad(displacement).

They are taken in a thin shell round the surface, by central differences along two tangents and the normal. Each
grows only logarithmically past its scale, so that an incision or a sliding organ is not glued back.
"""

from dataclasses import dataclass
from math import log

import numpy as np
import torch
from jaxtyping import Float, Float32, Int
from torch import Tensor

from endo4d.geometry.nearest import build_tree
from endo4d.train.config import PriorConfig

_POINTS, _NEIGHBOURS = 8192, 16
_BEND_SCALE, _VOLUME_SCALE, _STRAIN_SCALE = 0.02, 0.1, 0.1
Stencils = Float[Tensor, "n 7 3"]
"""A point, its neighbours ahead along two tangents and the normal, and those behind."""


@dataclass(frozen=True, eq=False)
class Shell:
    """Points of the canonical surface, with axes as long as a stencil's arms."""

    points: Float[Tensor, "point 3"]
    arms: Float[Tensor, "point axis 3"]

    @classmethod
    def around(cls, surface: Float[np.ndarray, "n 3"], reach: float) -> "Shell":
        points = surface[:: len(surface) // _POINTS + 1].astype(np.float64)
        near = points[build_tree(points).query(points, k=list(range(1, min(_NEIGHBOURS, len(points)) + 1)))[1]]
        near -= near.mean(1, keepdims=True)
        axes = np.linalg.eigh(near.mT @ near)[1].mT[:, ::-1].copy()
        axes[:, 2] = np.cross(axes[:, 0], axes[:, 1])
        return cls(torch.tensor(points).float(), torch.tensor(axes * reach).float())

    def draw(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, Float32[np.ndarray, "n 7 3"]]:
        """What `stencils` takes. Each is turned at random about its normal, so that every direction is bent in turn."""
        which, angle = np.sort(random.integers(len(self.points), size=count)), random.uniform(0, np.pi, count)
        turns = np.zeros((count, 7, 3), np.float32)
        turns[:, 1, 0] = turns[:, 2, 1] = np.cos(angle)
        turns[:, 1, 1], turns[:, 2, 0], turns[:, 3, 2] = np.sin(angle), -np.sin(angle), 1
        turns[:, 4:] = -turns[:, 1:4]
        return which, turns

    def stencils(self, which: Int[Tensor, " n"], turns: Float[Tensor, "n 7 3"]) -> Stencils:
        return self.points[which, None] + turns @ self.arms[which]


def prior_loss(rest: Stencils, displacement: Stencils, config: PriorConfig) -> Tensor:
    """The weighted sum of the three priors. Rigid motion costs nothing."""
    arms = rest[:, 1:4] - rest[:, :1]
    reach = arms[:, :1].norm(dim=2, keepdim=True)
    ahead, behind = displacement[:, 1:4], displacement[:, 4:]
    columns = (arms + (ahead - behind) / 2) / reach
    bends = (ahead + behind - 2 * displacement[:, :1]) / reach
    loss = config.smoothness * _robust(bends.square().sum((1, 2)), _BEND_SCALE)
    if config.volume or config.strain:
        first, second, normal = columns.unbind(1)
        facing = torch.linalg.cross(first, second)
        area = (facing.square().sum(1) + 1e-12).sqrt()
        loss = loss + config.volume * _robust(
            _volume_change(area, (facing * normal).sum(1) / area, config), _VOLUME_SCALE
        )
        loss = loss + config.strain * _robust(_excess_strain(columns[:, :2], area, config), _STRAIN_SCALE)
    return loss


def _volume_change(area: Float[Tensor, " n"], thickness: Float[Tensor, " n"], config: PriorConfig) -> Tensor:
    """(det F - 1) squared. No camera sees thickness, so it may make up for area only within a limit."""
    most = 1 + config.thickness_limit
    return (area * thickness.clamp(1 / most, most) - 1).square()


def _excess_strain(tangents: Float[Tensor, "n 2 3"], area: Float[Tensor, " n"], config: PriorConfig) -> Tensor:
    """The squared excess of the two principal log stretches of the surface over their limit."""
    mean = tangents.square().sum((1, 2)) / 2
    larger = (mean + ((mean**2 - area**2).clamp(min=0) + 1e-12).sqrt()).log() / 2
    return (torch.stack([larger, area.log() - larger]).abs() - log(1 + config.strain_limit)).relu().square().sum(0)


def _robust(squares: Float[Tensor, " n"], scale: float) -> Tensor:
    """Their mean, while they are small."""
    return scale**2 * (squares / scale**2).log1p().mean()
