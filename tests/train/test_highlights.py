"""Highlights stay in the endoscope's view, and leave the tissue in a side view."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from fits import fit_tiny

import endo4d
from endo4d.api.run import fitted_of
from endo4d.backends.gaussians import MEAN
from endo4d.data.phantom import Phantom
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.export.marked import draw_marked
from endo4d.export.side_view import SideView
from endo4d.geometry.similarity import Similarity
from endo4d.imaging.glare import find_glare_mask
from endo4d.measurement.evidence import Visibility
from endo4d.model.transforming import transform_scene
from endo4d.train.shreds import find_shreds

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def spot(frame):
    return 20 + 6 * frame, 70


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    clip = Phantom(128, 96, frames=5, seed=7, wetness=0).clip()
    for frame, image in enumerate(clip.color):
        cv2.circle(image, spot(frame), 2, (255, 255, 255), -1)
    source = endo4d.Clip(clip.color, camera=clip.lens, tissue=clip.tissue, depth=clip.depth, mm_per_unit=1)
    options = {"holdout": None, "depth_scale": None, "pose_axes": None}
    return fit_tiny(source, tmp_path_factory.mktemp("wet") / "run", steps=120, **options)


def whitest(run, frame, camera):
    place = run.camera(frame).unproject(np.array(spot(frame)), run.render(frame).depth[spot(frame)[::-1]])
    x, y = np.rint(camera.project(place)[0]).astype(int)
    return run.render(frame, camera).color[y - 3 : y + 4, x - 3 : x + 4].min(2).max()


def test_a_highlight_shows_to_both_eyes_and_not_from_the_side(run):
    for frame in 0, 3:
        assert whitest(run, frame, run.camera(frame)) > 220
        assert whitest(run, frame, run.camera(frame).beside(5)) > 220
        assert whitest(run, frame, SideView(fitted_of(run), 25).camera(frame)) < 150


@pytest.mark.slow
def test_other_back_ends_and_frames_of_reference_draw_the_same_side_view(run, backend):
    camera = SideView(fitted_of(run), 25).camera(3).resized(48, 36)
    expected = run.render(3, camera).color.astype(int)
    assert np.abs(endo4d.Run(run.folder, backend=backend.name).render(3, camera).color - expected).max() <= 1
    motion = np.eye(4)
    motion[:3, 3] = 30, 0, 5
    by = Similarity(motion, 2.0)
    moved = transform_scene(fitted_of(run).windows[0].scene, by).draw(
        3, camera.moved_to(by.transform_poses(camera.world_from_camera))
    )
    assert np.abs(moved - expected).max() <= 2


def test_broad_pale_tissue_and_plain_texture_are_no_highlights():
    image = Phantom(160, 128, frames=2, seed=7, wetness=0).view(0, tool=False).color
    image[30:90, 30:100] = 240, 230, 220
    assert find_glare_mask(image).mean() < 0.005


def test_a_vessel_among_highlights_shows_from_the_side(tmp_path):
    clip = Phantom(128, 96, frames=3, seed=7, wetness=0, motion="breathe").clip()
    clip.color[:], clip.tissue[:], clip.depth[:] = (190, 110, 100), True, 60
    clip.color[:, 47:49] = 110, 30, 30
    for x in range(30, 100, 4):
        clip.color[:, [45, 46, 49, 50], x : x + 2] = 250, 180, 170
    source = endo4d.Clip(clip.color, camera=clip.lens, tissue=clip.tissue, depth=clip.depth, mm_per_unit=1)
    run = fit_tiny(source, tmp_path / "run", steps=120, holdout=None, depth_scale=None, pose_axes=None)
    assert find_glare_mask(clip.color[1])[47:49, 40:90].mean() > 0.4
    green = run.render(1, SideView(fitted_of(run), 25).camera(1)).color[:, 50:78, 1].mean(1)
    assert green[47:49].mean() < 60 and green[40:56].max() < 125


def make_lifted(ramp):
    """A disc of tissue stands 25 mm before the rest. Its depth ramps down over some pixels, as matching leaves it."""
    clip = Phantom(128, 96, frames=4, seed=7, wetness=0, motion="breathe").clip()
    rows, columns = np.indices((96, 128))
    height = (22 + ramp / 2 - np.hypot(rows - 48, columns - 64)).clip(0, ramp) / ramp
    clip.color[:] = clip.color[0] * (1 + 0.4 * (height[..., None] > 0.5)).clip(max=255 / (clip.color[0] + 1.0))
    clip.depth[:], clip.tissue[:] = 75 - 25 * height, True
    return clip


def fit_lifted(folder, ramp):
    clip = make_lifted(ramp)
    source = endo4d.Clip(clip.color, camera=clip.lens, tissue=clip.tissue, depth=clip.depth, mm_per_unit=1)
    return fit_tiny(source, folder / "run", holdout=None, depth_scale=None, pose_axes=None)


@pytest.fixture(scope="module")
def lifted(tmp_path_factory):
    return fit_lifted(tmp_path_factory.mktemp("lifted"), 7)


@pytest.fixture(scope="module")
def cleanly_lifted(tmp_path_factory):
    return fit_lifted(tmp_path_factory.mktemp("lifted"), 2)


def count_between_layers(lifted):
    """The pixels of a side view that lie between the layers, with the shreds and without them."""
    run, camera = fitted_of(lifted), SideView(fitted_of(lifted), 30).camera(1)
    plain = run.showing(run.folder, replace(run.windows[0].scene, shreds=None))
    assert (run.render(1).color == plain.render(1).color).all()
    places = [camera.unproject(camera.pixel_grid(), each.render(1, camera).depth) for each in (plain, run)]
    return [(np.abs(run.camera(1).project(each)[1] - 63) < 5).sum() for each in places]


def test_shreds_between_layers_go_from_the_side(lifted):
    before, after = count_between_layers(lifted)
    assert before > 100 and after < before / 2


def test_a_steep_wall_stays_where_the_eyes_were_matched_on_it(lifted):
    run, clip = fitted_of(lifted), make_lifted(7)
    on_wall, counts = (clip.depth > 51) & (clip.depth < 74), []
    for is_matched in on_wall, ~on_wall:
        shreds = find_shreds(run.windows[0].scene, replace(clip, confidence=is_matched * np.uint8(200)))
        counts.append(shreds.lit_at(clip.times[1]).sum() if shreds else 0)
    assert counts[1] > 30 and counts[0] < counts[1] / 3


def test_discs_that_float_in_front_go_from_the_side(cleanly_lifted):
    scene, clip = fitted_of(cleanly_lifted).windows[0].scene.snapshot(), make_lifted(2)
    floating = np.flatnonzero(scene.rows[:, MEAN.stop - 1] > 70)[::10]
    scene.rows[floating, MEAN] *= 0.5
    shreds = find_shreds(scene, clip, Surfaces.of(clip))
    hidden = shreds.gaussians.numpy()[shreds.lit_at(clip.times[1])]
    assert np.isin(floating, hidden).mean() > 0.9


def test_the_slope_of_a_mound_stays(tmp_path):
    before, after = count_between_layers(fit_lifted(tmp_path, 16))
    assert before > 500 and after > 0.98 * before


def test_a_lone_disc_in_the_gap_is_not_drawn_and_solid_tissue_is_unchanged(lifted, monkeypatch):
    run = fitted_of(lifted)
    camera, image = SideView(run, 30).camera(1).resized(640, 480), np.zeros((480, 640, 3), np.uint8)
    image[:, :300] = image[200:208, 400:420] = 0, 255, 0
    monkeypatch.setattr(type(run), "draw", lambda *args: image)
    marked = draw_marked(run, Visibility(run), 1, camera)
    assert (marked[:, :285] == image[:, :285]).all() and np.ptp(marked[:, 300:], axis=2).max() < 60


def test_a_hole_is_grey_and_the_outside_black_in_any_turned_view(tiny_run, monkeypatch):
    run = fitted_of(tiny_run)
    camera = SideView(run, 5).camera(1).resized(192, 144)
    view, hole = run.render(1, camera), np.s_[60:80, 90:110]
    assert not run.windows[0].scene.shreds and (view.coverage[hole] > 0.2).all()
    for plane in view.color, view.depth:
        plane[hole] = plane[:, :40] = 0
    monkeypatch.setattr(type(run), "draw", lambda *args: view.color)
    monkeypatch.setattr(type(run), "render", lambda *args: view)
    marked = draw_marked(run, Visibility(run), 1, camera)
    assert marked[hole].max(2).min() > 30 and not marked[:, :35].any()
    assert draw_marked(run, Visibility(run), 1, run.camera(1)) is view.color


@pytest.mark.parametrize("name", ["lifted", "cleanly_lifted"])
def test_the_gap_behind_a_lifted_organ_is_grey(request, name):
    run = fitted_of(request.getfixturevalue(name))
    gap = run.render(1, camera := SideView(run, 30).camera(1)).coverage == 0
    gap[:24], gap[72:], gap[:, :32], gap[:, 96:] = False, False, False, False
    marked = draw_marked(run, Visibility(run), 1, camera)
    assert gap.sum() > 100 and np.percentile(marked[gap].max(1), 10) > 40
    assert np.ptp(marked[gap], axis=1).mean() < 0.6 * np.ptp(run.render(1).color, axis=2).mean()
