"""Whole fits and commands on the fake GPU. `test_backends.py` runs this file in a process of its own."""

from dataclasses import replace

import gsplat_twin
import numpy as np
import pytest
import standin
import torch
from fits import fit_tiny

from endo4d import Run
from endo4d.api.run import fitted_of
from endo4d.backends.gsplat.backend import GsplatBackend
from endo4d.backends.replay import GraphReplay
from endo4d.backends.triton.backend import TritonBackend
from endo4d.data.layouts.endonerf import write_endonerf
from endo4d.data.phantom import Phantom
from endo4d.pipeline import fitting
from endo4d.progress import ignore_progress
from endo4d.train.init.start import initialise_state
from endo4d.train.presets import make_config
from endo4d.train.trainer import Trainer
from endo4d.train.views import TrainingViews

CLIP = Phantom(24, 16, frames=5, camera_travel=3).clip()
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")
ONE_ROUND = {"density.start": 0.5, "density.stop": 0.5, "density.absgrad": 0}


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr("endo4d.pipeline.doctor._check_backend", lambda backend: type("Passed", (), {"failed": False}))
    monkeypatch.setattr("endo4d.backends.gsplat.backend._gsplat_kernels", object)
    standin.counts.clear()
    with standin.pretending() as counts, gsplat_twin.without_cuda():
        yield counts


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    write_endonerf(CLIP, folder := tmp_path_factory.mktemp("standin") / "clip")
    return folder


def test_the_stand_in_catches_mix_ups_waits_and_frozen_numbers(gpu):
    there, replay = torch.ones(3).to(standin.DEVICE), GraphReplay(standin.DEVICE, graphed=True)
    with pytest.raises(AssertionError, match="mixes"):
        there + torch.ones(3)
    results = [float(replay(0, {"x": np.float32([n])}, lambda feed, n=n: feed["x"] + 10 * n)) for n in range(4)]
    assert results == [0, 11, 12, 13]
    with pytest.raises(AssertionError, match="inside a graph"):
        for _ in range(2):
            replay(1, {"x": np.ones(1)}, lambda feed: there[there > 0])


@pytest.mark.parametrize(
    ("backend", "preset"), [("triton", "default"), ("triton", "paper"), ("triton", "static"), ("gsplat", "fast")]
)
def test_a_whole_fit_follows_the_cpus_and_opens_anywhere(gpu, source, tmp_path, backend, preset):
    options = {
        "preset": preset,
        "steps": {"default": 10, "paper": 8}.get(preset, 4),
        "holdout": None,
        "settings": ONE_ROUND | {"paired_steps": False},
    }
    ours, theirs = (
        fit_tiny(source, tmp_path / "gpu", backend=backend, **options),
        fit_tiny(source, tmp_path / "cpu", **options),
    )
    assert bool(gpu["replays"]) == (backend == "triton")
    assert backend in fitted_of(ours).record.about["fitted with"]
    losses = np.array([fitted_of(run).record.losses["picture"] for run in (ours, theirs)])
    np.testing.assert_allclose(*losses[:, : options["steps"] // 2], rtol=0.002)
    np.testing.assert_allclose(*losses, rtol=0.02)  # rounding decides which of two like Gaussians splits
    on_cpu, elsewhere = Run(ours.folder), Run(theirs.folder, backend=backend)
    for there, here in (ours, on_cpu), (elsewhere, theirs):
        assert np.abs(there.render(1.5).color - here.render(1.5).color.astype(int)).max() <= 1
    assert np.abs(on_cpu.render(2).color - theirs.render(2).color.astype(int)).mean() < 1


@pytest.mark.parametrize(("depth_is_prior", "bake"), [(False, True), (False, False), (True, False)])
def test_a_step_is_three_launches_and_no_wait(gpu, depth_is_prior, bake):
    settings = {"flow.start_steps": 0, "density.start": 0.5, "field.bake": bake}
    clip, config = replace(CLIP, depth_is_prior=depth_is_prior), make_config("default", settings)
    trainer = Trainer(
        TrainingViews.of(clip, config),
        config,
        initialise_state(clip, config, ignore_progress).on(TritonBackend(standin.DEVICE)),
    )
    for _ in range(8):  # steps with the field, and without
        trainer.step()
    print(f"The two graphs hold {gpu['holds']} operations.")
    gpu.clear()
    trainer.step()
    assert +gpu == {"launches": 3, "replays": 1}  # the feed, the graph, and a copy of the losses


def test_commands_use_the_gpu_unasked(gpu, source, tmp_path, endo4d):
    run = fit_tiny(source, tmp_path / "run", steps=8, holdout=None)
    for command in ["render", "--frames", "0:4"], ["export", "--format", "video", "--frames", "0:4"]:
        gpu.clear()
        endo4d(command[0], run.folder, "--out", tmp_path / command[0], *command[1:])
        assert gpu["replays"]
    gpu.clear()
    endo4d("render", run.folder, "--out", tmp_path / "on-cpu", "--device", "cpu")
    assert not +gpu


def test_a_image_that_outgrows_its_room_is_drawn_again(gpu, source, tmp_path):
    run = fit_tiny(source, tmp_path / "run", steps=8, holdout=None)
    there, camera = Run(run.folder, device="cuda"), run.camera(0)
    there.render(0, camera.moved_to(np.diag([-1.0, 1, -1, 1])))  # looking away, which needs no buffer
    assert np.abs(there.render(0).color - run.render(0).color.astype(int)).max() <= 1


def test_out_of_memory_keeps_a_checkpoint_that_the_cpu_finishes(gpu, source, tmp_path, endo4d, monkeypatch):
    def exhausted():
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    train = fitting._train
    monkeypatch.setattr("endo4d.train.trainer.REBIND_EVERY", 1)
    monkeypatch.setattr(fitting, "REBIND_EVERY", 1)
    with monkeypatch.context() as patched:
        patched.setattr(
            fitting,
            "_train",
            lambda *args: train(*args[:-1], lambda folder, scene, step, steps: step == 2 and exhausted()),
        )
        arguments = "fit", source, "--out", tmp_path / "run", "--no-report", "--pose-axes", "opencv"
        with pytest.raises(AssertionError, match=r"checkpoint is kept.*density\.budget"):
            endo4d(*arguments, "--steps", 4, "--set", "checkpoint_seconds=0", "flow.start_steps=0")
    assert not Run(tmp_path / "run").finished
    endo4d(*arguments, "--resume", "--device", "cpu")
    assert len(fitted_of(Run(tmp_path / "run")).record.losses["step"]) == 4


def test_the_gpu_benchmark_fills_its_table(gpu, monkeypatch):
    import gpu as benchmark

    monkeypatch.setattr("endo4d.evaluation.scoring.map_in_parallel", map)  # the stand-in lives in one thread
    monkeypatch.setattr(benchmark, "BACKENDS", {"gsplat": GsplatBackend})
    monkeypatch.setattr(benchmark, "milliseconds", lambda action, repeats: [action(), 2.0][1])
    monkeypatch.setattr(benchmark, "gsplats_own", lambda *args, own=benchmark.gsplats_own: own(*args[:3], False))
    rows = benchmark.table(Phantom(24, 16, frames=3), 20, steps=1, repeats=1).splitlines()[2:]
    assert len(rows) == 6 and all(float(row.split("|")[2]) > 0 for row in rows)
