"""Apply the tissue priors (smoothness, volume and strain) in each training step in which the field learns."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from torch import Tensor

from endo4d.backends import gaussians as spec
from endo4d.backends.replay import DeviceInputs
from endo4d.train.config import Config
from endo4d.train.losses.options import LOSSES
from endo4d.train.losses.tissue_priors import compute_prior_loss
from endo4d.train.state import State


@dataclass(frozen=True, eq=False)
class ShellTerm:
    """A `FieldTerm`: the priors on a few random finite-difference stencils round the surface, at the step's time."""

    state: State
    config: Config

    @property
    def is_on(self) -> bool:
        return bool(self.state.shell)

    def sample(
        self, time: float, times: Float[np.ndarray, " frame"], random: np.random.Generator
    ) -> tuple[dict[str, np.ndarray], list[float]]:
        assert self.state.shell
        indices, rotations = self.state.shell.sample(LOSSES.stencils_per_step, random)
        return {"shell": indices, "rotations": rotations}, [time]

    def points(self, feed: DeviceInputs) -> list[Tensor]:
        assert self.state.shell
        return [self.state.shell.stencils(feed["shell"], feed["rotations"]).flatten(0, 1)]

    def loss(self, feed: DeviceInputs, points: list[Tensor], changes: list[Tensor]) -> Float[Tensor, ""]:
        displacement = changes[0][:, spec.MEAN].view(-1, 7, 3)
        return LOSSES.prior_weight * compute_prior_loss(points[0].view(-1, 7, 3), displacement, self.config.priors)
