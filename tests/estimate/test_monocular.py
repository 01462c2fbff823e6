"""Shape, path and focal length from one eye, and what a run says of them."""

import json
import warnings
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
from fits import fit_tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from paths import path_error
from writers import write_video

import endo4d
from endo4d.api.run import fitted_of
from endo4d.data.layouts.endonerf import write_endonerf
from endo4d.data.phantom import Phantom
from endo4d.data.phantom.tube import Tube
from endo4d.estimate.context import Context
from endo4d.estimate.depth.shading import estimate_depth_by_shading
from endo4d.estimate.poses.stage import estimate_poses
from endo4d.estimate.shape.links import Link
from endo4d.estimate.shape.smoothness import build_smoothness_system
from endo4d.estimate.shape.structure import FOCAL, Structure
from endo4d.estimate.shape.terms import DEPTH, RESIDUAL, SHARED, linearise_link
from endo4d.geometry.rotation import compute_adjoint, twists_to_matrices
from endo4d.measurement.coverage import compute_coverage
from endo4d.progress import ignore_stage_progress
from endo4d.runs.thumbnail import ViewThumbnail
from endo4d.train.config import WindowConfig

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RIGID = Tube(160, 128, frames=20, seed=5, travel=20, squeeze=0)
clip_of = cache(lambda phantom: phantom.clip())


def estimated(truth, **changes):
    """The stages, on the images alone."""
    bare = replace(truth, depth=None, unit="relative", has_poses=False)
    bare = replace(bare, world_from_camera=np.tile(np.eye(4), (len(bare), 1, 1)))
    bare = replace(bare, depth=estimate_depth_by_shading(bare, None, ignore_stage_progress).depth, depth_is_prior=True)
    return estimate_poses("clip", replace(bare, **changes), Context(), ignore_stage_progress)


def depth_error(found, truth):
    ratios = (found / truth)[truth > 0]
    return np.abs(ratios / np.median(ratios) - 1).mean()


@pytest.mark.parametrize(
    ("tube", "depth", "path"),
    [
        (RIGID, 0.06, 0.2),
        pytest.param(replace(RIGID, squeeze=0.03, seed=6), 0.12, 1, marks=pytest.mark.slow),
        pytest.param(replace(RIGID, contrast=0.05), 0.12, 1, marks=pytest.mark.slow),
    ],
    ids=["rigid", "deforming", "plain"],
)
def test_a_tube_gets_its_shape_and_path_and_knows_how_well(tube, depth, path):
    found = estimated(truth := clip_of(tube))
    error = depth_error(found.depth, truth.depth)
    assert error < depth and path_error(found.world_from_camera, truth.world_from_camera, rescaled=True) < path
    assert 0.5 * error < found.provenance.parallax.depth_error < 3 * error
    assert np.allclose(found.world_from_camera[0], np.eye(4)) and found.unit == "relative"


@pytest.mark.slow
def test_deformation_is_told_from_the_noise_of_matching():
    rigid, breathing = (
        np.median(estimated(clip_of(each)).deformation)
        for each in (RIGID, Phantom(160, 128, frames=16, seed=4, motion="breathe", camera_travel=30))
    )
    assert rigid < 0.3 * breathing and breathing > 0.001


@pytest.mark.slow
def test_a_camera_that_turns_shows_its_focal_length():
    truth = clip_of(RIGID)
    found = estimated(truth, lens=truth.lens.zoomed(1.3), provenance=replace(truth.provenance, focal_is_assumed=True))
    assert found.lens.fx == pytest.approx(truth.lens.fx, rel=0.05) and found.provenance.focal_error < 0.08


@pytest.mark.slow
def test_given_poses_are_kept_and_give_depth_their_unit():
    truth = clip_of(RIGID)
    prior = 30 * estimate_depth_by_shading(truth, None, ignore_stage_progress).depth
    found = estimated(truth, has_poses=True, world_from_camera=truth.world_from_camera, depth=prior)
    assert np.abs(found.depth / truth.depth - 1).mean() < 0.07
    assert (found.world_from_camera == truth.world_from_camera).all()


@pytest.mark.slow
@pytest.mark.parametrize("moves", [{"motion": "pull"}, {"motion": "breathe"}, {"motion": "lift"}, {"beats": 3}])
def test_tissue_that_moves_under_a_still_camera_is_no_parallax(moves):
    found = estimated(Phantom(160, 128, frames=24, seed=8, **moves).clip())
    assert not found.camera_moves and found.depth_is_guess and not found.warnings


def test_a_view_that_moves_far_but_not_rigidly_is_warned_of():
    clip = Phantom(160, 128, frames=12, motion="slide").clip()
    grid = clip.lens.pixel_grid()
    sway = 1 + 0.7 * np.sin(grid[..., ::-1] / 14)
    color = [cv2.remap(clip.color[0], grid - 2 * k * sway, None, 1, None, cv2.BORDER_REFLECT) for k in range(12)]
    found = estimated(replace(clip, color=np.stack(color)))
    assert not found.camera_moves and any("whole view moves" in text for text in found.warnings)


def test_a_camera_that_only_turns_gives_no_shape():
    whole = Phantom(256, 208, frames=1, motion="slide").clip()
    lens = replace(whole.lens, width=160, height=128, cx=79.5, cy=63.5)
    poses = twists_to_matrices(np.outer(np.linspace(0, 1, 12), [0.06, 0.14, 0.1, 0, 0, 0]))
    maps = [
        whole.lens.project(lens.moved_to(pose).unproject(lens.pixel_grid(), np.ones((128, 160))))[0] for pose in poses
    ]
    color = np.stack([cv2.remap(whole.color[0], each.astype(np.float32), None, cv2.INTER_CUBIC) for each in maps])
    found = estimated(
        replace(whole, color=color, tissue=np.ones(color.shape[:3], bool), lens=lens, frames=np.arange(12))
    )
    assert found.depth_is_guess and any("for parallax to give the shape" in text for text in found.warnings)
    assert np.abs(found.world_from_camera[:, :3, :3] - poses[:, :3, :3]).max() < 0.03


@pytest.mark.parametrize("kind", ["blank", "noise", "mostly masked"])
def test_frames_that_show_nothing_give_no_shape(kind):
    truth = clip_of(RIGID).select(np.arange(20) < 6)
    color = np.random.default_rng(0).integers(0, 255 if kind == "noise" else 1, truth.color.shape, np.uint8)
    tissue = np.zeros_like(truth.tissue)
    tissue[:, 60:66, 80:86] = True
    found = estimated(replace(truth, tissue=tissue) if kind == "mostly masked" else replace(truth, color=color))
    assert found.depth_is_guess and np.isfinite(found.depth).all() and np.isfinite(found.world_from_camera).all()


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_the_slopes_of_a_link_are_those_of_its_misses(seed):
    random, lens = np.random.default_rng(seed), RIGID.camera(0).moved_to(np.eye(4)).resized(32, 24)
    logs, motion = np.float32(random.normal(0, 0.1, (1, 6, 8))), twists_to_matrices(random.normal(0, 0.05, 6))
    structure = Structure(lens, np.eye(4)[None], logs, logs, logs, np.zeros(1))
    # So imprecise that the weights do not depend on the misses.
    link = Link(np.zeros((6, 8, 2), "f4"), np.tile(np.float32([1e-6, 0, 1e-6]), (6, 8, 1)), logs[0], logs[0])
    rows, step = linearise_link(structure, 0, motion, link).rows, 1e-3
    changed = {axis: (structure, twists_to_matrices(step * np.eye(6)[axis]) @ motion) for axis in range(6)}
    changed[DEPTH] = replace(structure, log_depths=logs + np.float32(step)), motion
    changed[SHARED + FOCAL] = replace(structure, lens=lens.zoomed(np.exp(step))), motion
    for axis, (other, moved) in changed.items():
        slope = (rows[RESIDUAL] - linearise_link(other, 0, moved, link).rows[RESIDUAL]) / step
        np.testing.assert_allclose(slope, rows[axis], atol=0.03 * np.abs(rows[axis]).max() + 1e-5)
    twist = random.normal(0, 1e-5, 6)
    np.testing.assert_allclose(
        twists_to_matrices(compute_adjoint(motion) @ twist) @ motion, motion @ twists_to_matrices(twist), atol=1e-8
    )


def test_smoothness_pulls_as_its_bands_say():
    relief, shade = np.random.default_rng(0).normal(0, 0.1, (2, 5, 7))
    bands, pull = build_smoothness_system(relief, shade)
    lower = sum(np.diag(band[: 35 - offset], -offset) for offset, band in enumerate(bands))
    normal = lower + np.tril(lower, -1).T
    np.testing.assert_allclose(normal @ relief.ravel(), -pull, atol=1e-9)
    assert np.abs(normal.sum(1)).max() < 1e-9 < -pull @ relief.ravel()


def sights(tube, frames, hidden=lambda camera, depth: False):
    clip = clip_of(tube)
    depths = [clip.depth[k] * ~np.broadcast_to(hidden(clip.camera(k), clip.depth[k]), (128, 160)) for k in frames]
    return [
        ViewThumbnail(clip.camera(k), clip.color[k], depth, depth > 0) for k, depth in zip(frames, depths, strict=True)
    ]


def test_the_share_that_was_never_seen_is_near_the_truth_and_lies_behind_folds():
    coverage = compute_coverage(sights(RIGID, range(20)))
    assert coverage.never_seen_fraction == pytest.approx(RIGID.never_seen_share(75), rel=0.3)
    assert compute_coverage(sights(RIGID, [0])).never_seen_fraction > 1.3 * coverage.never_seen_fraction


@pytest.mark.slow
def test_a_wall_that_the_camera_never_turned_to_is_a_hole():
    def floor(camera, depth):
        x, y, z = np.moveaxis(camera.unproject(camera.pixel_grid(), depth), -1, 0)
        return (y > 0) & (np.abs(x) < 12) & (z < 60)

    whole, without = (compute_coverage(sights(RIGID, range(0, 20, 2), *how)) for how in ((), (floor,)))
    holes = [each.positions[~each.is_seen] for each in (whole, without)]
    low = [((each[:, 1] > 0) & (np.abs(each[:, 0]) < 8) & (each[:, 2] < 55)).sum() for each in holes]
    assert low[1] > 2 * low[0] and without.never_seen_fraction > whole.never_seen_fraction + 0.03


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("tube") / "tube.mkv", clip_of(RIGID).color)


BARE = {"depth_scale": None, "pose_axes": None, "tools": "none", "depth_model": "shading", "preset": "fast"}


@pytest.mark.slow
def test_a_run_from_bare_video_measures_and_says_what_its_shape_rests_on(video, endo4d_command, tmp_path):
    run = endo4d.fit_clip(video, tmp_path / "run", steps=60, **BARE)
    assert run.camera(0).fx == pytest.approx(RIGID.camera(0).fx, rel=0.05) and run.unit == "relative"
    assert depth_error(np.stack([run.render(k).depth for k in range(20)]), clip_of(RIGID).depth) < 0.08
    pixels = np.mgrid[40:130:16, 30:110:16].reshape(2, -1).T.astype(float)
    places, (one, other) = RIGID.tracks(pixels, 10)[10], np.triu_indices(len(pixels), 1)
    truth = np.linalg.norm(places[one] - places[other], axis=1)
    found = endo4d.measure(run, pixels, 10, what="distance", known_length=("0", "29", truth[28]), errors=True)
    misses = np.abs(found.values[10] - truth)
    assert np.median(misses / truth) < 0.08 and (misses < found.errors["distance"][10]).mean() > 0.85
    assert np.median(found.errors["distance"][10] / truth) < 0.2
    assert "parallax" in found.shape_evidence and any("parallax" in text for text in found.warnings)
    strain = endo4d.measure(run, pixels, 10, what="strain", reference=10)
    assert np.median(np.abs(strain.values[strain.evidence == "seen"])) < 0.03
    page = (run.folder / "report.html").read_text("utf-8")
    assert "parallax and light" in page and "Never seen:" in page
    command = "export", run.folder, "--format", "coverage", "--out", tmp_path / "holes"
    endo4d_command(*command)
    share = json.loads((tmp_path / "holes" / "coverage.json").read_text())["never_seen_share"]
    assert 0.4 < share / RIGID.never_seen_share(75) < 2
    assert (cv2.imread(str(tmp_path / "holes" / "coverage.png")) == (255, 230, 0)).all(2).mean() > 0.005
    endo4d_command(*command, fails="--overwrite")


@pytest.mark.slow
def test_inspect_and_error_bars_tell_a_guess_from_parallax(video, tmp_path):
    still = write_video(tmp_path / "still.mkv", Phantom(160, 128, frames=8, motion="slide").clip().color)
    assert "parallax and the light" in endo4d.inspect_source(video, tmp_path / "a.png")["Shape"]
    assert "guess" in endo4d.inspect_source(still, tmp_path / "b.png")["Shape"]
    run = fit_tiny(still, tmp_path / "run", **BARE)
    tracks = endo4d.track(run, [[30, 30]], 0, errors=True)
    assert tracks.position_errors[0, 0, 2] > 0.4 * tracks.positions[0, 0, 2]
    assert "guess" in endo4d.measure(run, [[30, 30]], 0, what="strain").shape_evidence


@pytest.mark.slow
def test_a_prepared_clip_keeps_its_parallax_until_its_lens_changes(video, tmp_path):
    clip = endo4d.prepare_clip(video, tmp_path / "clip", tools="none", depth_model="shading")
    plain = BARE | {"tools": None, "depth_model": None, "holdout": None}
    record = fitted_of(fit_tiny(clip, tmp_path / "run", **plain)).record
    assert record.depth_error > record.provenance.parallax.depth_error and "estimated focal" in record.shape_evidence
    record = fitted_of(fit_tiny(clip, tmp_path / "other", focal=200, **plain)).record
    assert not record.provenance.parallax and not any("gives the shape" in text for text in record.warnings)


@pytest.mark.slow
def test_windows_share_one_focal_length_and_one_scale_and_close_their_loop(tmp_path, monkeypatch):
    tube = Tube(160, 128, frames=64, seed=7, travel=30, squeeze=0, returns=True)
    source, windows = write_video(tmp_path / "v.mkv", clip_of(tube).color), {"windows.frames": 20, "windows.overlap": 4}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # stopped after its last window
        patch.setattr("endo4d.pipeline.loops._find_loops", lambda *_: 1 / 0)
        endo4d.fit_clip(source, tmp_path / "run", steps=40, settings=windows, report=False, **BARE)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        run = endo4d.fit_clip(source, tmp_path / "run", resume=True, report=False)
    fitted, poses = fitted_of(run), np.stack([run.camera(k).world_from_camera for k in run.frames])
    assert any("came back into view" in str(each.message) for each in said) and fitted.record.corrections
    assert all(window.record.lens.fx == pytest.approx(tube.camera(0).fx, rel=0.05) for window in fitted.windows)
    assert path_error(poses, clip_of(tube).world_from_camera, rescaled=True) < 0.6
    assert depth_error(np.stack([run.render(k).depth for k in range(0, 64, 4)]), clip_of(tube).depth[::4]) < 0.09
    pixels = [[60.0, 50], [100, 80], [80, 40], [70, 85]]
    truth, tracks = tube.tracks(pixels, 0), endo4d.track(run, pixels, 0)
    misses = [np.abs(tracks.pixels[k] - tube.camera(k).project(truth[k])[0]) for k in range(64)]
    assert np.median(np.array(misses)[tracks.state == "seen"]) < 1.5
    assert (
        endo4d.fit_clip(source, run.folder, resume=True, report=False).camera(40).position.tolist()
        == poses[40, :3, 3].tolist()
    )


@pytest.mark.slow
def test_a_prepared_clip_s_loop_is_closed_by_its_fit(tmp_path, monkeypatch):
    tube = Tube(160, 128, frames=64, seed=7, travel=30, squeeze=0, returns=True)
    monkeypatch.setattr("endo4d.pipeline.preparing._WINDOWS", WindowConfig(frames=20, overlap=4))
    clip = endo4d.prepare_clip(write_video(tmp_path / "v.mkv", clip_of(tube).color), tmp_path / "clip", tools="none")
    windows = {"windows.frames": 20, "windows.overlap": 4}
    run = endo4d.fit_clip(clip, tmp_path / "run", steps=40, settings=windows, report=False)
    poses = np.stack([run.camera(k).world_from_camera for k in run.frames])
    assert fitted_of(run).record.corrections
    assert path_error(poses, clip_of(tube).world_from_camera, rescaled=True) < 0.6


def test_windows_may_begin_with_a_held_out_frame_and_an_import_has_no_coverage(tmp_path):
    write_endonerf(Phantom(24, 18, frames=18).clip(), tmp_path / "clip")
    windows = {"windows.frames": 12, "windows.overlap": 4}
    run = fit_tiny(tmp_path / "clip", tmp_path / "run", steps=6, frames=(1, 18), settings=windows)
    assert len(fitted_of(run).windows) > 1 and run.frames[0] == 1
    endo4d.export_as(run, "ply", tmp_path / "ply", frames=(2, 3))
    imported = endo4d.import_ply(tmp_path / "ply" / "000002.ply", tmp_path / "imported")
    with pytest.raises(endo4d.Endo4dError, match="was imported"):
        endo4d.export_as(imported, "coverage", tmp_path / "holes")
