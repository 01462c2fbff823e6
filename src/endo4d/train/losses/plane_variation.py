"""Total variation of the field's planes."""

from jaxtyping import Float
from torch import Tensor

from endo4d.model.field import Field


def add_plane_variation(field: Field, weight: float, gradients: dict[str, Tensor]) -> Float[Tensor, ""]:
    """Returns `weight` times the mean over all planes, and adds its gradient to `gradients`."""
    losses = []
    for name, planes in field.shape.planes.items():  # each tensor holds half of them
        gradients[name] = gradients[name].contiguous()
        losses.append(field.backend.add_plane_variation(field.tensors[name], planes, weight / 2, gradients[name]))
    return losses[0] + losses[1]
