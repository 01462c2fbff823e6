"""Rigid motions as 4x4 matrices."""

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation, Slerp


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


def adjoint(motion: Float[np.ndarray, "4 4"]) -> Float[np.ndarray, "6 6"]:
    """Takes a small turn and shift before `motion` to the one after it that does the same."""
    turn, shift = motion[:3, :3], motion[:3, 3]
    return np.block([[turn, np.zeros((3, 3))], [np.cross(shift, turn.T).T, turn]])
