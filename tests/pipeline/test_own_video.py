"""From a bare video to a model, through the commands."""

import json
import shutil
import weakref

import numpy as np
import pytest
import tifffile
import writers
from fits import SMALL_FIELD, model_of
from PIL import Image
from writers import write_video

from endo4d import Run, fit_clip
from endo4d.api.run import fitted_of
from endo4d.data.phantom import Phantom
from endo4d.data.recording import read_clip
from endo4d.pipeline import fitting

QUICK = "--steps", 40, "--set", *(f"{key}={value}" for key, value in SMALL_FIELD.items())


@pytest.fixture(scope="module")
def frames():
    color = Phantom(160, 128, frames=11, camera_travel=25).clip().color
    color[:, :, :12] = 0
    return color


@pytest.fixture
def video(frames, tmp_path):
    return write_video(tmp_path / "surgery.mp4", frames)


def test_stereo_video_gives_millimetres_at_the_sources_size(endo4d, tmp_path):
    writers.side_by_side(tmp_path / "in")
    endo4d("fit", tmp_path / "in" / "surgery.mkv", "--out", tmp_path / "run", "--size", 120, *QUICK)
    endo4d("render", tmp_path / "run", "--out", tmp_path / "left", "--frames", "0:1")
    endo4d("render", tmp_path / "run", "--out", tmp_path / "right", "--frames", "0:1", "--eye", "right")
    truth, clear = writers.truth(), np.s_[8:40, 20:100]
    assert (
        np.median(np.abs(tifffile.imread(tmp_path / "left/depth/000000.tiff") - truth.depth[0])[truth.tissue[0]]) < 1.2
    )
    left, right = (np.array(Image.open(tmp_path / eye / "color/000000.png"), int)[clear] for eye in ("left", "right"))
    assert (
        np.abs(right - writers.right_eye()[0][clear]).mean() < 0.5 * np.abs(left - writers.right_eye()[0][clear]).mean()
    )
    scores = json.loads(endo4d("eval", tmp_path / "run", "--json"))
    assert (scores["unit"], scores["depth"]["against"]) == ("mm", "input") and scores["psnr_tissue"] > 27


def test_held_out_frames_reach_no_estimate(endo4d, frames, video, tmp_path):
    noisy = frames.copy()
    noisy[[1, 9]] = np.random.default_rng(0).integers(256, size=frames[:2].shape)
    for name, source in ("a", video), ("b", write_video(tmp_path / "noisy.mp4", noisy)):
        said = endo4d("fit", source, "--out", tmp_path / name, "--holdout", 8, *QUICK)
    assert model_of(tmp_path / "a") == model_of(tmp_path / "b")
    poses = [Run(tmp_path / name).camera(9).world_from_camera for name in "ab"]
    assert (poses[0] == poses[1]).all() and (poses[0] != np.eye(4)).any()
    assert "the focal length was assumed" in said and "scale is unknown" in said
    endo4d("render", tmp_path / "a", "--out", tmp_path / "out", "--eye", "right", fails="has no right eye")


@pytest.mark.slow
def test_a_prepared_clip_fits_as_its_video_does(endo4d, video, tmp_path):
    endo4d("prepare", video, "--out", tmp_path / "clip", "--holdout", 8)
    for name, source in ("a", video), ("b", tmp_path / "clip"):
        endo4d("fit", source, "--out", tmp_path / name, "--holdout", 8, *QUICK)
    assert model_of(tmp_path / "a") == model_of(tmp_path / "b")
    endo4d("prepare", video, "--out", tmp_path / "clip", fails="already exists")
    endo4d("render", tmp_path / "a", "--out", tmp_path / "clip", "--overwrite", fails="is a clip")


@pytest.mark.slow
def test_a_prepared_clip_can_be_edited(endo4d, video, tmp_path):
    endo4d("prepare", video, "--out", tmp_path / "clip")
    Image.new("RGB", (160, 128)).save(tmp_path / "clip/masks/000003.png")
    shutil.rmtree(tmp_path / "clip/depth")
    assert read_clip(tmp_path / "clip").tissue.all((1, 2)).nonzero()[0].tolist() == [3]
    summary = endo4d("fit", tmp_path / "clip", "--out", tmp_path / "run", "--holdout", 8, *QUICK)
    assert "estimated with frames that are now held out" in summary
    assert fitted_of(Run(tmp_path / "run")).windows[0].masks.tissue(3).all()


@pytest.mark.slow
def test_resuming_estimates_nothing_again(endo4d, video, tmp_path, monkeypatch):
    endo4d("fit", video, "--out", tmp_path / "whole", *QUICK)
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(fitting, "_train", None)
        endo4d("fit", video, "--out", tmp_path / "run", *QUICK)
    monkeypatch.setattr(fitting, "_estimate_inputs", None)
    endo4d("fit", video, "--out", tmp_path / "run", "--resume")
    assert model_of(tmp_path / "run") == model_of(tmp_path / "whole")
    assert not (tmp_path / "run" / "inputs.npz").exists()


@pytest.mark.slow
@pytest.mark.parametrize("order", [[0], [0, 0, 0], [0, 0, 1, 1, 2, 2]])
def test_single_and_repeated_frames_fit_and_all_render(endo4d, frames, tmp_path, order):
    endo4d("fit", write_video(tmp_path / "a.mp4", frames[order]), "--out", tmp_path / "run", *QUICK)
    images = list(Run(tmp_path / "run").play(range(len(order))))
    assert all((image == images[order.index(shown)]).all() for image, shown in zip(images, order, strict=True))
    assert json.loads(endo4d("eval", tmp_path / "run", "--json"))["psnr_tissue"] > 28


def test_inspect_says_what_was_read_and_overwrites_nothing(endo4d, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    writers.endonerf(tmp_path / "clip")
    out = endo4d("inspect", "clip", "--depth-scale", 1000, "--mask-white", "tissue")
    assert all(words in out for words in ("EndoNeRF", "160x128", "cx 85", "white is tissue", "000000.tiff goes with"))
    assert "look inverted" in endo4d.err and "another unit" in endo4d.err
    assert "contact-sheet-2.png" in endo4d("inspect", "clip")
    timeline = 6 * 22 + 220 + 16
    assert Image.open("contact-sheet.png").size == (6 * 320, timeline + 3 * 256 + 28)
    endo4d("inspect", "clip", "--out", "contact-sheet.png", fails="already exists")


def test_held_out_frames_leave_no_second_copy_of_the_clip(tiny_source, tmp_path, monkeypatch):
    decoded, screen = [], fitting.screen_source

    def remember(name, source, context):
        decoded.extend(weakref.ref(each) for each in (source.clip.color, source.clip.depth))
        return screen(name, source, context)

    def stop(*_):
        raise InterruptedError([each() is None for each in decoded])

    monkeypatch.setattr(fitting, "screen_source", remember)
    monkeypatch.setattr(fitting, "_estimate_inputs", stop)
    with pytest.raises(InterruptedError, match=r"\[True, True\]"):
        fit_clip(tiny_source, tmp_path / "run", holdout=8)
