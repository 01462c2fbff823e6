"""The protocol of a loss on the deformation field.

`motion.py` gathers all such losses' points, and evaluates the field for them in the call that moves the Gaussians.
A step's `feed` holds the arrays that the host chose for it, as tensors on the device.
"""

from typing import Protocol

import numpy as np
from jaxtyping import Float
from torch import Tensor

from endo4d.backends.replay import DeviceInputs


class FieldTerm(Protocol):
    """A loss on the field, constructed from the `State` and the `Config`. Only `sample` runs on the host."""

    @property
    def is_on(self) -> bool:
        """Whether the settings and the state call for this loss."""

    def sample(
        self, time: float, times: Float[np.ndarray, " frame"], random: np.random.Generator
    ) -> tuple[dict[str, np.ndarray], list[float]]:
        """Return the arrays to add to the feed of a step at `time`, and a time for each tensor of `points`."""

    def points(self, feed: DeviceInputs) -> list[Float[Tensor, "n 3"]]:
        """Return the canonical points at which to evaluate the field."""

    def loss(
        self, feed: DeviceInputs, points: list[Float[Tensor, "n 3"]], changes: list[Float[Tensor, "n 16"]]
    ) -> Float[Tensor, ""]:
        """Return the weighted loss, given the field's output (`changes`) at each tensor of `points`."""
