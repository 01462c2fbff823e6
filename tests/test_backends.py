"""Choosing and checking back ends, and what can be shown of the GPU path without a GPU."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from fits import fit_tiny
from scenes import assert_near
from test_kernel_safety import python

from endo4d import Endo4dError, Run
from endo4d.fit import conformance, doctor
from endo4d.fit.specimens import random_gaussians, tilted_camera
from endo4d.render import backend as backends
from endo4d.render import reference
from endo4d.render.room import Room

pytest.importorskip("triton")
ROOT = Path(__file__).parents[1]
without_gpu = pytest.mark.skipif(backends.gpu_is_there(), reason="the GPU itself is tested instead")


@without_gpu
def test_fits_and_commands_on_a_fake_gpu():
    assert " passed" in python("-m", "pytest", "-q", "-p", "no:cacheprovider", ROOT / "tests/on_standin.py")


def test_every_kernel_compiles_for_ampere_and_hopper_without_spills():
    table = json.loads(python(ROOT / "benchmarks/registers.py", "--json", "--presets-only", TRITON_INTERPRET="0"))
    assert len(table) == 14
    for name, found in table.items():
        assert found.keys() == {"80", "90"}
        assert all(one["registers"] and not one["spilled"] for one in found.values()), (name, found)


@without_gpu
def test_the_gpus_own_block_sizes_give_the_same_picture(monkeypatch):
    monkeypatch.setattr("endo4d.gpu.launch.INTERPRETED", False)
    camera = tilted_camera(13, 9)
    inputs = *random_gaussians(70, camera, size=0.1), camera
    got = conformance.render_outputs(backends.Backend("triton", backends.HOST).renderer(), *inputs)
    for one, other in zip(got, conformance.render_outputs(reference.render, *inputs), strict=True):
        assert_near(one, other, 5e-4)


def test_a_picture_without_room_teaches_nothing_and_asks_for_more():
    from endo4d.render.triton import render

    device, camera = backends.find("triton").device, tilted_camera(24, 16)
    rows, harmonics = (part.to(device).requires_grad_() for part in random_gaussians(50, camera))
    room, learnt = Room(device), []
    room.size = 20
    for _ in range(2):
        gradient = torch.autograd.grad(render(rows, harmonics, camera, room=room).sum(), rows)[0]
        learnt.append((bool(gradient.any()), room.adjust()))
    assert learnt == [(False, True), (True, False)]


@pytest.mark.skipif(not backends.gpu_is_there(), reason="there is no GPU")
@pytest.mark.parametrize("preset", ["default", "fast", "paper", "static"])
def test_a_fit_on_the_gpu_is_as_good_as_the_cpus(backend, preset, tiny_source, tmp_path):
    ours = fit_tiny(tiny_source, tmp_path / "ours", preset=preset, backend=backend.name, steps=120)
    theirs = fit_tiny(tiny_source, tmp_path / "theirs", preset=preset, steps=120)
    assert np.mean(ours._record.losses["picture"][-20:]) < 1.1 * np.mean(theirs._record.losses["picture"][-20:])
    assert (
        np.abs(np.stack(list(ours.play(ours.frames))) - np.int16(list(Run(ours.folder).play(ours.frames)))).mean() < 0.1
    )


@without_gpu
def test_doctor_checks_what_runs_and_says_why_the_rest_does_not(endo4d):
    cpu, triton, gsplat, default = endo4d("doctor").splitlines()
    assert all("agree with the reference" in line and " ms " in line for line in (cpu, triton))
    assert "interpreter" in triton and "unavailable: PyTorch" in gsplat and "CPU" in default


def test_a_wrong_kernel_fails_doctor_and_stops_a_fit(endo4d, monkeypatch, tmp_path):
    monkeypatch.setattr(doctor, "user_cache_path", lambda name: tmp_path / name)
    monkeypatch.setattr("endo4d.render.triton.pipeline.MIN_COVERAGE", 0.5)
    monkeypatch.setattr(conformance, "_steps", lambda backend: 0.0)
    monkeypatch.setattr(doctor, "_milliseconds", lambda *args: 1.0)
    assert "FAILED: the renderer" in endo4d("doctor", fails="triton: failed the check")
    endo4d("fit", "--out", tmp_path / "run", "--backend", "triton", fails="use --device cpu or --backend gsplat")
    assert not (tmp_path / "run").exists()


def test_the_check_runs_once_per_version_and_a_failure_is_not_remembered(monkeypatch, tmp_path):
    results = [{"x": 0.0}, {"x": 0.0}, {"x": np.nan}]
    monkeypatch.setattr(doctor, "user_cache_path", lambda name: tmp_path / name)
    monkeypatch.setattr(conformance, "errors", lambda backend: results.pop())
    with pytest.raises(Endo4dError, match="failed its check"):
        doctor.trusted_backend(None, "triton", print)
    for version, left in ("1", 1), ("1", 1), ("2", 0):
        monkeypatch.setattr(doctor, "version", lambda name, version=version: version)
        doctor.trusted_backend(None, "triton", print)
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
    monkeypatch.setattr(backends, "gpu_is_there", lambda: True)
    monkeypatch.setattr(backends, "find_spec", lambda name: None)
    said = []
    assert backends.choose(None, None, said.append) is backends.CPU
    assert "Triton is not installed" in said[0]
