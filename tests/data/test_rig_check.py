"""The footage checks its stereo calibration: a reading that clearly fits is used, and any other is refused."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from fits import fit_tiny
from rigs import BARREL, CONVERGED, PARALLEL, PHANTOM, SIZE, eye_camera, film, stored_pixels, write_clip, write_rig
from writers import save

import endo4d
from endo4d.api.run import fitted_of
from endo4d.data.footage import WithoutLens
from endo4d.data.options import ReadOptions
from endo4d.data.recording import Recording, read_clip
from endo4d.data.source import find_footage
from endo4d.estimate.depth.stereo import match_single_frame

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LARGER = 240, 200
STILL = replace(PHANTOM, camera_travel=0)


def depth_ratio(clip, eye=0):
    """Of the depth that the eyes give over the truth."""
    camera = clip.lens.moved_to(eye_camera(0, eye).world_from_camera)
    depth, truth = match_single_frame(clip, 0)[0], PHANTOM.view(0, camera, tool=False).depth
    return np.median((depth / truth)[(depth > 0) & clip.tissue[0]])


@pytest.mark.parametrize("lenses", [PARALLEL, CONVERGED, BARREL])
def test_a_right_rig_is_left_alone(tmp_path, lenses):
    clip = read_clip(write_clip(tmp_path, lenses))
    assert not clip.warnings and clip.length_unit == "mm" and depth_ratio(clip) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("lenses", [PARALLEL, CONVERGED, BARREL])
def test_swapped_eyes_are_put_right(tmp_path, lenses):
    clip = read_clip(write_clip(tmp_path, lenses, order=(1, 0)))
    assert "the eyes are swapped" in clip.warnings[0] and depth_ratio(clip, 1) == pytest.approx(1, abs=0.01)


def test_rectified_frames_are_not_rectified_again(tmp_path):
    rectified = (find_footage(write_clip(tmp_path, BARREL), ReadOptions(), []).view.camera,) * 2
    lenses = [replace(PARALLEL[0], fx=each.fx, fy=each.fy, cx=each.cx, cy=each.cy) for each in rectified]
    clip = read_clip(write_clip(tmp_path, lenses, BARREL))
    assert "rectified already" in clip.warnings[0] and depth_ratio(clip) == pytest.approx(1, abs=0.01)
    assert (clip.length_unit, clip.provenance.focal_error) == ("approximate mm", 0.08)


def test_resized_frames_need_the_size_of_their_calibration(tmp_path):
    stated = [lens.resized(SIZE, LARGER) for lens in CONVERGED]
    with pytest.raises(endo4d.Endo4dError, match="no size, and seems made for about 240x200"):
        read_clip(write_clip(tmp_path, CONVERGED, stated, size=None))
    write_rig(tmp_path / "calibration.yaml", stated, LARGER)
    assert depth_ratio(read_clip(tmp_path, ReadOptions(rig="resized"))) == pytest.approx(1, abs=0.01)
    write_rig(tmp_path / "calibration.yaml", [lens.resized(SIZE, (384, 320)) for lens in CONVERGED], (384, 320))
    assert depth_ratio(read_clip(tmp_path)) == pytest.approx(1, abs=0.01)


def test_a_crop_is_never_taken_for_a_resize(tmp_path):
    stated = [replace(lens, cx=lens.cx + 24, cy=lens.cy + 20) for lens in CONVERGED]
    clip = read_clip(write_clip(tmp_path, CONVERGED, stated, size=LARGER))
    assert "cut from the middle" in clip.warnings[0] and depth_ratio(clip) == pytest.approx(1, abs=0.01)
    with pytest.raises(endo4d.Endo4dError, match="--rig cropped"):  # one frame cannot show it
        read_clip(tmp_path, ReadOptions(frames=(0, 1)))
    write_rig(tmp_path / "calibration.yaml", [replace(lens, cx=lens.cx + 50) for lens in CONVERGED], (292, 160))
    with pytest.raises(endo4d.Endo4dError, match=r"another shape.*--rig cropped"):
        read_clip(tmp_path)
    assert depth_ratio(read_clip(tmp_path, ReadOptions(rig="cropped"))) == pytest.approx(1, abs=0.01)


def test_a_zoom_is_refused_by_its_frames(tmp_path):
    write_clip(tmp_path, zoom=lambda frame: np.interp(frame, (7, 9), (1, 1.2)), phantom=STILL)
    with pytest.raises(endo4d.Endo4dError, match=r"between frames [47] and 11, .* grows .* zoom.* --frames :[58]"):
        read_clip(tmp_path)
    assert read_clip(tmp_path, ReadOptions(frames=(0, 8))).length_unit == "mm"


def test_another_scope_s_rig_never_gives_millimetres(tmp_path):
    write_clip(tmp_path, CONVERGED, (CONVERGED[0], replace(CONVERGED[1], cy=85.5)))
    with pytest.raises(endo4d.Endo4dError, match=r"rows lie 6\.\d px apart"):
        read_clip(tmp_path)
    clip = read_clip(tmp_path, ReadOptions(rig="as-given"))
    assert (clip.unit, clip.baseline) == ("relative", None) and "relative, not mm" in clip.warnings[0]


def test_held_out_frames_and_blank_ones_say_nothing(tmp_path):
    write_clip(tmp_path)
    for frame in range(1, 12, 2):
        (tmp_path / f"right/{frame:03}.png").write_bytes((tmp_path / f"left/{frame - 1:03}.png").read_bytes())
    assert not read_clip(tmp_path, ReadOptions(holdout=2)).warnings
    for eye in "left", "right":
        save(tmp_path / eye, "{:03}.png", np.full((12, *SIZE[::-1], 3), 90, np.uint8))
    assert Recording(tmp_path, ReadOptions()).options.rig is None


@pytest.mark.parametrize("lenses", [PARALLEL, CONVERGED])
def test_an_eye_s_lead_over_a_sideways_sway_is_no_other_rig(tmp_path, lenses):
    for eye, name in enumerate(["left", "right"]):
        image = film(lenses[eye], 0, eye)
        save(tmp_path / name, "{}.png", [np.roll(image, round(3 * np.sin(0.5 * (k + eye))), 1) for k in range(12)])
    write_rig(tmp_path / "calibration.yaml", lenses)
    assert Recording(tmp_path, ReadOptions()).options.rig is None


def test_the_flag_needs_a_rig(tiny_source):
    with pytest.raises(endo4d.Endo4dError, match=r"--rig: .* no two eyes"):
        read_clip(tiny_source, ReadOptions(rig="swapped"))


def test_a_run_of_swapped_eyes_measures_in_the_first_one_s_pixels(tmp_path, monkeypatch):
    source, truth = (
        write_clip(tmp_path / "clip", BARREL, order=(1, 0), phantom=STILL),
        STILL.tracks([[60, 50], [140, 110]], 0),
    )
    options = {"tools": "none", "poses": "still", "depth_scale": None, "pose_axes": None, "rig": "swapped"}
    run = fit_tiny(source, tmp_path / "run", steps=20, settings={"field.node_pixels": 12}, **options)
    tracks = endo4d.track(run, stored_pixels(truth[0], BARREL[1], 0, 1, STILL), 0)
    assert np.abs(tracks.positions - truth)[..., :2].mean() < 0.4 and run.unit == "mm"  # the eyes are 5 mm apart
    monkeypatch.setattr("endo4d.data.camera_setup.match_eyes", None)  # the run remembers
    scores = endo4d.evaluate(run)
    assert scores["right_eye"]["median_px"] < 0.5 and not any("differs" in note for note in scores["notes"])
    assert fitted_of(run).record.read_options.rig_check == "passed"


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["heart", "bowel", "surgt_stereo", "scared_pairs/d1k1_raw", "scared_pairs/d1k1_rectified"]
)
def test_real_rigs_pass(real_data, name):
    recording = Recording(real_data / name, ReadOptions())
    assert (recording.options.rig, recording.options.rig_check) == (None, "passed")


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["swapped", "rectified", "resized"])
def test_a_real_rig_does_not_pass_with_spoilt_frames(real_data, tmp_path, fault):
    source = real_data / "surgt_stereo"
    view, images = find_footage(source, ReadOptions(), []).view, find_footage(source, WithoutLens(), []).images
    spoil = {
        "swapped": lambda eyes, eye: eyes[1 - eye],
        "rectified": lambda eyes, eye: view.color(eyes[eye], eye),
        "resized": lambda eyes, eye: cv2.resize(eyes[eye], (1088, 870), interpolation=cv2.INTER_AREA),
    }[fault]
    for eye, name in enumerate(["left", "right"]):
        save(tmp_path / name, "{}.bmp", [spoil(eyes, eye) for eyes in images.read(range(10))])
    with pytest.raises(endo4d.Endo4dError, match=fault):
        Recording(tmp_path, ReadOptions(calibration=str(source / "calibration.yaml")))
