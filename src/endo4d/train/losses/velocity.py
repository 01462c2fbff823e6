"""The published method's temporal smoothness loss: the deformation field's squared change over one frame."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from torch import Tensor

from endo4d.backends import gaussians as spec
from endo4d.backends.replay import DeviceInputs, get_device_constant
from endo4d.train.config import Config
from endo4d.train.losses.options import LOSSES
from endo4d.train.state import State


@dataclass(frozen=True, eq=False)
class VelocityTerm:
    """A `FieldTerm`: the squared velocity of a random sample of Gaussians, at one random time."""

    state: State
    config: Config

    @property
    def is_on(self) -> bool:
        return bool(self.config.loss.smoothness)

    def sample(
        self, time: float, times: Float[np.ndarray, " frame"], random: np.random.Generator
    ) -> tuple[dict[str, np.ndarray], list[float]]:
        gaussians = np.sort(random.integers(len(self.state.scene), size=LOSSES.field_samples))
        now = random.uniform(times[0] - 1, times[-1])  # any time, not only those of training frames
        return {"gaussians": gaussians}, [now, now + 1]

    def points(self, feed: DeviceInputs) -> list[Tensor]:
        means = self.state.scene.rows.detach()[feed["gaussians"], spec.MEAN]
        return [means, means]

    def loss(self, feed: DeviceInputs, points: list[Tensor], changes: list[Tensor]) -> Float[Tensor, ""]:
        now, later = changes
        length_columns, extent = range(spec.COLUMNS)[spec.MEAN], self.state.scene.extent
        units = get_device_constant(
            tuple(extent if k in length_columns else 1.0 for k in range(spec.COLUMNS)), now.device
        )
        return self.config.loss.smoothness * ((later - now) / units).square().sum(1).mean()
