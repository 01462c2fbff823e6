"""Video as recorders and phones write it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from writers import right_eye, truth, write_video

from endo4d.data import decode, video
from endo4d.data import images as images
from endo4d.data.clip import is_held_out
from endo4d.data.options import ReadOptions
from endo4d.data.recording import read_clip
from endo4d.errors import Endo4dError
from endo4d.estimate.screening.repeats import exclude_repeats

LOSSY = {"codec": "libx264", "options": {"crf": "20", "bf": "2", "g": "4"}}


def read(path, **options):
    return read_clip(path, ReadOptions(**options))


@pytest.mark.parametrize("name", ["Chirurgie é 1.MP4", "a.mkv", "a.avi", "a.mov"])
@pytest.mark.parametrize("count", [1, 6])
def test_odd_sizes_and_single_frames(tmp_path, name, count):
    frames = truth().color[:count, :127, :153]
    clip = read(write_video(tmp_path / name, frames))
    assert_array_equal(clip.color, frames)
    assert_allclose(clip.seconds, np.arange(count) / 25)
    assert (clip.lens.cx, clip.lens.cy, clip.clock) == (76, 63, None) and "70 degrees" in clip.warnings[0]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts"])
def test_a_range_of_frames_is_the_same_frames(tmp_path, name):
    path = write_video(tmp_path / name, np.concatenate([truth().color, truth().color[:, ::-1]]), **LOSSY)
    assert_array_equal(read(path, frames=(7, 10)).color, read(path).color[7:10])


def test_a_variable_rate_spaces_the_models_time(tmp_path):
    clip = read(write_video(tmp_path / "a.mp4", truth().color, stamps=[0, 40, 80, 200, 240, 260]))
    assert_allclose(clip.seconds, [0, 0.04, 0.08, 0.2, 0.24, 0.26])
    assert_allclose(clip.times, [0, 1, 2, 5, 6, 6.5])


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_rotation_is_applied(tmp_path, turns):
    stored = np.rot90(truth().color, -turns, (1, 2))
    assert_array_equal(read(write_video(tmp_path / "a.mp4", stored, rotation=90 * turns)).color, truth().color)


def test_interlaced_frames_keep_one_field(tmp_path):
    woven = truth().color.copy()
    woven[:, 1::2] = np.roll(woven, 6, 2)[:, 1::2]
    clip = read(write_video(tmp_path / "a.mkv", woven))
    assert "interlaced" in clip.warnings[0]
    assert (
        np.abs(clip.color.astype(int) - truth().color).mean() < 0.4 * np.abs(woven.astype(int) - truth().color).mean()
    )


@pytest.mark.parametrize(("axis", "way"), [(1, "top-bottom"), (2, "side-by-side")])
def test_stacked_eyes_are_found_and_can_be_denied(tmp_path, axis, way):
    stacked = np.concatenate([truth().color, right_eye()], axis)
    clip = read(path := write_video(tmp_path / "a.mp4", stacked))
    assert way in clip.about["pictures"]
    assert_array_equal([clip.color, clip.right], [truth().color, right_eye()])
    assert_array_equal(read(path, stereo="none").color, stacked)


def test_a_truncated_file_gives_its_whole_frames_or_a_refusal(tmp_path):
    for path in (write_video(tmp_path / name, truth().color) for name in ("a.mkv", "a.mp4")):
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    clip = read(tmp_path / "a.mkv")
    assert 0 < len(clip) < 6 and "truncated" in clip.warnings[0]
    assert_array_equal(clip.color, truth().color[: len(clip)])
    with pytest.raises(Endo4dError, match=r"a\.mp4: is truncated"):  # its index was at the end
        read(tmp_path / "a.mp4")


def test_large_frames_are_scaled_with_their_intrinsics(tmp_path):
    clip = read(write_video(tmp_path / "a.mp4", truth().color[:1].repeat(9, 1).repeat(12, 2)[:, :1080]), focal=1500)
    assert (clip.lens.width, clip.lens.height, clip.source_lens.width) == (763, 429, 1920)
    assert_allclose([clip.lens.fx, clip.lens.cx, clip.source_lens.cx], [1500 * 763 / 1920, 381, 959.5])


def test_limits_come_before_decoding(tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.mp4", truth().color)
    monkeypatch.setattr(video, "_decode", None)
    monkeypatch.setattr(images, "MAX_FRAMES", 4)
    with pytest.raises(Endo4dError, match="past the limit of 4; choose fewer"):
        read(path)
    monkeypatch.setattr(video, "MAX_FRAME_PIXELS", 100)
    with pytest.raises(Endo4dError, match=f"{decode.MAX_FRAME_PIXELS // 10**6} megapixels"):
        read(path)


@pytest.mark.parametrize("encoding", [{}, LOSSY])
def test_a_held_out_frames_twin_does_not_train(tmp_path, encoding):
    clip = read(write_video(tmp_path / "a.mp4", truth().color.repeat(2, 0), **encoding))
    clip, trains = exclude_repeats(clip, is_held_out(clip.frames, 8))
    assert clip.frames[trains].tolist() == [2, 4, 6, 10]
    assert clip.times.tolist() == [0, 0, 2, 2, 4, 4, 6, 6, 8, 8, 10, 10]


def test_a_twin_far_away_does_not_train_either(tmp_path):
    clip = read(write_video(tmp_path / "a.mp4", truth().color[[0, 1, 2, 3, 2, 1, 0]]))
    assert exclude_repeats(clip, is_held_out(clip.frames, 8))[1].tolist() == [1, 0, 1, 1, 1, 0, 1]
