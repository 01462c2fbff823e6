"""Batches, and jobs on a real Ray instance on loopback."""

import copy
import csv
import ipaddress
import socket
import sys
from contextlib import contextmanager, suppress

import pytest
from browser import until
from fits import SMALL_FIELD, model_of
from writers import write_video

from endo4d import Run, fit_batch
from endo4d.data.layouts.endonerf import write_endonerf
from endo4d.data.phantom import Phantom
from endo4d.pipeline.fitting import release_shared
from endo4d.pipeline.planning import Request, plan_fit

psutil = pytest.importorskip("psutil")
SETTINGS = SMALL_FIELD | {"windows.frames": 14, "windows.overlap": 4, "checkpoint_seconds": 0}
FLAGS = ["--steps", "150", "--holdout", "8", "--depth-scale", "1", "--device", "cpu", "--no-report"]
FLAGS += ["--set", *(f"{key}={value}" for key, value in SETTINGS.items())]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    write_endonerf(
        Phantom(64, 48, frames=70, camera_travel=30).clip(), folder := tmp_path_factory.mktemp("in") / "clip"
    )
    return folder


def models(run):
    return {path.parent.name: path.stat().st_mtime_ns for path in run.glob("windows/*/model.safetensors")}


@contextmanager
def started(command):
    """Killed outright at the end, if it still runs."""
    driver = psutil.Popen(command)
    try:
        yield driver
    finally:
        if driver.poll() is None:
            family = driver.children(recursive=True)
            driver.kill()
            driver.wait()
            for survivor in psutil.wait_procs(family, 3)[1]:
                with suppress(psutil.NoSuchProcess):
                    survivor.kill()


def busy_workers(driver):
    with suppress(psutil.NoSuchProcess):
        return [
            each for each in driver.children(recursive=True) if "".join(each.cmdline()).startswith("ray::_run_task")
        ]


@pytest.mark.slow
def test_killing_a_worker_and_the_driver_loses_only_what_is_in_flight(source, tmp_path, endo4d):
    pytest.importorskip("ray")
    out = tmp_path / "ray"
    command = [sys.executable, "-m", "endo4d", "fit", source, "--out", out, "--ray", "local", *FLAGS]
    with started(command) as driver:
        until(lambda: models(out), 180)
        for process in driver, *driver.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                assert "dashboard.py" not in " ".join(process.cmdline())
                assert process.environ().get("RAY_USAGE_STATS_ENABLED", "0") == "0"
                for address in (end for each in process.net_connections() for end in (each.laddr, each.raddr) if end):
                    ip = ipaddress.ip_address(address.ip)
                    assert (getattr(ip, "ipv4_mapped", None) or ip).is_loopback, process.cmdline()
    finished = models(out)
    assert len(finished) < 7 and not Run(out).finished

    with started([*command, "--resume"]) as driver:
        until(lambda: models(out).keys() - finished.keys() and any(out.glob("windows/*/checkpoint.safetensors")), 180)
        for worker in until(lambda: busy_workers(driver)):
            worker.kill()
        assert driver.wait(240) == 0  # Ray has tried their windows again
    assert len(models(out)) == 7 and finished.items() <= models(out).items()
    endo4d("fit", source, "--out", tmp_path / "here", *FLAGS)
    for name in models(out):
        assert model_of(out / "windows" / name) == model_of(tmp_path / "here/windows" / name)
    assert (Run(out).render(22).color == Run(tmp_path / "here").render(22).color).all()


@pytest.mark.slow
@pytest.mark.parametrize("ray", [[], ["--ray", "local"]])
def test_one_bad_clip_stops_no_other(tiny_source, tmp_path, endo4d, ray):
    if ray:
        pytest.importorskip("ray")
    (bad := tmp_path / "=bad.mp4").write_text("no video")
    command = ["batch", bad, tiny_source, "--out", tmp_path / "out", *FLAGS, "--steps", "20", *ray]
    with pytest.raises(AssertionError, match="1 of 2 failed: =bad"):
        endo4d(*command)
    failed, fitted = csv.DictReader((tmp_path / "out/results.csv").read_text().splitlines())
    assert (failed["name"], failed["status"]) == ("'=bad", "failed") and "=bad.mp4" in failed["error"]
    assert fitted["status"] == "fitted" and float(fitted["psnr_tissue"]) > 25 and fitted["error"] == ""
    assert Run(tmp_path / "out/clip").finished
    endo4d(*command, fails="results.csv: already exists")
    if not ray:
        table = (tmp_path / "out/results.csv").read_text()
        endo4d(*command, "--resume", "--overwrite", fails="contradicts")
        with pytest.raises(AssertionError, match="1 of 1 failed"):
            endo4d("batch", bad, "--out", tmp_path / "out", "--resume")
        assert (tmp_path / "out/results.csv").read_text() == table


def test_a_dead_address_is_refused_at_once(tiny_source, tmp_path, endo4d):
    pytest.importorskip("ray")
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))  # held, and not listening
        endo4d(
            "fit",
            tiny_source,
            "--out",
            tmp_path / "run",
            "--ray",
            "{}:{}".format(*own.getsockname()),
            fails="cannot be reached",
        )


def test_sources_of_one_name_get_runs_of_their_own(tmp_path):
    rows = fit_batch([tmp_path / "a/video.mp4", tmp_path / "b/video.mp4", tmp_path / "c.mp4"], tmp_path / "out")
    assert [row["name"] for row in rows] == ["a-video.mp4", "b-video.mp4", "c"]
    assert all("does not exist" in row["error"] for row in rows)


def test_a_job_in_a_new_process_does_not_index_the_video_again(tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.mp4", Phantom(64, 48, frames=4).clip().color)
    (job,) = plan_fit(Request(path, tmp_path / "run")).jobs
    release_shared()
    monkeypatch.setattr("endo4d.data.video.index_frames", lambda *_: pytest.fail("it was indexed again"))
    assert copy.deepcopy(job).recording().frames.tolist() == [0, 1, 2, 3]
    release_shared()
