"""The field's distance from the tissue's tracks."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from torch import Tensor

from endo4d.backends.replay import Feed
from endo4d.train.config import Config
from endo4d.train.losses.field_term import SAMPLES
from endo4d.train.state import State


@dataclass(frozen=True, eq=False)
class GuidanceTerm:
    """A `FieldTerm`."""

    state: State
    config: Config

    @property
    def is_on(self) -> bool:
        return bool(self.state.guide and self.config.flow.weight)

    def draw(
        self, time: float, times: Float[np.ndarray, " frame"], random: np.random.Generator
    ) -> tuple[dict[str, np.ndarray], list[float]]:
        assert self.state.guide
        when = int(random.integers(len(times)))
        return {"when": np.full(SAMPLES, when), "tracks": self.state.guide.draw(SAMPLES, random)}, [float(times[when])]

    def points(self, feed: Feed) -> list[Tensor]:
        assert self.state.guide
        return [self.state.guide.canonical[feed["tracks"]]]

    def loss(self, feed: Feed, points: list[Tensor], changes: list[Tensor]) -> Float[Tensor, ""]:
        assert self.state.guide
        return self.config.flow.weight * self.state.guide.error(changes[0], feed["when"], feed["tracks"])
