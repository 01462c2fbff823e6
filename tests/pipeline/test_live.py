"""Live tracking from Python, and the runs that it leaves."""

import csv
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fits import fit_tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from live_scene import PHANTOM, PIXELS, frames, step, stereo_live, write_source

import endo4d
from endo4d.api.run import fitted_of
from endo4d.data.phantom import Phantom
from endo4d.pipeline.live import recorder
from endo4d.runs import live_window

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ON_TISSUE = PIXELS[PHANTOM.view(0).tissue[tuple(PIXELS.astype(int).T[::-1])]]


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """A run of two windows, and each frame's answer."""
    with stereo_live(folder := tmp_path_factory.mktemp("live") / "run") as live:
        live.add_points(ON_TISSUE)
        answers = [step(live, frame) for frame in range(PHANTOM.frames)]
    return endo4d.Run(folder), answers


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_source(tmp_path_factory.mktemp("source"))


def stacked(answers, name):
    return np.stack([getattr(answer, name) for answer in answers])


LATE_KERNELS = """
import sys, endo4d.api.live_source as module
from numba.core.dispatcher import Dispatcher

def count():
    modules = [each for name, each in list(sys.modules.items()) if name.startswith("endo4d")]
    found = {value for each in modules for value in vars(each).values() if isinstance(value, Dispatcher)}
    return {(each.__name__, types) for each in found for types in each.signatures}

module.load_kernels()
loaded = count()
module.run_live(sys.argv[1], sys.argv[2])
print(len(loaded), "late:", count() - loaded)
"""


def test_no_frame_waits_for_a_kernel_to_compile(source, tmp_path):
    command = [sys.executable, "-c", LATE_KERNELS, source, tmp_path / "run"]
    loaded, late = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split(" late: ")
    assert int(loaded.split()[-1]) > 10 and late.strip() == "set()"


def test_points_depth_and_pose_are_true(followed):
    answers, truth = followed[1], PHANTOM.tracks(ON_TISSUE, 0)
    seen = stacked(answers, "state") == "seen"
    misses = np.abs(stacked(answers, "pixels") - PHANTOM.camera(0).project(truth)[0])
    assert np.linalg.norm(truth - truth[0], axis=2).mean() > 1.5 and misses[seen].mean() < 0.35
    assert np.median(np.linalg.norm(stacked(answers, "positions") - truth, axis=2)[seen]) < 0.7
    assert (misses < stacked(answers, "pixel_errors"))[seen].mean() > 0.7
    assert (seen == [PHANTOM.seen(points, t) for t, points in enumerate(truth)]).mean() > 0.95
    last, view = answers[-1], frames()[-1][0]
    assert np.median(np.abs(last.depth - view.depth)[view.tissue]) < 0.7 and not last.depth[~view.tissue].any()
    assert (last.unit, last.seconds, last.camera.position.tolist()) == ("mm", 23 / 25, [0, 0, 0])


def test_the_model_shows_the_tissue_and_fills_in_behind_the_tool(followed):
    run, bare = followed[0], PHANTOM.view(20, tool=False)
    view, tissue = run.render(20), frames()[20][0].tissue
    miss = np.abs(view.color.astype(int) - bare.color)
    assert miss[tissue].mean() < 3 and miss[~tissue].mean() < 16
    assert np.median(np.abs(view.depth - bare.depth)) < 0.8 and view.coverage.min() > 0.2


def test_the_saved_run_tracks_as_the_answers_did(followed):
    run, answers = followed
    tracks, seen = endo4d.track(run, ON_TISSUE, 0), stacked(answers, "state") == "seen"
    assert len(fitted_of(run).windows) == 2 and run.finished and tracks.unit == "mm"
    assert np.abs(tracks.pixels - stacked(answers, "pixels"))[seen].mean() < 0.15


def test_no_answer_depends_on_a_later_frame_or_on_other_points(followed, tmp_path):
    with stereo_live(tmp_path) as live:
        live.add_points(ON_TISSUE[:3])
        answers = [step(live, frame) for frame in range(14)]
    for name in "pixels", "positions", "position_errors", "state":
        assert (stacked(answers, name) == stacked(followed[1], name)[:14, :3]).all()


def test_nor_does_the_model_until_it_is_rounded(tmp_path, monkeypatch):
    exact = live_window.LiveStorageOptions(color_step=1e-4, coarseness=1e-6, motion_step=0)
    monkeypatch.setattr(live_window, "LIVE_STORAGE", exact)
    for count in 14, PHANTOM.frames:
        with stereo_live(tmp_path / str(count)) as live:
            for frame in range(count):
                step(live, frame)
    short, long = (endo4d.Run(tmp_path / str(count)) for count in (14, PHANTOM.frames))
    for frame in 3, 12:
        assert np.abs(short.render(frame).color - np.int16(long.render(frame).color)).max() <= 1


def test_a_point_is_added_at_any_time():
    live = stereo_live()
    assert [step(live, frame).names for frame in range(6)] == [[]] * 6
    assert live.add_points([[60, 40]], ["a"]).pixels.tolist() == [[60, 40]]
    last = [step(live, frame) for frame in range(6, 14)][-1]
    assert np.abs(last.positions - PHANTOM.tracks([[60, 40]], 5)[13]).max() < 1


@pytest.mark.slow
def test_a_moving_camera_is_followed_and_the_model_grows(tmp_path):
    phantom = Phantom(160, 128, frames=30, seed=3, motion="breathe", camera_travel=30)
    pixels, from_world = [[60, 30], [80, 100], [110, 20]], np.linalg.inv(phantom.camera(0).world_from_camera)
    with stereo_live(tmp_path, phantom) as live, pytest.warns(UserWarning, match="the camera moves"):
        live.add_points(pixels)
        last = [step(live, frame, phantom) for frame in range(30)][-1]
    truth = phantom.tracks(pixels, 0)[29] @ from_world[:3, :3].T + from_world[:3, 3]
    travel = np.linalg.norm(phantom.camera(29).position - phantom.camera(0).position)
    assert np.median(np.linalg.norm(last.positions - truth, axis=1)) < 0.2 * travel
    run = endo4d.Run(tmp_path)
    assert (run.render(29).coverage > 0.3).mean() > 0.99
    assert (run.render(29, run.camera(0)).coverage > 0.3).mean() > 0.97


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["covered", "another size", "out of the body"])
def test_a_frame_that_cannot_be_used_invents_no_motion(fault, tmp_path):
    image = {
        "covered": np.full((160, 192, 3), 4, np.uint8),
        "another size": frames()[9][0].color[:100],
        "out of the body": np.kron(np.random.default_rng(0).integers(90, 250, (20, 24, 1)), np.ones((8, 8, 3))),
    }[fault].astype(np.uint8)
    with stereo_live(tmp_path) as live:
        live.add_points(ON_TISSUE)
        before = [step(live, frame) for frame in range(10)][-1]
        during = [live.step(image, image) for _ in range(70)]
        after = [step(live, frame) for frame in range(10, 16)][-1]
    assert all(each.fault and "seen" not in each.state and not each.depth.any() for each in during)
    assert (stacked(during, "positions") == before.positions).all()
    assert (during[0].position_errors > 5 * np.median(before.position_errors)).all()
    seen = after.state == "seen"
    assert seen.mean() > 0.7 and np.median(np.abs(after.positions - PHANTOM.tracks(ON_TISSUE, 0)[15])[seen]) < 0.5
    run = endo4d.Run(tmp_path)
    assert [gap[:2] for gap in run.gaps] == [(10, 80)] and endo4d.track(run, [[60, 40]], 0).state[-1] == "seen"


@pytest.mark.slow
def test_points_do_not_carry_over_to_other_tissue(tmp_path):
    other = Phantom(192, 160, frames=12, seed=9, motion="breathe")
    with stereo_live(tmp_path) as live, pytest.warns(UserWarning, match="view changed"):
        live.add_points(ON_TISSUE)
        before = [step(live, frame) for frame in range(6)][-1]
        answers = [step(live, frame, other) for frame in range(12)]
    assert "seen" not in stacked(answers, "state") and (answers[-1].positions == before.positions).all()
    run = endo4d.Run(tmp_path)
    assert np.abs(run.render(17).color - np.int16(frames(other)[11][0].color))[frames(other)[11][0].tissue].mean() < 3
    assert endo4d.track(run, [[60, 40]], 0).state[-1] != "seen"


@pytest.mark.slow
@settings(max_examples=6)
@given(st.lists(st.tuples(st.sampled_from([1, 1, 2, 5, 70, 300]), st.booleans()), min_size=1, max_size=7))
def test_any_order_of_dropped_and_dark_frames_leaves_a_run_that_opens(tmp_path_factory, script):
    folder, position, dark, used = tmp_path_factory.mktemp("any"), 0, np.zeros((160, 192, 3), np.uint8), [0]
    with stereo_live(folder) as live:
        step(live, 0)
        for leap, is_dark in script:
            position += leap
            live.step(dark, dark, frame=position) if is_dark else step(live, len(used), frame=position)
            used += [] if is_dark else [position]
    run = endo4d.Run(folder)
    assert fitted_of(run).record.trained == used and all(run.render(frame).coverage.mean() > 0.7 for frame in used)
    assert np.isfinite(endo4d.track(run, [[60, 40]], 0).positions[0]).all()


def test_one_eye_gives_no_millimetres_and_given_depth_does():
    guess, measured = endo4d.Live(), endo4d.Live(camera=PHANTOM.camera(0), depth_scale=1000)
    for live in guess, measured:
        live.add_points([[60, 40]])
    with pytest.warns(UserWarning, match="shape is a guess"):
        answers = [(guess.step(v.color), measured.step(v.color, depth=v.depth / 1000)) for v, _ in frames()[:12]][-1]
    assert [each.unit for each in answers] == ["relative", "mm"]
    assert np.abs(answers[1].positions - PHANTOM.tracks([[60, 40]], 0)[11]).max() < 0.4
    assert np.abs(answers[0].pixels - answers[1].pixels).max() < 0.5
    assert answers[0].position_errors[0, 2] > 0.15 * answers[0].positions[0, 2]


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda live: live.step(np.zeros((160, 192))), "give RGB"),
        (lambda live: step(live, 1, frame=0), "not after"),
        (lambda live: step(live, 1, frame=1_700_000_000), "timestamp"),
        (lambda live: step(live, 1, depth=np.ones((2, 2))), "has shape"),
        (lambda live: live.add_points([[500, 5]]), "is off"),
        (lambda live: live.add_points([[5, 5], [6, 6]], ["a", "a"]), "a"),
        (lambda live: (live.close(), step(live, 1)), "is closed"),
        (lambda live: endo4d.Live(tools="sam"), "cannot run live"),
        (lambda live: endo4d.Live(baseline=5), "camera"),
    ],
)
def test_misuse_is_named(misuse, cause):
    step(live := stereo_live(), 0)
    with pytest.raises(endo4d.Endo4dError, match=cause):
        misuse(live)


@pytest.mark.slow
def test_every_command_opens_a_live_run(endo4d_command, source, tmp_path):
    run, points, rig = tmp_path / "run", source.with_name("points.csv"), source.with_name("rig.yaml")
    live = "live", source, "--calibration", rig, "--out", run, "--points", points, "--holdout", 8, "--errors"
    endo4d_command(*live)
    endo4d_command("track", run, "--points", points, "--out", tmp_path / "again.csv", "--errors")
    ours, again = (list(csv.DictReader(path.open())) for path in (run / "tracks.csv", tmp_path / "again.csv"))
    assert ours[0].keys() == again[0].keys() and {"1", "9", "17"}.isdisjoint(row["frame"] for row in ours)
    assert next(row["frame"] for row in ours if row["point"] == "late") == "5"
    assert abs(float(ours[-1]["Z"]) - float(again[-1]["Z"])) < 0.3 and ours[-1]["point"] == again[-1]["point"]
    scores = endo4d.evaluate(endo4d.Run(run))
    assert scores["frames"] == [1, 9, 17] and scores["psnr_tissue"] > 28
    endo4d_command("measure", run, "--points", points, "--what", "strain", "--out", tmp_path / "m.csv", "--errors")
    endo4d_command(
        "render", run, "--out", tmp_path / "r", "--time", 12.5, "--orbit", 20, "--maps", "evidence", "strain"
    )
    for kind in "ply", "mesh", "video", "tum":
        endo4d_command("export", run, "--format", kind, "--out", tmp_path / kind, "--frames", "6:11")
        assert any((tmp_path / kind).iterdir())
    endo4d_command(*live, fails="--overwrite")
    endo4d_command("fit", source, "--out", run, "--resume", fails="live")
    first = (run / "tracks.csv").read_bytes()
    endo4d_command(*live, "--overwrite")
    assert (run / "tracks.csv").read_bytes() == first


@pytest.mark.slow
def test_a_fit_starts_from_a_live_run(source, tmp_path):
    live, rig = tmp_path / "live", source.with_name("rig.yaml")
    endo4d.run_live(source, live, calibration=rig, frames=(0, 12), holdout=8)
    plain = {"start_from": live, "depth_scale": None, "pose_axes": None}
    run = fit_tiny(source, tmp_path / "fit", **plain)
    assert (run.unit, len(run.frames)) == ("mm", 12) and "live" in fitted_of(run).record.about["depth"]
    view = frames()[4][0]
    assert np.median(np.abs(run.render(4).depth - view.depth)[view.tissue]) < 0.8
    other = write_source(Path(shutil.copytree(source.parent, tmp_path / "other")), flipped=True)
    for footage, flags, cause in (
        (source, {"holdout": 4}, "has seen frames"),
        (source, {"frames": (0, 20)}, "has only frames"),
        (source, {"start_from": run.folder}, "not made by"),
        (other, {}, "not the footage"),
    ):
        with pytest.raises(endo4d.Endo4dError, match=cause):
            fit_tiny(footage, tmp_path / "no", **plain | flags)


def test_a_full_disk_is_reported_and_leaves_the_windows_so_far(tmp_path, monkeypatch):
    with pytest.raises(OSError, match="No space"), stereo_live(tmp_path) as live:
        for frame in range(14):
            step(live, frame)
        monkeypatch.setattr(recorder, "write_live_window", lambda *_: (_ for _ in ()).throw(OSError(28, "No space")))
    assert endo4d.Run(tmp_path).frames[-1] == 8


def test_it_does_not_wait_for_pytorch(source, tmp_path):
    """The tool finder loads it on another thread, which is held up here."""
    program = """if True:
        import os, sys, time, endo4d
        sys.addaudithook(lambda event, args: event == "import" and args[0] == "torch" and time.sleep(60))
        endo4d.run_live(*sys.argv[1:], frames=(0, 3))
        print("torch" in sys.modules, flush=True)
        os._exit(0)
    """
    assert subprocess.check_output([sys.executable, "-W", "ignore", "-c", program, source, tmp_path]) == b"False\n"


def test_points_outside_the_first_frame_are_refused_once_and_the_others_kept():
    live, image = endo4d.Live(tools="none"), PHANTOM.view(0).color
    live.add_points([[20, 20]], ["inside"])
    live.add_points([[5000, 20]], ["outside"])
    with pytest.raises(endo4d.Endo4dError, match="outside"):
        live.step(image)
    assert list(live.step(image).names) == ["inside"]
    assert list(live.add_points([[30, 20]], ["outside"]).names) == ["inside", "outside"]
