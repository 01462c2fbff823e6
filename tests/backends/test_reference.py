"""The reference renderer against closed forms and finite differences."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from scipy.special import sph_harm_y
from torch.testing import assert_close

from endo4d.backends import gaussians as spec
from endo4d.backends.reference import render as reference
from endo4d.geometry.camera import Camera
from endo4d.geometry.harmonics import evaluate_harmonics
from endo4d.geometry.quaternions import to_rotation_matrices
from endo4d.geometry.rotation import interpolate_pose
from endo4d.pipeline.random_inputs import make_random_gaussians, make_tilted_camera

CAMERA = Camera(21, 15, 40.0, 30.0, 8.0, 6.0)


def on_axis(z, opacity, color, scales=(0.3, 0.3, 0.3), wxyz=(1, 0, 0, 0)):
    return [np.log(opacity / (1 - opacity)), *color, 0, 0, z, *np.log(scales), *wxyz, 0, 0]


def draw(*rows, **options):
    return reference.render(torch.tensor(rows), torch.zeros(len(rows), 3, 0), CAMERA, **options).numpy()


def test_one_gaussian_is_a_bell_of_the_projected_size():
    quarter_turn = (1, 0, 0, 1)  # about z: the long axis becomes y
    image = draw(on_axis(5, 0.7, (0.2, 0.5, 0.9), (0.4, 0.2, 1.0), quarter_turn))
    y, x = np.indices((15, 21))
    alpha = 0.7 * np.exp(-((x - 8) ** 2) / (2 * (1.6**2 + 0.3)) - (y - 6) ** 2 / (2 * (2.4**2 + 0.3)))
    alpha[alpha < 1 / 255] = 0
    np.testing.assert_allclose(image, [0.2 * alpha, 0.5 * alpha, 0.9 * alpha, 5 * (alpha > 0), alpha], atol=1e-12)


def test_the_nearer_gaussian_comes_first():
    far, near = on_axis(8, 0.5, (0, 1, 0)), on_axis(4, 0.6, (1, 0, 0))
    np.testing.assert_allclose(draw(far, near)[:, 6, 8], [0.6, 0.2, 0, (0.6 * 4 + 0.2 * 8) / 0.8, 0.8])
    np.testing.assert_allclose(draw(far, near, coverage_floor=0.1)[:3, 6, 8], [0.75, 0.25, 0])


def test_projected_covariance_is_that_of_projected_samples():
    camera = make_tilted_camera()
    rows, harmonics = make_random_gaussians(1, camera, size=0.02)
    rows[0, spec.MEAN] = torch.tensor(camera.unproject(np.array([60.0, 8.0]), np.array(5.0)))
    draws = np.random.default_rng(0).normal(size=(200_000, 3)) * rows[0, spec.LOG_SCALE].exp().numpy()
    points = (
        Rotation.from_quat(rows[0, spec.ROTATION].numpy(), scalar_first=True).apply(draws) + rows[0, spec.MEAN].numpy()
    )
    splats, (pixels, _) = reference.project(rows.double(), harmonics.double(), camera), camera.project(points)
    np.testing.assert_allclose(splats.centres[0], [60, 8], atol=1e-4)
    np.testing.assert_allclose(splats.covariances[0].numpy() - spec.BLUR * np.eye(2), np.cov(pixels.T), rtol=0.03)


@pytest.mark.parametrize("floor", [1.0, 0.2])
def test_gradients_match_finite_differences(floor):
    camera = make_tilted_camera(9, 7)
    inputs = [part.double().requires_grad_() for part in make_random_gaussians(4, camera, seed=3)]
    assert reference.render(*inputs, camera)[spec.COVERAGE].mean() > 0.1
    assert torch.autograd.gradcheck(
        lambda *parts: reference.render(*parts, camera, coverage_floor=floor), inputs, fast_mode=True
    )


def test_absgrad_does_not_cancel_where_the_gradient_does():
    rows, usage = torch.tensor([on_axis(5, 0.7, (1, 1, 1), (0.1, 0.1, 0.1))], requires_grad=True), torch.zeros(2, 1)
    coverage = reference.render(rows, torch.zeros(1, 3, 0), CAMERA, usage=usage)[spec.COVERAGE]
    coverage.sum().backward()
    assert rows.grad[0, spec.MEAN.start].abs() < 1e-9
    by_x = (coverage.detach() * (torch.arange(21) - 8).abs()).sum() / (0.8**2 + 0.3)
    assert usage[:, 0].tolist() == pytest.approx([by_x.item() * 21 / 2, coverage.sum().item()])


def test_harmonics_are_the_real_spherical_harmonics():
    directions = Rotation.random(20, 0).apply([0, 0, 1])
    polar, azimuth = np.arccos(directions[:, 2]), np.arctan2(directions[:, 1], directions[:, 0])
    want = []
    for degree in 1, 2, 3:
        for order in range(-degree, degree + 1):
            value = sph_harm_y(degree, abs(order), polar, azimuth)
            want.append((value.imag if order < 0 else value.real) * (2**0.5 if order else 1))
    assert_close(evaluate_harmonics(torch.tensor(directions)), torch.tensor(np.array(want).T))


def test_rotations_agree_with_scipy():
    turns = Rotation.random(5, 1)
    assert_close(
        to_rotation_matrices(3 * torch.tensor(turns.as_quat(scalar_first=True))), torch.tensor(turns.as_matrix())
    )


def test_a_pose_between_two_turns_and_moves_part_of_the_way():
    end = np.eye(4)
    end[:3, :3], end[:3, 3] = Rotation.from_rotvec([0, 1.2, 0]).as_matrix(), [4, 0, 8]
    pose = interpolate_pose(np.eye(4), end, 0.25)
    np.testing.assert_allclose(
        [*Rotation.from_matrix(pose[:3, :3]).as_rotvec(), *pose[:3, 3]], [0, 0.3, 0, 1, 0, 2], atol=1e-12
    )
