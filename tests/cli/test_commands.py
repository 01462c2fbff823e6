"""The command line, as users type it."""

import json
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from io import StringIO

import av
import numpy as np
import pytest
import tifffile
from fits import fit_tiny
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

from endo4d.cli.main import main
from endo4d.data.layouts.endonerf import write_endonerf
from endo4d.data.phantom import Phantom


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_eval_scores_the_images_that_render_writes(endo4d, tiny_run, tiny_clip, tmp_path):
    endo4d("render", tiny_run.folder, "--out", tmp_path, "--frames", "held-out")
    assert names(tmp_path / "color") == ["000001.png", "000009.png"]
    psnrs, errors = [], []
    for frame in 1, 9:
        tissue, depth = tiny_clip.tissue[frame], tifffile.imread(tmp_path / f"depth/{frame:06}.tiff")
        color = np.array(Image.open(tmp_path / f"color/{frame:06}.png"))
        psnrs.append(peak_signal_noise_ratio(tiny_clip.color[frame] * tissue[..., None], color * tissue[..., None]))
        errors.append(np.sqrt(np.mean((depth - tiny_clip.depth[frame])[tissue] ** 2)))
        assert depth.dtype == np.float32
    scores = json.loads(endo4d("eval", tiny_run.folder, "--json"))
    assert scores["psnr"] == pytest.approx(np.mean(psnrs), abs=1e-3)  # playback may round a pixel the other way
    assert scores["psnr"] > scores["psnr_tissue"] > scores["neighbour_blend"]["psnr_tissue"]
    assert scores["depth"]["rmse"] == pytest.approx(np.mean(errors), rel=1e-4)
    assert (scores["depth"]["against"], scores["depth"]["unit"], scores["scored_on"]) == ("input", "mm", "held-out")
    table = endo4d("eval", tiny_run.folder, tiny_run.folder)
    assert table.count(f"{scores['psnr']:.2f} /") >= 2 and "agreement with the input" in table


def test_eval_takes_other_masks_and_true_depth(endo4d, tiny_run, tiny_clip, tmp_path):
    half = tiny_clip.tissue & (np.arange(41) < 20)[:, None]
    write_endonerf(replace(tiny_clip, tissue=half, depth=tiny_clip.depth + 10), tmp_path)
    scores = json.loads(
        endo4d("eval", tiny_run.folder, "--json", "--masks", tmp_path / "masks", "--truth-depth", tmp_path / "depth")
    )
    assert scores["tissue_share"] == pytest.approx(half[[1, 9]].mean())
    assert (scores["depth"]["against"], scores["depth"]["median"]) == ("truth", pytest.approx(10, abs=0.5))


def test_a_run_without_depth_or_source_says_so(endo4d, tiny_clip, tiny_source, tmp_path):
    write_endonerf(replace(tiny_clip, depth=None), tmp_path / "clip")
    run = fit_tiny(tmp_path / "clip", tmp_path / "[red]run", depth_scale=None, holdout=None, frames=(2, 7)).folder
    moved = shutil.move(tmp_path / "clip", tmp_path / "moved")
    assert "scale is unknown" in endo4d("render", run, "--out", tmp_path / "out")
    assert names(tmp_path / "out/depth") == [f"{frame:06}.tiff" for frame in range(2, 7)]
    assert json.loads(tifffile.tiffcomment(tmp_path / "out/depth/000002.tiff"))["unit"] == "relative"
    gone = json.loads(endo4d("eval", run, "--json"))
    assert (gone["psnr"], gone["unit"]) == (None, "relative") and "is gone" in gone["notes"][-1]
    table = endo4d("eval", run, "--source", moved)
    assert "training scores" in table and " mm" not in table and "content differs" not in table
    assert "content differs" in endo4d("eval", run, "--source", tiny_source)
    endo4d("render", run, "--out", tmp_path / "none", "--frames", "held-out", fails="no held-out frames")


def test_render_times_and_refusals(endo4d, tiny_run, tmp_path):
    render = "render", tiny_run.folder, "--out", tmp_path
    endo4d(*render, "--time", "2.5", "3", "--frames", "8:")
    assert names(tmp_path / "color") == ["000002.5.png", "000003.png", "000008.png", "000009.png", "000010.png"]
    endo4d(*render, fails="000003.png: already exists")
    endo4d(*render, "--frames", "5:12", fails="stay within 0:11")
    endo4d(*render, "--time", "nan", fails="from 0 to 10")
    assert len(names(tmp_path / "color")) == 5
    endo4d(*render, "--overwrite")
    assert len(names(tmp_path / "color")) == 12


def test_render_from_a_camera_file(endo4d, tiny_run, tmp_path):
    camera, pose = tmp_path / "camera.json", tiny_run.camera(4).world_from_camera
    back = pose @ np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, -10], [0, 0, 0, 1]])
    path = [
        {"time": 4, "World_From_Camera": pose.tolist()},
        {"time": 4, "world_from_camera": back.tolist(), "width": 106},
    ]
    camera.write_text(json.dumps(path), "utf-8-sig")
    endo4d("render", tiny_run.folder, "--out", tmp_path, "--camera", camera)
    near, far = (tifffile.imread(tmp_path / f"depth/00000{index}.tiff") for index in (0, 1))
    np.testing.assert_array_equal(near, tiny_run.render(4).depth)
    assert far.shape == (82, 106)
    assert far[39, 57] - near[19, 28] == pytest.approx(10, abs=0.7)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "is not JSON"),
        ("[]", "holds no camera"),
        ('{"pose": 1}', "pose"),
        ('{"width": 100000}', "8192"),
        ("[{}, {}]", "2 cameras for 11 frames"),
        ('[{"time": 1}, {}]', "every camera a time"),
        (json.dumps({"world_from_camera": np.diag([2, 1, 1, 1]).tolist()}), "must be a rotation"),
    ],
)
def test_bad_camera_files(endo4d, tiny_run, tmp_path, text, cause):
    (tmp_path / "camera.json").write_text(text)
    endo4d("render", tiny_run.folder, "--out", tmp_path / "out", "--camera", tmp_path / "camera.json", fails=cause)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--set", "loss.smothness=1"], "did you mean loss.smoothness"),
        (["--set", "loss.ssim=2"], "loss.ssim: 2 is not allowed"),
        (["--set", "rates.mean=nan"], "rates.mean"),
        (["--set", "field.width=20"], "multiple of 16"),
        (["--steps", "0"], "steps"),
        (["--holdout", "1"], "--holdout"),
        (["--frames", "40:50"], "past the last frame"),
        (["--fps", "0"], "--fps"),
    ],
)
def test_bad_flags_leave_nothing_behind(endo4d, tiny_source, tmp_path, flags, cause):
    endo4d("fit", tiny_source, "--out", tmp_path / "run", *flags, fails=cause)
    assert not (tmp_path / "run").exists()


def test_settings_reach_the_run(endo4d, tiny_source, tmp_path):
    flags = (
        "--preset",
        "STATIC",
        "--steps",
        3,
        "--set",
        "harmonic_degree=1",
        "start.opacity=.2",
        "--set",
        "field.resolutions=[8, 9]",
    )
    endo4d("fit", tiny_source, "--out", tmp_path, *flags)
    saved = json.loads((tmp_path / "run.json").read_text())["settings"]
    assert [saved[key] for key in ("steps", "harmonic_degree", "start.opacity", "field.resolutions")] == [
        3,
        1,
        0.2,
        [8, 9],
    ]
    lines = endo4d("settings", "--preset", "paper").splitlines()
    assert [line.partition("=")[0] for line in lines[::2]] == list(saved)
    assert all(meaning.strip() for meaning in lines[1::2])


def test_the_stages_thresholds_are_listed_with_meanings_and_saved_with_a_run(endo4d, tiny_run):
    lines = endo4d("settings", "--stages").splitlines()
    assert "poses.bundle.noise_px=0.15" in lines
    assert not [key for key, meaning in zip(lines[::2], lines[1::2], strict=True) if not meaning.strip()]
    saved = json.loads((tiny_run.folder / "run.json").read_text())["stage_options"]
    assert saved["poses"]["bundle"]["noise_px"] == 0.15
    assert set(saved) == {line.partition(".")[0] for line in lines[::2]}


def test_demo(endo4d, tmp_path, monkeypatch):
    for home in "endo4d.data.phantom", "endo4d.export.demo":
        monkeypatch.setattr(f"{home}.Phantom", lambda: Phantom(65, 49, frames=4))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/demo").mkdir(parents=True)
    out = endo4d("demo")
    assert "against truth" in out and "3D track error" in out
    with av.open(tmp_path / "runs/demo-2/demo.mp4") as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    assert (len(frames), frames[0].shape) == (10, (50, 196, 3))
    assert np.abs(frames[0][30:49, :65] - Phantom(65, 49, frames=4).view(0).color[30:].astype(int)).mean() < 8


def test_output_can_be_redirected():
    with redirect_stdout(StringIO()) as printed:
        assert main(["settings"]) == 0
    assert "priors.volume=3.0" in printed.getvalue()


def test_help_loads_nothing_heavy():
    code = "import sys, endo4d.cli.main; print({'torch', 'numpy', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_render_keeps_out_of_a_clip(endo4d, tiny_run, tiny_source):
    endo4d("render", tiny_run.folder, "--out", tiny_source, "--overwrite", fails="is a clip")
