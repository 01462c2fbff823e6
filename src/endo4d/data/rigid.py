"""Poses as files store them, checked and made exactly rigid."""

from pathlib import Path

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial.transform import Rotation

from endo4d.errors import Endo4dError

RIGID_TOLERANCE = 0.02
"""Lets through rotations that were rounded to two decimals."""
MAX_POSITION = 1e12


def rigid_poses(
    matrices: Float[np.ndarray, "frame _ _"], positions: Int[np.ndarray, " frame"], path: Path
) -> Float[np.ndarray, "frame 4 4"]:
    """From the top-left 3x4 of each matrix. `positions` name them in messages."""
    poses = np.tile(np.eye(4), (len(positions), 1, 1))
    poses[:, :3] = matrices[:, :3, :4]
    for position, pose in zip(positions, poses, strict=True):
        remedy = "correct that row, or leave it out with --frames"
        if not (np.abs(pose) < MAX_POSITION).all():
            raise Endo4dError(path, f"the pose in row {position} is not finite", remedy)
        left, stretch, right = np.linalg.svd(pose[:3, :3])
        if np.abs(stretch - 1).max() > RIGID_TOLERANCE or np.linalg.det(pose) < 0:
            raise Endo4dError(path, f"the pose in row {position} is not rigid: it scales, shears or mirrors", remedy)
        if np.abs(stretch - 1).max() > 1e-9:
            pose[:3, :3] = left @ right
    return poses


def quaternion_poses(
    xyzw: Float[np.ndarray, "frame 4"], shifts: Float[np.ndarray, "frame 3"], positions: np.ndarray, path: Path
) -> Float[np.ndarray, "frame 4 4"]:
    """4x4 matrices, from translations and unit quaternions."""
    if not (unit := np.abs(np.linalg.norm(xyzw, axis=1) - 1) < RIGID_TOLERANCE).all():
        cause = f"the quaternion in row {positions[unit.argmin()]} is not of length 1"
        raise Endo4dError(path, cause, "correct that row, or leave it out with --frames")
    return rigid_poses(np.dstack([Rotation.from_quat(xyzw).as_matrix(), shifts]), positions, path)
