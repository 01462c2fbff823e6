"""The Adam optimiser, split into a part on the host (`plan`) and a part on the device (`update`).

The split lets a GPU replay `update` as part of a CUDA graph.
"""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float
from torch import Tensor

from endo4d.backends.cpu.backend import CPU
from endo4d.backends.gaussians import COLUMNS
from endo4d.backends.interface import Backend
from endo4d.backends.replay import DeviceInputs, upload_inputs
from endo4d.backends.shapes import require


@dataclass(eq=False)
class Optimiser:
    """Adam's state for a set of named tensors."""

    moments: dict[str, Tensor] = field(default_factory=dict)
    """The first and second moments of each tensor, stacked on a new first axis."""
    steps: dict[str, int] = field(default_factory=dict)
    """The number of steps that each tensor has taken, for bias correction."""

    def plan(self, tensors: dict[str, Tensor], rates: "list[float | np.ndarray]") -> dict[str, np.ndarray]:
        """Count a step, and return the arrays that `update` takes as its `feed`, once they are on the device.

        Each tensor has one learning rate, or one for each column of a Gaussian's row.
        """
        before = np.array([self.steps.get(name, 0) for name in tensors], np.float32)
        for name, tensor in tensors.items():
            if name not in self.moments:
                self.moments[name] = tensor.new_zeros(2, *tensor.shape)
            self.steps[name] = self.steps.get(name, 0) + 1
        return {"rates": np.stack([np.full(COLUMNS, rate, np.float32) for rate in rates]), "steps_before": before}

    def update(
        self, backend: Backend, tensors: dict[str, Tensor], gradients: dict[str, Tensor], feed: DeviceInputs
    ) -> None:
        """Update the tensors in place, as `torch.optim.Adam` does."""
        values = list(tensors.values())
        checked_gradients = [require(gradients[name], *tensor.shape) for name, tensor in tensors.items()]
        moments = [require(self.moments[name], 2, *tensor.shape) for name, tensor in tensors.items()]
        backend.adam(values, checked_gradients, moments, feed["rates"], feed["steps_before"])

    def adam(self, name: str, values: Tensor, gradient: Tensor, rate: float | Float[np.ndarray, "16"]) -> None:
        """Plan and take one step for a single tensor, on the CPU."""
        self.update(CPU, {name: values}, {name: gradient}, upload_inputs(self.plan({name: values}, [rate]), CPU.device))
