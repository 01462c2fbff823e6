"""The field, the lattice and the curves against their plain twins and closed forms."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scenes import assert_near
from scipy.interpolate import BSpline

from endo4d.backends.reference.deform import deform_reference
from endo4d.backends.replay import move_to_device
from endo4d.geometry.timeline import KeyTimes, Timeline, bracket_time
from endo4d.model.lattice import bind_to_lattice
from endo4d.pipeline.random_inputs import make_noise, make_random_field


def edges(spacing):
    return ((spacing, 0, 0), (0, 0, 2 * spacing), (0.3 * spacing, spacing, 0)) if spacing else None


def assert_twins(got, want, inputs, inputs_there):
    assert_near(got, want)
    upstream = make_noise(*got.shape, seed=9)
    gradients = (torch.autograd.grad(out, by, upstream.to(out)) for out, by in [(got, inputs_there), (want, inputs)])
    for one, other in zip(*gradients, strict=True):
        assert_near(one, other)


@pytest.mark.parametrize("combine", ["concatenate", "multiply"])
@pytest.mark.parametrize(("count", "hidden_layers", "cubic_share"), [(1, 1, 0), (17, 2, 0.5), (1300, 3, 1)])
def test_field_matches_reference(backend, combine, count, hidden_layers, cubic_share):
    field = make_random_field(combine, hidden_layers, cubic_share, features=48 if count == 17 else 32)
    there = field.on(backend)
    tensors = [[tensor.requires_grad_() for tensor in each.tensors.values()] for each in (field, there)]
    points, times, instant = 1.5 * make_noise(count, 3), [4.3, 1.0, 9.0], torch.arange(count) % 3  # some lie outside
    want = torch.stack([field.reference(points, time) for time in times])[instant, torch.arange(count)]
    assert_twins(there(points.to(backend.device), times, instant.to(backend.device)), want, *tensors)


@pytest.mark.parametrize("combine", ["concatenate", "multiply"])
def test_a_new_field_moves_nothing_but_can_learn(combine):
    field = make_random_field(combine, at_rest=True)
    mlp = field.tensors["mlp"].requires_grad_()
    changes = field(make_noise(50, 3), [5.0])
    assert not changes.any()
    assert torch.autograd.grad(changes.sum(), mlp)[0].any()


def test_field_takes_no_points_and_broken_ones(backend):
    field = make_random_field().on(backend)
    planes = field.tensors["space_planes"].requires_grad_()
    assert not torch.autograd.grad(field(planes.new_empty(0, 3), [3.0]).sum(), planes)[0].any()
    changes = field(planes.new_tensor([[torch.nan, 0, 0], [torch.inf, -torch.inf, 1e30]]), [3.0])
    assert changes.isfinite().all()
    assert torch.autograd.grad(changes.sum(), planes)[0].isfinite().all()


def test_an_instant_that_was_not_given_never_reaches_the_cpu_kernel():
    with pytest.raises(ValueError, match="instant"):
        make_random_field()(make_noise(2, 3), [3.0], torch.tensor([0, 1]))


@pytest.mark.parametrize(("count", "spacing", "live"), [(0, 0.5, 4), (1, 0.0, 0), (17, 0.5, 2), (500, 0.3, 4)])
def test_deform_matches_reference(backend, count, spacing, live):
    binding = bind_to_lattice(make_noise(count, 3), edges(spacing))
    learnt = [make_noise(count, 16, seed=1), make_noise(len(binding.nodes), 16, seed=2)]
    there = [tensor.to(backend.device, copy=True).requires_grad_() for tensor in learnt]
    curves = make_noise(6, count, 4, seed=3), torch.tensor([2]), torch.linspace(0.1, 0.4, live)
    want = deform_reference(*(tensor.requires_grad_().double() for tensor in learnt), binding, *curves)
    got = backend.deform(*there, move_to_device(binding, backend.device), *(part.to(backend.device) for part in curves))
    assert_twins(got, want, learnt, there)


@given(st.lists(st.tuples(*[st.floats(-50, 50, width=32)] * 3), min_size=1, max_size=20), st.floats(0.05, 9))
def test_the_lattice_reproduces_any_linear_field(points, spacing):
    binding = bind_to_lattice(torch.tensor(points), edges(spacing))
    assert binding.weights.min() > -1e-6
    np.testing.assert_allclose(binding.weights.sum(1).numpy(), 1, atol=1e-6)
    np.testing.assert_allclose(binding.matrix @ binding.nodes.numpy(), points, atol=1e-4)


def test_the_lattice_is_continuous():
    line = torch.linspace(0, 1, 20_000)[:, None] * torch.tensor([3.1, -2.3, 1.7]) + 0.13
    binding = bind_to_lattice(line, edges(0.5))
    values = binding.matrix @ make_noise(len(binding.nodes)).numpy()
    assert np.abs(np.diff(values)).max() < 0.005 * np.ptp(values)


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_timeline_is_a_uniform_b_spline_whose_ends_hold(degree):
    timeline, times = Timeline.spaced(range(3, 14), 2.0, degree), np.linspace(3, 13, 41)
    want = BSpline.design_matrix(times, 3 + 2.0 * np.arange(-degree, 6 + degree), degree).toarray()
    np.testing.assert_allclose(timeline.matrix(times), want, atol=1e-6)
    np.testing.assert_array_equal(timeline.matrix([-5, 99]), timeline.matrix([3, 13]))


def test_key_times_are_linear_unbent_and_exact_on_a_parabola_bent():
    keys, times = np.array([0, 2, 3, 4, 6, 7, 8]), np.linspace(2, 7, 21)
    np.testing.assert_allclose(KeyTimes(tuple(keys), 0).matrix(times) @ keys**2, np.interp(times, keys, keys**2), 1e-6)
    np.testing.assert_allclose(KeyTimes(tuple(keys), 1).matrix(times) @ keys**2, times**2, 1e-6)
    np.testing.assert_array_equal(KeyTimes(tuple(keys), 1).matrix([-1, 3, 9]), np.eye(7)[[0, 2, 6]])


@given(st.lists(st.integers(0, 9), min_size=1, max_size=8).map(sorted), st.integers(-4, 40))
def test_a_time_is_bracketed_as_numpy_interpolates_it(times, quarters):
    before, after, fraction = bracket_time(times, quarters / 4)
    assert before + fraction == pytest.approx(np.interp(quarters / 4, times, range(len(times))))
    assert after == before + (fraction > 0)
