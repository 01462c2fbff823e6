"""The motion of a live run: a table of displacements in the place of a field."""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Float, Int32
from torch import Tensor

from endo4d.backends.binding import Binding
from endo4d.backends.gaussians import COLUMNS, LOG_SCALE, MEAN, OPACITY, ROTATION, Rows
from endo4d.geometry.timeline import KeyTimes
from endo4d.model.breaks import Breaks
from endo4d.model.lattice import unbound

COVERAGE_FLOOR = 0.005
_OPACITY_LOGIT = 2.2


def round_rows(means: Float[Tensor, "n 3"], sizes: Float[Tensor, " n"]) -> Rows:
    """A live model's Gaussians, without colour. They are round, since the table does not turn them."""
    rows = torch.zeros(len(means), COLUMNS)
    rows[:, OPACITY], rows[:, MEAN], rows[:, LOG_SCALE], rows[:, ROTATION.start] = (
        _OPACITY_LOGIT,
        means,
        sizes.log()[:, None],
        1,
    )
    return rows


@dataclass(frozen=True, eq=False)
class MotionTable:
    timeline: KeyTimes
    nodes: Breaks
    """With a row for each key time."""
    corners: Int32[Tensor, "gaussian 4"]
    """Each Gaussian's nodes, as it was bound when it was sown; so no later frame changes how it is drawn."""
    weights: Float[Tensor, "gaussian 4"]

    @property
    def binding(self) -> Binding:
        return Binding(self.nodes.places.to(self.corners.device), self.corners, self.weights)

    def bound(self, points: Float[Tensor, "n 3"]) -> Binding:
        """For other points than its Gaussians."""
        return self.nodes.joined(unbound(points), points)

    def changes(self, weights: Float[Tensor, " key"]) -> Float[Tensor, "node 16"]:
        return self.nodes.applied(weights.new_zeros(len(self.nodes.shares), COLUMNS), weights)

    def of_every(self, step: int) -> "MotionTable":
        """For every so-many-th Gaussian."""
        return replace(self, corners=self.corners[::step].contiguous(), weights=self.weights[::step].contiguous())

    def to(self, device: torch.device) -> "MotionTable":
        return MotionTable(self.timeline, self.nodes.to(device), self.corners.to(device), self.weights.to(device))
