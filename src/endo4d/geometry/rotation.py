"""Build, interpolate and linearise rigid motions, as 4x4 matrices."""

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation, Slerp


def twists_to_matrices(twists: Float[np.ndarray, "*n 6"]) -> Float[np.ndarray, "*n 4 4"]:
    """Return the rigid motion of each rotation vector and translation. Unlike SE(3)'s exp, it copies the latter."""
    motions = np.tile(np.eye(4), (*twists.shape[:-1], 1, 1))
    motions[..., :3, :3], motions[..., :3, 3] = Rotation.from_rotvec(twists[..., :3]).as_matrix(), twists[..., 3:]
    return motions


def interpolate_pose(
    before: Float[np.ndarray, "4 4"], after: Float[np.ndarray, "4 4"], fraction: float
) -> Float[np.ndarray, "4 4"]:
    """Return the pose at `fraction` between two, with a linear translation and a spherical (slerp) rotation."""
    pose = before + fraction * (after - before)
    if fraction and (before[:3, :3] != after[:3, :3]).any():
        pose[:3, :3] = Slerp([0, 1], Rotation.from_matrix([before[:3, :3], after[:3, :3]]))(fraction).as_matrix()
    return pose


def compute_adjoint(motion: Float[np.ndarray, "4 4"]) -> Float[np.ndarray, "6 6"]:
    """Return the SE(3) adjoint, which maps a twist applied before `motion` to the equivalent twist after it.

    A twist is a small rotation vector followed by a translation.
    """
    rotation, translation = motion[:3, :3], motion[:3, 3]
    return np.block([[rotation, np.zeros((3, 3))], [np.cross(translation, rotation.T).T, rotation]])
