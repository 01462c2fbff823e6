"""Validates the poses that readers find in files, and makes them exactly rigid."""

from pathlib import Path

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial.transform import Rotation

from endo4d.data.decoding_options import DECODING
from endo4d.errors import Endo4dError

_MAX_COORDINATE = 1e12


def make_rigid_poses(
    matrices: Float[np.ndarray, "frame _ _"], positions: Int[np.ndarray, " frame"], path: Path
) -> Float[np.ndarray, "frame 4 4"]:
    """Return 4x4 poses from the top-left 3x4 of each matrix, with rotations made orthonormal by SVD.

    A pose that scales, shears or mirrors is refused. `positions` are the row numbers that errors name.
    """
    poses = np.tile(np.eye(4), (len(positions), 1, 1))
    poses[:, :3] = matrices[:, :3, :4]
    for position, pose in zip(positions, poses, strict=True):
        remedy = "correct that row, or leave it out with --frames"
        if not (np.abs(pose) < _MAX_COORDINATE).all():
            raise Endo4dError(path, f"the pose in row {position} is not finite", remedy)
        left, singular_values, right = np.linalg.svd(pose[:3, :3])
        if np.abs(singular_values - 1).max() > DECODING.poses.rigid_tolerance or np.linalg.det(pose) < 0:
            raise Endo4dError(path, f"the pose in row {position} is not rigid: it scales, shears or mirrors", remedy)
        if np.abs(singular_values - 1).max() > 1e-9:
            pose[:3, :3] = left @ right
    return poses


def make_poses_from_quaternions(
    xyzw: Float[np.ndarray, "frame 4"], translations: Float[np.ndarray, "frame 3"], positions: np.ndarray, path: Path
) -> Float[np.ndarray, "frame 4 4"]:
    """Return 4x4 poses from unit quaternions and translations. `positions` are the row numbers that errors name."""
    if not (is_unit := np.abs(np.linalg.norm(xyzw, axis=1) - 1) < DECODING.poses.rigid_tolerance).all():
        cause = f"the quaternion in row {positions[is_unit.argmin()]} is not of length 1"
        raise Endo4dError(path, cause, "correct that row, or leave it out with --frames")
    return make_rigid_poses(np.dstack([Rotation.from_quat(xyzw).as_matrix(), translations]), positions, path)
