from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from endo4d.data.options import ReadOptions
from endo4d.data.phantom import Phantom
from endo4d.estimate.context import Context
from endo4d.estimate.depth.shading import guess_depth_from_shading
from endo4d.estimate.depth.stage import ensure_depth
from endo4d.estimate.tracks.chained import track_chained
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.geometry.camera import Camera
from endo4d.imaging.gaps import interpolate_gaps
from endo4d.imaging.inpainting import inpaint_smoothly
from endo4d.imaging.points import sample_bilinear
from endo4d.train.guide import Guide
from endo4d.train.init.start_points import argsort_hilbert, sample_holistic_points


def guess_depth(clip):
    return ensure_depth(
        replace(clip, depth=None), Context(ReadOptions(depth_model="shading")), lambda done, total: None
    )


def test_the_shading_prior_inverts_the_fall_off_of_light():
    depth = np.tile(np.linspace(50, 80, 160), (120, 1))
    color = (255 * (50 / depth[..., None]) ** (2 / 2.2) * (0.9, 0.4, 0.4)).round().astype(np.uint8)
    tissue = np.ones(depth.shape, bool)
    color[50:70, 70:90], tissue[50:70, 70:90], color[10:14, 30:34] = 20, False, 255  # a tool and a highlight
    lens = Camera(160, 120, 1e4, 1e4, 79.5, 59.5)
    np.testing.assert_allclose(guess_depth_from_shading(color, tissue, lens), depth / 65, rtol=0.06)
    # The rim of a wide lens is dim for its angle, and pigment is no shape.
    assert guess_depth_from_shading(color, tissue, lens.zoomed(0.01))[0, 0] < 0.8 * depth[0, 0] / 65
    spots = np.kron(np.random.default_rng(0).uniform(0.4, 1, (12, 16, 1)), np.ones((10, 10, 1)))
    assert np.ptp(guess_depth_from_shading((color * spots).astype(np.uint8), tissue, lens)) < 0.3


def test_a_prior_takes_its_scale_from_a_moving_camera():
    clip = Phantom(128, 96, frames=12, motion="breathe", camera_travel=40).clip()
    guessed = guess_depth(clip)
    assert (guessed.unit, guessed.depth_is_prior) == ("relative", True)
    assert np.median(guessed.depth) == pytest.approx(np.median(clip.depth), rel=0.2)


@pytest.mark.parametrize("travel", [0, 15])
def test_flow_tracks_follow_the_phantom(travel):
    phantom = Phantom(160, 128, frames=17, seed=3, camera_travel=travel)
    clip = phantom.clip()
    tracks = track_chained(clip, Surfaces.of(clip), Context(), "plate")
    chosen = tracks.seen[8]
    truth = phantom.tracks(clip.camera(8).project(tracks.points[8, chosen])[0], 8)
    error = np.linalg.norm(tracks.points[:, chosen] - truth, axis=2)[tracks.seen[:, chosen]].mean()
    assert error < 0.2 * np.linalg.norm(truth - truth[8], axis=2).mean()


def test_start_points_come_from_tissue_in_every_frame(tiny_clip):
    points = sample_holistic_points(tiny_clip, 3000, np.random.default_rng(0))
    assert len(points.frames) == pytest.approx(3000, abs=len(tiny_clip))
    for index in range(len(tiny_clip)):
        pixels, depth = tiny_clip.camera(index).project(points.positions[points.frames == index])
        x, y = pixels.round().astype(int).T
        assert len(x) > 200 and tiny_clip.tissue[index, y, x].all()
        np.testing.assert_allclose(depth, tiny_clip.depth[index, y, x], rtol=1e-5)


@given(st.integers(1, 40), st.integers(1, 40), st.floats(0, 1))
def test_fill_keeps_known_pixels_and_stays_within_their_range(height, width, share):
    rng = np.random.default_rng(0)
    image, known = rng.uniform(3, 4, (height, width)).astype(np.float32), rng.random((height, width)) < share
    known[0, 0] = True
    filled = inpaint_smoothly(np.where(known, image, np.nan), known)
    np.testing.assert_array_equal(filled[known], image[known])
    assert 2.999 < filled.min() <= filled.max() < 4.001


def test_sample_is_bilinear_and_holds_the_edge():
    ramp = np.arange(12, dtype=np.float32).reshape(3, 4)
    np.testing.assert_allclose(sample_bilinear(ramp, np.array([[1.5, 0.25], [-9, 1], [1e9, 1e9]])), [2.5, 4, 11])


def test_curve_order_steps_between_neighbours():
    grid = np.indices((16, 16)).reshape(2, -1).T.astype(float)
    assert (np.abs(np.diff(grid[argsort_hilbert(grid)], axis=0)).sum(1) == 1).all()


def test_hidden_times_blend_the_last_and_next_observations():
    values = torch.tensor([[9.0, 1, 9, 9, 4, 9], [5, 6, 7, 8, 9, 3]]).T[..., None].contiguous()
    known = np.array([[0, 1, 0, 0, 1, 0], [0] * 6], bool).T
    interpolate_gaps(values.numpy(), known, ~known)
    assert values[..., 0].T.tolist() == [[1, 1, 2, 3, 4, 4], [5, 6, 7, 8, 9, 3]]


def test_smooth_motion_bends_the_field_and_jerky_motion_does_not():
    def bend(path):
        offsets = path[:, None, None].expand(-1, 1, 3)
        return Guide(
            torch.arange(40.0), torch.zeros(40, 3), torch.zeros(1, 3), offsets, torch.ones(40, 1)
        ).best_cubic_share()

    assert bend(20 * torch.sin(torch.arange(40) / 3)) >= 0.9
    assert bend(10.0 * (torch.arange(40) // 5)) <= 0.1


@pytest.mark.parametrize("jitter", [1e-9, 1e-4])
def test_jitter_in_a_still_cameras_poses_does_not_shrink_the_scene(jitter):
    clip = Phantom(64, 48, frames=6).clip()
    clip.world_from_camera[:, :3, 3] = np.random.default_rng(0).normal(1, jitter, (6, 3))
    assert 0.9 < np.median(guess_depth(clip).depth) < 5
