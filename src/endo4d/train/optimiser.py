"""Adam's state, and the host's part of its step."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float
from torch import Tensor

from endo4d.backends.cpu.backend import CPU
from endo4d.backends.gaussians import COLUMNS
from endo4d.backends.interface import Backend
from endo4d.backends.replay import Feed, fed
from endo4d.backends.shapes import require


@dataclass(eq=False)
class Optimiser:
    moments: dict[str, Tensor] = field(default_factory=dict)
    """By the name of the tensor they follow, with one more axis in front."""
    steps: dict[str, int] = field(default_factory=dict)

    def plan(self, tensors: dict[str, Tensor], rates: "list[float | np.ndarray]") -> dict[str, np.ndarray]:
        """The host's part of a step: what `update` is fed. Each tensor has one rate, or one per column of a row."""
        before = np.array([self.steps.get(name, 0) for name in tensors], np.float32)
        for name, tensor in tensors.items():
            if name not in self.moments:
                self.moments[name] = tensor.new_zeros(2, *tensor.shape)
            self.steps[name] = self.steps.get(name, 0) + 1
        return {"rates": np.stack([np.full(COLUMNS, rate, np.float32) for rate in rates]), "steps_before": before}

    def update(self, backend: Backend, tensors: dict[str, Tensor], gradients: dict[str, Tensor], feed: Feed) -> None:
        """`torch.optim.Adam`, in place."""
        values = list(tensors.values())
        slopes = [require(gradients[name], *tensor.shape) for name, tensor in tensors.items()]
        moments = [require(self.moments[name], 2, *tensor.shape) for name, tensor in tensors.items()]
        backend.adam(values, slopes, moments, feed["rates"], feed["steps_before"])

    def adam(self, name: str, values: Tensor, gradient: Tensor, rate: float | Float[np.ndarray, "16"]) -> None:
        """A whole step of one tensor, on the CPU."""
        self.update(CPU, {name: values}, {name: gradient}, fed(self.plan({name: values}, [rate]), CPU.device))
