"""Smoothing over tracks, which lie on no grid, by repeated averaging over their nearest neighbours."""

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array

from endo4d.backends.threads import map_in_parallel
from endo4d.estimate.tracks.options import TRACKING
from endo4d.geometry.nearest import build_tree

_BATCH_COLUMNS = 48  # so many columns of all tracks stay in the cache from one iteration to the next


class Neighbours:
    """A Gaussian-weighted k-nearest-neighbour graph of tracks. Built from 3D positions, it crosses no depth edge."""

    def __init__(self, positions: Float[np.ndarray, "track axis"]) -> None:
        count = min(TRACKING.smoothing_neighbours, len(positions))
        distance, index = build_tree(positions).query(positions, list(range(1, count + 1)))
        weights = np.exp(-0.5 * (distance / (np.median(distance[:, -1]) + 1e-30)) ** 2).astype(np.float32)
        weights /= weights.sum(1, keepdims=True)
        self._blend = csr_array((weights.ravel(), index.ravel(), np.arange(0, weights.size + 1, count)))

    def blurred(self, values: Float[np.ndarray, "track n"], iterations: int) -> Float[np.ndarray, "track n"]:
        """Replace each track's values by the weighted mean of its neighbours', `iterations` times."""

        def blur(part: np.ndarray) -> np.ndarray:
            for _ in range(iterations):
                part = self._blend @ part
            return part

        if values.ndim < 2 or values.shape[1] <= _BATCH_COLUMNS:
            return blur(values)
        return np.hstack(list(map_in_parallel(blur, np.array_split(values, -(-values.shape[1] // _BATCH_COLUMNS), 1))))

    def detail(self, values: Float[np.ndarray, "track n"], iterations: int) -> Float[np.ndarray, "track n"]:
        """Return the values without their broad shape. The high-pass is applied twice, to remove curvature too."""
        residual = values - self.blurred(values, iterations)
        return residual - self.blurred(residual, iterations)
