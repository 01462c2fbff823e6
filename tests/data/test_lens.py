"""Lens models against OpenCV's, and the framing of the pinhole camera."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rigs import BARREL, SIZE

from endo4d.data.calibration import read_calibration
from endo4d.data.framing import LitArea
from endo4d.data.lens import Lens, StoredEye, pinhole_to_stored, propagate_std_to_stored, stored_to_pinhole
from endo4d.data.optics import Calibration, make_calibrated_pinhole
from endo4d.imaging.points import is_on_mask

RAYS = np.mgrid[-0.6:0.61:0.15, -0.45:0.46:0.15].reshape(2, -1).T
small = st.floats(-0.01, 0.01)


@given(st.floats(-0.3, 0.2), st.floats(0, 0.1), st.lists(small, min_size=12, max_size=12), st.booleans())
def test_a_lens_projects_as_opencv_does_and_back(k1, k2, rest, is_fisheye):
    terms = (k1 / 3, k2 / 3, *rest[:2]) if is_fisheye else (k1, k2, *rest)
    lens = Lens(500, 480, 310, 250, terms, "fisheye" if is_fisheye else "opencv")
    project = cv2.fisheye.projectPoints if is_fisheye else cv2.projectPoints
    points = np.column_stack([RAYS, np.ones(len(RAYS))])[:, None]
    wanted = project(points, np.zeros(3), np.zeros(3), lens.matrix, lens.coefficients)[0][:, 0]
    np.testing.assert_allclose(lens.project(RAYS), wanted, atol=1e-6)
    np.testing.assert_allclose(lens.unproject(wanted), RAYS, atol=1e-7)


@pytest.mark.parametrize(
    "lens",
    [
        Lens(100, 90, 50, 40, (-0.2, 0.03), skew=2.5),
        Lens(100, 100, 50, 40, (-0.5,)),
        Lens(60, 60, 50, 40, (-0.02, 0.01, 0, 0), "fisheye"),
        Lens(60, 60, 50, 40, (60, -8e-3, 1e-5, 0, 1.001, 0.002, -0.003), "omnidirectional"),
    ],
)
def test_points_go_where_the_images_do(lens):
    eye, camera = (
        StoredEye.of(lens, cv2.Rodrigues(np.array([0.02, -0.03, 0.01]))[0]),
        lens.camera((100, 80)).zoomed(0.6),
    )
    grid = camera.pixel_grid().astype(float)
    stored = pinhole_to_stored(eye, camera, grid)
    np.testing.assert_allclose(lens.map_from(camera, np.array(eye.turn)), stored, atol=2e-3)
    near = np.linalg.norm(grid - (50, 40), axis=2) < 25
    np.testing.assert_allclose(stored_to_pinhole(eye, camera, stored)[near], grid[near], atol=1e-3)


def test_rays_past_the_fold_of_a_polynomial_do_not_come_back_into_view():
    lens, rays = Lens(100, 100, 0, 0, (-0.5,)), np.column_stack([np.linspace(0, 5, 200), np.zeros(200)])
    assert (np.diff(lens.project(rays)[:, 0]) > 0).all()
    assert np.isnan(lens.unproject(np.full((1, 2), np.nan))).all()


def test_error_bars_shrink_where_the_lens_squeezes_the_image():
    lens = Lens(100, 100, 50, 40, (-0.3,))
    errors = propagate_std_to_stored(
        StoredEye(lens), lens.camera((100, 80)), np.array([[50.0, 40], [100, 40]]), np.ones((2, 2))
    )
    np.testing.assert_allclose(errors, [[1, 1], [1 - 0.9 * 0.25, 1 - 0.3 * 0.25]], atol=0.01)


def kept_shares(rig, size, picture):
    view, lit = make_calibrated_pinhole(rig, size, True, None, []), LitArea()
    lit.add((np.dstack([picture * np.uint8(200)] * 3),) * 2)
    camera, pixels = lit.frame(view), np.argwhere(picture)[::7, ::-1].astype(float)
    whole = np.ones(size[::-1], bool)
    return camera, [is_on_mask(whole, stored_to_pinhole(eye, camera, pixels)).mean() for eye in view.eyes]


def test_rectifying_keeps_the_whole_picture_of_both_eyes():
    rig = Calibration(Path("rig"), *BARREL, translation=np.array([-5.0, 0, 0]), size=SIZE)
    camera, shares = kept_shares(rig, SIZE, np.ones(SIZE[::-1], bool))
    assert shares == [1, 1] and camera.fx > 0.7 * BARREL[0].fx


def test_a_real_rational_lens_keeps_its_round_view_at_about_its_resolution(real_data):
    rig = read_calibration(real_data / "faults/rational-lens/calibration.yaml")
    camera, shares = kept_shares(rig, (720, 576), np.hypot(*(np.indices((576, 720)).T - (288, 360)).T) < 280)
    assert shares == [1, 1] and 0.8 < camera.fx / rig.left.fx <= 1
