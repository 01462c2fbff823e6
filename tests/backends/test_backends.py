"""Choosing and checking back ends, and what can be shown of the GPU path without a GPU."""

import json

import numpy as np
import pytest
import torch
from fits import SMALL_FIELD, fit_tiny
from locations import ROOT
from scenes import assert_near

from backends.test_kernel_safety import python
from endo4d import Endo4dError, Run
from endo4d.api.run import fitted_of
from endo4d.backends import choice as backends
from endo4d.backends import cuda
from endo4d.backends.choice import BACKENDS
from endo4d.backends.cpu.backend import CPU, CpuBackend
from endo4d.backends.interface import HOST
from endo4d.backends.pair_buffer import PairBuffer
from endo4d.backends.reference import render as reference
from endo4d.backends.reference.backend import ReferenceBackend
from endo4d.backends.triton.backend import TritonBackend
from endo4d.data.phantom.phantom import Phantom
from endo4d.pipeline import conformance, doctor
from endo4d.pipeline.random_inputs import make_random_gaussians, make_tilted_camera
from endo4d.progress import ignore_progress
from endo4d.train.init.start import initialise_state
from endo4d.train.presets import make_config
from endo4d.train.trainer import Trainer
from endo4d.train.views import TrainingViews

pytest.importorskip("triton")
without_gpu = pytest.mark.skipif(cuda.gpu_is_there(), reason="the GPU itself is tested instead")


@pytest.mark.slow
@without_gpu
def test_fits_and_commands_on_a_fake_gpu():
    assert " passed" in python("-m", "pytest", "-q", "-p", "no:cacheprovider", ROOT / "tests/on_standin.py")


@pytest.mark.slow
def test_every_kernel_compiles_for_ampere_and_hopper_without_spills():
    table = json.loads(python(ROOT / "benchmarks/registers.py", "--json", "--presets-only", TRITON_INTERPRET="0"))
    assert len(table) == 14
    for name, found in table.items():
        assert found.keys() == {"80", "90"}
        assert all(one["registers"] and not one["spilled"] for one in found.values()), (name, found)


@without_gpu
def test_the_gpus_own_block_sizes_give_the_same_image(monkeypatch):
    monkeypatch.setattr("endo4d.backends.triton.launch.INTERPRETED", False)
    camera = make_tilted_camera(13, 9)
    inputs = *make_random_gaussians(70, camera, size=0.1), camera
    got = conformance.render_outputs(TritonBackend(HOST).render, *inputs)
    for one, other in zip(got, conformance.render_outputs(reference.render, *inputs), strict=True):
        assert_near(one, other, 5e-4)


def test_a_image_without_room_teaches_nothing_and_asks_for_more():
    from endo4d.backends.triton.render import render

    device, camera = TritonBackend.start().device, make_tilted_camera(24, 16)
    rows, harmonics = (part.to(device).requires_grad_() for part in make_random_gaussians(50, camera))
    buffer, learnt = PairBuffer(device), []
    buffer.size = 20
    for _ in range(2):
        gradient = torch.autograd.grad(render(rows, harmonics, camera, buffer=buffer).sum(), rows)[0]
        learnt.append((bool(gradient.any()), buffer.adjust()))
    assert learnt == [(False, True), (True, False)]


@pytest.mark.parametrize("count", [15, 16])
def test_no_count_of_splats_makes_the_renderer_compile_again(monkeypatch, count):
    """Triton compiles for each pattern of 16-byte alignment in a kernel's pointers."""
    from endo4d.backends.triton.render import render

    passed = []
    for module in "render", "binning":
        monkeypatch.setattr(f"endo4d.backends.triton.{module}.launch", lambda *args, **options: passed.extend(args))
    monkeypatch.setattr(torch.Tensor, "new_empty", torch.Tensor.new_zeros)
    camera = make_tilted_camera(24, 16)
    rows, harmonics = make_random_gaussians(count, camera)
    render(rows.requires_grad_(), harmonics, camera).sum().backward()
    assert {each.data_ptr() % 16 for each in passed if torch.is_tensor(each) and each.dtype == torch.int64} == {0}


@pytest.mark.skipif(not cuda.gpu_is_there(), reason="there is no GPU")
@pytest.mark.parametrize("preset", ["default", "fast", "paper", "static"])
def test_a_fit_on_the_gpu_is_as_good_as_the_cpus(backend, preset, tiny_source, tmp_path):
    ours = fit_tiny(tiny_source, tmp_path / "ours", preset=preset, backend=backend.name, steps=120)
    theirs = fit_tiny(tiny_source, tmp_path / "theirs", preset=preset, steps=120)
    assert np.mean(fitted_of(ours).record.losses["picture"][-20:]) < 1.1 * np.mean(
        fitted_of(theirs).record.losses["picture"][-20:]
    )
    assert (
        np.abs(np.stack(list(ours.play(ours.frames))) - np.int16(list(Run(ours.folder).play(ours.frames)))).mean() < 0.1
    )


@pytest.mark.slow
@without_gpu
def test_doctor_checks_what_runs_and_says_why_the_rest_does_not(endo4d):
    cpu, triton, gsplat, default = endo4d("doctor").splitlines()
    assert all("agree with the reference" in line and " ms " in line for line in (cpu, triton))
    assert "interpreter" in triton and "unavailable: PyTorch" in gsplat and "CPU" in default


def test_a_wrong_kernel_fails_doctor_and_stops_a_fit(endo4d, monkeypatch, tmp_path):
    monkeypatch.setattr(doctor, "user_cache_path", lambda name: tmp_path / name)
    monkeypatch.setattr("endo4d.backends.triton.render.MIN_COVERAGE", 0.5)
    monkeypatch.setattr(conformance, "_compare_training_steps", lambda backend: 0.0)
    monkeypatch.setattr(doctor, "_time_render_ms", lambda *args: 1.0)
    assert "FAILED: the renderer" in endo4d("doctor", fails="triton: failed the check")
    endo4d("fit", "--out", tmp_path / "run", "--backend", "triton", fails="use --device cpu or --backend gsplat")
    assert not (tmp_path / "run").exists()


def test_the_check_runs_once_per_version_and_a_failure_is_not_remembered(monkeypatch, tmp_path):
    results = [{"x": 0.0}, {"x": 0.0}, {"x": np.nan}]
    monkeypatch.setattr(doctor, "user_cache_path", lambda name: tmp_path / name)
    monkeypatch.setattr(conformance, "compare_with_reference", lambda backend: results.pop())
    with pytest.raises(Endo4dError, match="failed its check"):
        doctor.choose_checked_backend(None, "triton", print)
    for version, left in ("1", 1), ("1", 1), ("2", 0):
        monkeypatch.setattr(doctor, "version", lambda name, version=version: version)
        doctor.choose_checked_backend(None, "triton", print)
        assert len(results) == left


@without_gpu
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--device", "cuda"], "no GPU"),
        (["--backend", "gsplat"], "not a CUDA build"),
        (["--backend", "triton", "--device", "cpu"], "does not run on"),
    ],
)
def test_a_back_end_that_cannot_run_is_refused(endo4d, tmp_path, flags, cause):
    endo4d("fit", "--out", tmp_path / "run", *flags, fails=cause)


def test_a_gpu_without_triton_falls_back_with_a_warning(monkeypatch):
    monkeypatch.setattr(cuda, "gpu_is_there", lambda: True)
    monkeypatch.setattr(cuda, "find_spec", lambda name: None)
    said = []
    assert backends.choose_backend(None, None, said.append) is backends.CPU
    assert "Triton is not installed" in said[0]


@pytest.mark.parametrize(
    "settings", [{}, {"field.combine": "concatenate", "loss.plane_variation": 1, "loss.ssim": 0.2}]
)
def test_a_whole_fit_on_the_plain_twins_follows_the_cpu_kernels(settings):
    clip = Phantom(16, 12, frames=4, camera_travel=3).clip()
    config = make_config("default", SMALL_FIELD | settings | {"steps": 12, "flow.start_steps": 0})
    losses = []
    for backend in ReferenceBackend(), CPU:
        trainer = Trainer(
            TrainingViews.of(clip, config), config, initialise_state(clip, config, ignore_progress).on(backend)
        )
        losses.append([trainer.step() for _ in range(12)])
    np.testing.assert_allclose(*losses, rtol=0.01)


def test_a_new_back_end_is_one_class_and_one_line(endo4d, tiny_source, tmp_path, monkeypatch):
    drawn = []

    class Counting(CpuBackend):
        name = "counting"

        def render(self, *args, **options):
            drawn.append(1)
            return super().render(*args, **options)

    monkeypatch.setitem(BACKENDS, "counting", Counting)
    endo4d("fit", tiny_source, "--out", tmp_path / "run", "--steps", 7, "--backend", "counting", "--no-report")
    assert len(drawn) == 7
    endo4d("render", tmp_path / "run", "--out", tmp_path / "frames", "--backend", "other", fails="gsplat, counting")
