"""The total-variation loss on the field's feature planes, whose gradient the trainer adds without autograd."""

from jaxtyping import Float
from torch import Tensor

from endo4d.model.field import Field


def add_plane_variation(field: Field, weight: float, gradients: dict[str, Tensor]) -> Float[Tensor, ""]:
    """Return `weight` times the mean total variation of all planes, and add its gradient to `gradients`."""
    losses = []
    for name, planes in field.shape.planes.items():  # two tensors, each with half of the planes
        gradients[name] = gradients[name].contiguous()
        losses.append(field.backend.add_plane_variation(field.tensors[name], planes, weight / 2, gradients[name]))
    return losses[0] + losses[1]
