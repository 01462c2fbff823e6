"""The references for the optimisers: Adam, and the step of the knots of the splines of opacity and colour."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from endo4d.backends.gaussians import APPEARANCE, COLUMNS, Rows

BETAS, EPSILON = (0.9, 0.999), 1e-15
AREA_DAMPING = 0.3
"""An area in pixels, added to each Gaussian's own so that one that barely shows barely moves."""


@torch.no_grad()
def adam_reference(
    values: list[Tensor],
    gradients: list[Tensor],
    moments: list[Tensor],
    rates: Float[Tensor, "tensor 16"],
    steps_before: Float[Tensor, " tensor"],
) -> None:
    """Take one Adam step in place, as `Backend.adam` does. Each of `moments` stacks the first and second moment."""
    for index, (value, gradient, (mean, square)) in enumerate(zip(values, gradients, moments, strict=True)):
        step = float(steps_before[index]) + 1
        mean.lerp_(gradient, 1 - BETAS[0])
        square.lerp_(gradient.square(), 1 - BETAS[1])
        rate = rates[index] if value.shape[-1] == COLUMNS else rates[index, 0]
        value -= rate * mean / (1 - BETAS[0] ** step) / ((square / (1 - BETAS[1] ** step)).sqrt() + EPSILON)


def step_knots_reference(
    knots: Float[Tensor, "knot gaussian 4"],
    first: Int[Tensor, " 1"],
    weights: Float[Tensor, " active"],
    gradient: Rows,
    areas: Float[Tensor, " gaussian"],
    rates: Float[Tensor, " 4"],
) -> None:
    """Move the knots from `first` on, in place, by -rate * weight * gradient / the area that the Gaussian colours."""
    step = rates * gradient[:, :APPEARANCE] / (areas[:, None] + AREA_DAMPING)
    knots.narrow(0, int(first), len(weights)).sub_(weights[:, None, None] * step)
