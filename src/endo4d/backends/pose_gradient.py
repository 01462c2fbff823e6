"""The gradient by the camera's pose, for any renderer.

Moving the camera draws the same image as moving every Gaussian the other way. So it follows exactly from the
Gaussians' gradient, and no kernel has to compute it.
"""

import numpy as np
import torch
from jaxtyping import Float
from scipy.spatial.transform import Rotation
from torch import Tensor

from endo4d.backends.gaussians import COLUMNS, MEAN, ROTATION, Harmonics, Rows
from endo4d.geometry.camera import Camera
from endo4d.geometry.harmonics import harmonic_rotation

_SMALL_TURN = 1e-4


def pose_moments(rows: Rows, d_rows: Rows, harmonics: Harmonics, d_harmonics: Harmonics) -> Float[Tensor, " moment"]:
    """The sums over Gaussians that `pose_gradient` needs; the device's part."""
    coefficients, slopes = harmonics.detach().flatten(0, 1), d_harmonics.flatten(0, 1)
    return torch.cat([(rows.detach().T @ d_rows).flatten(), d_rows.sum(0), (slopes.T @ coefficients).flatten()])


def pose_gradient(moments: Float[np.ndarray, " moment"], camera: Camera) -> Float[np.ndarray, "6"]:
    """By a rotation vector and a shift of the camera, both in its own axes."""
    products, total, of_harmonics = np.split(moments.astype(np.float64), [COLUMNS**2, COLUMNS**2 + COLUMNS])
    products, force, count = products.reshape(COLUMNS, COLUMNS), total[MEAN], round(len(of_harmonics) ** 0.5)
    turning = products[ROTATION, ROTATION]
    torque = _crossed(products[MEAN, MEAN]) - np.cross(camera.position, force)
    torque += (turning[0, 1:] - turning[1:, 0] + _crossed(turning[1:, 1:])) / 2
    for axis, turn in enumerate(Rotation.from_rotvec(_SMALL_TURN * np.eye(3)).as_matrix() if count else ()):
        turned = harmonic_rotation(turn)[:count, :count]
        torque[axis] += of_harmonics @ (turned - turned.T).ravel() / (2 * _SMALL_TURN)
    return -np.concatenate([torque @ camera.rotation, force @ camera.rotation])


def _crossed(products: Float[np.ndarray, "3 3"]) -> Float[np.ndarray, "3"]:
    """The sum of a x b, from the sum of their outer products."""
    return (products - products.T)[[1, 2, 0], [2, 0, 1]]
