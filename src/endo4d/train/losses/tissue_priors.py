"""Priors on how tissue deforms, as losses on the deformation gradient F = I + grad(displacement).

F is taken in a thin shell round the surface, by central differences along two tangents and the normal. Each prior is a
Cauchy loss, which grows only logarithmically past its scale, so that an incision or a sliding organ is not glued back.
They act when the field is fitted to the tracks, and in any training step in which it learns.
"""

from dataclasses import dataclass
from math import log

import numpy as np
import torch
from jaxtyping import Float, Float32, Int
from torch import Tensor

from endo4d.geometry.nearest import build_tree
from endo4d.train.config import PriorConfig
from endo4d.train.losses.options import LOSSES

Stencils = Float[Tensor, "n 7 3"]
"""Seven points each: a centre, its neighbours ahead along two tangents and the normal, and the three behind."""


@dataclass(frozen=True, eq=False)
class Shell:
    """Points of the canonical surface, at which stencils are centred."""

    points: Float[Tensor, "point 3"]
    arms: Float[Tensor, "point axis 3"]
    """Two tangents and the normal at each point, as long as a stencil's radius."""

    @classmethod
    def around(cls, surface: Float[np.ndarray, "n 3"], radius: float) -> "Shell":
        """Subsample the surface's points, and find each one's axes by PCA of its neighbours."""
        points = surface[:: len(surface) // LOSSES.max_shell_points + 1].astype(np.float64)
        neighbours = points[
            build_tree(points).query(points, k=list(range(1, min(LOSSES.normal_neighbours, len(points)) + 1)))[1]
        ]
        neighbours -= neighbours.mean(1, keepdims=True)
        axes = np.linalg.eigh(neighbours.mT @ neighbours)[1].mT[:, ::-1].copy()
        axes[:, 2] = np.cross(axes[:, 0], axes[:, 1])
        return cls(torch.tensor(points).float(), torch.tensor(axes * radius).float())

    def sample(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, Float32[np.ndarray, "n 7 3"]]:
        """Return random arguments for `stencils`: the indices of points, and rotations about their normals.

        The rotations ensure that bending is tested in every direction.
        """
        indices, angle = np.sort(random.integers(len(self.points), size=count)), random.uniform(0, np.pi, count)
        rotations = np.zeros((count, 7, 3), np.float32)
        rotations[:, 1, 0] = rotations[:, 2, 1] = np.cos(angle)
        rotations[:, 1, 1], rotations[:, 2, 0], rotations[:, 3, 2] = np.sin(angle), -np.sin(angle), 1
        rotations[:, 4:] = -rotations[:, 1:4]
        return indices, rotations

    def stencils(self, indices: Int[Tensor, " n"], rotations: Float[Tensor, "n 7 3"]) -> Stencils:
        """Return the canonical positions of the stencils' points."""
        return self.points[indices, None] + rotations @ self.arms[indices]


def compute_prior_loss(rest: Stencils, displacement: Stencils, config: PriorConfig) -> Tensor:
    """Return the weighted sum of the smoothness, volume and strain priors. Rigid motion costs nothing."""
    arms = rest[:, 1:4] - rest[:, :1]
    radius = arms[:, :1].norm(dim=2, keepdim=True)
    ahead, behind = displacement[:, 1:4], displacement[:, 4:]
    columns = (arms + (ahead - behind) / 2) / radius
    bends = (ahead + behind - 2 * displacement[:, :1]) / radius
    loss = config.smoothness * _cauchy_loss(bends.square().sum((1, 2)), LOSSES.bend_scale)
    if config.volume or config.strain:
        first, second, normal = columns.unbind(1)
        area_normal = torch.linalg.cross(first, second)
        area = (area_normal.square().sum(1) + 1e-12).sqrt()
        loss = loss + config.volume * _cauchy_loss(
            _volume_change(area, (area_normal * normal).sum(1) / area, config), LOSSES.volume_scale
        )
        loss = loss + config.strain * _cauchy_loss(_excess_strain(columns[:, :2], area, config), LOSSES.strain_scale)
    return loss


def _volume_change(area: Float[Tensor, " n"], thickness: Float[Tensor, " n"], config: PriorConfig) -> Tensor:
    """Return (det F - 1)². No camera sees thickness, so it may make up for a change of area only within a limit."""
    max_ratio = 1 + config.thickness_limit
    return (area * thickness.clamp(1 / max_ratio, max_ratio) - 1).square()


def _excess_strain(tangents: Float[Tensor, "n 2 3"], area: Float[Tensor, " n"], config: PriorConfig) -> Tensor:
    """Return the squared excess of the surface's two principal log stretches over their limit."""
    mean = tangents.square().sum((1, 2)) / 2
    larger = (mean + ((mean**2 - area**2).clamp(min=0) + 1e-12).sqrt()).log() / 2
    return (torch.stack([larger, area.log() - larger]).abs() - log(1 + config.strain_limit)).relu().square().sum(0)


def _cauchy_loss(squares: Float[Tensor, " n"], scale: float) -> Tensor:
    """Return the mean Cauchy loss of squared residuals. It equals their mean while they are well below `scale`²."""
    return scale**2 * (squares / scale**2).log1p().mean()
