"""The tissue priors, on a few stencils of the shell in each step."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from torch import Tensor

from endo4d.backends import gaussians as spec
from endo4d.backends.replay import Feed
from endo4d.train.config import Config
from endo4d.train.losses.tissue_priors import prior_loss
from endo4d.train.state import State

_STENCILS = 128
_PRIOR_UNIT = 1e-4  # the priors' weights are in pixels of track error; this is a pixel's worth in the loss


@dataclass(frozen=True, eq=False)
class ShellTerm:
    """A `FieldTerm`."""

    state: State
    config: Config

    @property
    def is_on(self) -> bool:
        return bool(self.state.shell)

    def draw(
        self, time: float, times: Float[np.ndarray, " frame"], random: np.random.Generator
    ) -> tuple[dict[str, np.ndarray], list[float]]:
        assert self.state.shell
        which, turns = self.state.shell.draw(_STENCILS, random)
        return {"shell": which, "turns": turns}, [time]

    def points(self, feed: Feed) -> list[Tensor]:
        assert self.state.shell
        return [self.state.shell.stencils(feed["shell"], feed["turns"]).flatten(0, 1)]

    def loss(self, feed: Feed, points: list[Tensor], changes: list[Tensor]) -> Float[Tensor, ""]:
        displacement = changes[0][:, spec.MEAN].view(-1, 7, 3)
        return _PRIOR_UNIT * prior_loss(points[0].view(-1, 7, 3), displacement, self.config.priors)
