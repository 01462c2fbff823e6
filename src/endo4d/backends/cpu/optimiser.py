"""Adam in one pass over memory, and the step of the live appearance knots."""

import numpy as np
from jaxtyping import Float, Int
from torch import Tensor

from endo4d.backends.cpu.simd.compiling import kernel
from endo4d.backends.cpu.simd.launch import launch, scratch, share
from endo4d.backends.cpu.simd.memory import item, load, load_some, store, store_some
from endo4d.backends.cpu.simd.vector import LANES, absolute, if_less, sqrt
from endo4d.backends.gaussians import APPEARANCE, COLUMNS, Rows
from endo4d.backends.reference.optimiser import BETAS, EPSILON, LEAST_AREA
from endo4d.backends.shapes import require

_TINY = 1e-30  # moments stay above this or at zero, because subnormal floats are very slow
_CHUNK = 64


def adam(
    values: list[Tensor],
    gradients: list[Tensor],
    moments: list[Tensor],
    rates: Float[Tensor, "tensor 16"],
    steps_before: Float[Tensor, " tensor"],
) -> None:
    """See `Backend.adam`."""
    for index, tensors in enumerate(zip(values, gradients, moments, strict=True)):
        step = float(steps_before[index]) + 1
        unbias = (1 - BETAS[1] ** step) ** 0.5 / (1 - BETAS[0] ** step)
        launch(_adam, *(tensor.view(-1) for tensor in tensors), rates[index].numpy() * unbias)


def step_knots(
    knots: Float[Tensor, "knot gaussian 4"],
    first: Int[Tensor, " 1"],
    weights: Float[Tensor, " live"],
    gradient: Rows,
    areas: Float[Tensor, " gaussian"],
    rates: Float[Tensor, " 4"],
) -> None:
    """See `Backend.step_knots`."""
    count = len(gradient)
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
