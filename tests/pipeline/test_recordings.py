"""Long recordings: how they are split, and that their windows act as one run."""

import shutil
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
import torch
from estimate.test_camera import as_arrays, poses_of
from fits import fit_tiny, model_of
from hypothesis import given
from hypothesis import strategies as st
from paths import path_error
from scenes import assert_near
from writers import write_video

import endo4d
from endo4d.api.run import fitted_of
from endo4d.data.options import ReadOptions
from endo4d.data.phantom import Phantom
from endo4d.data.recording import Recording
from endo4d.estimate.screening import appearance
from endo4d.estimate.screening import survey as surveys
from endo4d.export.side_view import SideView
from endo4d.geometry.rotation import twists_to_matrices
from endo4d.geometry.similarity import Similarity
from endo4d.model.light import Light
from endo4d.model.scene import Scene
from endo4d.model.transforming import transform_scene
from endo4d.pipeline.random_inputs import make_noise, make_random_field, make_random_gaussians, make_tilted_camera
from endo4d.pipeline.windows import frames_to_spans, spans_to_frames, split_into_windows
from endo4d.train.config import WindowConfig

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error:Pydantic")
PHANTOM = Phantom(128, 102, frames=60, seed=8, camera_travel=60)
SHORT = {"windows.frames": 28}
GRID = np.mgrid[30:100:10, 25:80:10].reshape(2, -1).T


@cache
def other():
    return Phantom(128, 102, frames=24, seed=9).clip()


@cache
def clip():
    return PHANTOM.clip()


def spoilt(color, kind):
    if kind == appearance.COVERED:
        return cv2.GaussianBlur(color, (0, 0), 25) // 2
    if kind == appearance.SMOKE:
        return (0.25 * color + 0.75 * 205).astype(np.uint8)
    return np.ascontiguousarray(color[..., ::-1])  # blue, as drapes are


def planned(color, **options):
    recording = Recording(endo4d.Clip(color), ReadOptions(**options))
    found = surveys.survey(recording, lambda done, total: None, screen=True, by_masks=False)
    return split_into_windows(recording.frames, found, WindowConfig())


@pytest.mark.parametrize("kind", [appearance.COVERED, appearance.SMOKE, appearance.NO_TISSUE])
def test_a_spoilt_stretch_is_a_gap_that_one_window_bridges(kind):
    color = other().color.copy()
    color[11:15] = [spoilt(frame, kind) for frame in color[11:15]]
    (window,), (gap,) = planned(color)
    assert (gap.start, gap.stop, gap.reason) == (11, 15, kind)
    assert window.tolist() == [*range(11), *range(15, 24)]


def test_a_cut_ends_a_window_and_a_jerk_does_not():
    windows, gaps = planned(np.concatenate([clip().color[:12], other().color[:10]]))
    assert ([(each[0], each[-1]) for each in windows], gaps) == ([(0, 11), (12, 21)], [])
    large = Phantom(frames=12, seed=9).clip().color
    assert len(planned(np.concatenate([large[:6, :200, :240], large[6:, 50:250, 70:310]]))[0]) == 1


@pytest.mark.parametrize("kind", ["dark", "grey", "blue", "noise"])
def test_footage_that_is_odd_throughout_is_kept_whole(kind):
    color = other().color
    odd = {"dark": color // 10, "grey": color[..., [1, 1, 1]], "blue": color[..., ::-1]}
    color = odd.get(kind, np.random.default_rng(0).integers(256, size=color.shape, dtype=np.uint8))
    (window,), gaps = planned(color)
    assert len(window) == 24 and not gaps


def test_a_view_that_changes_ends_windows_sooner_than_time_does():
    wide = np.hstack([Phantom(frames=1, seed=seed).view(0, tool=False).color for seed in (1, 2)])
    windows, _ = planned(np.stack([wide[40:168, 3 * k : 3 * k + 160] for k in range(120)]))
    assert 3 <= len(windows) <= 4


def test_held_out_frames_reach_no_plan():
    color = other().color.copy()
    color[1::8] = 0
    (window,), gaps = planned(color, holdout=8)
    assert len(window) == 24 and not gaps


@given(st.lists(st.sampled_from("..........xc"), min_size=1, max_size=400), st.integers(8, 90), st.integers(4, 12))
def test_every_frame_is_in_a_window_or_a_gap(marks, most, overlap):
    marks, frames = np.array([".", *marks]), 5 + np.arange(len(marks) + 1)
    faults, still = np.where(marks == "x", "smoke", "").astype(object), np.tile(np.eye(3), (len(marks), 1, 1))
    found = surveys.Survey(np.arange(len(marks)), faults, marks == "c", still, "")
    windows, gaps = split_into_windows(frames, found, WindowConfig(frames=most, overlap=overlap))
    assert set(np.concatenate(windows)) == set(frames[marks != "x"])
    assert [frame for gap in gaps for frame in range(gap.start, gap.stop)] == frames[marks == "x"].tolist()
    assert max(map(len, windows)) <= max(most, 3 * overlap)
    for window, after in zip(windows, [*windows[1:], None], strict=True):
        assert (spans_to_frames(frames_to_spans(window, frames), frames) == window).all()
        assert not (marks[window[1:] - 5] == "c").any()
        assert after is None or len(np.intersect1d(window, after)) == overlap * (marks[after[0] - 5] != "c")


def test_a_placed_scene_draws_the_same_from_a_placed_camera():
    camera, field = make_tilted_camera(), make_random_field()
    gains = (0.3, 0, 0, 0, *[0.1] * 3, *[0.2] * 7, 0, 0)
    field.shape = replace(field.shape, gains=gains, lattice_steps=((0.7, 0, 0), (0, 0.7, 0), (0, 0, 2.0)))
    light = Light((0, 9), (tuple(camera.position),) * 2, (tuple(camera.rotation[:, 2]),) * 2, (1.5, 1.7), 0.9, 1.0)
    scene = Scene(*make_random_gaussians(150, camera), field, None, 5.0, 0.3, light)
    by = Similarity(twists_to_matrices(make_noise(6).double().numpy()), 1.7)
    got = transform_scene(scene, by).render(4.2, camera.moved_to(by.transform_poses(camera.world_from_camera)))
    assert_near(got / torch.tensor([1, 1, 1, 1.7, 1])[:, None, None], scene.render(4.2, camera), 2e-3)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Poses are withheld. No more than a window can be decoded at once."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("endo4d.data.images.MAX_CLIP_PIXELS", 28 * 128 * 102)
        folder, settings = tmp_path_factory.mktemp("long"), SHORT | {"passes": 12}
        return endo4d.fit_clip(as_arrays(clip(), None), folder, holdout=8, settings=settings, device="cpu")


def test_windows_share_one_world(run):
    assert len(fitted_of(run).windows) == 3 and run.unit == "mm" and run.finished
    assert path_error(poses_of(run), clip().world_from_camera) < 3
    steps = np.linalg.norm(np.diff(poses_of(run)[:, :3, 3], axis=0), axis=1)
    assert steps.max() < 1.6 * np.median(steps)
    assert "in 3 windows" in (run.folder / "report.html").read_text()


def test_tissue_that_one_window_lacks_does_not_darken_at_a_seam(run):
    fitted = fitted_of(run)
    time = sum(fitted.seams[0].fade) / 2
    camera = SideView(fitted, 25).camera(time)
    own, other = (
        window.renderer(fitted.backend).draw(window.model_time(time), view, None)
        for window, view, _ in fitted.blend_windows(time, camera)
    )
    alone = own.any(2) != other.any(2)
    for image in fitted.draw(time, camera), fitted.render(time, camera).color:
        assert alone.sum() > 50 and np.abs(image - np.maximum(own, other).astype(int))[alone].mean() < 1


def test_no_seam_shows(run):
    scores = endo4d.evaluate(run, source=as_arrays(clip(), None))
    assert (
        scores["frames"] == run.held_out.tolist()
        and scores["psnr_tissue"] > scores["neighbour_blend"]["psnr_tissue"] + 3
    )
    assert scores["depth"]["rmse"] < 0.5
    errors = np.array(
        [
            np.mean((got - np.float32(want))[mask] ** 2)
            for got, want, mask in zip(run.play(run.frames), clip().color, clip().tissue, strict=True)
        ]
    )
    trained = np.isin(run.frames, fitted_of(run).record.trained)
    for seam in fitted_of(run).seams:
        near = np.abs(run.frames - seam.frame) <= 2
        assert 10 * np.log10(errors[near & trained].mean() / errors[trained].mean()) < 0.5
        before, after = (run.render(seam.frame + step) for step in (-1e-3, 1e-3))
        assert np.abs(before.color - np.float32(after.color)).mean() < 0.1
        assert np.abs(before.depth - after.depth).mean() < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("frame", [0, 30, 59])
def test_tracks_are_handed_over(run, frame):
    tracks, truth = endo4d.track(run, GRID, frame), PHANTOM.tracks(GRID, frame)
    true_pixels = np.stack([PHANTOM.camera(time).project(now)[0] for time, now in enumerate(truth)])
    assert np.linalg.norm(tracks.pixels - true_pixels, axis=2)[tracks.state == "seen"].mean() < 0.7
    for seam in fitted_of(run).seams:
        around = tracks.positions[seam.frame - 1 : seam.frame + 2]
        assert np.percentile(np.linalg.norm(around[0] - 2 * around[1] + around[2], axis=1), 90) < 0.3


@pytest.mark.slow
def test_points_of_different_windows_are_measured_together(run):
    pixels, frames = np.array([[40.0, 30], [70, 35], [60, 70]]), [50, 2, 50]
    truth = np.concatenate([PHANTOM.tracks(pixel[None], frame) for pixel, frame in zip(pixels, frames, strict=True)], 1)
    found = endo4d.measure(run, pixels, frames, what="distance").values
    np.testing.assert_allclose(found, np.linalg.norm(truth[:, [0, 0, 1]] - truth[:, [1, 2, 2]], axis=2), atol=0.8)
    for what in "geodesic", "area", "strain", "velocity":
        assert np.isfinite(endo4d.measure(run, pixels, frames, what=what).values).all()
    assert np.nanmedian(np.abs(endo4d.render_map(run, "strain", 58))) < 0.1


@pytest.mark.slow
def test_exports_cross_seams(run, tmp_path):
    frames = [5, fitted_of(run).seams[1].frame + 4]
    for frame, path in zip(frames, endo4d.export_as(run, "ply", tmp_path, frames=frames), strict=True):
        still = endo4d.import_ply(path, tmp_path / f"imported{frame}")
        assert np.abs(still.render(0).color - np.float32(run.render(frame).color)).mean() < 1.5
    assert len(endo4d.export_as(run, "mesh", tmp_path, frames=frames)) == 4


@pytest.mark.slow
def test_one_eye_keeps_one_scale(tmp_path):
    run = fit_tiny(
        endo4d.Clip(clip().color, camera=clip().lens, tissue=clip().tissue), tmp_path, depth_scale=None, settings=SHORT
    )
    distances = np.array([np.median(run.render(frame).depth) for frame in run.frames])
    assert run.unit == "relative" and np.abs(np.diff(np.log(distances))).max() < 0.03
    assert path_error(poses_of(run), clip().world_from_camera, rescaled=True) < 4


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    """A video with smoke in frames 8 to 11, and a shot change before 24."""
    color, folder = np.concatenate([other().color, clip().color[:12]]), tmp_path_factory.mktemp("broken")
    color[8:12] = [spoilt(frame, appearance.SMOKE) for frame in color[8:12]]
    return fit_tiny(write_video(folder / "a.mp4", color), folder / "run", depth_scale=None, tools="none", report=True)


@pytest.mark.slow
def test_gaps_are_reported_and_marked(broken, tmp_path, endo4d):
    assert broken.gaps == [(8, 12, appearance.SMOKE)]
    assert "frames 8 to 11: smoke" in (broken.folder / "report.html").read_text()
    assert "frames 8 to 11: smoke" in endo4d("inspect", fitted_of(broken).record.source, "--out", tmp_path / "a.png")
    assert "4 of 36 frames are not fitted" in endo4d("eval", broken.folder)
    endo4d("render", broken.folder, "--out", tmp_path, "--frames", "7:13", "--maps", "evidence", "strain")
    assert "4 of them" in endo4d.err and len(list((tmp_path / "color").iterdir())) == 6
    endo4d("render", broken.folder, "--out", tmp_path / "side", "--time", 10, 30, "--orbit", 20, "--maps", "depth")
    smoke, clear = (cv2.imread(str(tmp_path / f"side/depth/0000{frame}.png"))[:20] for frame in (10, 30))
    assert clear.any() and not smoke.any()
    view = broken.render(10)
    assert (
        not view.depth.any() and np.ptp(view.color, axis=2).max() == 0 < np.ptp(broken.render(12).color, axis=2).mean()
    )
    endo4d("export", broken.folder, "--format", "tum", "--out", tmp_path)
    assert len(np.loadtxt(tmp_path / "path.txt")) == 32


@pytest.mark.slow
def test_a_track_crosses_smoke_and_is_lost_at_a_cut(broken):
    assert "lost" in endo4d.track(broken, [[100, 45]], 0).state  # beside the tool, which has no mask
    tracks = endo4d.track(broken, [[40, 25]], 0)
    assert tracks.state[:, 0].tolist() == ["seen"] * 8 + ["hidden"] * 4 + ["seen"] * 12 + ["outside"] * 12
    assert (tracks.evidence[24:] == "never seen").all() and not np.ptp(tracks.positions[24:], axis=0).any()
    moved = endo4d.measure(broken, [[40, 25]], 30, what="displacement")
    assert moved.reference == 24 and moved.evidence[30, 0] == "seen"
    assert (endo4d.render_map(broken, "evidence", 10) == 2).all()
    assert np.isnan(endo4d.render_map(broken, "displacement", 30, reference=0)).all()
    assert np.isfinite(endo4d.render_map(broken, "displacement", 30)).any()


@pytest.mark.slow
def test_a_run_opens_while_windows_are_missing_and_resume_fits_only_those(broken, tmp_path):
    folder = shutil.copytree(broken.folder, tmp_path / "run")
    shutil.rmtree(folder / "windows/000000")
    partial, kept = endo4d.Run(folder), (folder / "windows/000001/model.safetensors").stat().st_mtime_ns
    assert not partial.finished and [gap[:2] for gap in partial.gaps] == [(0, 8), (8, 12), (12, 24)]
    assert np.abs(partial.render(30).color - np.float32(broken.render(30).color)).mean() < 0.1
    assert endo4d.fit_clip(fitted_of(broken).record.source, folder, resume=True, report=False, device="cpu").finished
    assert model_of(folder / "windows/000000") == model_of(broken.folder / "windows/000000")
    assert (folder / "windows/000001/model.safetensors").stat().st_mtime_ns == kept
    with pytest.raises(endo4d.Endo4dError, match="is not the clip"):
        endo4d.fit_clip(as_arrays(other(), None), folder, resume=True)


@pytest.mark.slow
def test_a_wrong_flag_replaces_nothing(broken, tmp_path):
    folder = shutil.copytree(broken.folder, tmp_path / "run")
    with pytest.raises(endo4d.Endo4dError, match="no depth to scale"):
        endo4d.fit_clip(fitted_of(broken).record.source, folder, overwrite=True, depth_scale=1)
    assert endo4d.Run(folder).finished


def test_a_held_out_frame_beside_a_gap_or_cut_is_left_out():
    color = np.concatenate([other().color[:17], clip().color[:8]])
    color[9:12] = 0
    assert [(gap.start, gap.stop) for gap in planned(color, holdout=8)[1]] == [(9, 12), (17, 18)]


TINY = {"steps": 4, "tools": "none", "settings": {"windows.frames": 16, "windows.overlap": 4}}


def test_a_frozen_image_is_no_cut_and_a_window_of_it_is_a_gap(tmp_path):
    color = other().color[:, ::2, ::2]
    run = fit_tiny(
        endo4d.Clip(color[[*range(9), *[9] * 8, *range(10, 17)]]),
        tmp_path / "a",
        holdout=None,
        depth_scale=None,
        **TINY,
    )
    assert [window.shot for window in fitted_of(run).windows] == [0, 0]
    run = fit_tiny(endo4d.Clip(color[[*range(9), *[9] * 30, *range(10, 19)]]), tmp_path / "b", depth_scale=None, **TINY)
    assert run.finished and "repeats" in run.gaps[0][2]


@pytest.mark.slow
def test_depth_that_ends_early_fits_and_other_depth_does_not_resume(tmp_path):
    whole = other()
    cut_short = replace(whole, depth=whole.depth * (np.arange(24) < 9)[:, None, None])
    run = fit_tiny(as_arrays(cut_short, None), tmp_path, **TINY)
    assert (
        run.finished
        and run.unit == "relative"
        and any("no measured scale" in text for text in fitted_of(run).record.warnings)
    )
    with pytest.raises(endo4d.Endo4dError, match="is not the clip"):
        endo4d.fit_clip(as_arrays(whole, None), tmp_path, resume=True)


@pytest.mark.slow
def test_overwriting_removes_the_old_windows_and_nothing_else(broken, tmp_path, tiny_source):
    folder = shutil.copytree(broken.folder, tmp_path / "run")
    (folder / "windows/000001/notes.txt").write_text("mine")
    assert len(fitted_of(fit_tiny(tiny_source, folder, overwrite=True, steps=4)).windows) == 1
    assert [path.name for path in (folder / "windows").rglob("*")] == ["000001", "notes.txt"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("still", [0, 1])
def test_monocular_windows_share_a_scale_though_one_has_no_parallax(tmp_path, still):
    """Given poses that only jitter in one window gave it a scale of its own, far from its neighbour's."""
    phantom = Phantom(64, 48, frames=12, camera_travel=10).clip()
    order = np.r_[[0] * 12, 0:12] if still == 0 else np.r_[0:12, [11] * 12]
    random, poses = np.random.default_rng(0), phantom.world_from_camera[order]
    poses[:, :3, 3] += random.normal(0, 1e-4, (24, 3))
    color = (phantom.color[order] + random.normal(0, 6, (24, 48, 64, 3))).clip(0, 255).astype(np.uint8)
    clip = endo4d.Clip(color, camera=phantom.lens, tissue=phantom.tissue[order], world_from_camera=poses)
    settings = {"windows.frames": 12, "windows.overlap": 4, "windows.new_view": 1}
    run = fit_tiny(clip, tmp_path, steps=4, holdout=0, depth_scale=None, settings=settings)
    fitted = [np.median(window.record.distances) for window in fitted_of(run).windows]
    shown = [np.median(run.render(frame).depth) for frame in (2, 12, 21)]
    assert max(fitted) > 10 * min(fitted) and max(shown) < 1.6 * min(shown)
    assert 0.5 < np.median(shown) / np.median(phantom.depth) < 2
