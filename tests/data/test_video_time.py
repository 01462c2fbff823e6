"""Time by timestamps: two videos paired by time, padded rates, flicker, and a change of light."""

import runpy
from functools import cache

import cv2
import numpy as np
import pytest
from estimate.test_timeline import judged, planned
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from writers import write_video

import endo4d
from endo4d.data.feed import open_file_feed
from endo4d.data.images import UNPAIRED
from endo4d.data.options import ReadOptions
from endo4d.data.pairing import pair_by_time
from endo4d.data.phantom import Phantom
from endo4d.data.recording import Recording, read_clip
from endo4d.data.video import read_video
from endo4d.estimate.live.steps import LiveImage, LiveScreener
from endo4d.estimate.screening.appearance import NO_TISSUE
from endo4d.estimate.screening.padding import estimate_exposure_times
from endo4d.estimate.screening.repeats import exclude_repeats
from endo4d.estimate.screening.survey import survey

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LOSSY = {"codec": "libx264", "options": {"crf": "18", "threads": "1"}}


@cache
def texture(seed=2):
    return Phantom(200, 96, frames=2, seed=seed).view(0, tool=False).color


def panned(shifts, seed=2):
    moves = (np.float32([[1, 0, -shift], [0, 1, 0]]) for shift in shifts)
    return np.stack([cv2.warpAffine(texture(seed), move, (112, 96), flags=cv2.INTER_CUBIC) for move in moves])


def swaying(milliseconds):
    """What either eye sees at these times. Its speed keeps changing, and it never shows one view twice."""
    times = np.asarray(milliseconds) / 40
    return panned(2 * times + 3 * np.sin(times / 2) + np.sin(times / 1.1))


def write_pair(folder, left, right, clock_offset=0, suffix="mkv"):
    write_video(folder / f"left.{suffix}", swaying(left), stamps=list(left))
    write_video(folder / f"right.{suffix}", swaying(right), stamps=[each + clock_offset for each in right])
    return folder


def faults_of(source, **options):
    recording = Recording(source, ReadOptions(**options))
    found = survey(recording, lambda done, total: None, screen=True, by_masks=False)
    return {
        int(frame): fault for frame, fault in zip(recording.frames[found.indices], found.faults, strict=True) if fault
    }


def every(step, start=0, stop=960, without=()):
    return [round(time) for time in np.arange(start, stop, step) if round(time) not in without]


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_frames_that_either_eye_dropped_shift_no_others(tmp_path, suffix):
    left = every(40, without=[200])
    clip = read_clip(write_pair(tmp_path, left, every(40, without=[400, 440]), suffix=suffix))
    assert clip.frames.tolist() == list(range(23))
    assert_allclose(clip.seconds * 1000, left)
    assert faults_of(tmp_path) == {9: UNPAIRED, 10: UNPAIRED}
    assert_array_equal(np.delete(clip.right, [9, 10], 0), np.delete(clip.color, [9, 10], 0))
    late = read_clip(tmp_path, ReadOptions(frames=(12, 15)))
    assert_array_equal(late.right, clip.color[12:15])
    assert [frame.position for frame in open_file_feed(tmp_path, ReadOptions()).frames if frame.fault] == [9, 10]


@pytest.mark.parametrize(
    ("left", "right", "clock_offset", "frames"),
    [
        (every(40), every(40, 120), 0, range(3, 24)),
        (every(40, 120), every(40), 0, range(21)),
        (every(40), every(40, 80, 1040), 0, range(2, 24)),
        (every(40), every(40), 80, range(24)),
        (every(40), every(40, without=[400]), 3_600_000, range(24)),
        (every(40), every(20), 0, range(24)),
    ],
    ids=["right late", "left late", "equally long", "own clocks", "far clocks", "twice as fast"],
)
def test_starts_follow_the_stamps_unless_the_pictures_contradict_them(tmp_path, left, right, clock_offset, frames):
    clip = read_clip(write_pair(tmp_path, left, right, clock_offset))
    assert clip.frames.tolist() == list(frames)
    paired = np.isin(np.array(left)[clip.frames], right)
    assert_array_equal(clip.right[paired], clip.color[paired])
    assert ("start together" in clip.about["pictures"]) == bool(clock_offset)


@pytest.mark.parametrize(("left_step", "right_step"), [(40, 100 / 3), (100 / 3, 40), (20, 40)])
def test_a_right_eye_of_another_rate_is_carried_to_the_left_ones_instants(tmp_path, left_step, right_step):
    left, right = every(left_step, stop=601), every(right_step, stop=601)
    clip = read_clip(write_pair(tmp_path, left, right))
    assert len(clip) == len(left) and not faults_of(tmp_path)
    nearest = swaying([min(right, key=lambda time: abs(time - each)) for each in left])
    carried, stored = (np.abs(np.int16(eye) - clip.color)[:, :, 8:-8].mean((1, 2, 3)) for eye in (clip.right, nearest))
    assert carried.max() < stored.max() / 3


def test_equally_many_frames_at_a_misstated_rate_pair_in_order(tmp_path):
    for name, step in ("left", 40), ("right", 50):
        write_video(tmp_path / f"{name}.mp4", swaying(every(40)), stamps=every(step, stop=24 * step))
    clip = read_clip(tmp_path)
    assert_array_equal(clip.right, swaying(every(40)))


def test_eyes_without_stamps_pair_in_order_and_say_so_if_their_lengths_differ(tmp_path):
    paths = [write_video(tmp_path / f"{count}.h264", swaying(every(40)[:count])) for count in (8, 6)]
    left, right = (read_video(path, ReadOptions(), []) for path in paths)
    pair = left.join_right_eye(right, warnings := [])
    assert_array_equal(*zip(*pair.read(range(6)), strict=True))
    assert "no stamps to pair them by" in warnings[0] and len(pair.positions) == 6


@given(st.sets(st.integers(1, 58), max_size=12), st.sets(st.integers(1, 58), max_size=12), st.floats(-0.49, 0.49))
def test_pairs_are_the_frames_that_both_eyes_kept(lost_left, lost_right, lag):
    left, right = (np.setdiff1d(np.arange(60), list(lost)) for lost in (lost_left, lost_right))
    ours, theirs = pair_by_time((left / 30).round(3), ((right + lag) / 30).round(3))
    assert left[ours].tolist() == right[theirs].tolist() == np.intersect1d(left, right).tolist()


RATES = [(25, 30), (24, 30), (25, 50), (50, 60), (24, 60), (25, 60), (20, 30), (25, 29.97), (15, 25), (24, 25)]


@pytest.mark.parametrize(("camera", "stored"), RATES)
@given(start=st.integers(0, 1000), count=st.integers(100, 160))
def test_padded_images_are_spaced_evenly(camera, stored, start, count):
    _, first_shown = np.unique(np.floor((start + np.arange(count)) * camera / stored + 1e-9), return_index=True)
    assert_allclose(np.diff(estimate_exposure_times(first_shown * 1.0)), stored / camera, rtol=0.02)


@pytest.mark.parametrize("repeats", [[20], [7, 30, 35, 71], [10, 11, 12, 13, 14]])
def test_a_repeat_that_stands_for_a_lost_frame_moves_no_time(repeats):
    first_shown = np.setdiff1d(np.arange(80.0), repeats)
    assert_array_equal(estimate_exposure_times(first_shown), first_shown)


def test_a_pattern_holds_only_where_it_is_seen_and_across_a_lost_frame():
    images = np.delete(np.arange(60), 31)
    times = estimate_exposure_times(np.append(np.ceil(1.2 * images - 1e-9), np.arange(72.0, 120)))
    assert_allclose(np.diff(times[:55]), 1.2 * np.diff(images[:55]), rtol=0.02)
    assert_array_equal(times[70:], np.arange(83, 120))


def screened(path, frames, stamps=None):
    clip = read_clip(write_video(path, np.uint8(np.clip(frames, 0, 255)), stamps, **LOSSY))
    return exclude_repeats(clip, np.zeros(len(clip), bool))


@pytest.mark.parametrize(("camera", "stored"), RATES[:5])
def test_a_padded_video_gets_the_cameras_times(tmp_path, camera, stored):
    images = np.arange(36) * camera // stored
    clip, trains = screened(tmp_path / "a.mp4", panned(1.5 * images), every(1000 / stored, stop=35_500 / stored))
    assert_array_equal(trains, np.diff(images, prepend=-1))
    assert_allclose(np.diff(clip.seconds[trains]), 1 / camera, rtol=0.03)
    assert (np.diff(clip.seconds) > 0).all() and clip.seconds[0] == 0


@pytest.mark.slow
def test_speed_is_right_through_a_padded_video(real_data, tmp_path):
    runpy.run_path(str(real_data / "faults" / "stereo_sheet.py"))["padded_rate"](source := tmp_path / "source")
    run = endo4d.fit_clip(source, tmp_path / "run", preset="fast", report=False)
    found = endo4d.measure(run, source / "points.csv", what="velocity")
    # Point C is pulled 6.87 mm and let go, along half a sine of 30 of the camera's frames.
    truth = 6.87 * np.pi * 25 / 30 * np.abs(np.cos(np.pi * (np.arange(36) * 25 // 30) / 30))
    assert_allclose(found.columns["speed"][:, found.names.index("C")], truth, atol=1)


def test_a_beat_that_turns_round_regularly_is_not_padding(tmp_path):
    clip, _ = screened(tmp_path / "a.mp4", panned(10 + 6 * np.cos((np.arange(40) + 0.5) * np.pi / 6)))
    assert_allclose(clip.seconds, np.arange(40) / 25)


FRAME = np.arange(24)[:, None, None, None]
FLICKERS = {
    "exposure": lambda color: color * (1 - 0.2 * (FRAME // 2 % 2)),
    "slower": lambda color: color * (1 - 0.2 * (FRAME // 3 % 2)),
    "clipping": lambda color: color * (1 + 0.3 * (FRAME // 2 % 2)),
    "bands": lambda color: color * (1 + 0.15 * np.sin(np.arange(96)[:, None, None] / 9 + 2 * (FRAME // 2))),
}


@pytest.mark.parametrize("kind", FLICKERS)
def test_no_moving_frame_is_a_repeat_under_flicker(tmp_path, kind):
    assert screened(tmp_path / "a.mp4", FLICKERS[kind](panned(0.3 * np.arange(24))))[1].all()


def narrow_band(color):
    return np.uint8(np.clip(color[..., [1, 2, 2]] * (1.0, 1.5, 1.3), 0, 255))


def live_faults(color):
    screen = LiveScreener()
    return [screen.fault(LiveImage.of(frame)) for frame in color]


@pytest.mark.parametrize("lit", [slice(8, 16), slice(8, None), slice(None, 12)])
def test_tissue_under_narrow_band_light_is_kept(lit):
    color = panned(np.arange(24))
    color[lit] = narrow_band(color[lit])
    assert set(judged(color)[lit]) == {NO_TISSUE}, "by colour alone"
    assert planned(color) == ([(0, 23)], []) and not any(live_faults(color))


def test_the_light_may_switch_through_a_dark_moment():
    color = panned(np.arange(24))
    color[8:], color[8:10] = narrow_band(color[8:]), 0
    assert [gap[:2] for gap in planned(color)[1]] == [(8, 10)] and not any(live_faults(color)[10:])


@pytest.mark.parametrize("columns_a_frame", [8, 30, 112])
def test_something_green_that_covers_the_tissue_is_still_no_tissue(columns_a_frame):
    color, cover = panned(np.arange(28)), narrow_band(panned(np.zeros(1), seed=5)[0, ::-1])
    for frame in range(8, 28):
        color[frame, :, : (frame - 7) * columns_a_frame] = cover[:, -(frame - 7) * columns_a_frame :]
    assert planned(color)[1][-1][1:] == (28, NO_TISSUE) and live_faults(color)[-1] == NO_TISSUE
