"""The adapter against the installed gsplat, without a GPU."""

from inspect import signature

import pytest
import torch
from scenes import assert_near

from endo4d.backends import gaussians as spec
from endo4d.backends.reference import render as reference
from endo4d.pipeline.conformance import render_outputs
from endo4d.pipeline.random_inputs import make_random_gaussians, make_tilted_camera

gsplat = pytest.importorskip("gsplat")
twin = pytest.importorskip("gsplat_twin")
adapter = pytest.importorskip("endo4d.backends.gsplat.render")


def test_the_call_binds_to_gsplats_signature(monkeypatch):
    calls = []

    def bound(**given):
        calls.append(signature(gsplat.rasterization).bind(**given).arguments)
        return gsplat.rasterization(**given)

    monkeypatch.setattr(adapter, "rasterization", bound)
    with twin.without_cuda():
        render_outputs(adapter.render, *make_random_gaussians(9, make_tilted_camera()), make_tilted_camera())
    assert [(call["packed"], call["absgrad"], call["colors"].shape) for call in calls] == [(False, True, (9, 4))]


def test_our_projection_is_gsplats():
    camera = make_tilted_camera()
    rows, harmonics = make_random_gaussians(400, camera)  # some lie where the Jacobian is frozen
    ours, parts = reference.project(rows.double(), harmonics.double(), camera), (spec.ROTATION, spec.LOG_SCALE)
    options = {"packed": False, "calc_compensations": False, "camera_model": "pinhole", "far_plane": 1e10}
    _, centres, depths, conics, _ = twin.project(
        *(rows[:, spec.MEAN], None, rows[:, parts[0]], rows[:, parts[1]].exp()),
        *(*adapter.make_camera_matrices(camera, rows.device), camera.width, camera.height),
        **options | {"eps2d": spec.BLUR, "near_plane": spec.NEAR},
    )
    assert_near(centres[0] - 0.5, ours.centres, 1e-5)
    assert_near(depths[0], ours.features[:, spec.DEPTH], 1e-5)
    torch.testing.assert_close(
        conics[0].double(), ours.covariances.inverse().flatten(1)[:, [0, 1, 3]], rtol=1e-3, atol=1e-5
    )


@pytest.mark.parametrize(("count", "degree", "floor"), [(0, 3, 1.0), (120, 15, 1.0), (120, 0, 0.3)])
def test_values_gradients_and_usage_match_the_reference(count, degree, floor):
    camera = make_tilted_camera()
    rows, harmonics = make_random_gaussians(count, camera, harmonics=degree)
    rows[:, spec.OPACITY].clamp_(max=4)
    rows[:3, spec.MEAN.start], rows[3:5, spec.ROTATION], rows[5:7, spec.LOG_SCALE] = torch.nan, 0, 200
    with twin.without_cuda():
        got = render_outputs(adapter.render, rows, harmonics, camera, floor)
    for one, other in zip(got, render_outputs(reference.render, rows, harmonics, camera, floor), strict=True):
        assert_near(one, other, 1e-3)
