"""Each renderer against the reference: values, gradients and absgrad."""

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scenes import assert_near

from endo4d.backends import gaussians as spec
from endo4d.backends.cpu.backend import CPU
from endo4d.backends.reference import render as reference
from endo4d.errors import Endo4dError
from endo4d.geometry.camera import Camera
from endo4d.model.player import Player
from endo4d.model.scene import Scene
from endo4d.pipeline.conformance import render_outputs
from endo4d.pipeline.random_inputs import make_random_gaussians, make_tilted_camera


def outputs(backend, rows, harmonics, camera, **options):
    return render_outputs(backend.render, rows.to(backend.device), harmonics.to(backend.device), camera, **options)


def assert_matches(backend, rows, harmonics, camera, **options):
    tolerance = 5e-4
    if backend.name == "gsplat":  # it caps alpha elsewhere, and stops sooner
        tolerance, opacity = 1e-2, rows[:, spec.OPACITY]
        opacity[opacity.isfinite() & (opacity > 4)] = 4
    got = outputs(backend, rows, harmonics, camera, **options)
    for one, other in zip(got, render_outputs(reference.render, rows, harmonics, camera, **options), strict=True):
        assert_near(one, other, tolerance)
    return got


@pytest.mark.parametrize("count", [0, 1, 17, 300])
@pytest.mark.parametrize("size", [(70, 45), (64, 32), (33, 3), (1, 1)])
def test_counts_and_sizes(backend, count, size):
    camera = make_tilted_camera(*size)
    assert_matches(backend, *make_random_gaussians(count, camera, seed=count), camera)


@pytest.mark.parametrize("harmonics", [0, 3, 8, 15])
@pytest.mark.parametrize("floor", [1.0, 0.3])
def test_degrees_and_coverage_floors(backend, harmonics, floor):
    camera = make_tilted_camera()
    assert_matches(backend, *make_random_gaussians(120, camera, harmonics=harmonics), camera, coverage_floor=floor)


def test_a_gaussian_that_fills_the_screen(backend):
    camera = make_tilted_camera()
    rows, harmonics = make_random_gaussians(20, camera)
    rows[3, spec.LOG_SCALE], rows[3, spec.OPACITY] = torch.tensor([3.0, 3.5, 2.5]), 0.5
    assert assert_matches(backend, rows, harmonics, camera)[spec.COVERAGE].min() > 0.5


def test_needles(backend):
    camera = make_tilted_camera()
    rows, harmonics = make_random_gaussians(40, camera)
    rows[:, spec.LOG_SCALE] = torch.tensor([1.5, -7.0, -6.0])
    assert_matches(backend, rows, harmonics, camera)


def test_stopping_on_opaque_blocks_changes_nothing_visible(backend):
    camera = make_tilted_camera(40, 36)
    rows, harmonics = make_random_gaussians(700, camera, size=0.8)
    got = assert_matches(backend, rows, harmonics, camera)
    assert (got[-1] == 0).sum() > 200  # hidden ones were skipped


def test_equal_depths_keep_row_order(backend):
    camera = Camera(40, 40, 50, 50, 19.5, 19.5)
    rows, harmonics = make_random_gaussians(90, camera)
    rows[:, spec.MEAN.stop - 1] = 6
    assert_matches(backend, rows, harmonics, camera)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_broken_and_hidden_gaussians_are_left_out(backend, value):
    camera = make_tilted_camera()
    rows, harmonics = make_random_gaussians(80, camera)
    for column in range(spec.USED_COLUMNS):
        rows[column, column] = value
    harmonics[14, 1, 4] = torch.nan
    rows[15, spec.ROTATION] = 0
    rows[16, spec.MEAN] = torch.tensor(camera.position)
    rows[17:20, spec.MEAN] = torch.tensor(camera.unproject(np.full((3, 2), 20.0), np.array([-0.01, -5, -1e9])))
    rows[20, spec.LOG_SCALE] = 200
    got = assert_matches(backend, rows, harmonics, camera)
    assert torch.equal(torch.stack(got[:5]), torch.stack(outputs(backend, rows[21:], harmonics[21:], camera)[:5]))
    assert not any(gradient[:21].any() for gradient in got[5:])


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(0, 40 * 16 - 1), st.floats(width=32)), max_size=80), st.integers(1, 70))
def test_any_floats_give_a_coverage_between_zero_and_one(backend, edits, width):
    camera = make_tilted_camera(width, 37)
    rows, harmonics = make_random_gaussians(40, camera)
    for index, value in edits:
        rows.view(-1)[index] = value
    coverage = outputs(backend, rows, harmonics, camera)[spec.COVERAGE]
    assert ((coverage >= 0) & (coverage <= 1)).all()


def test_wrong_shapes_never_reach_a_kernel(backend):
    camera = make_tilted_camera()
    rows, harmonics = make_random_gaussians(8, camera)
    for bad in (rows[:, :14], harmonics), (rows, harmonics[:7]), (rows.double(), harmonics):
        with pytest.raises(ValueError, match="expected"):
            backend.render(*bad, camera)


def test_a_view_that_would_exhaust_memory_is_refused(backend, monkeypatch):
    if backend.name == "gsplat":
        pytest.skip("gsplat counts its own pairs")
    monkeypatch.setattr("endo4d.backends.splat_layout.MAX_PAIRS", 10)
    camera = make_tilted_camera()
    with pytest.raises(Endo4dError, match="too many Gaussians"):
        outputs(backend, *make_random_gaussians(50, camera), camera)


@pytest.mark.parametrize("count", [0, 17, 300])
@pytest.mark.parametrize(("size", "floor"), [((70, 45), 1.0), ((33, 3), 0.05), ((1, 1), 0.3)])
def test_playback_draws_the_references_colour(backend, count, size, floor):
    camera = make_tilted_camera(*size)
    rows, harmonics = make_random_gaussians(count, camera, seed=count)
    rows[::3, spec.COLOR] *= 3  # some saturate
    want = reference.render(rows, harmonics, camera, coverage_floor=floor)[: spec.DEPTH].permute(1, 2, 0).clamp(max=1)
    scene = Scene(rows, harmonics, None, None, 1.0, floor)
    got = (Player(scene, backend) if backend != CPU else scene).draw(0, camera)
    assert np.abs(got - 255 * want.numpy()).max() < (8 if backend.name == "gsplat" else 0.6)
