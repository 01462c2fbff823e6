"""A camera that moves: its path, the path's gradient, and its light."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from fits import fit_tiny
from paths import path_error
from scipy.spatial.transform import Rotation

import endo4d
from endo4d.api.run import fitted_of
from endo4d.backends.pose_gradient import compute_pose_gradient, sum_pose_moments
from endo4d.backends.reference import render as reference
from endo4d.data.phantom import Phantom
from endo4d.estimate.context import Context
from endo4d.estimate.depth.stage import ensure_depth
from endo4d.estimate.poses.camera_path import estimate_path, remove_pose_jitter
from endo4d.estimate.poses.colmap import estimate_colmap_poses
from endo4d.estimate.poses.interpolation import interpolate_poses
from endo4d.geometry.rotation import twists_to_matrices
from endo4d.pipeline.random_inputs import make_noise, make_random_gaussians, make_tilted_camera

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def quietly(done, total):
    pass


@cache
def rigid(width=160):
    """Tissue that stands still, along a hand-held path that has no pivot."""
    phantom, turn = Phantom(width, width * 4 // 5, frames=20, seed=5), np.linspace(0, 3, 20)[:, None]
    poses = twists_to_matrices(np.sin(turn * (1, 2.1, 0.7, 0.5, 1.3, 1.7)) * (0.04, 0.05, 0.06, 14, 6, 4))
    views = [phantom.view(0, phantom.camera(0).moved_to(pose), tool=False) for pose in poses]
    parts = {name: np.stack([getattr(view, name) for view in views]) for name in ("color", "depth", "tissue")}
    return replace(replace(phantom, frames=1).clip(), **parts, world_from_camera=poses, frames=np.arange(20))


@cache
def deforming():
    return Phantom(160, 128, frames=40, seed=6, camera_travel=100).clip()


def withheld(clip, **changes):
    return replace(clip, world_from_camera=np.tile(np.eye(4), (len(clip), 1, 1)), has_poses=False, **changes)


def as_arrays(clip, poses):
    return endo4d.Clip(
        clip.color, camera=clip.lens, tissue=clip.tissue, depth=clip.depth, mm_per_unit=1, world_from_camera=poses
    )


def poses_of(run):
    return np.stack([run.camera(frame).world_from_camera for frame in run.frames])


@pytest.mark.parametrize("count", [0, 15])
def test_the_poses_gradient_is_that_of_moving_the_camera(backend, count):
    camera = make_tilted_camera(30, 20)
    inputs, upstream = make_random_gaussians(40, camera, harmonics=count), make_noise(5, 20, 30)
    inputs[0][:, 0].clamp_(max=4)
    rows, harmonics = (part.to(backend.device, copy=True).requires_grad_() for part in inputs)
    d_rows, d_harmonics = torch.autograd.grad(
        backend.render(rows, harmonics, camera), [rows, harmonics], upstream.to(rows)
    )
    got = compute_pose_gradient(sum_pose_moments(rows, d_rows, harmonics, d_harmonics).cpu().numpy(), camera)

    def loss(twist):
        return float(
            (
                reference.render(*inputs, camera.moved_to(camera.world_from_camera @ twists_to_matrices(twist)))
                * upstream
            ).sum()
        )

    want = np.array([loss(step) - loss(-step) for step in 1e-9 * np.eye(6)]) / 2e-9
    np.testing.assert_allclose(got, want, atol=1e-3 * np.abs(want).max())


def test_a_rigid_scene_gives_the_path_and_no_pivot_is_forced_on_it():
    assert (
        path_error(estimate_path(withheld(rigid()), Context(), quietly).world_from_camera, rigid().world_from_camera)
        < 0.25
    )


def test_one_eye_gives_the_path_up_to_its_scale():
    clip = ensure_depth(withheld(rigid(), depth=None), Context(), quietly)
    assert (
        path_error(estimate_path(clip, Context(), quietly).world_from_camera, rigid().world_from_camera, rescaled=True)
        < 0.8
    )


def test_the_tissues_tilt_is_not_taken_for_the_cameras():
    path, truth = estimate_path(withheld(deforming()), Context(), quietly), deforming().world_from_camera
    with_pivot, without = (path_error(each.world_from_camera, truth) for each in (path, path.bundle))
    assert with_pivot < 1
    assert with_pivot < without / 2


def test_jitter_in_given_poses_is_removed_and_exact_ones_are_kept():
    clip = deforming()
    shaken = clip.world_from_camera @ twists_to_matrices(
        np.random.default_rng(0).normal(size=(40, 6)) * np.repeat([0.01, 1], 3)
    )
    steadied = remove_pose_jitter(replace(clip, world_from_camera=shaken), Context(), quietly)
    assert path_error(steadied, clip.world_from_camera) < 0.6 * path_error(shaken, clip.world_from_camera)
    assert remove_pose_jitter(clip, Context(), quietly) is None


def test_a_fit_refines_a_pose_that_is_off(tmp_path):
    clip = rigid().select(np.arange(20) < 6)
    poses = clip.world_from_camera.copy()
    poses[3] = poses[3] @ twists_to_matrices(np.array([0, 0, 0, 0.4, 0, 0]))
    settings = {"camera.pose_rate": 0.2, "start.method": "texture", "start.opacity": 0.7}
    run = fit_tiny(as_arrays(clip, poses), tmp_path, preset="static", steps=200, holdout=None, settings=settings)
    point = np.array([0, 0, 65.0])
    off = np.array([run.camera(k).project(point)[0] - clip.camera(k).project(point)[0] for k in range(6)])
    assert np.linalg.norm(off[3] - np.delete(off, 3, 0).mean(0)) < 0.25  # pixels; it began at 0.85


@pytest.mark.slow
def test_the_light_is_found_and_a_still_camera_has_none(tmp_path):
    clip, gains = deforming(), 1 - 0.25 * (np.arange(40) >= 20)
    dimmed = replace(clip, color=(clip.color * gains[:, None, None, None]).astype(np.uint8))
    run = fit_tiny(as_arrays(dimmed, clip.world_from_camera), tmp_path / "moving", steps=200, holdout=None)
    light = fitted_of(run).windows[0].scene.light
    assert light.falloff == pytest.approx(2 / 2.2, abs=0.2)  # an inverse square, under the phantom's gamma
    np.testing.assert_allclose(np.array(light.exposures) - light.exposures[0], np.log(gains), atol=0.04)
    still = fit_tiny(as_arrays(Phantom(80, 64, frames=12).clip(), None), tmp_path / "still")
    assert fitted_of(still).windows[0].scene.light is None and (poses_of(still) == np.eye(4)).all()


def test_frames_that_do_not_train_follow_a_curved_path_and_go_on_past_its_end():
    times = np.arange(12.0)
    truth = twists_to_matrices(np.column_stack([0.01 * times, *np.zeros((2, 12)), times, 0.05 * times**2, 0 * times]))
    known = ~np.isin(times, [5, 11])
    found = interpolate_poses(times, times[known], truth[known], distance=60)
    assert (found[known] == truth[known]).all()
    assert np.abs(found[5] - truth[5]).max() < 0.01 and np.abs(found[11] - truth[11]).max() < 0.15


def test_a_camera_that_starts_with_a_jerk_is_not_bent_before_it():
    times = np.arange(10.0)
    truth = twists_to_matrices(np.outer((times - 5).clip(0), [0, 0, 0, 3, 0, 0]))
    assert np.abs(interpolate_poses(times, times[times != 4], truth[times != 4], 60) - truth).max() < 1e-6


def test_the_path_is_exported_as_tum(tiny_run, tmp_path, endo4d):
    endo4d("export", tiny_run.folder, "--format", "tum", "--out", tmp_path, "--fps", 10)
    table, poses = np.loadtxt(tmp_path / "path.txt"), poses_of(tiny_run)
    np.testing.assert_allclose(table[:, :4], np.column_stack([tiny_run.frames / 10, poses[:, :3, 3]]), atol=1e-6)
    np.testing.assert_allclose(Rotation.from_quat(table[:, 4:]).as_matrix(), poses[:, :3, :3], atol=1e-6)
    endo4d("export", tiny_run.folder, "--format", "tum", "--out", tmp_path, fails="already exists")


@pytest.mark.slow
def test_colmap_finds_a_rigid_path_in_millimetres():
    pytest.importorskip("pycolmap")
    clip = rigid(320).select(np.arange(20) % 2 == 0)
    assert (
        path_error(estimate_colmap_poses(withheld(clip), Context(), quietly).world_from_camera, clip.world_from_camera)
        < 0.3
    )
    with pytest.raises(endo4d.Endo4dError, match="placed only"):
        estimate_colmap_poses(withheld(clip, color=np.zeros_like(clip.color)), Context(), quietly)
