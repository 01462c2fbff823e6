"""Canonical rows to the rows of one instant."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from endo4d.backends.binding import Binding
from endo4d.backends.gaussians import APPEARANCE, COLUMNS, Rows


def deform_reference(
    rows: Rows,
    changes: Float[Tensor, "node 16"],
    binding: Binding,
    knots: Float[Tensor, "knot gaussian 4"],
    first: Int[Tensor, " 1"],
    weights: Float[Tensor, " live"],
) -> Rows:
    """`weights` are those of the knots from `first` on."""
    moved = (changes[binding.corners.long()] * binding.weights[..., None]).sum(1)
    tinted = torch.tensordot(weights.to(knots.dtype), knots.narrow(0, int(first), len(weights)), 1)
    return rows + moved + torch.nn.functional.pad(tinted, (0, COLUMNS - APPEARANCE))
