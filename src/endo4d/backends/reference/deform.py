"""The reference for `Backend.deform`, which turns the canonical Gaussians into those of one instant."""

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
    weights: Float[Tensor, " active"],
) -> Rows:
    """Return `rows` plus the nodes' interpolated changes and the appearance knots from `first` on, weighted."""
    motion = (changes[binding.corners.long()] * binding.weights[..., None]).sum(1)
    appearance = torch.tensordot(weights.to(knots.dtype), knots.narrow(0, int(first), len(weights)), 1)
    return rows + motion + torch.nn.functional.pad(appearance, (0, COLUMNS - APPEARANCE))
