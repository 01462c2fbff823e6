"""A fit's Gaussians form one thin surface, what a tool hid looks like tissue, and invented tissue is marked."""

from dataclasses import replace
from types import SimpleNamespace

import av
import numpy as np
import pytest
import torch
from export.test_exports import parsed
from hidden import score_under_rod
from hypothesis import given
from hypothesis import strategies as st

import endo4d
from endo4d.api.run import fitted_of
from endo4d.backends.cpu.forward import render_planes
from endo4d.backends.gaussians import COVERAGE, DEPTH, LOG_SCALE, MEAN
from endo4d.data.phantom import Phantom
from endo4d.estimate.depth.shading import estimate_depth_by_shading
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.evaluation.limits import Trust, Use
from endo4d.evaluation.side_detail import measure_side_detail
from endo4d.evaluation.verdict import compute_verdict
from endo4d.geometry.timeline import KeyTimes
from endo4d.imaging.sampling import shrink_mask
from endo4d.model.motion import MotionTable, build_blend_matrix
from endo4d.train.init.discs import scatter_pixels
from endo4d.train.init.seeding import DiscSeeder
from endo4d.train.losses.image import make_target
from endo4d.train.presets import make_config
from endo4d.train.steady_depth import shrink_guessed_depth

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
DENSITY = 0.12


def sower_of(depths, table=None):
    """Of a clip without tools whose frames have these depths."""
    clip = Phantom(96, 80, frames=len(depths)).clip()
    clip = replace(clip, depth=np.float32(depths), tissue=np.ones_like(clip.tissue))
    return clip, DiscSeeder(clip, Surfaces.of(clip), table or MotionTable.still(), make_config("fast").start, 0)


@given(st.floats(0.02, 0.4), st.floats(0, 1))
def test_points_are_scattered_evenly_at_any_density(density, phase):
    pixels, spacing = scatter_pixels(np.ones((9, 9), bool), np.full((9, 9), density, np.float32), (120, 120), phase)
    counts = np.histogram2d(*pixels.T, 3, [(0, 120)] * 2)[0] / (40 * 40 * density)
    assert np.abs(counts - 1).max() < 0.2 and np.allclose(spacing, density**-0.5)


def test_a_still_surface_is_sown_once():
    _, seeder = sower_of(np.full((12, 80, 96), 50))
    assert seeder.count_views() < 1.1 and len(seeder.seed(DENSITY).rows) == pytest.approx(DENSITY * 96 * 80, rel=0.1)


def test_a_steep_slope_has_no_gaps_when_it_is_seen_face_on():
    lens = Phantom(96, 80).camera(0)
    clip, seeder = sower_of(np.tile(50 / (1 - 1.4 * (np.arange(96) - lens.cx) / lens.fx), (4, 80, 1)))
    pose, normal = np.eye(4), np.array([-1.4, 0, 1]) / np.hypot(1.4, 1)
    pose[:3, :3] = np.column_stack([np.cross((0, 1, 0), normal), (0, 1, 0), normal])
    pose[:3, 3] = (0, 0, 50) - 30 * normal
    image = render_planes(seeder.seed(DENSITY).rows, clip.lens.moved_to(pose))[:, 25:55, 33:63]
    assert image[COVERAGE].min() > 0.2 and np.abs(image[DEPTH] - 30).max() < 0.5


def test_where_the_table_fails_new_surface_replaces_the_old():
    clip, seeder = sower_of(np.repeat([50, 70], 6)[:, None, None] * np.ones((80, 96)))
    discs = seeder.seed(DENSITY)
    resting = seeder.find_fades_and_offsets(discs)[0]
    for frame, depth in (1, 50), (10, 70):
        image = render_planes(discs.rows[~resting[frame]], clip.lens)
        assert np.percentile(image[COVERAGE], 1) > 0.2 and np.median(image[DEPTH]) == pytest.approx(depth, abs=3)
    assert resting[10, discs.rows[:, MEAN][:, 2] < 60].mean() > 0.95


def test_a_layer_that_comes_in_front_is_not_pulled_towards_the_one_behind():
    depth = np.full((12, 80, 96), 80.0)
    depth[9:, 20:60, 25:70] = 45
    clip, _ = sower_of(depth)
    clip.tissue[9:, 40:, 40:52] = False  # a tool holds it, so its rim there is no clean edge
    seeder = DiscSeeder(clip, Surfaces.of(clip), MotionTable.still(), make_config("fast").start, 0)
    pixels, depths = clip.lens.project(seeder.seed(DENSITY).rows[:, MEAN])
    in_front = ((pixels > (29, 24)) & (pixels < (66, 40))).all(1) & (depths < 78)
    assert in_front.sum() > 30 and np.median(depths[in_front]) == pytest.approx(45, abs=1)


def test_replaced_surface_does_not_come_back_when_the_camera_turns_away():
    clip, _ = sower_of(np.repeat([50, 70, 70], 6)[:, None, None] * np.ones((80, 96)))
    poses = np.tile(np.eye(4), (18, 1, 1))
    poses[12:, 0, 3] = 500
    clip = replace(clip, world_from_camera=poses)
    seeder = DiscSeeder(clip, Surfaces.of(clip), MotionTable.still(), make_config("fast").start, 0)
    discs = seeder.seed(DENSITY)
    faded = seeder.find_fades_and_offsets(discs)[0]
    for frame, depth in (1, 50), (16, 70):
        image = render_planes(discs.rows[~faded[frame]], clip.camera(0))
        assert image[COVERAGE, 1:-1, 1:-1].min() > 0 and np.median(image[DEPTH]) == pytest.approx(depth, abs=3)


@pytest.mark.parametrize(("stretch", "covers"), [((1, 1), True), ((2, 0.5), True), ((0.5, 0.5), False)])
def test_a_floating_disc_fades_where_the_area_of_others_covers_for_it(stretch, covers):
    _, seeder = sower_of(np.full((4, 80, 96), 50))
    surface = seeder.seed(DENSITY)
    surface.rows[:, LOG_SCALE] += np.log([*stretch, 1])
    floating = surface.take(np.arange(0, len(surface.rows), 20))
    floating.rows[:, MEAN] /= 2
    faded = seeder.find_fades_and_offsets(surface.join(floating))[0]
    assert (faded[:, len(surface.rows) :] == covers).mean() > 0.9 and not faded[:, : len(surface.rows)].any()


def test_guessed_depth_trains_the_same_surface_from_a_fraction_of_the_memory():
    clip = Phantom(640, 512, frames=2).clip()
    guess = replace(clip, depth=estimate_depth_by_shading(clip, None, lambda *_: None).depth, depth_is_prior=True)
    small = shrink_guessed_depth(guess)
    assert small.depth.nbytes < guess.depth.nbytes / 8
    np.testing.assert_allclose(make_target(small, 1).depth, guess.depth[1], 0.01)
    np.testing.assert_allclose(Surfaces.of(small).depth, Surfaces.of(guess).depth, 0.01)
    np.testing.assert_allclose(small.distances, guess.distances, 0.001)
    guess.depth[0, 9, 9] = 0
    assert shrink_guessed_depth(guess) is guess and shrink_guessed_depth(clip) is clip


def test_a_gaussian_follows_the_nodes_beside_it_and_not_others_with_the_same_mean_place():
    grid = np.column_stack([*np.mgrid[:8, :8].reshape(2, -1), np.zeros(64)]).astype(np.float32)
    offsets = np.zeros((2, 128, 3), np.float32)
    offsets[..., 0] = np.outer([-20, 20], np.repeat([1, -1], 64))
    table = MotionTable(KeyTimes((0.0, 1.0)), np.vstack([grid, grid + 0.1]), offsets)
    canonical, corners, weights, _ = table.bind(grid + np.float32([-19.9, 0.1, 0.1]), 0)
    moved = canonical + build_blend_matrix(corners, weights, 128) @ offsets[1]
    np.testing.assert_allclose(moved, grid + np.float32([20.1, 0.1, 0.1]), atol=1e-4)


@pytest.mark.parametrize("flicker", [0, 0.12])
def test_tissue_under_a_tool_comes_from_other_frames_in_the_present_light(tmp_path, flicker):
    phantom = Phantom(200, 96, frames=36, seed=3, motion="breathe")
    views = [phantom.view(frame, tool=False) for frame in range(phantom.frames)]
    color = np.uint8([view.color * (0.85 + flicker * np.cos(k / 3)) for k, view in enumerate(views)])
    depth = np.stack([view.depth for view in views])
    under, beside, held = score_under_rod(color, depth > 0, tmp_path, camera=phantom.camera(0), depth=depth)
    assert under > (held + 10 if flicker else beside - 4)


def test_a_fog_is_not_trusted_for_looking(truth_run):
    run = fitted_of(endo4d.Run(truth_run.folder))
    assert next(each for each in compute_verdict(run).findings if each.key == "side").looking is Trust.YES
    rows = run.windows[0].scene.rows
    nearer = 1 + 0.12 * torch.randn(len(rows), 1, generator=torch.Generator().manual_seed(0))
    rows[:, MEAN] *= nearer
    rows[:, LOG_SCALE] += nearer.log()
    assert next(each for each in compute_verdict(run).doubts(Use.LOOKING) if each.key == "side").value < 0.75


def test_the_edge_of_the_endoscopes_view_is_not_taken_for_pattern(monkeypatch, blocked_run):
    """A wall with a faint pattern goes on past the image's edge, and a side view shows more of it."""
    run = fitted_of(blocked_run)

    def render_wall(self, time, camera):
        rays = camera.unproject(camera.pixel_grid(), np.ones((80, 96))) - camera.position
        depth = 50 / (1 - 0.8 * rays[..., 1])
        x, y, _ = np.moveaxis(camera.position + rays * depth[..., None], 2, 0)
        green = 120 + 4 * np.sin(1.2 * x) * np.cos(y)
        return SimpleNamespace(color=np.uint8(np.dstack([0 * x + 200, green, green])), depth=depth)

    monkeypatch.setattr(type(run), "render", render_wall)
    assert measure_side_detail(run, 1) > 0.95


def saturation(color):
    return np.ptp(color.astype(float), axis=-1).mean()


def test_a_video_greys_what_was_never_seen_and_nothing_else(blocked_run, tmp_path):
    def first_frame(**options):
        (path,) = endo4d.export_as(blocked_run, "video", tmp_path, frames=(0, 2), overwrite=True, **options)
        with av.open(path) as video:
            return next(video.decode(video=0)).to_ndarray(format="rgb24")

    evidence, marked, plain = endo4d.render_map(blocked_run, "evidence", 0), first_frame(), first_frame(no_mark=True)
    never, seen = shrink_mask(evidence == 2, 2), shrink_mask(evidence < 2, 4)
    assert never.sum() > 100 and saturation(marked[never]) < 0.6 * saturation(plain[never])
    assert saturation(marked[seen]) == pytest.approx(saturation(plain[seen]), rel=0.03)


def test_a_ply_file_says_which_gaussians_were_never_seen(blocked_run, tmp_path):
    data = parsed(endo4d.export_as(blocked_run, "ply", tmp_path / "a", frames=[0])[0])
    pixels = blocked_run.camera(0).project(np.column_stack([data[axis] for axis in "xyz"]))[0]
    hidden, shown = ((np.abs(pixels - centre) < 12).all(1) for centre in [(75, 40), (20, 62)])
    assert data["never_seen"][shown].mean() < 0.02 and data["never_seen"][hidden].mean() > 0.95
    plain = parsed(endo4d.export_as(blocked_run, "ply", tmp_path / "b", frames=[0], no_mark=True)[0])
    assert "never_seen" not in plain.dtype.names
