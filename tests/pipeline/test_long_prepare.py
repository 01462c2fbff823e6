"""`prepare` goes through a long source in windows, and leaves nothing behind when it is stopped."""

import json
import signal
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import pytest
from writers import matrix, storage, write_video

import endo4d
from endo4d.data.options import ReadOptions
from endo4d.data.provenance import Parallax
from endo4d.data.recording import Recording, read_clip
from endo4d.geometry.camera import Camera
from endo4d.pipeline import preparing, scratch
from endo4d.pipeline.planning import Request, plan_fit
from endo4d.train.config import WindowConfig

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LENS = Camera(48, 40, 50, 50, 23.5, 19.5)
FRAMES, STEP = 40, 0.25  # mm a frame, which is a quarter of a pixel at 50 mm


@pytest.fixture(autouse=True)
def short_windows(monkeypatch):
    monkeypatch.setattr(preparing, "_WINDOWS", WindowConfig(frames=16, overlap=4))


def pictures(count, seed=0):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=(40, 48 + count)), (0, 0), 1.5)
    texture = (np.array([170, 80, 70]) + 22 * noise[..., None] / noise.std()).clip(0, 255).astype(np.uint8)
    return np.stack([cv2.warpAffine(texture, np.array([[1, 0, -STEP * k], [0, 1, 0]]), (48, 40)) for k in range(count)])


def clip_of(color, **parts):
    return endo4d.Clip(color, camera=LENS, tissue=np.ones(color.shape[:3], bool), **parts)


def two_frames():
    return clip_of(pictures(2), depth=np.full((2, 40, 48), 50.0))


def true_path(frames):
    poses = np.tile(np.eye(4), (len(frames), 1, 1))
    poses[:, 0, 3], poses[:, 2, 3] = STEP * frames, 0.1 * frames
    poses[:, :3, :3] = [cv2.Rodrigues(np.array([0, 0.01 * frame, 0]))[0] for frame in frames]
    return poses


def estimate_with(monkeypatch, changes=lambda clip: clip):
    """In the place of the slow stages: the truth, in a world and at a scale of each window's own."""

    def estimated(name, start, context, progress, masks_covers):
        clip, scale = start.training, 1 / (1 + start.training.frames[0])
        poses = np.linalg.inv(true_path(clip.frames[:1])) @ true_path(clip.frames)
        poses[:, :3, 3] *= scale
        depth = np.float32(scale * (50 - 0.1 * clip.frames))[:, None, None] * np.ones((40, 48), np.float32)
        clip = replace(clip, depth=depth, depth_is_prior=True, world_from_camera=poses)
        return replace(start, training=changes(clip))

    monkeypatch.setattr(preparing, "estimate_missing_inputs", estimated)


def windows_of(folder, **reading):
    """As `fit` reads them."""
    settings = {"windows.frames": 16, "windows.overlap": 4}
    plan = plan_fit(Request(folder, folder.with_name("run"), settings=settings, reading=reading))
    recording = Recording(folder, ReadOptions(**reading))
    return [recording.decode_part(np.concatenate([np.arange(*span) for span in job.spans])).clip for job in plan.jobs]


@pytest.mark.parametrize("holdout", [0, 8])
def test_windows_join_into_one_world_and_one_scale(tmp_path, monkeypatch, holdout):
    estimate_with(monkeypatch)
    clip = read_clip(endo4d.prepare_clip(clip_of(pictures(FRAMES)), tmp_path / "clip", holdout=holdout))
    trains = clip.frames % 8 != 1 if holdout else slice(None)
    assert np.array_equal(clip.color, pictures(FRAMES)) and clip.tissue.all()
    np.testing.assert_allclose(clip.world_from_camera, true_path(clip.frames), atol=1e-3)
    np.testing.assert_allclose(clip.depth[trains, 20, 20], 50 - 0.1 * clip.frames[trains], rtol=1e-5)
    assert sorted(path.name for path in (tmp_path / "clip").iterdir()) == ["clip.json", "depth", "images", "masks"]


@pytest.mark.slow
def test_a_path_estimated_in_windows_is_that_of_the_whole(tmp_path, monkeypatch):
    source = clip_of(pictures(FRAMES), depth=np.full((FRAMES, 40, 48), 50.0), mm_per_unit=1)
    joined = read_clip(endo4d.prepare_clip(source, tmp_path / "joined"))
    monkeypatch.setattr(preparing, "_WINDOWS", WindowConfig())
    whole = read_clip(endo4d.prepare_clip(source, tmp_path / "whole"))
    # Before a flat wall a turn passes for a shift, so judge by where the middle of the view lands.
    middle = np.array([23.5, 19.5]), np.array(50.0)
    seen = np.array([[clip.camera(k).unproject(*middle) for k in range(FRAMES)] for clip in (joined, whole)])
    assert joined.unit == "mm" and (joined.depth == 50).all() and seen[1, -1, 0] > 9
    np.testing.assert_allclose(*seen, atol=0.5)


def test_only_the_windows_that_had_parallax_keep_it(tmp_path, monkeypatch):
    def shown(clip):
        if 15 in clip.frames:
            return clip
        provenance = replace(clip.provenance, parallax=Parallax(0.9, 0.01 + clip.frames[0] / 1000))
        return replace(clip, provenance=provenance, deformation=np.zeros((len(clip), 5, 6), np.float32))

    estimate_with(monkeypatch, shown)
    windows = windows_of(endo4d.prepare_clip(clip_of(pictures(FRAMES)), tmp_path / "clip"))
    assert [window.depth_is_guess for window in windows] == [False, True, False, False]
    assert windows[0].provenance.parallax.depth_error == pytest.approx(0.01 + windows[-1].frames[0] / 1000)
    np.testing.assert_allclose(windows[2].world_from_camera, true_path(windows[2].frames), atol=1e-3)


@pytest.mark.slow
def test_a_guess_among_measured_windows_never_passes_for_millimetres(tmp_path, monkeypatch):
    def measured(clip):
        return clip if 15 in clip.frames else replace(clip, unit="mm", depth_is_prior=False)

    estimate_with(monkeypatch, measured)
    with pytest.warns(UserWarning, match="1 of 4 windows lack"):
        folder = endo4d.prepare_clip(clip_of(pictures(FRAMES)), tmp_path / "clip")
    assert [window.unit for window in windows_of(folder)] == ["mm", "relative", "mm", "mm"]


@pytest.mark.slow
def test_a_covered_lens_and_a_shot_change_reach_the_fit(tmp_path, monkeypatch):
    color = np.concatenate([pictures(24), pictures(16, seed=1)])
    color[8:12] = 3
    estimate_with(monkeypatch)
    with pytest.warns(UserWarning, match="masked whole: frames 8 to 11"):
        folder = endo4d.prepare_clip(clip_of(color), tmp_path / "clip")
    clip, windows = read_clip(folder), windows_of(folder)
    assert np.array_equal(clip.color, color) and np.flatnonzero(~clip.tissue.any((1, 2))).tolist() == [8, 9, 10, 11]
    assert windows[-2].frames[-1] == 23 and windows[-1].frames[0] == 24


def test_tracks_of_different_windows_are_never_one_point(tmp_path, monkeypatch):
    def tracked(clip):
        return replace(clip, tracks=np.full((len(clip), 3, 2), clip.frames[0], np.float32))

    estimate_with(monkeypatch, tracked)
    folder = endo4d.prepare_clip(clip_of(pictures(FRAMES)), tmp_path / "clip")
    tracks = read_clip(folder).tracks
    assert np.load(folder / "tracks.npy").shape == (FRAMES, 6, 2) and tracks.shape == (FRAMES, 12, 2)
    assert (np.nanmin(tracks, 0) == np.nanmax(tracks, 0)).all() and np.isfinite(tracks).any((1, 2)).all()


@pytest.mark.slow
def test_ten_times_the_frames_take_about_the_same_memory(tmp_path):
    large, peaks = np.stack([cv2.resize(picture, (240, 200)) for picture in pictures(280)]), []
    for count in 2, 28, 280:  # the first pays for imports
        color, depth = large[:count], np.broadcast_to(np.float32(50), (count, 200, 240))
        source = endo4d.Clip(color, tissue=depth > 0, depth=depth, world_from_camera=np.tile(np.eye(4), (count, 1, 1)))
        tracemalloc.start()
        endo4d.prepare_clip(source, tmp_path / str(count))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


def test_ctrl_c_leaves_nothing(tmp_path):
    def interrupt(stage, done, total, loss):
        if stage == "Writing the clip":
            raise KeyboardInterrupt

    with endo4d.monitored(progress=interrupt), pytest.raises(KeyboardInterrupt):
        endo4d.prepare_clip(two_frames(), tmp_path / "new" / "clip")
    assert not list(tmp_path.iterdir())


WAITING = """
import sys, time, pathlib
from endo4d.pipeline.scratch import fill_atomically
with fill_atomically(pathlib.Path(sys.argv[1]), "clip.json") as folder:
    (folder / "half").write_text("")
    print(flush=True)
    time.sleep(60)
"""


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_what_a_kill_leaves_is_gone_by_the_next_run(tmp_path, number):
    out = tmp_path / "clip"
    with subprocess.Popen([sys.executable, "-c", WAITING, out], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            with pytest.raises(endo4d.Endo4dError, match="another `prepare`"):
                endo4d.prepare_clip(two_frames(), out)
        finally:
            process.send_signal(number)
    assert process.returncode == -number and out.exists() == (number == signal.SIGKILL)
    (mine := out / ".my_notes.partial" / "notes.txt").parent.mkdir(parents=True)
    mine.write_text("")
    endo4d.prepare_clip(two_frames(), out)
    assert list(out.glob(".*")) == [mine.parent] and mine.exists() and len(read_clip(out)) == 2


def test_a_clip_that_was_killed_while_it_was_moved_is_completed(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(scratch, "_clear", lambda *arguments: None)
        patch.setattr(scratch, "_move_out", lambda folder, last: (folder / "whole/depth").rename(tmp_path / "depth"))
        endo4d.prepare_clip(two_frames(), tmp_path)
    with pytest.raises(endo4d.Endo4dError, match="already exists"):
        endo4d.prepare_clip(two_frames(), tmp_path)
    assert len(json.loads((tmp_path / "clip.json").read_text())["frames"]) == len(read_clip(tmp_path).depth) == 2
    assert not list(tmp_path.glob(".*"))


@pytest.mark.slow
def test_stereo_keeps_its_right_eye_and_millimetres_across_windows(tmp_path):
    left = pictures(FRAMES + 16)
    frames = [np.hstack([left[k], left[k + 16]]) for k in range(FRAMES)]  # 4 px apart
    video, lens = write_video(tmp_path / "pair.mkv", frames), matrix(LENS)
    rig = {"M1": lens, "M2": lens, "D1": np.zeros(5), "D2": np.zeros(5), "R": np.eye(3), "T": np.array([-4.0, 0, 0])}
    storage(tmp_path / "rig.yaml", **rig)
    reading = {"stereo": "side-by-side", "calibration": tmp_path / "rig.yaml", "right_lead": 0, "tools": "none"}
    windows = windows_of(endo4d.prepare_clip(video, tmp_path / "clip", **reading))
    assert len(windows) == 4
    for window in windows:
        assert window.unit == "mm" and window.confidence is not None and window.right.any((1, 2, 3)).all()
        np.testing.assert_allclose(window.distances, 50, rtol=0.05)


@pytest.mark.slow
def test_the_callers_flow_is_kept_as_tracks_in_every_window(tmp_path):
    def flow(first, second):
        return np.broadcast_to([-STEP * (second.position - first.position), 0], (40, 48, 2))

    source = clip_of(pictures(FRAMES), depth=np.full((FRAMES, 40, 48), 50.0))
    for window in windows_of(endo4d.prepare_clip(source, tmp_path / "clip", flow=flow)):
        steps = np.diff(window.tracks[..., 0], axis=0)
        assert np.isfinite(steps).any(1).all()
        np.testing.assert_allclose(steps[np.isfinite(steps)], -STEP, atol=1e-3)
