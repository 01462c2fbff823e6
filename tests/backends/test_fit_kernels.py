"""Losses and optimisers against their plain twins and closed forms."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scenes import assert_near
from scipy.spatial.transform import Rotation

from endo4d.backends.cpu.backend import CPU
from endo4d.backends.cpu.image_loss import image_loss
from endo4d.backends.gaussians import COVERAGE, DEPTH, MEAN, pack_view
from endo4d.backends.interface import Backend
from endo4d.backends.reference.field import plane_variation_reference
from endo4d.backends.reference.image_loss import image_loss_reference
from endo4d.backends.reference.optimiser import AREA_DAMPING, BETAS, EPSILON
from endo4d.backends.replay import upload_inputs
from endo4d.backends.targets import LossWeights
from endo4d.geometry.camera import Camera
from endo4d.pipeline.random_inputs import make_image_and_target, make_noise, make_random_field
from endo4d.train.losses.plane_variation import add_plane_variation
from endo4d.train.optimiser import Optimiser

PAPER = LossWeights(ssim=0.2, color_knee=0, depth=0.1, depth_knee=100, coverage=0)
ROBUST = LossWeights(ssim=0.5, color_knee=0.1, depth=2, depth_knee=0.05, coverage=0.3)


@pytest.mark.parametrize("size", [(1, 1), (5, 17), (32, 48), (45, 70)])
@pytest.mark.parametrize(("weights", "prior"), [(PAPER, False), (ROBUST, False), (ROBUST, True)])
def test_image_loss_matches_reference(backend, size, weights, prior):
    image, target = make_image_and_target(*size, prior)
    exact = image.double().requires_grad_()
    want = image_loss_reference(exact, target, weights)
    other = replace(target, planes=np.zeros_like(target.planes), tissue_pixels=0)
    compare = backend.image_loss([other, target], weights)
    loss, gradient = compare(image.to(backend.device), torch.tensor([1]).to(backend.device))
    assert loss.item() == pytest.approx(want.item(), rel=1e-4)
    for got, wanted in zip(gradient, torch.autograd.grad(want, exact)[0], strict=True):
        assert_near(got, wanted, 5e-4, floor=1e-8)  # one pixel meets a prior exactly


def test_tools_reach_no_loss():
    image, target = make_image_and_target(30, 40)
    tool = target.planes[3] == 0
    loss, gradient = image_loss(image, target, ROBUST)
    image[:, tool], target.planes[:3, tool], target.depth[tool] = 0.77, 9, 5
    assert image_loss(image, target, ROBUST)[0] == loss
    assert not gradient[:, tool].any()


def perfect(prior):
    image, target = make_image_and_target(30, 40, prior)
    image[:DEPTH], image[COVERAGE] = torch.tensor(target.planes[:3]) / 255, 1
    image[DEPTH] = torch.tensor(target.depth).clamp(min=1)
    return image, target


def test_the_depth_loss_absorbs_half_of_a_scale():
    image, target = perfect(prior=False)
    image[DEPTH] *= 1.5
    assert image_loss(image, target, PAPER)[0] == pytest.approx(0.1 * 0.5 * np.log(1.5) ** 2, rel=1e-3)


def test_a_prior_is_met_by_any_affine_map_of_disparity_but_not_by_a_flat_render():
    image, target = perfect(prior=True)
    image[DEPTH] = 1 / (0.6 / image[DEPTH] + 0.01)
    assert image_loss(image, target, PAPER)[0] == pytest.approx(0, abs=1e-6)
    image[DEPTH] = 60
    assert image_loss(image, target, PAPER)[0] > 1e-3


def test_plane_variation_matches_reference(backend):
    field, names = make_random_field(), ("space_planes", "time_planes")
    there = field.on(backend)
    tensors = [field.tensors[name].requires_grad_() for name in names]
    gradients = {name: torch.ones_like(there.tensors[name].requires_grad_()) for name in names}
    want = 1500 * sum(plane_variation_reference(field.tensors[name], field.shape.planes[name]) for name in names)
    assert add_plane_variation(there, 3000, gradients).item() == pytest.approx(want.item(), rel=1e-5)
    for got, wanted in zip(gradients.values(), torch.autograd.grad(want, tensors), strict=True):
        assert_near(got - 1, wanted)


def adam_step(backend, optimiser, tensors, gradients, rates):
    gradients = {name: gradient.to(backend.device) for name, gradient in zip(tensors, gradients, strict=True)}
    optimiser.update(backend, tensors, gradients, upload_inputs(optimiser.plan(tensors, rates), backend.device))


def test_adam_matches_pytorch(backend):
    shapes, optimiser = [(0, 16), (1,), (7, 3, 15), (33, 16)], Optimiser()
    ours = {str(shape): make_noise(*shape).to(backend.device) for shape in shapes}
    theirs, rates = [make_noise(*shape).requires_grad_() for shape in shapes], [0.01, 0.02, 0.03, 0.04]
    adam = torch.optim.Adam(
        [{"params": p, "lr": rate} for p, rate in zip(theirs, rates, strict=True)], 1, BETAS, EPSILON
    )
    for step in range(6):
        for tensor in theirs:
            tensor.grad = 1e-6 * make_noise(*tensor.shape, seed=step + 1)
        adam_step(backend, optimiser, ours, [tensor.grad for tensor in theirs], rates)
        adam.step()
    for one, other in zip(ours.values(), theirs, strict=True):
        assert_near(one, other, 1e-5)


def test_adam_takes_a_rate_per_column(backend):
    rows = torch.zeros(5, 16).to(backend.device)
    adam_step(backend, Optimiser(), {"rows": rows}, [torch.ones(5, 16)], [np.arange(16.0)])
    assert_near(rows, -torch.arange(16.0).expand(5, 16))


@pytest.mark.parametrize("count", [0, 3, 131])
def test_only_live_knots_move_and_by_gradient_over_area(backend, count):
    knots, gradient, areas = make_noise(7, count, 4), make_noise(count, 16, seed=1), make_noise(count, seed=2).abs()
    want, weights, rates = knots.double(), np.float32([0.2, 0.7, 0.1]), np.float32([0.4, 0.1, 0.2, 0.3])
    want[2:5] -= torch.tensor(weights[:, None, None] * rates) * gradient[:, :4] / (areas[:, None] + AREA_DAMPING)
    feed = upload_inputs({"first_knot": np.array([2]), "knot_weights": weights, "knot_rates": rates}, backend.device)
    knots, gradient, areas = (tensor.to(backend.device) for tensor in (knots, gradient, areas))
    backend.step_knots(knots, feed["first_knot"], feed["knot_weights"], gradient, areas, feed["knot_rates"])
    assert_near(knots, want, 1e-5)


@pytest.mark.parametrize("count", [0, 1, 777])
def test_hidden_gaussians_match_reference(count):
    random = torch.Generator().manual_seed(count)
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec([0.1, -0.2, 0.3]).as_matrix(), (0.2, -0.1, -1)
    view = torch.from_numpy(pack_view(Camera(40, 30, 20, 22, 19, 16, pose)))
    rows, image = torch.randn(count, 16, generator=random), 2 * torch.rand(5, 30, 40, generator=random)
    rows[100:103, MEAN] = torch.tensor([torch.nan, torch.inf, 1e30])[: len(rows[100:103]), None]
    hidden = CPU.find_hidden(rows, view, image, 1.06)
    assert torch.equal(hidden, Backend.find_hidden(CPU, rows, view, image, 1.06))
    assert count < 100 or 0.05 < hidden.float().mean() < 0.95
