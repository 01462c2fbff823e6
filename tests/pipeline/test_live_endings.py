"""However `live` ends, what it has recorded is whole, and is not deleted behind the user's back."""

import shutil
import signal
import subprocess
import sys

import pytest
from fits import fit_tiny

import endo4d
from endo4d.data.layouts.endonerf import write_endonerf
from endo4d.data.phantom import Phantom

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning"),
    pytest.mark.skipif(sys.platform == "win32", reason="it has neither these signals nor limits on a file's size"),
]
FRAMES, POINTS = 14, [(40, 40), (60, 50)]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    write_endonerf(Phantom(96, 80, frames=FRAMES).clip(), folder := tmp_path_factory.mktemp("live") / "clip")
    return folder


@pytest.fixture(scope="module")
def ended_well(source):
    endo4d.run_live(source, source.with_name("run"), points=POINTS)
    return source.with_name("run")


@pytest.fixture
def run(ended_well, tmp_path):
    return shutil.copytree(ended_well, tmp_path / "run")


def in_a_process(source, out, at_frame_12, before="", points=POINTS):
    code = f"""
import os, resource, signal, time, endo4d
def progress(stage, done, total, loss):
    if done == 12:
        {at_frame_12}
{before}
with endo4d.monitored(progress=progress):
    endo4d.run_live({str(source)!r}, {str(out)!r}, points={points}, overwrite=True)
"""
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def recording_in(folder):
    paths = [folder / "tracks.csv", folder / "run.json", *folder.glob("windows/*/*")]
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def test_a_new_model_has_no_stale_tracks_beside_it(run, tiny_source):
    fit_tiny(tiny_source, run, steps=1, overwrite=True)
    assert not list(run.glob("tracks*")) and not list(run.glob("kept*"))


def test_tracks_that_the_user_has_edited_are_kept(run, source):
    (run / "tracks.csv").write_text(edited := (run / "tracks.csv").read_text() + "my note\n")
    for replace in endo4d.run_live, fit_tiny, lambda source, out, **flags: endo4d.Live(out, **flags):
        with pytest.raises(endo4d.Endo4dError, match=r"tracks\.csv: already exists and was changed"):
            replace(source, run, overwrite=True)
    assert (run / "tracks.csv").read_text() == edited


@pytest.mark.slow
@pytest.mark.parametrize("was_replacing", [False, True])
def test_what_a_killed_live_recorded_is_kept(was_replacing, run, source, tiny_source):
    if not was_replacing:
        shutil.rmtree(run)
    ended = in_a_process(source, run, "time.sleep(1); os.kill(os.getpid(), signal.SIGKILL)")
    assert ended.returncode == -signal.SIGKILL, ended.stderr
    recorded, heard = recording_in(run / "replacement.partial" if was_replacing else run), []
    with endo4d.monitored(warn=heard.append):
        endo4d.run_live(source, run, points=POINTS[:1], overwrite=True)
    fit_tiny(tiny_source, run, steps=1, overwrite=True)
    (kept,) = run.glob("kept-live-*")
    assert recording_in(kept) == recorded and len(endo4d.Run(kept).frames) > 8 and str(kept) in heard[0]


def test_a_live_run_from_before_the_manifest_is_replaced_and_kept(run, tiny_source):
    (run / ".endo4d-written").unlink()
    recorded = recording_in(run)
    fit_tiny(tiny_source, run, steps=1, overwrite=True)
    assert recording_in(next(run.glob("kept-live-*"))) == recorded and not list(run.glob("tracks*"))


@pytest.mark.slow
@pytest.mark.parametrize(("before", "frames"), [("", 12), ("signal.signal(signal.SIGHUP, signal.SIG_IGN)", FRAMES)])
def test_a_hang_up_loses_nothing_and_nohup_holds(before, frames, source, tmp_path):
    twice = "os.kill(os.getpid(), signal.SIGHUP); os.kill(os.getpid(), signal.SIGHUP)"
    ended = in_a_process(source, tmp_path / "run", twice, before or "signal.signal(signal.SIGHUP, signal.SIG_DFL)")
    assert ended.returncode == 0, ended.stderr
    assert len(endo4d.Run(tmp_path / "run").frames) == frames
    assert (tmp_path / "run/tracks.csv").read_text().count("\n") == 1 + frames * len(POINTS)


@pytest.mark.slow
def test_a_failed_write_leaves_whole_frames(source, tmp_path):
    tracks = tmp_path / "run/tracks.csv"
    fill_disk = f"resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize({str(tracks)!r}) + 70,) * 2)"
    assert "File too large" in in_a_process(source, tracks.parent, fill_disk).stderr
    assert tracks.read_text().endswith("\n") and tracks.read_text().count("\n") == 1 + 12 * len(POINTS)
