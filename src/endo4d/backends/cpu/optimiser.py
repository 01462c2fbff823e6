"""The optimisers on the CPU: Adam in one pass over memory, and a step for the splines of opacity and colour."""

import numpy as np
from jaxtyping import Float, Int
from torch import Tensor

from endo4d.backends.cpu.simd.launch import aligned_zeros, launch, split_range
from endo4d.backends.cpu.simd.memory import item, load, load_partial, store, store_partial
from endo4d.backends.cpu.simd.vector import LANES, absolute, if_less, sqrt
from endo4d.backends.gaussians import APPEARANCE, COLUMNS, Rows
from endo4d.backends.reference.optimiser import AREA_DAMPING, BETAS, EPSILON
from endo4d.backends.shapes import require
from endo4d.compiling import kernel

_TINY = 1e-30  # moments stay above this or at zero, because subnormal floats are very slow
_CHUNK = 64


def adam(
    values: list[Tensor],
    gradients: list[Tensor],
    moments: list[Tensor],
    rates: Float[Tensor, "tensor 16"],
    steps_before: Float[Tensor, " tensor"],
) -> None:
    """Take one Adam step in place, as `Backend.adam` does. The bias correction is folded into the rates."""
    for index, tensors in enumerate(zip(values, gradients, moments, strict=True)):
        step = float(steps_before[index]) + 1
        bias_correction = (1 - BETAS[1] ** step) ** 0.5 / (1 - BETAS[0] ** step)
        launch(_adam, *(tensor.view(-1) for tensor in tensors), rates[index].numpy() * bias_correction)


def step_knots(
    knots: Float[Tensor, "knot gaussian 4"],
    first: Int[Tensor, " 1"],
    weights: Float[Tensor, " active"],
    gradient: Rows,
    areas: Float[Tensor, " gaussian"],
    rates: Float[Tensor, " 4"],
) -> None:
    """Move the knots from `first` on, in place, by -rate * weight * gradient / the area that the Gaussian colours."""
    count = len(gradient)
    active = knots.narrow(0, int(first), len(weights)).view(len(weights), count * APPEARANCE)
    per_lane = rates.repeat(LANES // APPEARANCE)
    launch(_step_knots, active, weights, require(gradient, count, COLUMNS), require(areas, count), per_lane)


@kernel
def _adam(
    part: int, parts: int, values: np.ndarray, gradient: np.ndarray, moments: np.ndarray, rates: np.ndarray
) -> None:
    size = len(values)
    start, stop = split_range(part, parts, size, LANES)
    for index in range(start, stop, LANES):
        remaining = size - index
        g = load_partial(gradient, index, remaining)
        mean = load_partial(moments, index, remaining) * BETAS[0] + g * (1 - BETAS[0])
        mean = if_less(absolute(mean), _TINY, 0.0, mean)
        square = load_partial(moments, size + index, remaining) * BETAS[1] + (g * g + _TINY) * (1 - BETAS[1])
        store_partial(moments, index, remaining, mean)
        store_partial(moments, size + index, remaining, square)
        store_partial(
            values,
            index,
            remaining,
            load_partial(values, index, remaining) - load(rates, 0) * mean / (sqrt(square) + EPSILON),
        )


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
    size, steps = knots.shape[1], aligned_zeros(_CHUNK * APPEARANCE + LANES)
    start, stop = split_range(part, parts, len(gradient), _CHUNK)
    for first in range(start, stop, _CHUNK):
        count = min(_CHUNK, stop - first)
        for i in range(count):  # each store's surplus lanes are overwritten by the next
            inverse_area = np.float32(1) / (item(areas, first + i) + np.float32(AREA_DAMPING))
            store(steps, i * APPEARANCE, load(gradient, (first + i) * COLUMNS) * load(rates, 0) * inverse_area)
        for k in range(len(weights)):
            for offset in range(0, count * APPEARANCE, LANES):
                index, remaining = k * size + first * APPEARANCE + offset, count * APPEARANCE - offset
                store_partial(
                    knots,
                    index,
                    remaining,
                    load_partial(knots, index, remaining) - load(steps, offset) * item(weights, k),
                )
