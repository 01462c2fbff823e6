"""`endo4d calibrate`, on boards rendered through a known lens."""

from contextlib import nullcontext
from functools import cache

import cv2
import numpy as np
import pytest
import writers
from numpy.testing import assert_allclose

import endo4d as api
from endo4d.data.calibration import read_calibration
from endo4d.data.load import load
from endo4d.data.optics import Lens
from endo4d.data.options import ReadOptions
from endo4d.data.source import find_footage
from endo4d.estimate.lens.board import Board, make_board_detector

SIZE, SQUARE, SHEET_PIXELS = (400, 320), 2.5, 60
LEFT = Lens(330, 332, 203, 157, (-0.25, 0.08, 0.001, -0.001))
RIGHT = Lens(334, 335, 195, 161, (-0.22, 0.05, 0, 0.001))
FISHEYE = Lens(230, 231, 203, 157, (-0.03, 0.01, 0, 0), "fisheye")
RIGHT_FISHEYE = Lens(233, 233, 196, 160, (-0.02, 0, 0, 0), "fisheye")
TURN, SHIFT = cv2.Rodrigues(np.array([0.004, 0.03, -0.003]))[0], np.array([-4.0, 0.05, 0.1])
CHESS, CHARUCO = "chessboard:7x5", "charuco:8x6"


@cache
def sheet(board, legacy=False):
    """Eight squares by six, in a white margin of one."""
    if board == CHESS:
        squares = np.kron(np.indices((6, 8)).sum(0) % 2 * 255, np.ones((SHEET_PIXELS,) * 2)).astype(np.uint8)
    else:
        printed = cv2.aruco.CharucoBoard((8, 6), 1, 0.7, cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50))
        printed.setLegacyPattern(legacy)
        squares = printed.generateImage((8 * SHEET_PIXELS, 6 * SHEET_PIXELS))
    return np.pad(squares, SHEET_PIXELS, constant_values=255)


def rays_of(lens, pixels):
    points = np.reshape(pixels, (1, -1, 2)).astype(float)
    undistort = cv2.fisheye.undistortPoints if lens.model == "fisheye" else cv2.undistortPoints
    flat = undistort(points, lens.matrix, lens.coefficients).reshape(*np.shape(pixels))
    return np.concatenate([flat, np.ones_like(flat[..., :1])], -1)


@cache
def fine_rays(lens):
    return rays_of(lens, (np.indices((2 * SIZE[0], 2 * SIZE[1])).T - 0.5) / 2).astype("f4")


def picture(paper, lens, turn, shift):
    on_board = fine_rays(lens) @ np.linalg.inv(np.c_[turn[:, :2], shift]).T.astype("f4")
    where = on_board[..., :2] / on_board[..., 2:] * (SHEET_PIXELS / SQUARE) + np.float32(paper.shape[::-1]) / 2 - 0.5
    fine = cv2.GaussianBlur(cv2.remap(paper, where, None, cv2.INTER_LINEAR, borderValue=150), (0, 0), 1)
    grey = cv2.resize(fine, SIZE, interpolation=cv2.INTER_AREA) * 0.7 + 40
    return np.dstack([(grey + np.random.default_rng(0).normal(0, 2, grey.shape)).astype(np.uint8)] * 3)


@cache
def filmed(board, lens=LEFT, count=12, tilt=0.5, reach=1.0, legacy=False):
    """The board goes round the picture, tilted."""
    frames = []
    for index, angle in enumerate(np.arange(count) * 2 * np.pi / count):
        turn = cv2.Rodrigues(np.array([tilt * np.cos(3 * angle), tilt * np.sin(3 * angle), 0.15 * np.sin(angle)]))[0]
        shift = np.array([2 + 8 * reach * np.cos(angle), 7 * reach * np.sin(angle), 36 + 3 * (index % 2)])
        shift[2] *= 0.7 if lens.model == "fisheye" else 1
        pose = (TURN @ turn, TURN @ shift + SHIFT) if lens in (RIGHT, RIGHT_FISHEYE) else (turn, shift)
        frames.append(picture(sheet(board, legacy), lens, *pose))
    return np.array(frames)


def folder_of(root, frames):
    writers.save(root, "{:03}.png", frames)
    return root


def assert_same_lens(found, true):
    assert_allclose([found.fx, found.fy], [true.fx, true.fy], rtol=0.005)
    assert_allclose([found.cx, found.cy], [true.cx, true.cy], atol=2)
    pixels = np.indices((9, 7)).T * 32.0 + (72, 64)
    assert np.abs(rays_of(found, pixels) - rays_of(true, pixels)).max() * true.fx < 2.5


@pytest.mark.parametrize("board", [CHESS, CHARUCO])
def test_corners_are_found_where_the_lens_puts_them(board):
    """A whole calibration could not show half a pixel's bias: its centre is less sure than that."""
    turn, shift = np.array([0.3, -0.2, 0.1]), np.array([3.0, -2, 34])
    image = picture(sheet(board), LEFT, cv2.Rodrigues(turn)[0], shift)[..., 0].copy()
    found = make_board_detector(Board.named(board), [image])(image).pixels
    places = np.array([(x, y, 0) for x in range(-3, 4) for y in range(-2, 3)]) * SQUARE
    true = cv2.projectPoints(places, turn, shift, LEFT.matrix, LEFT.coefficients)[0].reshape(-1, 2)
    misses = found - true[np.linalg.norm(found[:, None] - true, axis=2).argmin(1)]
    assert len(found) > 30 and np.abs(misses.mean(0)).max() < 0.05 and np.abs(misses).max() < 0.3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("board", "lens", "name"),
    [(CHESS, LEFT, "lens.yaml"), (CHARUCO, LEFT, "lens.json"), (CHESS, FISHEYE, "lens.xml")],
)
def test_one_eye_gives_its_lens(tmp_path, endo4d, board, lens, name):
    video = writers.write_video(tmp_path / "board.mkv", filmed(board, lens))
    (tmp_path / "old_calibration.yaml").write_text("not read")
    said = endo4d("calibrate", video, "--board", board, "--model", lens.model, "--out", tmp_path / name)
    found = read_calibration(tmp_path / name)
    assert_same_lens(found.left, lens)
    assert (found.right, found.size, found.notes, found.left.model) == (None, SIZE, (), lens.model)
    assert "Reprojection error: 0.0" in said or "Reprojection error: 0.1" in said
    assert "calibration" not in endo4d.err and "tilt" not in endo4d.err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("board", "form"), [(CHESS, "side-by-side"), (CHARUCO, "top-bottom"), (CHESS, "folders"), (CHESS, "interleaved")]
)
def test_two_eyes_give_millimetres(tmp_path, endo4d, board, form):
    left, right = filmed(board), filmed(board, RIGHT)
    if form == "folders":
        folder_of(tmp_path / "clip/left", left), folder_of(tmp_path / "clip/right", right)
    elif form == "interleaved":
        folder_of(tmp_path / "clip", np.where(np.arange(SIZE[1])[:, None, None] % 2, right, left))
    else:
        folder_of(tmp_path / "clip", np.concatenate([left, right], 2 if form == "side-by-side" else 1))
    with api.monitored(warn=[].append):
        result = api.calibrate(tmp_path / "clip", out := tmp_path / "rig.yaml", board=board, square=SQUARE)
    rig = read_calibration(out)
    assert_same_lens(rig.left, LEFT), assert_same_lens(rig.right, RIGHT)
    assert_allclose(rig.translation, SHIFT, atol=0.2 if form == "interleaved" else 0.08)  # it has half the rows
    assert_allclose(rig.rotation, TURN, atol=0.005)
    assert result["baseline_mm"] == pytest.approx(4.0, rel=0.005) and result["reprojection_error"] < 0.3


@pytest.mark.slow
def test_a_fisheye_pair(tmp_path):
    frames = np.concatenate([filmed(CHESS, FISHEYE), filmed(CHESS, RIGHT_FISHEYE)], 2)
    with api.monitored(warn=[].append):
        api.calibrate(
            folder_of(tmp_path / "clip", frames), tmp_path / "a.yml", board=CHESS, square=SQUARE, model="fisheye"
        )
    assert_allclose(read_calibration(tmp_path / "a.yml").translation, SHIFT, atol=0.08)


@pytest.mark.slow
def test_without_the_square_lengths_are_relative(tmp_path, endo4d):
    clip = folder_of(tmp_path / "clip", np.concatenate([filmed(CHESS), filmed(CHESS, RIGHT)], 2))
    out = tmp_path / "rig.json"
    assert "squares" in endo4d("calibrate", clip, "--board", "7x5", "--out", out)
    assert "relative, not mm" in endo4d.err
    reading = {"calibration": str(out), "stereo": "side-by-side", "frames": (0, 2)}
    assert read(clip, **reading).unit == "relative"
    assert read(clip, **reading, depth_scale=SQUARE).baseline == pytest.approx(4.0, rel=0.005)


def read(source, **flags):
    return load(find_footage(source, options := ReadOptions(**flags), []), options, [])


@pytest.mark.slow
def test_poor_recordings_are_warned_of_or_refused(tmp_path):
    def run(name, frames, board=CHESS, fails=None):
        out, warned = tmp_path / f"{name}.yaml", []
        with pytest.raises(api.Endo4dError, match=fails) if fails else nullcontext(), api.monitored(warn=warned.append):
            api.calibrate(folder_of(tmp_path / name, frames), out, board=board)
        assert out.exists() != bool(fails)
        return " ".join(warned)

    doubts = run("timid", np.repeat(filmed(CHESS, count=5, tilt=0.08, reach=0.3), 3, 0))
    assert "only 5 distinct views" in doubts and "cover only" in doubts and "tilt varies" in doubts
    left, right = filmed(CHESS), filmed(CHESS, RIGHT)
    run("still", left[[0] * 6], fails="only 1 distinct")
    run("squares", left[:3], "chessboard:8x6", fails="--board chessboard:7x5")
    run("part", left[:3], "chessboard:5x4", fails="none of 3 frames")
    run("markers", filmed(CHARUCO)[:3], "charuco:11x9", fails="count its squares")
    run("swapped", np.concatenate([right, left], 2), fails="left eye first")
    shaken = np.array([np.roll(frame, 3 * (index % 3), 0) for index, frame in enumerate(right)])
    assert "out of step" in run("late", np.concatenate([left, shaken], 2))


@pytest.mark.slow
def test_an_older_charuco_board_counted_the_other_way(tmp_path, endo4d):
    clip = folder_of(tmp_path / "clip", filmed(CHARUCO, legacy=True))
    endo4d("calibrate", clip, "--board", "ChArUco 6 x 8", "--out", tmp_path / "lens.yml")
    assert_same_lens(read_calibration(tmp_path / "lens.yml").left, LEFT)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--out", "mine.yaml"], "already exists"),
        (["--out", "lens.png"], "end it in"),
        (["--board", "circles"], "is not a board"),
        (["--square", "0.002"], "in mm"),
        ([], "does not exist"),
    ],
)
def test_refusals_come_before_any_work(tmp_path, monkeypatch, endo4d, flags, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.yaml").write_text("mine")
    endo4d("calibrate", "absent.mp4", "--board", CHESS, "--out", "new.yaml", *flags, fails=cause)
    assert [path.read_text() for path in tmp_path.glob("*.*")] == ["mine"]
