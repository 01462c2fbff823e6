"""Smoothing over tracks, which lie on no grid."""

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array

from endo4d.geometry.nearest import build_tree

_NEIGHBOURS = 12


class Neighbours:
    """Of each track, in 3D, so that nothing is blended across a step in depth."""

    def __init__(self, places: Float[np.ndarray, "track axis"]) -> None:
        count = min(_NEIGHBOURS, len(places))
        distance, index = build_tree(places).query(places, list(range(1, count + 1)))
        near = np.exp(-0.5 * (distance / (np.median(distance[:, -1]) + 1e-30)) ** 2).astype(np.float32)
        near /= near.sum(1, keepdims=True)
        self._blend = csr_array((near.ravel(), index.ravel(), np.arange(0, near.size + 1, count)))

    def blurred(self, values: Float[np.ndarray, "track n"], rounds: int) -> Float[np.ndarray, "track n"]:
        for _ in range(rounds):
            values = self._blend @ values
        return values

    def detail(self, values: Float[np.ndarray, "track n"], rounds: int) -> Float[np.ndarray, "track n"]:
        """What is left without the broad shape, curvature included."""
        rest = values - self.blurred(values, rounds)
        return rest - self.blurred(rest, rounds)
