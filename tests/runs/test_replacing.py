"""`--overwrite` keeps the old run until the new one is whole."""

import errno
import os
import shutil
from itertools import count
from pathlib import Path

import pytest
from fits import fit_tiny, model_of

import endo4d
from endo4d.api.run import fitted_of
from endo4d.data.options import ReadOptions
from endo4d.data.recording import read_clip
from endo4d.estimate.shape.stage import FoundFocal, apply_focal
from endo4d.estimate.stages import screen_clip
from endo4d.geometry.camera import Intrinsics
from endo4d.pipeline import fitting
from endo4d.pipeline.inputs import read_inputs, write_inputs
from endo4d.runs.replacing import REPLACEMENT, commit_replacement

WINDOWS = {"windows.frames": 8, "windows.overlap": 4}
KEPT = "is still the earlier run"


def files_of(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def without_replacement(folder):
    return {name: content for name, content in files_of(folder).items() if not name.startswith(REPLACEMENT)}


@pytest.fixture
def old(tiny_run, tmp_path):
    folder = shutil.copytree(tiny_run.folder, tmp_path / "runs" / "clip")
    (folder / "notes.txt").write_text("mine")
    return folder


def full_disk(*arguments):
    raise OSError(errno.ENOSPC, "No space left on device")


def interrupt(*arguments):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("failure", "settings"), [(full_disk, {}), pytest.param(interrupt, WINDOWS, marks=pytest.mark.slow)]
)
def test_a_fit_that_is_stopped_leaves_the_old_run_and_resumes(old, tiny_source, monkeypatch, failure, settings):
    before = files_of(old)
    with monkeypatch.context() as patch, pytest.raises((OSError, KeyboardInterrupt)):
        patch.setattr(fitting, "write_arrays", failure)
        fit_tiny(tiny_source, old, overwrite=True, steps=5, settings=settings)
    assert without_replacement(old) == before
    with pytest.warns(UserWarning, match=KEPT):
        assert endo4d.Run(old).finished
    assert not endo4d.Run(old / REPLACEMENT).finished

    run = fit_tiny(tiny_source, old, resume=True, steps=5, settings=settings)
    assert run.finished and fitted_of(run).record.settings["steps"] == 5
    assert (old / "model.safetensors").exists() == (not settings) == (len(fitted_of(run).windows) == 1)
    assert (old / "notes.txt").read_text() == "mine" and not list(old.glob("*replacement*"))


@pytest.mark.slow
def test_a_batch_keeps_the_run_that_it_fails_to_replace(old, tiny_source, monkeypatch):
    before = files_of(old)
    monkeypatch.setattr(fitting, "write_arrays", full_disk)
    with pytest.warns(UserWarning) as heard:
        (row,) = endo4d.fit_batch([tiny_source], old.parent, overwrite=True, steps=2, preset="static", device="cpu")
    assert "No space" in row["error"] and without_replacement(old) == before
    assert any(KEPT in str(each.message) for each in heard)


def test_an_exchange_cut_short_anywhere_opens_as_one_whole_run(old, tmp_path, monkeypatch):
    new = shutil.copytree(old, tmp_path / "new", ignore=shutil.ignore_patterns("notes.txt", "anchoring.npz"))
    for name in "run.json", "masks.npz":
        (new / name).write_bytes((new / name).read_bytes() + b" ")
    whole = [files_of(old), files_of(new) | {"notes.txt": b"mine"}]
    outcomes = []
    for allowed in count():
        folder = shutil.copytree(old, tmp_path / str(allowed))
        shutil.copytree(new, folder / REPLACEMENT)
        steps = count()

        def dying(real, steps=steps, allowed=allowed):
            return lambda *paths, **options: interrupt() if next(steps) == allowed else real(*paths, **options)

        with monkeypatch.context() as patch:
            for name in "rename", "replace", "unlink", "rmdir":
                patch.setattr(Path, name, dying(getattr(os, name) if name == "rmdir" else getattr(Path, name)))
            try:
                commit_replacement(folder, folder / REPLACEMENT)
                break
            except KeyboardInterrupt:
                pass
        with endo4d.monitored(warn=lambda message: None):
            assert endo4d.Run(folder).finished
        outcomes.append(whole.index(without_replacement(folder)))
    assert outcomes == sorted(outcomes) and set(outcomes) == {0, 1} and len(outcomes) > 10


def test_an_import_replaces_a_run_only_once_it_is_written(old, tiny_run, tmp_path, monkeypatch):
    (ply,), before = endo4d.export_as(tiny_run, "ply", tmp_path / "ply", frames=[0]), files_of(old)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr("endo4d.export.splats.write_arrays", full_disk)
        endo4d.import_ply(ply, old, overwrite=True)
    assert without_replacement(old) == before
    endo4d.import_ply(ply, old, overwrite=True)
    assert fitted_of(endo4d.Run(old)).record.is_imported and (old / "notes.txt").exists()


@pytest.mark.slow
def test_a_live_run_replaces_another_only_if_it_ends_well(old, monkeypatch):
    before, heard, options = files_of(old), [], {"overwrite": True, "frames": (0, 12), "points": [(160, 128)]}
    with monkeypatch.context() as patch, endo4d.monitored(warn=heard.append), pytest.raises(OSError, match="No space"):
        patch.setattr("endo4d.api.live_source.GrowingTracks.add", full_disk)
        endo4d.run_live("phantom", old, **options)
    assert without_replacement(old) == before and KEPT in heard[-1]
    with endo4d.monitored(warn=heard.append):
        endo4d.run_live("phantom", old, **options)
    assert fitted_of(endo4d.Run(old)).record.is_live and not (old / "model.safetensors").exists()
    assert (old / "tracks.csv").read_text().count("\n") > 12 and (old / "notes.txt").exists()


@pytest.mark.slow
def test_the_viewer_shows_the_new_run_while_it_is_fitted(old, tiny_source):
    from endo4d.api.viewing import server_of

    before, shown = model_of(old), set()
    with endo4d.Viewer(port=0) as viewer:
        server = server_of(viewer)

        def look(stage, done, total, loss):
            if stage == "Fitting" and done > 1:
                shown.add(server._display.run.folder)
                assert model_of(old) == before

        with endo4d.monitored(progress=look):
            fit_tiny(tiny_source, old, overwrite=True, steps=5, viewer=viewer)
        server._reload_if_changed()
        assert shown == {old / REPLACEMENT} and server._display.run.folder == old and server._display.run.finished


@pytest.mark.parametrize("size", [None, 32])
def test_a_resumed_fit_has_the_lens_that_was_estimated(tiny_source, tiny_run, tmp_path, size):
    start = screen_clip("clip", read_clip(tiny_source, ReadOptions(size=size, pose_axes="opencv")), 0)
    found = apply_focal(start.training, FoundFocal(1.2, 0.03))
    write_inputs(tmp_path, found, with_depth=False)
    stored = {"lens": Intrinsics.of(found.source_lens or found.lens), "provenance": found.provenance}
    again = read_inputs(tmp_path, start, fitted_of(tiny_run).record.model_copy(update=stored)).training
    assert again.lens.fx == pytest.approx(1.2 * start.training.lens.fx) and again.lens.width == found.lens.width
    assert Intrinsics.of(again.source_lens or again.lens) == stored["lens"]
