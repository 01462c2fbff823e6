"""Camera paths against the truth."""

import numpy as np

from endo4d.evaluation import camera_path


def path_error(found: np.ndarray, truth: np.ndarray, *, rescaled: bool = False) -> float:
    """Return `bench`'s error of a path, for two stacks of poses."""
    return camera_path.compute_path_error(found[:, :3, 3], truth[:, :3, 3], rescaled=rescaled)
