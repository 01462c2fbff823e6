"""What a loss on the field supplies. All are answered by the one call that moves the Gaussians."""

from typing import Protocol

import numpy as np
from jaxtyping import Float
from torch import Tensor

from endo4d.backends.replay import Feed

SAMPLES = 1024
"""Of tracks or Gaussians, in one step."""


class FieldTerm(Protocol):
    """It is made from the `State` and the `Config`. Only `draw` runs on the host."""

    @property
    def is_on(self) -> bool: ...

    def draw(
        self, time: float, times: Float[np.ndarray, " frame"], random: np.random.Generator
    ) -> tuple[dict[str, np.ndarray], list[float]]:
        """For a step at `time`: the arrays that it wants in the feed, and a time for each of its `points`."""

    def points(self, feed: Feed) -> list[Float[Tensor, "n 3"]]:
        """Where the field is asked, in canonical space."""

    def loss(
        self, feed: Feed, points: list[Float[Tensor, "n 3"]], changes: list[Float[Tensor, "n 16"]]
    ) -> Float[Tensor, ""]:
        """Weighted."""
