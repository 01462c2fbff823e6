"""Losses and optimisers against their plain twins and closed forms."""

import numpy as np
import pytest
import torch
from scenes import assert_near, noise, random_field

from endo4d.fit.config import LossConfig
from endo4d.fit.optimiser import BETAS, EPSILON, LEAST_AREA, Optimiser, step_knots
from endo4d.fit.picture_loss import Target, picture_loss, picture_loss_reference
from endo4d.fit.plane_variation import add_plane_variation, plane_variation_reference
from endo4d.render.interface import COVERAGE, DEPTH

ROBUST = LossConfig(ssim=0.5, color_knee=0.1, depth=2, depth_knee=0.05, coverage=0.3)


def example(height, width, prior=False):
    rng = np.random.default_rng(width)
    color, tissue = rng.integers(256, size=(3, height, width), dtype=np.uint8), rng.random((height, width)) > 0.2
    tissue[0, 0] = True
    depth = rng.uniform(40, 90, tissue.shape)
    picture = [
        *(color / 255 + rng.normal(0, 0.1, color.shape)),
        depth * rng.uniform(0.9, 1.2, depth.shape),
        rng.random(depth.shape),
    ]
    depth[rng.random(depth.shape) < 0.2] = 0
    confidence = rng.integers(1, 256, tissue.shape, np.uint8)
    target = Target(np.stack([*color, tissue, confidence]), depth.astype(np.float32), prior, int(tissue.sum()))
    return torch.tensor(np.array(picture)).float(), target


@pytest.mark.parametrize("size", [(1, 1), (5, 17), (32, 48), (45, 70)])
@pytest.mark.parametrize(("weights", "prior"), [(LossConfig(), False), (ROBUST, False), (ROBUST, True)])
def test_picture_loss_matches_reference(size, weights, prior):
    picture, target = example(*size, prior)
    exact = picture.double().requires_grad_()
    want = picture_loss_reference(exact, target, weights)
    loss, gradient = picture_loss(picture, target, weights)
    assert loss == pytest.approx(want.item(), rel=1e-4)
    for got, wanted in zip(gradient, torch.autograd.grad(want, exact)[0], strict=True):
        assert_near(got, wanted, 5e-4)


def test_tools_reach_no_loss():
    picture, target = example(30, 40)
    tool = target.planes[3] == 0
    loss, gradient = picture_loss(picture, target, ROBUST)
    picture[:, tool], target.planes[:3, tool], target.depth[tool] = 0.77, 9, 5
    assert picture_loss(picture, target, ROBUST)[0] == loss
    assert not gradient[:, tool].any()


def perfect(prior):
    picture, target = example(30, 40, prior)
    picture[:DEPTH], picture[COVERAGE] = torch.tensor(target.planes[:3]) / 255, 1
    picture[DEPTH] = torch.tensor(target.depth).clamp(min=1)
    return picture, target


def test_the_depth_loss_absorbs_half_of_a_scale():
    picture, target = perfect(prior=False)
    picture[DEPTH] *= 1.5
    assert picture_loss(picture, target, LossConfig())[0] == pytest.approx(0.1 * 0.5 * np.log(1.5) ** 2, rel=1e-3)


def test_a_prior_is_met_by_any_affine_map_of_disparity_but_not_by_a_flat_render():
    picture, target = perfect(prior=True)
    picture[DEPTH] = 1 / (0.6 / picture[DEPTH] + 0.01)
    assert picture_loss(picture, target, LossConfig())[0] == pytest.approx(0, abs=1e-6)
    picture[DEPTH] = 60
    assert picture_loss(picture, target, LossConfig())[0] > 1e-3


def test_plane_variation_matches_reference():
    field = random_field()
    tensors = {name: field.tensors[name].requires_grad_() for name in ("space_planes", "time_planes")}
    want, gradients = 3000 * plane_variation_reference(field), {name: torch.ones_like(t) for name, t in tensors.items()}
    assert add_plane_variation(field, 3000, gradients) == pytest.approx(want.item(), rel=1e-5)
    for got, wanted in zip(gradients.values(), torch.autograd.grad(want, list(tensors.values())), strict=True):
        assert_near(got - 1, wanted)


@pytest.mark.parametrize("shape", [(0, 16), (1,), (7, 3, 15), (33, 16)])
def test_adam_matches_pytorch(shape):
    ours, theirs, optimiser = noise(*shape), noise(*shape).requires_grad_(), Optimiser()
    adam = torch.optim.Adam([theirs], 0.01, BETAS, EPSILON)
    for step in range(6):
        theirs.grad = 1e-6 * noise(*shape, seed=step + 1)
        optimiser.adam("x", ours, theirs.grad, 0.01)
        adam.step()
    assert_near(ours, theirs, 1e-6)


def test_adam_takes_a_rate_per_column():
    rows = torch.zeros(5, 16)
    Optimiser().adam("rows", rows, torch.ones(5, 16), np.arange(16.0))
    assert_near(rows, -torch.arange(16.0).expand(5, 16))


@pytest.mark.parametrize("count", [0, 3, 131])
def test_only_live_knots_move_and_by_gradient_over_area(count):
    knots, gradient, areas = noise(7, count, 4), noise(count, 16, seed=1), noise(count, seed=2).abs()
    want, weights, rates = knots.double(), np.array([0.2, 0.7, 0.1], np.float32), np.array([0.4, 0.1, 0.2, 0.3])
    want[2:5] -= torch.tensor(weights[:, None, None] * rates) * gradient[:, :4] / (areas[:, None] + LEAST_AREA)
    step_knots(knots[2:5], weights, gradient, areas, rates)
    assert_near(knots, want, 1e-5)
