"""Motion that breaks: layers that cover each other, and incisions."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from layers import FlatLift, covered_tracks, opening_shares, side_view
from locations import FIXTURES

import endo4d
from endo4d.api.run import fitted_of
from endo4d.data.layouts.endonerf import write_endonerf
from endo4d.data.phantom import Phantom
from endo4d.estimate.clip_pass import track_clip
from endo4d.estimate.context import Context
from endo4d.estimate.tracks.cuts import Cuts
from endo4d.estimate.tracks.depth_edges import Relief, sharpen_depth_edges
from endo4d.estimate.tracks.surfaces import Surfaces
from endo4d.estimate.tracks.tears import TearEvidence
from endo4d.estimate.tracks.track_depths import estimate_track_depths
from endo4d.geometry.timeline import KeyTimes
from endo4d.imaging.diffusion import DIFFUSION_ITERATIONS, diffuse_on_grid
from endo4d.model.motion import MotionTable
from endo4d.model.skin import Skin
from endo4d.progress import ignore_stage_progress

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def diffused_plainly(values, across, down):
    for weights in down, across.T:
        steps = torch.eye(values.shape[1], dtype=torch.float64).diff(dim=0)
        systems = torch.eye(values.shape[1]) + steps.T @ (weights.T[:, :, None] * steps)
        for _ in range(DIFFUSION_ITERATIONS):
            values = torch.linalg.solve(systems, values.permute(2, 1, 0)).permute(2, 1, 0)
        values = values.mT
    return values


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 99))
def test_diffusion_solves_its_system(rows, columns, seed):
    random = np.random.default_rng(seed)
    shapes = (2, rows, columns), (rows, columns - 1), (rows - 1, columns)
    parts = [random.integers(0, 3, shape) * random.random(shape) for shape in shapes]
    found = diffuse_on_grid(parts[0].transpose(1, 2, 0), parts[1] / 4, parts[2] / 4, (8 * DIFFUSION_ITERATIONS) ** 0.5)
    np.testing.assert_allclose(found.transpose(2, 0, 1), diffused_plainly(*map(torch.tensor, parts)), atol=1e-5)


def test_nothing_is_blurred_across_a_cut():
    sides = np.repeat(np.float32([[0] * 9 + [5] * 7]), 12, 0)
    noisy = sides + np.random.default_rng(0).normal(0, 0.2, sides.shape).astype(np.float32)
    assert np.abs(Cuts.at_steps(sides, 1).blurred(noisy, 4) - sides).max() < 0.1


def test_a_smeared_step_becomes_an_edge_and_a_slope_stays():
    step = np.tile(np.interp(np.arange(40), [18, 21], [50, 70]).astype(np.float32), (40, 1))
    slope = np.tile(np.geomspace(50, 70, 40, dtype=np.float32), (40, 1))
    assert set(np.rint(sharpen_depth_edges(step, 0.03)).ravel()) == {50, 70}
    assert (sharpen_depth_edges(slope, 0.03) == slope).all()
    relief = Relief(sharpen_depth_edges(step, 0.03), np.ones((40, 40), bool), 0.03)
    assert set(np.rint(relief.depth_at(np.linspace((15, 20), (25, 20), 41)))) == {50, 70}


def test_each_lip_keeps_its_own_motion_right_up_to_the_cut():
    def motion(points):
        return np.column_stack([2 * np.sign(points[:, 0]), 0.1 * points[:, 1], np.zeros(len(points))])

    nodes = np.column_stack([*np.mgrid[-9.5:10, -9.5:10].reshape(2, -1), np.full(400, 50)])
    offsets = np.stack([0 * nodes, motion(nodes)])
    table = MotionTable(KeyTimes((0, 1)), np.float32(nodes), np.float32(offsets))
    points = np.random.default_rng(0).uniform((-1, -6, 50), (1, 6, 50), (200, 3))
    np.testing.assert_allclose(table.carry(points, [1])[0] - points, motion(points), atol=0.03)
    np.testing.assert_allclose(Skin.over(table, points).binding.matrix @ offsets[1], motion(points), atol=0.03)


def test_tissue_that_is_lifted_far_from_where_it_rests_keeps_its_measured_depth():
    clip = Phantom(160, 128, frames=20).clip()
    rows, columns = np.indices((128, 160))
    mound = np.exp(-((rows - 64) ** 2 + (columns - 80) ** 2) / (2 * 20**2))
    lifts = np.interp(range(20), [14, 19], [0, 35])[:, None, None]
    clip = replace(clip, depth=np.float32(80 - lifts * mound), tissue=np.ones_like(clip.tissue))
    surfaces = Surfaces.of(clip)
    pixels = np.tile(surfaces.cameras[0].pixel_grid()[::2, ::2].reshape(-1, 2), (20, 1, 1)).astype(np.float32)
    seen = np.ones(pixels.shape[:2], bool)
    depth, _ = estimate_track_depths(clip, surfaces, pixels, np.float32(seen), seen, ~seen)
    measured = surfaces.depth[-1, ::2, ::2].ravel()
    assert np.abs(depth[-1] / measured - 1).max() < 0.03


def fitted(truth, folder, **options):
    write_endonerf(truth.clip(), folder / "clip")
    return endo4d.fit_clip(folder / "clip", folder / "run", preset="fast", depth_scale=1, report=False, **options)


@pytest.mark.slow
def test_a_lifted_organ_leaves_what_it_covers_where_it_was(tmp_path):
    run = fitted(truth := FlatLift(seed=7), tmp_path)
    (off, psnr), (covered, organ, hidden) = side_view(run, truth), covered_tracks(run, truth)
    assert off < 0.03 and psnr > 32
    assert covered.mean() < 0.5 and np.median(organ) < 0.5 and hidden > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("motion", ["incision", "deep_incision"])
def test_an_incision_opens(motion, tmp_path):
    run = fitted(phantom := Phantom(seed=7, motion=motion), tmp_path)
    assert np.median(opening_shares(run, phantom)) == pytest.approx(1, abs=0.15)


def test_an_incision_does_not_vouch_for_a_false_tear_elsewhere(monkeypatch):
    clip, found = Phantom(seed=7, motion="incision", frames=17).clip(), TearEvidence.tears

    def with_a_false_one(signs):
        tears = found(signs)
        tears.across[10:60, 8] |= tears.exist
        return tears

    def at_breaks():
        return track_clip(clip, Context(), ignore_stage_progress).at_break[-1]

    true = at_breaks()
    monkeypatch.setattr(TearEvidence, "tears", with_a_false_one)
    assert true.any() and np.array_equal(at_breaks(), true)


def test_on_smooth_tissue_what_shows_is_labelled_as_seen(truth_run):
    for frame in truth_run.frames[::6]:
        tissue = fitted_of(truth_run).windows[0].masks.tissue(frame)
        assert (endo4d.render_map(truth_run, "evidence", frame)[tissue] != 0).mean() < 0.005


def test_every_back_end_draws_a_table_of_breaks(backend):
    folder = FIXTURES / "run-v4" / "layered"
    for time in 0, 2.5, 3:
        there = endo4d.Run(folder, backend=backend.name).render(time).color
        assert np.abs(there - endo4d.Run(folder).render(time).color.astype(int)).max() <= 1
