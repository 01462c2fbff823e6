"""Adam in one pass over memory, and the update of the live appearance knots."""

from dataclasses import dataclass, field
from importlib import import_module

import numpy as np
from jaxtyping import Float
from torch import Tensor

from endo4d.gpu.replay import Feed, fed
from endo4d.render.backend import CPU, Backend
from endo4d.render.interface import COLUMNS, Rows
from endo4d.scene.deform import APPEARANCE
from endo4d.simd.launch import kernel, launch, require, scratch, share
from endo4d.simd.memory import item, load, load_some, store, store_some
from endo4d.simd.vector import LANES, absolute, if_less, sqrt

BETAS, EPSILON = (0.9, 0.999), 1e-15
LEAST_AREA = 0.3
"""Pixels, added to each area so that a Gaussian that barely shows barely moves."""
_TINY = 1e-30  # moments stay above this or at zero, because subnormal floats are very slow
_CHUNK = 64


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
        if backend.uses_triton:
            return import_module("endo4d.fit.triton.optimiser").adam(
                values, slopes, moments, feed["rates"], feed["steps_before"]
            )
        for *parts, rates, before in zip(
            values, slopes, moments, feed["rates"].numpy(), feed["steps_before"].tolist(), strict=True
        ):
            unbias = (1 - BETAS[1] ** (before + 1)) ** 0.5 / (1 - BETAS[0] ** (before + 1))
            launch(_adam, *(part.view(-1) for part in parts), rates * unbias)

    def adam(self, name: str, values: Tensor, gradient: Tensor, rate: float | Float[np.ndarray, "16"]) -> None:
        """A whole step of one tensor, on the CPU."""
        self.update(CPU, {name: values}, {name: gradient}, fed(self.plan({name: values}, [rate]), CPU.device))


def step_knots(
    backend: Backend,
    knots: Float[Tensor, "knot gaussian 4"],
    feed: Feed,
    gradient: Rows,
    areas: Float[Tensor, " gaussian"],
) -> None:
    """Move the live knots, in place, by rate * weight * gradient / area.

    The picture is linear in colour, so this is the simultaneous iterative step of tomography. Unlike Adam it takes
    large steps for large errors, which matters when a knot is visited a few dozen times, and it keeps no state.
    """
    count, first, weights, rates = len(gradient), feed["first_knot"], feed["knot_weights"], feed["knot_rates"]
    if backend.uses_triton:
        return import_module("endo4d.fit.triton.optimiser").step_knots(knots, first, weights, gradient, areas, rates)
    live = knots.narrow(0, int(first), len(weights)).view(len(weights), count * APPEARANCE)
    per_lane = rates.repeat(LANES // APPEARANCE)
    launch(_step_knots, live, weights, require(gradient, count, COLUMNS), require(areas, count), per_lane)


@kernel
def _adam(
    part: int, parts: int, values: np.ndarray, gradient: np.ndarray, moments: np.ndarray, rates: np.ndarray
) -> None:
    size = len(values)
    start, stop = share(part, parts, size, LANES)
    for at in range(start, stop, LANES):
        left = size - at
        g = load_some(gradient, at, left)
        mean = load_some(moments, at, left) * BETAS[0] + g * (1 - BETAS[0])
        mean = if_less(absolute(mean), _TINY, 0.0, mean)
        square = load_some(moments, size + at, left) * BETAS[1] + (g * g + _TINY) * (1 - BETAS[1])
        store_some(moments, at, left, mean)
        store_some(moments, size + at, left, square)
        store_some(values, at, left, load_some(values, at, left) - load(rates, 0) * mean / (sqrt(square) + EPSILON))


@kernel
def _step_knots(
    part: int,
    parts: int,
    knots: np.ndarray,
    weights: np.ndarray,
    gradient: np.ndarray,
    areas: np.ndarray,
    rates: np.ndarray,
) -> None:
    size, steps = knots.shape[1], scratch(_CHUNK * APPEARANCE + LANES)
    start, stop = share(part, parts, len(gradient), _CHUNK)
    for first in range(start, stop, _CHUNK):
        count = min(_CHUNK, stop - first)
        for i in range(count):  # each store's surplus lanes are overwritten by the next
            shrink = np.float32(1) / (item(areas, first + i) + np.float32(LEAST_AREA))
            store(steps, i * APPEARANCE, load(gradient, (first + i) * COLUMNS) * load(rates, 0) * shrink)
        for k in range(len(weights)):
            for offset in range(0, count * APPEARANCE, LANES):
                at, left = k * size + first * APPEARANCE + offset, count * APPEARANCE - offset
                store_some(knots, at, left, load_some(knots, at, left) - load(steps, offset) * item(weights, k))
