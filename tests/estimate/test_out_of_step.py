"""Eyes and poses that are out of step with the left image, and depth too sparse to give a scale."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from fits import fit_tiny
from hypothesis import given
from hypothesis import strategies as st

from endo4d.data.layouts.endonerf import write_endonerf
from endo4d.data.options import ReadOptions
from endo4d.data.phantom import Phantom
from endo4d.data.pose_flow import match_frame_pairs
from endo4d.data.pose_lag import compensate_pose_lag, find_lag
from endo4d.data.recording import open_source, read_clip
from endo4d.estimate.context import Context
from endo4d.estimate.depth.stage import attach_eye_offsets
from endo4d.estimate.stages import estimate_missing_inputs, screen_clip
from endo4d.geometry.rotation import twists_to_matrices
from endo4d.progress import ignore_progress

PHANTOM, BASELINE = Phantom(128, 102, frames=18, seed=7), 5.0
FRAMES = np.arange(PHANTOM.frames)
PATHS = {
    "wandering": lambda t: (0, 0.01 * np.sin(0.4 * t), 0, 5 * np.sin(0.3 * t), 3 * np.cos(0.35 * t), 0),
    "steady": lambda t: (0, 0, 0, 0.5 * t - 4, 0, 0),
    "to and fro": lambda t: (0, 0, 0, 2 * np.sin(0.6 * t), 0, 0),
}


def poses(path, late=0.0):
    return PHANTOM.camera(0).world_from_camera @ twists_to_matrices(
        np.array([PATHS[path](t - late) for t in FRAMES], float)
    )


@cache
def eye(path, lead=0.0, baseline=0.0):
    views = [
        PHANTOM.view(8, PHANTOM.camera(0).moved_to(pose).beside(baseline), tool=False) for pose in poses(path, -lead)
    ]
    return np.stack([view.color for view in views]), np.stack([view.depth for view in views])


def filmed(path, late=0.0, **changes):
    color, depth = eye(path)
    parts = {"color": color, "depth": depth, "world_from_camera": poses(path, late), "tissue": depth > 0}
    return replace(PHANTOM.clip(), **parts | changes)


@given(st.floats(-3, 3))
def test_a_shift_in_time_is_undone(lag):
    assert np.allclose(
        compensate_pose_lag(poses("wandering", lag), FRAMES, lag)[3:-3], poses("wandering")[3:-3], atol=0.02
    )


@pytest.mark.parametrize("late", [3, -2, 1.5, 0])
def test_late_poses_are_found_corrected_and_reported(late, tmp_path):
    write_endonerf(filmed("wandering", late), tmp_path)
    source = open_source(tmp_path, options := ReadOptions(depth_scale=1, holdout=8))
    assert source.clip.provenance.pose_lag == pytest.approx(late, abs=0.2 if late else 0)
    assert any("--pose-lag" in warning for warning in source.clip.warnings) == bool(late)
    found = estimate_missing_inputs(
        tmp_path, screen_clip(tmp_path, source.clip, 8), Context(options), ignore_progress
    ).world_from_camera
    off = np.abs((found - poses("wandering")) @ (0, 0, 60, 1)).max(1)  # of the tissue ahead, in mm
    assert np.median(off) < 0.1 and off[:-1].max() < 0.3  # in the end frames too, which have no pose


@pytest.mark.parametrize("path", ["wandering", "to and fro"])
def test_stereo_shows_a_lag_without_depth(path):
    clip = filmed(path, 4, depth=None, right=eye(path, 0, BASELINE)[0], baseline=BASELINE)
    assert find_lag(clip, match_frame_pairs(clip, FRAMES), [np.eye(4)]) == pytest.approx(4, abs=0.3)


def test_the_flag_sets_the_lag(tmp_path):
    write_endonerf(filmed("wandering", 3), tmp_path)
    for lag in 0, 3:
        clip = read_clip(tmp_path, ReadOptions(depth_scale=1, pose_lag=lag))
        assert clip.provenance.pose_lag == lag and not any("--pose-lag" in warning for warning in clip.warnings)


@pytest.mark.slow
@pytest.mark.parametrize("lead", [0, 1, -2])
def test_sideways_motion_shows_a_lead_unless_it_is_steady(lead):
    def found(path, **options):
        clip = filmed(path, depth=None, right=eye(path, lead, BASELINE)[0], baseline=BASELINE)
        return attach_eye_offsets(clip, Context(ReadOptions(**options)))

    swaying = found("to and fro")
    assert swaying.provenance.right_eye.lead == pytest.approx(lead, abs=0.15) and len(swaying.warnings) == bool(lead)
    (warning,) = found("steady").warnings
    assert "hides whether the eyes are in step" in warning and not found("steady", right_lead=lead).warnings


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_few_known_depths_set_no_scale(tiny_clip, tmp_path):
    depth = np.zeros_like(tiny_clip.depth)
    depth[:, 5, 5:9] = 60
    write_endonerf(replace(tiny_clip, depth=depth), tmp_path / "clip")
    run = fit_tiny(tmp_path / "clip", tmp_path / "run", steps=5)
    assert run.unit == "relative" and "too little depth to set a scale" in (run.folder / "run.json").read_text()
