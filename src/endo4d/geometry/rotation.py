"""Rotations. Quaternions are in w, x, y, z order."""

import numpy as np
import torch
from jaxtyping import Float
from scipy.spatial.transform import Rotation, Slerp
from torch import Tensor


def rotation_matrices(wxyz: Float[Tensor, "n 4"]) -> Float[Tensor, "n 3 3"]:
    """Quaternions need not be unit."""
    w, x, y, z = (wxyz / wxyz.norm(dim=1, keepdim=True)).unbind(1)
    entries = [
        *(1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)),
        *(2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)),
        *(2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)),
    ]
    return torch.stack(entries, 1).reshape(-1, 3, 3)


def small_motions(twists: Float[np.ndarray, "*n 6"]) -> Float[np.ndarray, "*n 4 4"]:
    """From a rotation vector and a shift."""
    motions = np.tile(np.eye(4), (*twists.shape[:-1], 1, 1))
    motions[..., :3, :3], motions[..., :3, 3] = Rotation.from_rotvec(twists[..., :3]).as_matrix(), twists[..., 3:]
    return motions


def pose_between(
    before: Float[np.ndarray, "4 4"], after: Float[np.ndarray, "4 4"], share: float
) -> Float[np.ndarray, "4 4"]:
    """Along the straight line and the shortest turn."""
    pose = before + share * (after - before)
    if share and (before[:3, :3] != after[:3, :3]).any():
        pose[:3, :3] = Slerp([0, 1], Rotation.from_matrix([before[:3, :3], after[:3, :3]]))(share).as_matrix()
    return pose
