"""The priors against closed forms, on a flat shell."""

from math import log, log1p

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from endo4d.train.config import PriorConfig
from endo4d.train.losses.tissue_priors import Shell, compute_prior_loss

REACH = 0.5
PLANE = np.column_stack([np.random.default_rng(0).uniform(-10, 10, (4000, 2)), np.zeros(4000)])
SHELL = Shell.around(PLANE, REACH)
REST = SHELL.stencils(*map(torch.tensor, SHELL.sample(4000, np.random.default_rng(1)))).double()


def cost(move, **weights):
    return float(compute_prior_loss(REST, move(REST) - REST, PriorConfig(**weights)))


def linear(matrix, shift=0.0):
    return lambda points: points @ torch.tensor(np.array(matrix, float)).T + shift


def robust(square, scale=0.1):
    return scale**2 * log1p(square / scale**2)


@given(st.tuples(*[st.floats(-3, 3)] * 3), st.floats(-50, 50))
def test_rigid_motion_costs_nothing(turn, shift):
    assert cost(linear(Rotation.from_rotvec(turn).as_matrix(), shift), smoothness=1, volume=1, strain=1) < 1e-10


@pytest.mark.parametrize("stretch", [(1.1, 1, 1), (0.9, 0.95, 1), (1.2, 1, 1 / 1.2), (1.05, 1.05, 1.05)])
def test_volume_costs_the_square_of_its_change(stretch):
    wanted = 2 * robust((np.prod(stretch) - 1) ** 2)
    assert cost(linear(np.diag(stretch)), volume=2) == pytest.approx(wanted, rel=1e-4, abs=1e-10)


def test_the_unseen_thickness_cannot_pay_for_any_change_of_area():
    assert cost(linear(np.diag([2, 1, 0.5])), volume=1) == pytest.approx(robust((2 / 1.3 - 1) ** 2), rel=1e-4)
    assert cost(linear(np.diag([1.2, 1, 1 / 1.2])), volume=1, thickness_limit=0) == pytest.approx(
        robust(0.04), rel=1e-4
    )


@pytest.mark.parametrize(("stretch", "excess"), [(1.49, 0), (0.7, 0), (1.8, log(1.2)), (0.5, log(4 / 3))])
def test_strain_is_free_up_to_its_limit(stretch, excess):
    assert cost(linear(np.diag([stretch, 1, 1])), strain=1) == pytest.approx(robust(excess**2), rel=1e-4, abs=1e-12)


def test_shear_keeps_volume_and_is_smooth_but_strains():
    shear = linear([[1, 1.5, 0], [0, 1, 0], [0, 0, 1]])  # its principal stretches are 2 and 1/2
    assert cost(shear, smoothness=1, volume=1) < 1e-10
    assert cost(shear, strain=1) == pytest.approx(robust(2 * log(2 / 1.5) ** 2), rel=1e-4)


def test_smoothness_costs_the_square_of_the_change_in_the_gradient():
    def bowl(points):
        return points + 0.01 * points[..., :2].square().sum(-1, keepdim=True) * torch.tensor([0, 0, 1])

    assert cost(bowl, smoothness=3) == pytest.approx(3 * robust(2 * (0.02 * REACH) ** 2, 0.02), rel=1e-4)


@pytest.mark.parametrize("direction", [(1.0, 0, 0), (0, 1.0, 0)], ids=["incision", "sliding"])
def test_a_wider_tear_is_pulled_back_less(direction):
    def pull(width):
        width = torch.tensor(width, requires_grad=True)
        torn = width * (REST[..., :1] > 0) * torch.tensor(direction)
        return torch.autograd.grad(
            compute_prior_loss(REST, torn, PriorConfig(smoothness=30, volume=3, strain=3)), width
        )[0]

    assert 0 < pull(5.0) < pull(0.5) / 4
