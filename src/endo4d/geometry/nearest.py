"""Build k-d trees for nearest-neighbour search. The whole package does so here, to avoid a crash in SciPy."""

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree


def build_tree(points: Float[np.ndarray, "n axis"], leaf_size: int = 16) -> KDTree:
    """Return a k-d tree that splits at midpoints.

    SciPy's default splits at the median. Where that is 0 and so is the minimum, it steps on to a subnormal number,
    which is flushed to zero during a fit, and it recurses until the process crashes.
    """
    return KDTree(points, leaf_size, balanced_tree=False)
