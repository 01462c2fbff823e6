"""How Gaussians take their motion from the nodes at which the field is evaluated."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int32
from scipy.sparse import csr_array
from torch import Tensor

from endo4d.backends.gaussians import APPEARANCE, COLUMNS, Rows
from endo4d.backends.shapes import require


@dataclass(frozen=True, eq=False)
class Binding:
    """Each point as a weighted sum of nodes."""

    nodes: Float[Tensor, "node 3"]
    corners: Int32[Tensor, "point corner"]
    weights: Float[Tensor, "point corner"]

    @cached_property
    def matrix(self) -> csr_array:
        count, taps = self.corners.shape
        starts = np.arange(count + 1, dtype=np.int32) * taps
        return csr_array(
            (self.weights.numpy().ravel(), self.corners.numpy().ravel(), starts), shape=(count, len(self.nodes))
        )

    @cached_property
    def transposed(self) -> csr_array:
        return self.matrix.T.tocsr()


def checked_for_deform(rows: Rows, changes: Tensor, binding: Binding, knots: Tensor) -> tuple[Rows, Tensor, Tensor]:
    """The three tensors, contiguous and of the shapes that the binding calls for."""
    count, nodes = len(binding.corners), len(binding.nodes)
    return (
        require(rows, count, COLUMNS),
        require(changes, nodes, COLUMNS),
        require(knots, len(knots), count, APPEARANCE),
    )
