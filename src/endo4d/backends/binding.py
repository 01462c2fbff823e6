"""The skinning weights by which `Backend.deform` moves each Gaussian with a few control nodes."""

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
    """Sparse interpolation weights: each point's change is a weighted sum of the changes of a few nodes."""

    nodes: Float[Tensor, "node 3"]
    """The nodes' positions before any motion."""
    corners: Int32[Tensor, "point corner"]
    """The indices of each point's nodes, such as the corners of its cell in a lattice."""
    weights: Float[Tensor, "point corner"]
    """The weight of each node in `corners`."""

    @cached_property
    def matrix(self) -> csr_array:
        """The weights as a sparse matrix of points by nodes."""
        count, nodes_per_point = self.corners.shape
        row_starts = np.arange(count + 1, dtype=np.int32) * nodes_per_point
        return csr_array(
            (self.weights.numpy().ravel(), self.corners.numpy().ravel(), row_starts), shape=(count, len(self.nodes))
        )

    @cached_property
    def transposed(self) -> csr_array:
        """The weights as a sparse matrix of nodes by points, with which the CPU's backward pass sums per node."""
        return self.matrix.T.tocsr()


def require_deform_inputs(rows: Rows, changes: Tensor, binding: Binding, knots: Tensor) -> tuple[Rows, Tensor, Tensor]:
    """Return `rows`, `changes` and `knots` as contiguous tensors, after checking their shapes against the binding."""
    count, nodes = len(binding.corners), len(binding.nodes)
    return (
        require(rows, count, COLUMNS),
        require(changes, nodes, COLUMNS),
        require(knots, len(knots), count, APPEARANCE),
    )
