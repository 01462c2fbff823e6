"""Camera paths against the truth."""

import numpy as np
from scipy.spatial.transform import Rotation


def path_error(found: np.ndarray, truth: np.ndarray, *, rescaled: bool = False) -> float:
    """The RMS distance between camera positions, once the paths are laid on each other (TUM's ATE)."""
    ours, theirs = (poses[:, :3, 3] - poses[:, :3, 3].mean(0) for poses in (found, truth))
    ours = Rotation.align_vectors(theirs, ours)[0].apply(ours)
    ours *= (ours * theirs).sum() / (ours * ours).sum() if rescaled else 1
    return float(np.sqrt(((ours - theirs) ** 2).sum(1).mean()))
