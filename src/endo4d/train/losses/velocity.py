"""The method's temporal smoothness: the field's squared change over one frame."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from torch import Tensor

from endo4d.backends import gaussians as spec
from endo4d.backends.replay import Feed, constant
from endo4d.train.config import Config
from endo4d.train.losses.field_term import SAMPLES
from endo4d.train.state import State


@dataclass(frozen=True, eq=False)
class VelocityTerm:
    """A `FieldTerm`."""

    state: State
    config: Config

    @property
    def is_on(self) -> bool:
        return bool(self.config.loss.smoothness)

    def draw(
        self, time: float, times: Float[np.ndarray, " frame"], random: np.random.Generator
    ) -> tuple[dict[str, np.ndarray], list[float]]:
        gaussians = np.sort(random.integers(len(self.state.scene), size=SAMPLES))
        now = random.uniform(times[0] - 1, times[-1])  # also where no frame was trained on
        return {"gaussians": gaussians}, [now, now + 1]

    def points(self, feed: Feed) -> list[Tensor]:
        means = self.state.scene.rows.detach()[feed["gaussians"], spec.MEAN]
        return [means, means]

    def loss(self, feed: Feed, points: list[Tensor], changes: list[Tensor]) -> Float[Tensor, ""]:
        now, later = changes
        lengths, extent = range(spec.COLUMNS)[spec.MEAN], self.state.scene.extent
        units = constant(tuple(extent if k in lengths else 1.0 for k in range(spec.COLUMNS)), now.device)
        return self.config.loss.smoothness * ((later - now) / units).square().sum(1).mean()
