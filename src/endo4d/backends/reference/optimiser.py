"""Adam, and the step of the live appearance knots."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from endo4d.backends.gaussians import APPEARANCE, COLUMNS, Rows

BETAS, EPSILON = (0.9, 0.999), 1e-15
LEAST_AREA = 0.3
"""Pixels, added to each area so that a Gaussian that barely shows barely moves."""


@torch.no_grad()
def adam_reference(
    values: list[Tensor],
    gradients: list[Tensor],
    moments: list[Tensor],
    rates: Float[Tensor, "tensor 16"],
    steps_before: Float[Tensor, " tensor"],
) -> None:
    """See `Backend.adam`."""
    for index, (value, gradient, (mean, square)) in enumerate(zip(values, gradients, moments, strict=True)):
        step = float(steps_before[index]) + 1
        mean.lerp_(gradient, 1 - BETAS[0])
        square.lerp_(gradient.square(), 1 - BETAS[1])
        rate = rates[index] if value.shape[-1] == COLUMNS else rates[index, 0]
        value -= rate * mean / (1 - BETAS[0] ** step) / ((square / (1 - BETAS[1] ** step)).sqrt() + EPSILON)


def step_knots_reference(
    knots: Float[Tensor, "knot gaussian 4"],
    first: Int[Tensor, " 1"],
    weights: Float[Tensor, " live"],
    gradient: Rows,
    areas: Float[Tensor, " gaussian"],
    rates: Float[Tensor, " 4"],
) -> None:
    """See `Backend.step_knots`."""
    step = rates * gradient[:, :APPEARANCE] / (areas[:, None] + LEAST_AREA)
    knots.narrow(0, int(first), len(weights)).sub_(weights[:, None, None] * step)
