"""What a fit promises: honest hold-out, one result per seed, and nothing lost when it stops."""

import itertools
import shutil
import signal
import subprocess
import sys
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from fits import SMALL_FIELD, fit_tiny, model_of

import endo4d
from endo4d.backends.cpu import backend as cpu
from endo4d.data.clip import DecodedClip
from endo4d.data.layouts.endonerf import write_endonerf
from endo4d.geometry.camera import Camera
from endo4d.runs.checkpoint import read_checkpoint
from endo4d.runs.folder import lock_folder
from endo4d.train import trainer
from endo4d.train.presets import PRESETS


def written(clip, folder):
    write_endonerf(clip, folder)
    return folder


@pytest.mark.parametrize(
    ("preset", "has_depth"), [("default", True), ("default", False), ("paper", True), ("static", False)]
)
def test_held_out_frames_reach_nothing(tiny_clip, tmp_path, preset, has_depth):
    rng, clean = np.random.default_rng(0), tiny_clip if has_depth else replace(tiny_clip, depth=None)
    noisy = deepcopy(clean)
    for frame in 1, 9:
        noisy.color[frame] = rng.integers(256, size=noisy.color[0].shape)
        noisy.tissue[frame] = rng.random(noisy.tissue[0].shape) > 0.5
        noisy.world_from_camera[frame, :3, 3] += 5
        if has_depth:
            noisy.depth[frame] = rng.uniform(10, 300, noisy.depth[0].shape)
    options = {"preset": preset, "pose_axes": None, "depth_scale": 1 if has_depth else None}
    runs = [
        fit_tiny(written(clip, tmp_path / name), tmp_path / f"{name}-run", **options)
        for name, clip in (("a", clean), ("b", noisy))
    ]
    assert model_of(runs[0].folder) == model_of(runs[1].folder)


def test_tools_reach_nothing_in_the_paper_preset(tiny_clip, tiny_source, tmp_path):
    painted = deepcopy(tiny_clip)
    painted.color[~painted.tissue], painted.depth[~painted.tissue] = (0, 255, 0), 33
    one = fit_tiny(tiny_source, tmp_path / "one", preset="paper")
    other = fit_tiny(written(painted, tmp_path / "painted"), tmp_path / "other", preset="paper")
    assert model_of(one.folder) == model_of(other.folder)


def test_one_seed_gives_one_result_on_any_number_of_threads(tiny_source, tmp_path, monkeypatch):
    first, other = (fit_tiny(tiny_source, tmp_path / str(seed), seed=seed) for seed in (1, 2))
    for module in "backends.cpu.simd.launch", "pipeline.fitting":
        monkeypatch.setattr(f"endo4d.{module}.THREADS", 3)
    assert (
        model_of(fit_tiny(tiny_source, tmp_path / "again", seed=1).folder)
        == model_of(first.folder)
        != model_of(other.folder)
    )


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("size", [(1, 1, 1), (9, 5, 2), (40, 33, 3)])
def test_the_smallest_clips_fit(tmp_path, preset, size):
    width, height, count = size
    shape, poses = (count, height, width), np.tile(np.eye(4), (count, 1, 1))
    color, flat = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8), np.full(shape, 50, "f")
    lens = Camera(width, height, 40, 40, (width - 1) / 2, (height - 1) / 2)
    clip = DecodedClip(color, np.ones(shape, bool), flat, "mm", lens, poses, np.arange(count))
    run = fit_tiny(written(clip, tmp_path / "clip"), tmp_path / "run", preset=preset, steps=12)
    assert np.median(run.render(0).depth) == pytest.approx(50, rel=0.1)


@pytest.mark.parametrize("bake", [True, False])
def test_a_masked_frame_and_a_frame_without_depth_do_no_harm(tiny_clip, tiny_source, tmp_path, bake):
    clip = deepcopy(tiny_clip)
    clip.tissue[5], clip.depth[3] = False, 0
    sources = {"run": written(clip, tmp_path / "clip"), "whole": tiny_source}
    runs = [fit_tiny(source, tmp_path / name, settings={"field.bake": bake}) for name, source in sources.items()]
    errors, whole = (
        np.array([np.median(np.abs(run.render(frame).depth - tiny_clip.depth[frame])) for frame in run.frames])
        for run in runs
    )
    assert (errors - whole).max() < 0.6  # mm, or half a pixel
    if bake:  # the table follows each measured frame more closely than the two without depth can be interpolated
        assert errors.mean() < 0.45
        errors, whole = np.delete(errors, [3, 5]), np.delete(whole, [3, 5])
    assert errors.mean() < 1.1 * whole.mean() < 1.1


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_resuming_gives_the_uninterrupted_result(tiny_source, tmp_path, monkeypatch, preset):
    options = {"preset": preset, "steps": 130, "settings": {"checkpoint_seconds": 0}}
    whole, step, steps = fit_tiny(tiny_source, tmp_path / "whole", **options), trainer.Trainer.step, []

    def counted(self):
        steps.append(self.state.step)
        if len(steps) == 70:
            raise KeyboardInterrupt
        return step(self)

    monkeypatch.setattr(trainer.Trainer, "step", counted)
    with pytest.raises(KeyboardInterrupt):
        fit_tiny(tiny_source, tmp_path / "run", **options)
    assert not endo4d.Run(tmp_path / "run").finished
    with pytest.raises(endo4d.Endo4dError, match="was started with seed 0, not 4"):
        fit_tiny(tiny_source, tmp_path / "run", resume=True, seed=4, **options)
    resumed = endo4d.fit_clip(tiny_source, tmp_path / "run", resume=True)
    assert steps[70:] == list(range(50, 130))
    assert model_of(resumed.folder) == model_of(whole.folder)
    assert not (resumed.folder / "checkpoint.safetensors").exists()


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_killed_process_resumes(tiny_source, tmp_path, how):
    out, settings = tmp_path / "run", [f"{key}={value}" for key, value in SMALL_FIELD.items()]
    flags = [
        "--steps",
        "300",
        "--holdout",
        "8",
        "--depth-scale",
        "1",
        "--pose-axes",
        "opencv",
        "--set",
        "checkpoint_seconds=0",
    ]
    command = [sys.executable, "-m", "endo4d", "fit", tiny_source, "--out", out, *flags, *settings]
    # A shell's background jobs, and so their children, ignore SIGINT.
    process = subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    while process.poll() is None and "Fitting 90/" not in process.stderr.readline():
        pass
    process.send_signal(how)
    message = process.communicate()[1]
    assert "Traceback" not in message
    assert ("--resume" in message) == (how == signal.SIGINT)
    assert read_checkpoint(out / "checkpoint.safetensors")[0].step >= 50
    resumed = endo4d.fit_clip(tiny_source, out, resume=True)
    assert model_of(resumed.folder) == model_of(fit_tiny(tiny_source, tmp_path / "whole", steps=300).folder)


def test_a_loss_that_is_not_finite_keeps_the_last_good_state(tiny_source, tmp_path, monkeypatch):
    loss, calls = cpu.image_loss, itertools.count(1)

    def failing(*args):
        # Two steps run at once, in either order, so both of a pair fail.
        return (np.nan, loss(*args)[1]) if next(calls) >= 55 else loss(*args)

    monkeypatch.setattr(cpu, "image_loss", failing)
    with pytest.raises(endo4d.Endo4dError, match=r"step 55 because the image loss on frame \d+ is nan.*step 50"):
        fit_tiny(tiny_source, tmp_path / "run", settings={"checkpoint_seconds": 0})
    assert endo4d.Run(tmp_path / "run").render(4).coverage.mean() > 0.5


def test_a_broken_gaussian_never_reaches_a_checkpoint(tiny_source, tmp_path, monkeypatch):
    step = trainer.Trainer.step

    def breaking(self):
        if self.state.step == 95:
            self.state.scene.rows.detach()[3, 5] = torch.nan
        return step(self)

    monkeypatch.setattr(trainer.Trainer, "step", breaking)
    with pytest.raises(endo4d.Endo4dError, match="rows are no longer finite"):
        fit_tiny(tiny_source, tmp_path, steps=120, settings={"checkpoint_seconds": 0})
    state, _ = read_checkpoint(tmp_path / "checkpoint.safetensors")
    assert state.step == 50 and state.scene.rows.isfinite().all()


@pytest.mark.parametrize("rate", ["rates.planes", "rates.scale", "flow.start_rate"])
def test_a_wild_rate_stops_the_fit(tiny_source, tmp_path, rate):
    with pytest.raises(endo4d.Endo4dError, match="lower"):
        fit_tiny(tiny_source, tmp_path / "run", settings={rate: 1e6, "field.bake": rate != "rates.planes"})


def test_another_tools_run_is_not_replaced(tiny_source, tmp_path):
    (tmp_path / "run.json").write_text('{"format_version": 1}')
    with pytest.raises(endo4d.Endo4dError, match="is not a run"):
        fit_tiny(tiny_source, tmp_path, overwrite=True)


def test_nothing_is_overwritten_unasked(tiny_source, tiny_run, tmp_path):
    out = shutil.copytree(tiny_run.folder, tmp_path / "run")
    (out / "notes.txt").write_text("mine")
    with pytest.raises(endo4d.Endo4dError, match="already holds a run"):
        fit_tiny(tiny_source, out)
    with pytest.raises(endo4d.Endo4dError, match="not the clip"):
        fit_tiny("phantom", out, steps=200, resume=True)
    with pytest.raises(endo4d.Endo4dError, match="does not exist"):
        fit_tiny(tmp_path / "missing", out, overwrite=True)
    with lock_folder(out), pytest.raises(endo4d.Endo4dError, match="another fit"):
        fit_tiny(tiny_source, out, overwrite=True)
    with pytest.raises(endo4d.Endo4dError, match="is not a run"):
        fit_tiny(tiny_source, tmp_path, overwrite=True)
    fit_tiny(tiny_source, out, steps=200, resume=True)
    assert model_of(out) == model_of(tiny_run.folder)
    fit_tiny(tiny_source, out, steps=5, overwrite=True)
    assert model_of(out) != model_of(tiny_run.folder)
    assert (out / "notes.txt").read_text() == "mine"


@pytest.mark.slow
def test_real_footage_fits(real_data, tmp_path):
    with pytest.warns(UserWarning, match="scale is unknown"):
        run = endo4d.fit_clip(
            real_data / "pulling",
            tmp_path / "run",
            preset="fast",
            frames=(14, 21),
            holdout=8,
            steps=100,
            depth_model="shading",
        )
    scores = endo4d.evaluate(run)
    assert (scores["unit"], scores["frames"], scores["depth"]) == ("relative", [17], None)
    # The start alone scores 3.7 dB under the blend, and a model that never changes 3 dB under it.
    assert scores["psnr_tissue"] > scores["flow_blend"]["psnr_tissue"] - 0.3
