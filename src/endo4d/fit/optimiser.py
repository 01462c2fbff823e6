"""Adam in one pass over memory, and the update of the live appearance knots."""

from dataclasses import dataclass, field

import numpy as np
import torch
from jaxtyping import Float, Float32
from torch import Tensor

from endo4d.render.interface import COLUMNS, Rows
from endo4d.scene.deform import APPEARANCE
from endo4d.simd.launch import kernel, launch, require, scratch, share
from endo4d.simd.memory import copy_quad, item, load, load_some, store_some
from endo4d.simd.vector import LANES, absolute, if_less, sqrt

BETAS, EPSILON = (0.9, 0.999), 1e-15
KNOT_BETA = 0.99
_TINY = 1e-30  # moments stay above this or at zero, because subnormal floats are very slow
_CHUNK = 64


@dataclass(eq=False)
class Optimiser:
    moments: dict[str, Tensor] = field(default_factory=dict)
    """By the name of the tensor they follow, with one more axis in front."""
    steps: dict[str, int] = field(default_factory=dict)

    def _advance(self, name: str, *shape: int) -> tuple[Tensor, int]:
        if name not in self.moments:
            self.moments[name] = torch.zeros(shape)
        self.steps[name] = self.steps.get(name, 0) + 1
        return require(self.moments[name], *shape), self.steps[name]

    def adam(self, name: str, values: Tensor, gradient: Tensor, rate: float | Float[np.ndarray, "16"]) -> None:
        """`torch.optim.Adam` in place, with one rate or one per column of a row."""
        moments, step = self._advance(name, 2, *values.shape)
        unbias = (1 - BETAS[1] ** step) ** 0.5 / (1 - BETAS[0] ** step)
        rates = np.full(LANES, rate * unbias, np.float32)
        launch(_adam, values.view(-1), require(gradient, *values.shape).view(-1), moments.view(-1), rates)

    def knots(
        self,
        knots: Float[Tensor, "live gaussian 4"],
        weights: Float32[np.ndarray, " live"],
        gradient: Rows,
        rates: Float[np.ndarray, "4"],
    ) -> None:
        """RMSprop on the live knots, in place, with one mean square per curve.

        Sharing it over time keeps a knot's step in proportion to its weight and to this frame's error, and needs a
        third of the memory that Adam would.
        """
        count = knots.shape[1]
        squares, step = self._advance("curves", 1, count, APPEARANCE)
        unbiased = np.tile(rates * (1 - KNOT_BETA**step) ** 0.5, LANES // APPEARANCE).astype(np.float32)
        live = knots.view(len(weights), count * APPEARANCE)
        launch(_step_knots, live, weights, require(gradient, count, COLUMNS), squares, unbiased)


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
    squares: np.ndarray,
    rates: np.ndarray,
) -> None:
    size, packed = knots.shape[1], scratch(_CHUNK * APPEARANCE)
    start, stop = share(part, parts, len(gradient), _CHUNK)
    for first in range(start, stop, _CHUNK):
        count = min(_CHUNK, stop - first)
        for i in range(count):
            copy_quad(packed, i * APPEARANCE, gradient, (first + i) * COLUMNS)
        for offset in range(0, count * APPEARANCE, LANES):
            at = first * APPEARANCE + offset
            g, left = load(packed, offset), size - at
            square = load_some(squares, at, left) * KNOT_BETA + (g * g + _TINY) * (1 - KNOT_BETA)
            store_some(squares, at, left, square)
            step = load(rates, 0) * g / (sqrt(square) + EPSILON)
            for k in range(len(weights)):
                store_some(knots, k * size + at, left, load_some(knots, k * size + at, left) - step * item(weights, k))
