"""The CPU renderer against the reference: values, gradients and absgrad."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scenes import assert_near, noise, random_gaussians, tilted_camera

from endo4d.errors import Endo4dError
from endo4d.geometry.camera import Camera
from endo4d.render import cpu, reference
from endo4d.render import interface as spec


def outputs(render, rows, harmonics, camera, **options):
    rows, harmonics = rows.clone().requires_grad_(), harmonics.clone().requires_grad_()
    usage = torch.full((2, len(rows)), torch.nan)
    picture = render(rows, harmonics, camera, usage=usage, **options)
    picture.backward(noise(*picture.shape).to(picture.dtype))
    parts = [rows.grad[:, part] for part in (spec.OPACITY, spec.COLOR, spec.MEAN, spec.LOG_SCALE, spec.ROTATION)]
    return [*picture.detach(), *parts, rows.grad[:, spec.USED_COLUMNS :], harmonics.grad, *usage]


def assert_matches(rows, harmonics, camera, tolerance=5e-4, **options):
    got, want = (outputs(render, rows, harmonics, camera, **options) for render in (cpu.render, reference.render))
    for one, other in zip(got, want, strict=True):
        assert_near(one, other, tolerance)
    return got


@pytest.mark.parametrize("count", [0, 1, 17, 300])
@pytest.mark.parametrize("size", [(70, 45), (64, 32), (33, 3), (1, 1)])
def test_counts_and_sizes(count, size):
    camera = tilted_camera(*size)
    assert_matches(*random_gaussians(count, camera, seed=count), camera)


@pytest.mark.parametrize("harmonics", [0, 3, 8, 15])
@pytest.mark.parametrize("floor", [1.0, 0.3])
def test_degrees_and_coverage_floors(harmonics, floor):
    camera = tilted_camera()
    assert_matches(*random_gaussians(120, camera, harmonics=harmonics), camera, coverage_floor=floor)


def test_a_gaussian_that_fills_the_screen():
    camera = tilted_camera()
    rows, harmonics = random_gaussians(20, camera)
    rows[3, spec.LOG_SCALE], rows[3, spec.OPACITY] = torch.tensor([3.0, 3.5, 2.5]), 0.5
    assert assert_matches(rows, harmonics, camera)[spec.COVERAGE].min() > 0.5


def test_needles():
    camera = tilted_camera()
    rows, harmonics = random_gaussians(40, camera)
    rows[:, spec.LOG_SCALE] = torch.tensor([1.5, -7.0, -6.0])
    assert_matches(rows, harmonics, camera)


def test_stopping_on_opaque_blocks_changes_nothing_visible():
    camera = tilted_camera(40, 36)
    rows, harmonics = random_gaussians(700, camera, size=0.8)
    got = assert_matches(rows, harmonics, camera)
    assert (got[-1] == 0).sum() > 200  # hidden ones were skipped


def test_equal_depths_keep_row_order():
    camera = Camera(40, 40, 50, 50, 19.5, 19.5)
    rows, harmonics = random_gaussians(90, camera)
    rows[:, spec.MEAN.stop - 1] = 6
    assert_matches(rows, harmonics, camera)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_broken_and_hidden_gaussians_are_left_out(value):
    camera = tilted_camera()
    rows, harmonics = random_gaussians(80, camera)
    for column in range(spec.USED_COLUMNS):
        rows[column, column] = value
    harmonics[14, 1, 4] = torch.nan
    rows[15, spec.ROTATION] = 0
    rows[16, spec.MEAN] = torch.tensor(camera.position)
    rows[17:20, spec.MEAN] = torch.tensor(camera.unproject(np.full((3, 2), 20.0), np.array([-0.01, -5, -1e9])))
    rows[20, spec.LOG_SCALE] = 200
    got = assert_matches(rows, harmonics, camera)
    assert torch.equal(torch.stack(got[:5]), cpu.render(rows[21:], harmonics[21:], camera))
    assert not any(gradient[:21].any() for gradient in got[5:])


@given(st.lists(st.tuples(st.integers(0, 40 * 16 - 1), st.floats(width=32)), max_size=80), st.integers(1, 70))
def test_any_floats_give_a_coverage_between_zero_and_one(edits, width):
    camera = tilted_camera(width, 37)
    rows, harmonics = random_gaussians(40, camera)
    for index, value in edits:
        rows.view(-1)[index] = value
    coverage = outputs(cpu.render, rows, harmonics, camera)[spec.COVERAGE]
    assert ((coverage >= 0) & (coverage <= 1)).all()


def test_wrong_shapes_never_reach_a_kernel():
    camera = tilted_camera()
    rows, harmonics = random_gaussians(8, camera)
    for bad in (rows[:, :14], harmonics), (rows, harmonics[:7]), (rows.double(), harmonics):
        with pytest.raises(ValueError, match="expected"):
            cpu.render(*bad, camera)


def test_a_view_that_would_exhaust_memory_is_refused(monkeypatch):
    monkeypatch.setattr("endo4d.render.cpu.binning.MAX_PAIRS", 10)
    camera = tilted_camera()
    with pytest.raises(Endo4dError, match="too many Gaussians"):
        cpu.render(*random_gaussians(50, camera), camera)


@pytest.mark.parametrize("count", [0, 17, 300])
@pytest.mark.parametrize(("size", "floor"), [((70, 45), 1.0), ((33, 3), 0.05), ((1, 1), 0.3)])
def test_playback_draws_the_references_colour(count, size, floor):
    camera = tilted_camera(*size)
    rows, harmonics = random_gaussians(count, camera, seed=count)
    rows[::3, spec.COLOR] *= 3  # some saturate
    want = reference.render(rows, harmonics, camera, coverage_floor=floor)[: spec.DEPTH].permute(1, 2, 0).clamp(max=1)
    assert np.abs(cpu.draw(rows, harmonics, camera, coverage_floor=floor) - 255 * want.numpy()).max() < 0.6
