"""The right eye: its offsets, given depth checked by it, training on it, and its score."""

import json
import shutil
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
from fits import fit_tiny, model_of
from PIL import Image

import endo4d
from endo4d.api.run import fitted_of
from endo4d.data.layouts.endonerf import write_endonerf
from endo4d.data.options import ReadOptions
from endo4d.data.phantom import Phantom
from endo4d.data.provenance import EyeOffsets, Provenance
from endo4d.data.recording import read_clip
from endo4d.data.source import hash_clip
from endo4d.estimate.context import Context
from endo4d.estimate.depth.eye_offsets import estimate_eye_offsets
from endo4d.estimate.depth.stage import ensure_depth
from endo4d.pipeline import fitting
from endo4d.train.losses.right_eye import make_right_target

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PHANTOM, BASELINE = Phantom(160, 128, frames=17, seed=7), 5.0


def swaying(time, baseline=0.0, cx=0.0, cy=0.0):
    """The camera shakes, which gives motion both down the image and across it."""
    camera, pose = PHANTOM.camera(0), np.eye(4)
    pose[:2, 3] = 0.8 * np.cos(1.1 * time), 1.2 * np.sin(0.9 * time)
    camera = camera.moved_to(camera.world_from_camera @ pose).beside(baseline)
    return replace(camera, cx=camera.cx + cx, cy=camera.cy + cy)


@cache
def eye(lead=0.0, baseline=0.0, cx=0.0, cy=0.0):
    views = [PHANTOM.view(8, swaying(frame + lead, baseline, cx, cy), tool=False) for frame in range(PHANTOM.frames)]
    return np.stack([view.color for view in views]), np.stack([view.depth for view in views])


def pair(lead=0.0, cx=0.0, cy=0.0, **changes):
    (color, depth), poses = eye(), np.stack([swaying(frame).world_from_camera for frame in range(PHANTOM.frames)])
    parts = {"color": color, "depth": depth, "right": eye(lead, BASELINE, cx, cy)[0], "world_from_camera": poses}
    return replace(PHANTOM.clip(), **parts | {"tissue": np.ones(depth.shape, bool)} | changes)


def depth_stage(clip, **options):
    return ensure_depth(clip, Context(ReadOptions(**options)), lambda done, total: None)


def depth_error(clip):
    inner = np.s_[2:-2, 10:-10, 30:-10]
    return np.abs(clip.depth - eye()[1])[inner][clip.depth[inner] > 0].mean()


def bulging(depth):
    rows, columns = np.indices(depth.shape[1:])
    return depth * (1 + 0.08 * np.exp(-((rows - 64) ** 2 + (columns - 90) ** 2) / 500)).astype(np.float32)


def write(clip, folder):
    write_endonerf(clip, folder)
    (folder / "images_right").mkdir()
    for frame, image in enumerate(clip.right):
        Image.fromarray(image).save(folder / "images_right" / f"{frame:06}.png")
    return folder


@pytest.mark.parametrize(("lead", "cy"), [(0, 0), (1, 1.5), (-2, 0), (0.5, 0)])
def test_the_lead_and_the_rows_are_found(lead, cy):
    clip = pair(lead, cy=cy)
    offsets = estimate_eye_offsets(clip.select(clip.frames % 8 != 1)).offsets
    assert offsets.lead == pytest.approx(lead, abs=0.15 if lead else 0)
    assert offsets.y * PHANTOM.width == pytest.approx(cy, abs=0.2)


def test_an_eye_that_leads_is_reported_and_does_not_bend_depth():
    clip = pair(1, depth=None, baseline=BASELINE)
    found, as_recorded = depth_stage(clip), depth_stage(clip, right_lead=0)
    assert "1.0 frames ahead" in found.warnings[0] and not as_recorded.warnings
    assert depth_error(found) < 1 < 3 < depth_error(as_recorded)


@pytest.mark.parametrize(("unit", "cx"), [(1, 0), (0.001, 0), (1, 6)])
def test_the_rig_is_inferred_from_given_depth(unit, cx):
    found = depth_stage(pair(cx=cx, depth=eye()[1] * np.float32(unit)))
    assert found.baseline == pytest.approx(BASELINE * unit, rel=0.15 if cx else 0.02)
    assert found.provenance.right_eye.x * PHANTOM.width == pytest.approx(cx, abs=2 if cx else 0)
    assert depth_error(replace(found, depth=found.depth / unit)) < 0.5


def test_given_depth_is_corrected_by_the_right_eye():
    clip = pair(depth=bulging(eye()[1]), baseline=BASELINE)
    assert depth_error(depth_stage(clip)) < 0.6 * depth_error(clip)
    assert (ensure_depth(clip, Context(corrects_depth=False), lambda done, total: None).depth == clip.depth).all()


def test_depth_that_contradicts_the_calibration_is_reported():
    assert "check --depth-scale" in depth_stage(pair(depth=eye()[1] * 2, baseline=BASELINE)).warnings[0]


@pytest.mark.slow
@pytest.mark.parametrize("spoil", [lambda right: right[:, ::-1], lambda right: eye(0, -BASELINE)[0]])
def test_a_right_eye_that_does_not_belong_leaves_depth_as_given(spoil):
    found = depth_stage(pair(right=np.ascontiguousarray(spoil(pair().right))))
    assert "the right eye is not used" in found.warnings[-1]
    assert found.right is None and found.provenance.right_eye is None and (found.depth == eye()[1]).all()


def test_the_right_target_has_the_left_eyes_exposure_and_no_tool():
    clip = pair(baseline=BASELINE, provenance=Provenance(right_eye=EyeOffsets()))
    dimmed = (clip.right * np.linspace([0.6, 0.8, 0.7], [0.9, 0.7, 0.9], PHANTOM.width)).astype(np.uint8)
    clip.tissue[:, 50:70, 100:120] = False
    dimmed[:, 50:70, 80:100] = 0  # nearer than the tissue, so further to the left
    target = make_right_target(replace(clip, right=dimmed), 3)
    tissue = target.planes[3] > 0
    assert tissue.mean() > 0.6 and not tissue[50:70, 80:100].any()
    assert np.abs(target.planes[:3].transpose(1, 2, 0) - clip.right[3].astype(int))[tissue].mean() < 2


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write(pair(1, cy=1.5, depth=bulging(eye()[1])), tmp_path_factory.mktemp("pair") / "clip")


def test_the_right_eye_changes_no_digest_and_a_broken_one_stops_nothing(source, tmp_path):
    both, left = read_clip(source), read_clip(source, ReadOptions(stereo="none"))
    assert left.right is None and (both.right == eye(1, BASELINE, 0, 1.5)[0]).all()
    assert hash_clip(both) == hash_clip(left)
    (shutil.copytree(source, tmp_path / "clip") / "images_right" / "000005.png").unlink()
    broken = read_clip(tmp_path / "clip")
    assert broken.right is None and "images_right: it is not used" in " ".join(broken.warnings)


def test_a_prepared_clip_keeps_the_right_eye(source, tmp_path):
    clip = read_clip(endo4d.prepare_clip(source, tmp_path / "clip", depth_scale=1, pose_axes="opencv"))
    assert (clip.right == read_clip(source).right).all()
    assert depth_stage(clip).provenance.right_eye.lead == pytest.approx(1, abs=0.15)


@pytest.mark.slow
def test_a_fit_draws_the_right_eye_and_scores_its_shape(source, tmp_path, endo4d_command):
    run = fit_tiny(source, tmp_path / "run", steps=150, report=True)
    drawn = run.render(5 + 1, run.camera(5 + 1, "right")).color
    assert cv2.PSNR(drawn[10:-10, 10:-30], read_clip(source).right[5, 10:-10, 10:-30]) > 30
    good = endo4d.evaluate(run)["right_eye"]
    assert good["p90_px"] < 0.6 and "one real second view" in (run.folder / "report.html").read_text()
    assert "Right eye" in endo4d_command("eval", run.folder)
    fitted_of(run).record.baseline *= 1.2
    assert endo4d.evaluate(run)["right_eye"]["median_px"] > 1.5


def test_a_stopped_fit_of_both_eyes_ends_as_an_unbroken_one(source, tmp_path, monkeypatch):
    options = {"steps": 20, "frames": (0, 4)}
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr(fitting, "_train", lambda *args: 1 / 0)
        fit_tiny(source, tmp_path / "stopped", **options)
    endo4d.fit_clip(source, tmp_path / "stopped", resume=True, report=False, device="cpu")
    fit_tiny(source, tmp_path / "whole", **options)
    fit_tiny(source, tmp_path / "left", settings={"right_eye_every": 0}, **options)
    assert model_of(tmp_path / "stopped") == model_of(tmp_path / "whole") != model_of(tmp_path / "left")


@pytest.mark.slow
def test_endonerfs_right_eye_is_a_frame_ahead(real_data):
    assert estimate_eye_offsets(read_clip(real_data / "pulling_full")).offsets.lead == pytest.approx(1, abs=0.1)
    assert estimate_eye_offsets(read_clip(real_data / "bowel", ReadOptions(frames=(60, 100)))).offsets.lead == 0


def test_a_prepared_clips_depth_is_matched_again_once_deleted(source, tmp_path):
    rig = tmp_path / "rig.json"
    lens = PHANTOM.camera(0)
    matrix = [[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1]]
    eyes = {"M1": matrix, "M2": matrix, "D1": [0] * 5, "D2": [0] * 5}
    rig.write_text(json.dumps(eyes | {"R": np.eye(3).tolist(), "T": [-BASELINE, 0, 0]}))
    shutil.rmtree(shutil.copytree(source, tmp_path / "bare") / "depth")
    folder = endo4d.prepare_clip(tmp_path / "bare", tmp_path / "clip", calibration=rig, pose_axes="opencv")
    assert depth_error(read_clip(folder)) < 1
    for part in "depth", "confidence":
        shutil.rmtree(folder / part)
    again = depth_stage(read_clip(folder))
    assert again.unit == "mm" and depth_error(again) < 1
