"""The loss's gradient with respect to the camera's pose, for any renderer.

Moving the camera draws the same image as moving every Gaussian the opposite way. So the pose's gradient follows exactly
from the Gaussians' gradients, as a net torque and force, and no kernel has to compute it.
"""

import numpy as np
import torch
from jaxtyping import Float
from scipy.spatial.transform import Rotation
from torch import Tensor

from endo4d.backends.gaussians import COLUMNS, MEAN, ROTATION, Harmonics, Rows
from endo4d.backends.options import BACKEND
from endo4d.geometry.camera import Camera
from endo4d.geometry.harmonics import compute_harmonic_rotation


def sum_pose_moments(
    rows: Rows, d_rows: Rows, harmonics: Harmonics, d_harmonics: Harmonics
) -> Float[Tensor, " moment"]:
    """Return the sums over all Gaussians that `compute_pose_gradient` needs. This half runs on the device."""
    coefficients, gradients = harmonics.detach().flatten(0, 1), d_harmonics.flatten(0, 1)
    return torch.cat([(rows.detach().T @ d_rows).flatten(), d_rows.sum(0), (gradients.T @ coefficients).flatten()])


def compute_pose_gradient(moments: Float[np.ndarray, " moment"], camera: Camera) -> Float[np.ndarray, "6"]:
    """Return the gradient with respect to a rotation vector and a translation of the camera, both in its own axes."""
    products, gradient_sum, harmonic_products = np.split(moments.astype(np.float64), [COLUMNS**2, COLUMNS**2 + COLUMNS])
    products, force, count = (
        products.reshape(COLUMNS, COLUMNS),
        gradient_sum[MEAN],
        round(len(harmonic_products) ** 0.5),
    )
    quaternion_products = products[ROTATION, ROTATION]
    torque = _sum_cross_products(products[MEAN, MEAN]) - np.cross(camera.position, force)
    torque += (
        quaternion_products[0, 1:] - quaternion_products[1:, 0] + _sum_cross_products(quaternion_products[1:, 1:])
    ) / 2
    for axis, rotation in enumerate(
        Rotation.from_rotvec(BACKEND.finite_difference_rad * np.eye(3)).as_matrix() if count else ()
    ):
        rotated = compute_harmonic_rotation(rotation)[:count, :count]
        torque[axis] += harmonic_products @ (rotated - rotated.T).ravel() / (2 * BACKEND.finite_difference_rad)
    return -np.concatenate([torque @ camera.rotation, force @ camera.rotation])


def _sum_cross_products(products: Float[np.ndarray, "3 3"]) -> Float[np.ndarray, "3"]:
    """Return the sum of the cross products a x b, given the sum of the outer products of a and b."""
    return (products - products.T)[[1, 2, 0], [2, 0, 1]]
