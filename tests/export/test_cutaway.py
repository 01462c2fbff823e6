"""Side views inside a tube, whose wall the camera passes through and whose folds are no lifted organs."""

from dataclasses import replace

import numpy as np
import pytest
from fits import fit_tiny

import endo4d
from endo4d.api.run import fitted_of
from endo4d.backends.gaussians import MEAN, OPACITY
from endo4d.data.phantom.tube import Tube
from endo4d.export.side_view import SideView
from endo4d.export.views import orbit_camera
from endo4d.viewer.messages import ViewState
from endo4d.viewer.panes import build_pane_camera


@pytest.fixture(scope="module")
def tube(tmp_path_factory):
    clip = Tube(128, 96, frames=12, seed=3, squeeze=0).clip()
    given = {"tissue": clip.tissue, "depth": clip.depth, "world_from_camera": clip.world_from_camera}
    source = endo4d.Clip(clip.color, camera=clip.lens, mm_per_unit=1, **given)
    return fit_tiny(source, tmp_path_factory.mktemp("tube") / "run", holdout=None, depth_scale=None, pose_axes=None)


def test_an_orbit_sees_through_the_passed_wall_and_a_given_camera_does_not(tube, backend):
    run = fitted_of(endo4d.Run(tube.folder, backend=backend.name))
    camera = SideView(run, -60).camera(11).resized(64, 48)
    given = run.camera(11).resized(64, 48).moved_to(camera.world_from_camera)
    cut, whole = (run.render(11, each).depth for each in (camera, given))
    assert ((whole > 0) & (whole < 8)).mean() > 0.4
    # What is still that close is wall which the endoscope shows.
    assert ((cut > 0) & (cut < 8)).mean() < 0.1 and (cut > 8).mean() > 0.8


@pytest.mark.parametrize("degrees", [0, 5, -25, 60, 170])
def test_the_cut_takes_only_what_is_close_and_out_of_the_endoscopes_image(tube, degrees):
    run, side = fitted_of(tube), SideView(fitted_of(tube), degrees)
    scene, camera, endoscope = run.windows[0].scene, side.camera(11), run.camera(11)
    cut, whole = (scene.rows_at(11, each).numpy() for each in (camera, endoscope.moved_to(camera.world_from_camera)))
    reach = min(2 * np.sin(np.radians(abs(degrees)) / 2), 0.45) * side.distance(11)
    is_passed = ~endoscope.contains(*endoscope.project(whole[:, MEAN]))
    wanted = is_passed & (camera.project(whole[:, MEAN])[1] < reach) & (degrees != 0)
    assert (cut[wanted, OPACITY] < -10).all() and (cut[~wanted] == whole[~wanted]).all()
    assert wanted.any() == (0 < abs(degrees) < 170)


def test_the_video_and_the_viewer_orbit_with_a_cut(tube):
    lens, pose = fitted_of(tube).camera(11), np.eye(4)
    pose[0, 3] = 0.25
    view = ViewState.model_construct(pose=pose.ravel().tolist(), canvas=(200, 100))
    assert build_pane_camera(lens, view, 20).cut_depth == pytest.approx(5)
    assert orbit_camera(lens, 20, 0).cut_depth > 3


def test_walls_that_other_frames_measured_are_not_hidden_as_shreds(tube):
    run = fitted_of(tube)
    plain = run.showing(run.folder, replace(run.windows[0].scene, shreds=None))
    views = [(frame, SideView(run, degrees).camera(frame)) for frame in (2, 11) for degrees in (-25, 25)]
    kept, whole = (np.mean([each.render(*view).coverage > 0.3 for view in views]) for each in (run, plain))
    assert whole > 0.9 and kept > whole - 0.02
