"""Every x, y that goes in or out is a pixel of the frame as it is stored, and `live` checks its rig as a fit does."""

import csv
from dataclasses import replace

import cv2
import numpy as np
import pytest
from fits import fit_tiny
from rigs import BARREL, CONVERGED, PHANTOM, SIZE, film, stored_pixels, write_clip, write_rig

import endo4d
from endo4d.api.run import fitted_of
from endo4d.data.options import ReadOptions
from endo4d.data.recording import read_clip
from endo4d.data.rig.watch import CONTRADICTED
from endo4d.export.overlay import Overlay
from endo4d.measurement.points import Points

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
STILL = replace(PHANTOM, camera_travel=0)
TRUTH = STILL.tracks([[30, 25], [160, 130], [100, 80]], 0)
STORED = np.stack([stored_pixels(points, BARREL[0], frame, 0, STILL) for frame, points in enumerate(TRUTH)])
FLAGS = {"tools": "none", "poses": "still"}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("barrel") / "clip", BARREL, phantom=STILL)


@pytest.fixture(scope="module")
def run(source):
    settings = {"field.node_pixels": 12}
    return fit_tiny(source, source.parent / "run", settings=settings, depth_scale=None, pose_axes=None, **FLAGS)


def eyes(frame, lenses=BARREL):
    return [film(lens, frame % STILL.frames, eye, phantom=STILL) for eye, lens in enumerate(lenses)]


def test_a_fit_follows_the_picked_tissue_and_scores_truth_in_the_same_pixels(run, tmp_path):
    tracks = endo4d.track(run, STORED[0], 0)
    assert np.abs(run.to_camera_pixels(STORED[0]) - STORED[0]).max() > 3
    assert np.abs(tracks.pixels - STORED).mean() < 0.3 and np.abs(tracks.positions - TRUTH).mean() < 0.3
    rows = [f"{k},{frame},{x},{y}" for frame, now in enumerate(STORED) for k, (x, y) in enumerate(now)]
    (tmp_path / "truth.csv").write_text("\n".join(["point,frame,x,y", *rows]))
    assert endo4d.evaluate(run, truth_tracks=tmp_path / "truth.csv")["tracks"]["mean_px"] < 0.4


def test_an_overlay_marks_the_stored_pixel(run):
    overlay = Overlay(fitted_of(run), Points.from_array(STORED[0, :1], 0, ["a"]), False, None)
    drawn = overlay.draw_on(np.zeros((*SIZE[::-1], 3), np.uint8), 0).any(2)
    _, labels, _, centres = cv2.connectedComponentsWithStats(drawn.astype(np.uint8))
    x, y = np.rint(STORED[0, 0]).astype(int)
    np.testing.assert_allclose(centres[labels[y, x]], STORED[0, 0], atol=1)


def test_tool_points_and_supplied_tracks_reach_the_working_image(source):
    clip = read_clip(source, ReadOptions(size=96))
    x, y = np.rint(clip.from_stored(STORED[0])).astype(int).T
    recorded = cv2.blur(eyes(0)[0], (3, 3))[tuple(np.rint(STORED[0]).astype(int).T[::-1])]
    assert np.abs(clip.color[0, y, x] - recorded.astype(int)).max() < 12


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_live_takes_and_gives_stored_pixels(tmp_path, order):
    stored = np.stack([stored_pixels(now, BARREL[order[0]], k, order[0], STILL) for k, now in enumerate(TRUTH)])
    source = write_clip(tmp_path / "clip", BARREL, order=order, phantom=STILL)
    endo4d.run_live(source, tmp_path / "run", points=stored[0], **FLAGS)
    rows = list(csv.DictReader(line for line in (tmp_path / "run/tracks.csv").open() if not line.startswith("#")))
    found = np.float64([[row[name] for name in "xyXYZ"] for row in rows]).reshape(STILL.frames, -1, 5)
    assert np.abs(found[..., :2] - stored).mean() < 0.4 and np.abs(found[..., 2:4] - TRUTH[..., :2]).mean() < 0.4
    assert np.abs(endo4d.track(endo4d.Run(tmp_path / "run"), stored[0], 0).pixels - stored).mean() < 0.5


def test_a_program_s_mask_lies_on_its_own_frame(source):
    live, tissue = endo4d.Live(calibration=source / "calibration.yaml", rig="as-given"), np.ones(SIZE[::-1], bool)
    x, y = np.rint(STORED[0, 0]).astype(int)
    tissue[y - 3 : y + 4, x - 3 : x + 4] = False
    live.add_points(STORED[0])
    assert live.step(*eyes(0), tissue=tissue).state.tolist() == ["hidden", "seen", "seen"]


def test_live_refuses_a_rig_that_its_first_frames_contradict(tmp_path):
    source = write_clip(tmp_path / "clip", CONVERGED, (CONVERGED[0], replace(CONVERGED[1], cy=85.5)))
    with pytest.raises(endo4d.Endo4dError, match="rows lie"):
        endo4d.run_live(source, tmp_path / "run")
    with pytest.raises(endo4d.Endo4dError, match="rows lie"):
        endo4d.Live(calibration=source / "calibration.yaml").step(*eyes(0, CONVERGED))


def test_a_rig_is_checked_once_live_frames_show_something(tmp_path):
    write_rig(tmp_path / "rig.yaml", (CONVERGED[0], replace(CONVERGED[1], cy=85.5)))
    live = endo4d.Live(calibration=tmp_path / "rig.yaml")
    live.step(*np.full((2, *SIZE[::-1], 3), 5, np.uint8))
    with pytest.warns(UserWarning, match="at frame 1, .*rows lie"):
        assert live.step(*eyes(1, CONVERGED)).fault == CONTRADICTED


def test_a_zoom_in_mid_run_ends_live_measuring(tmp_path):
    zoomed = [replace(lens, fx=1.2 * lens.fx, fy=1.2 * lens.fy, cx=95.5 + 1.2 * (lens.cx - 95.5)) for lens in CONVERGED]
    live = endo4d.Live(calibration=write_rig(tmp_path / "rig.yaml", CONVERGED), **FLAGS)
    live.add_points([[90, 80]])
    assert [live.step(*eyes(0, CONVERGED), frame=frame).fault for frame in (0, 25)] == ["", ""]
    with pytest.warns(UserWarning, match="between frames 0 and 50, .*zoom"):
        later = [live.step(*eyes(0, zoomed), frame=frame) for frame in (50, 200)]
    assert all(each.fault == CONTRADICTED and each.state[0] != "seen" for each in later)
