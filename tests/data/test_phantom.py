from dataclasses import replace

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from endo4d.data.phantom import Phantom
from endo4d.errors import Endo4dError

STILL = Phantom(width=161, height=127, frames=9)
MOVING = replace(STILL, camera_travel=40.0, principal_offset=(7.0, -4.5))


def scattered_pixels(phantom, count=500):
    return np.random.default_rng(0).integers(0, (phantom.width, phantom.height), (count, 2))


def sample(image, pixels):
    return cv2.remap(image.astype(np.float32), pixels.astype(np.float32), None, cv2.INTER_LINEAR)


@pytest.mark.parametrize("phantom", [STILL, MOVING, replace(STILL, width=640, height=512, frames=2)])
def test_depth_unprojects_onto_tracks(phantom):
    clip, pixels = phantom.clip(), scattered_pixels(phantom, 3000)
    for frame in (0, phantom.frames // 2):
        x, y = pixels[clip.tissue[frame, pixels[:, 1], pixels[:, 0]]].T
        on_tissue = np.stack([x, y], axis=-1)
        points = clip.camera(frame).unproject(on_tissue, clip.depth[frame, y, x])
        assert_allclose(points, phantom.tracks(on_tissue, frame)[frame], atol=0.005, rtol=0)


def test_second_view_agrees_in_3d_and_in_colour():
    time = 4.5
    first, second = MOVING.camera(time), MOVING.second_camera(time)
    assert 15 < np.degrees(np.arccos(first.rotation[:, 2] @ second.rotation[:, 2])) < 20
    front, side = MOVING.view(time, tool=False), MOVING.view(time, second, tool=False)
    points = second.unproject(second.pixel_grid(), side.depth)
    assert_allclose(points, MOVING.positions(side.material, time), atol=0.005, rtol=0)

    pixels, depth = first.project(points)
    shared = ((pixels > 0) & (pixels < (first.width - 1, first.height - 1))).all(axis=-1)
    assert shared.mean() > 0.7
    assert np.abs(sample(front.depth, pixels) - depth)[shared].max() < 0.1
    assert np.median(np.abs(sample(front.color, pixels) - side.color)[shared]) < 2


def test_texture_moves_with_the_tissue():
    before, after = STILL.view(0, tool=False), STILL.view(5, tool=False)
    pixels, _ = STILL.camera(5).project(STILL.positions(before.material, 5))

    def likeness(image):
        details = [(c - cv2.GaussianBlur(c, None, 2))[15:-15, 15:-15] for c in np.float32([before.color, image])]
        return np.corrcoef(details[0].ravel(), details[1].ravel())[0, 1]

    assert likeness(sample(after.color, pixels)) > 0.7 > 0.3 > likeness(after.color)


def test_strain_matches_finite_differences_of_tracks():
    pixels, reference, frame = scattered_pixels(STILL), 1, 5
    centre = STILL.tracks(pixels, reference)
    edges = np.stack([STILL.tracks(pixels + step, reference) - centre for step in 1e-3 * np.eye(2)], axis=-1)
    gradient = edges[frame] @ np.linalg.pinv(edges[reference])
    stretches = np.linalg.svd(gradient, compute_uv=False)[:, :2]
    assert_allclose(STILL.strain(STILL.material_at(pixels, reference), frame, reference), stretches - 1, atol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_motion_has_a_surgical_size(seed):
    pull = replace(STILL, seed=seed)
    pixels = scattered_pixels(pull)
    breathing = replace(pull, motion="breathe").tracks(pixels, 0)
    assert 1.3 < np.linalg.norm(breathing - breathing.mean(axis=0), axis=-1).max() < 2.5
    assert 6 < np.linalg.norm(pull.tracks(pixels, 0) - breathing, axis=-1).max() < 8
    assert 0.15 < max(pull.strain(pull.material_at(pixels, 0), time).max() for time in range(pull.frames)) < 0.33


@pytest.mark.parametrize("phantom", [STILL, MOVING, replace(STILL, motion="breathe")])
def test_mask_covers_exactly_what_the_tool_changes(phantom):
    view, bare = phantom.view(3), phantom.view(3, tool=False)
    assert bare.tissue.all()
    assert_array_equal(view.depth < bare.depth, ~view.tissue)
    assert_array_equal(view.material, bare.material)
    recoloured = (view.color != bare.color).any(axis=-1)
    assert not recoloured[view.tissue].any()
    assert recoloured[~view.tissue].mean() > 0.99  # the faintest edge can round to the same colour

    points = phantom.camera(3).unproject(phantom.camera(3).pixel_grid(), bare.depth).reshape(-1, 3)
    assert_array_equal(phantom.seen(points, 3), view.tissue.ravel())
    assert not phantom.seen(points + np.array([200, 0, 0]), 3).any()


@pytest.mark.parametrize("motion", ["pull", "breathe"])
def test_tool_uncovers_most_of_what_it_hides(motion):
    phantom = replace(STILL, motion=motion)
    tracks = phantom.tracks(scattered_pixels(phantom, 3000), 0)
    seen = np.stack([phantom.seen(points, frame) for frame, points in enumerate(tracks)])
    assert 0.08 < 1 - phantom.clip().tissue.mean() < 0.15
    assert seen[:, ~seen[0]].any(axis=0).mean() > 0.85


def test_camera_travels_as_far_as_asked():
    assert_array_equal(STILL.camera(5).world_from_camera, np.eye(4))
    path = np.array([MOVING.camera(time).position for time in np.linspace(0, MOVING.frames - 1, 100)])
    assert np.linalg.norm(np.diff(path, axis=0), axis=1).sum() == pytest.approx(40, rel=0.01)


def test_one_seed_gives_one_clip():
    clip = STILL.clip()
    other = replace(STILL, seed=1).view(4)
    assert_array_equal(replace(STILL).view(4.0).color, clip.color[4])
    assert_array_equal(replace(STILL, frames=17).view(8).depth, clip.depth[4])
    assert np.abs(other.depth - clip.depth[4]).mean() > 1
    assert np.abs(other.color.astype(int) - clip.color[4]).mean() > 10


@pytest.mark.parametrize("bad", [{"frames": 0}, {"seed": -1}, {"motion": "twist"}, {"camera_travel": np.nan}])
def test_bad_settings_are_refused_by_name(bad):
    with pytest.raises(Endo4dError, match=next(iter(bad))):
        Phantom(**bad)
