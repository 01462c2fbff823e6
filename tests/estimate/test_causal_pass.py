"""The one pass that `live`, `prepare` and `fit` run, and what is built on its tracks."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import endo4d
from endo4d.backends.threads import prefetch_items
from endo4d.data.phantom import Phantom
from endo4d.data.phantom.recording import write_recording
from endo4d.estimate import causal
from endo4d.estimate.clip_pass import match_eyes_and_track, track_clip
from endo4d.estimate.context import Context
from endo4d.estimate.depth import matcher
from endo4d.estimate.depth.stereo import match_single_frame
from endo4d.estimate.poses import camera_path
from endo4d.estimate.poses.observations import Observations
from endo4d.estimate.tracks.hidden_motion import project_onto_smooth_surface
from endo4d.geometry.camera import Camera
from endo4d.progress import ignore_stage_progress

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PHANTOM, BASELINE = Phantom(160, 128, frames=12, seed=3), 5.0
LENS = Camera(320, 256, 300, 300, 159.5, 127.5)


@cache
def truth():
    return PHANTOM.clip()


@cache
def two_eyes():
    right = np.stack([PHANTOM.view(k, PHANTOM.camera(k).beside(BASELINE)).color for k in range(PHANTOM.frames)])
    return replace(truth(), right=right, baseline=BASELINE, depth=None)


def calls_of(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **more: calls.append(args) or real(*args, **more))
    return calls


def test_most_frames_only_refine_the_last_disparity_and_lose_nothing_by_it(monkeypatch):
    alone = np.stack([match_single_frame(two_eyes(), index)[0] for index in range(PHANTOM.frames)])
    searches = calls_of(monkeypatch, matcher, "search_disparity")
    carried = match_eyes_and_track(two_eyes(), Context(), ignore_stage_progress).depth
    assert 1 < len(searches) <= PHANTOM.frames // 2
    both = (alone > 0) & (carried > 0) & truth().tissue
    ours, theirs = (np.median(np.abs(each - truth().depth)[both]) for each in (carried, alone))
    assert both.sum() > 0.7 * truth().tissue.sum() and ours < min(1.1 * theirs, 0.6)


def test_no_later_frame_changes_an_earlier_one_s_depth():
    whole, begun = (
        match_eyes_and_track(clip, Context(), ignore_stage_progress).depth
        for clip in (two_eyes(), two_eyes().select(np.arange(12) < 7))
    )
    assert np.array_equal(whole[:7], begun)


def test_tracks_are_kept_for_one_set_of_masks_alone():
    context, clip = Context(), truth()
    paths = track_clip(clip, context, ignore_stage_progress)
    assert track_clip(replace(clip, has_poses=False), context, ignore_stage_progress) is paths
    masked = track_clip(replace(clip, tissue=clip.tissue & (np.arange(160) < 80)), context, ignore_stage_progress)
    assert masked.seen.sum() < 0.7 * paths.seen.sum()


@pytest.mark.parametrize("command", ["fit_clip", "prepare_clip"])
def test_depth_poses_and_tracks_all_come_from_one_pass(monkeypatch, tmp_path, command):
    write_recording(PHANTOM, source := tmp_path / "source")
    passes = calls_of(monkeypatch, causal.CausalPass, "__init__")
    flags = {"preset": "fast", "steps": 4, "report": False} if command == "fit_clip" else {}
    getattr(endo4d, command)(source, tmp_path / "out", **flags)
    assert len(passes) == 1


@pytest.mark.parametrize(("shown", "moves"), [(320, True), (70, False)])
def test_a_small_piece_of_tissue_says_nothing_of_the_camera(shown, moves):
    grid = LENS.pixel_grid()[4::8, 4::8].reshape(-1, 2)
    pixels = np.stack([np.add(grid, (3 * max(frame - 12, 0), 0)) for frame in range(20)]).astype(np.float32)
    pixels[12:, (grid > shown).any(1)] = np.nan
    depth = np.where(np.isfinite(pixels[..., 0]), np.float32(60), np.nan)
    stretches = camera_path._fit_segments(Observations(LENS, pixels, depth), depth_is_prior=False)
    assert camera_path._has_camera_motion(stretches, 0.12) == moves


def test_guessed_tracks_that_cross_end_on_one_sheet_and_keep_their_pixels():
    random = np.random.default_rng(0)
    pixels = random.uniform(0, 1, (6000, 2)) * (319, 255)
    slope = 1 + pixels[:, 0] / 1000
    points = LENS.unproject(pixels, slope * random.choice([0.9, 1.1], len(pixels)))[None].astype(np.float32)
    project_onto_smooth_surface(points, np.ones((1, len(pixels)), bool), [LENS])
    now, depth = LENS.project(points[0])
    assert np.abs(now - pixels).max() < 1e-3 and np.abs(depth / slope - 1).mean() < 0.02


def test_work_ahead_keeps_its_order_passes_failures_on_and_is_closed():
    closed = []

    def count(fails_at):
        try:
            for number in range(9):
                yield 1 // (number != fails_at) * number
        finally:
            closed.append(fails_at)

    assert list(prefetch_items(count(None), 4)) == list(range(9))
    with pytest.raises(ZeroDivisionError):
        list(prefetch_items(count(5), 4))
    stopped = prefetch_items(count(99), 2)
    assert next(stopped) == 0
    stopped.close()
    assert closed == [None, 5, 99]
