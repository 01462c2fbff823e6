"""No command writes over or into a source, and `--overwrite` replaces only what endo4d wrote."""

import inspect
import json
import shutil
from pathlib import Path
from typing import get_args

import pytest
import writers
from fits import fit_tiny
from hypothesis import given
from hypothesis import strategies as st

import endo4d
from endo4d.data import numbering
from endo4d.data.footprint import Footprint
from endo4d.data.options import ReadOptions
from endo4d.data.source import find_footage
from endo4d.export.formats import Format
from endo4d.files import MANIFEST_NAME, Claim, write_atomically

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
POINTS = "point,frame,x,y\na,0,20,20\nb,0,30,20\n"
QUICK = {"steps": 1, "preset": "static", "device": "cpu", "pose_axes": "opencv"}


def files_of(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def refused(folder, match, call, *arguments, **options):
    """It must say so before any work, and change nothing."""
    before, work = files_of(folder), []
    with endo4d.monitored(progress=lambda *step: work.append(step)), pytest.raises(endo4d.Endo4dError, match=match):
        call(*arguments, **options)
    assert files_of(folder) == before and not work


@pytest.fixture
def run_of(tiny_run, tmp_path):
    """A run that says it was fitted to this source."""

    def make(source, **options):
        folder = shutil.copytree(tiny_run.folder, tmp_path / "fitted", dirs_exist_ok=True)
        record = json.loads((folder / "run.json").read_text())
        record["read_options"] |= options
        (folder / "run.json").write_text(json.dumps(record | {"source": str(source)}))
        return endo4d.Run(folder)

    return make


@pytest.fixture
def loose(tiny_source, tmp_path):
    return shutil.copytree(tiny_source / "images", tmp_path / "loose")


@pytest.fixture
def video(tiny_clip, tmp_path):
    (tmp_path / "home").mkdir()
    writers.write_video(tmp_path / "home/case.mp4", tiny_clip.color)
    return tmp_path / "home/case.mp4"


@pytest.fixture(scope="module")
def points(tmp_path_factory):
    (path := tmp_path_factory.mktemp("points") / "points.csv").write_text(POINTS)
    return path


def exporting(kind):
    def write(run, source, points, out, **flags):
        endo4d.export_as(run, kind, out, frames=(2, 4), points=points if kind == "overlay" else None, **flags)

    return write


LOOSE_WRITERS = {
    "render_frames": lambda run, source, points, out, **flags: endo4d.render_frames(
        run, out, time=[2], maps=["depth", "normal"], **flags
    ),
    "track": lambda run, source, points, out, **flags: endo4d.track(run, points, out=out / "a.csv", **flags),
    "measure": lambda run, source, points, out, **flags: endo4d.measure(
        run, points, what="distance", out=out / "a.csv", **flags
    ),
    **{f"export_as {kind}": exporting(kind) for kind in get_args(Format)},
}
WRITERS = LOOSE_WRITERS | {
    "inspect_source": lambda run, source, points, out: endo4d.inspect_source(source, out / "a.png"),
    "calibrate": lambda run, source, points, out: endo4d.calibrate(source, out / "a.yaml", board="chessboard:9x6"),
    "prepare_clip": lambda run, source, points, out: endo4d.prepare_clip(source, out),
    "fit_clip": lambda run, source, points, out: endo4d.fit_clip(source, out, **QUICK),
    "fit_batch": lambda run, source, points, out: endo4d.fit_batch([source], out, **QUICK),
    "run_bench": lambda run, source, points, out: endo4d.run_bench(source, out, **QUICK),
    "run_live": lambda run, source, points, out: endo4d.run_live(source, out),
}
WITHOUT_FOOTAGE = {"run_demo", "import_ply", "Live"}  # each has a test of its own, here or in test_replacing.py


def test_every_public_writer_is_tested_here():
    functions = (name for name in endo4d.__all__ if name != "Endo4dError")
    writing = {name for name in functions if "out" in inspect.signature(getattr(endo4d, name)).parameters}
    assert writing == {name.split()[0] for name in WRITERS} | WITHOUT_FOOTAGE


@pytest.mark.parametrize("name", WRITERS)
def test_no_writer_goes_into_its_source(name, run_of, tiny_source, points, tmp_path, monkeypatch):
    source = shutil.copytree(tiny_source, tmp_path / "clip")
    (tmp_path / "link").symlink_to(source / "masks")
    monkeypatch.chdir(source / "images")
    run = run_of(source)
    for out in source / "depth", source / "MonoDepth", tmp_path / "link", Path(), Path("../images/new"):
        refused(tmp_path, "inside the source|is not a run", WRITERS[name], run, source, points, out)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * name.endswith("web")) for name in LOOSE_WRITERS]
)
def test_overwrite_replaces_only_what_is_still_ours(name, tiny_run, points, tmp_path, request):
    needs_shaft = name.endswith("tools")
    run = request.getfixturevalue("truth_run") if needs_shaft else tiny_run

    def write(out, **flags):
        LOOSE_WRITERS[name](run, None, points, out, **flags, **({"tool_width": 8} if needs_shaft else {}))

    write(tmp_path / "first")
    out = shutil.copytree(tmp_path / "first", tmp_path / "copy", copy_function=shutil.copyfile)
    refused(out, "replace it with --overwrite", write, out)
    write(out, overwrite=True)
    written = [path for path in out.rglob("*") if path.is_file() and path != out / MANIFEST_NAME]
    assert written
    for path in written:  # so a file that is written past the guard fails here
        ours = path.read_bytes()
        path.write_bytes(ours + b"\n")
        refused(out, f"{path.name}: already exists and was changed", write, out, overwrite=True)
        path.write_bytes(ours)
    (out / MANIFEST_NAME).unlink()
    refused(out, "not listed as endo4d's own.*delete", write, out, overwrite=True)


@pytest.mark.parametrize("link", [None, Path.symlink_to, Path.hardlink_to])
def test_an_export_that_has_become_a_source_is_kept(link, run_of, tiny_run, tmp_path):
    (source,) = endo4d.export_as(tiny_run, "video", tmp_path / "out")
    if link:
        link(tmp_path / "other name.mp4", source)
    run = run_of(tmp_path / "other name.mp4" if link else source)
    refused(tmp_path, "would be lost", endo4d.export_as, run, "video", tmp_path / "out", overwrite=True)


def test_renders_that_a_source_links_to_are_kept(run_of, tiny_run, tmp_path):
    endo4d.render_frames(tiny_run, tmp_path / "out", time=[0, 1])
    (tmp_path / "clip/images").mkdir(parents=True)
    for path in (tmp_path / "out/color").iterdir():
        (tmp_path / "clip/images" / path.name).symlink_to(path)
    run = run_of(tmp_path / "clip")
    refused(tmp_path, "would be lost", endo4d.render_frames, run, tmp_path / "out", time=[1], overwrite=True)


def test_other_inputs_are_kept_though_endo4d_wrote_them(run_of, tiny_run, tiny_source, points, tmp_path):
    endo4d.track(tiny_run, points, out=(out := tmp_path / "tracks.csv"))
    run = run_of(tiny_source, tool_points=str(out))
    refused(tmp_path, "would be lost", endo4d.track, run, points, out=out, overwrite=True)
    refused(tmp_path, "would be lost", endo4d.track, tiny_run, out, out=out, overwrite=True)


def test_loose_frames_get_no_depth_and_no_plot(run_of, tiny_run, loose, points, tmp_path):
    run = run_of(loose)
    refused(tmp_path, "inside the source", endo4d.render_frames, run, loose, overwrite=True)
    for name in "000003.csv", "000099.csv":
        refused(tmp_path, "source|lost", endo4d.measure, run, points, what="distance", out=loose / name, overwrite=True)
    refused(tmp_path, "holds frames", endo4d.render_frames, tiny_run, loose)  # as when the source has moved there


def test_nothing_changes_how_a_video_is_read(run_of, video, points, tmp_path):
    home, run = video.parent, run_of(video)
    refused(tmp_path, "taken for the calibration", endo4d.track, run, points, out=home / "calib_check.csv")
    (home / "calibration.yaml").write_text("mine")
    refused(tmp_path, "a part of the input", endo4d.track, run, points, out=home / "dist.txt")
    refused(tmp_path, "second video", endo4d.export_as, run, "video", home)
    refused(tmp_path, "inside the source", endo4d.export_as, run_of(home), "video", home)
    refused(tmp_path, "inside the source", endo4d.render_frames, run_of(home), home)


def test_the_other_eye_of_stir_is_part_of_the_source(tmp_path):
    for side in "left", "right":
        (tmp_path / side / "seq00/frames").mkdir(parents=True)
        (tmp_path / side / "seq00/frames/0ms.mp4").write_bytes(b"footage")
    with pytest.raises(endo4d.Endo4dError, match="inside the source"):
        Footprint.of([tmp_path / "left/seq00"]).refuse([tmp_path / "right/seq00/frames/orbit.mp4"])


@pytest.mark.parametrize("is_folder", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_working_beside_a_video_stays_easy(is_folder, run_of, video, points, monkeypatch):
    monkeypatch.chdir(video.parent)
    source = "." if is_folder else video.name
    run = run_of(Path(source).resolve())
    for overwrite in False, True:
        endo4d.fit_clip(source, "run", report=False, overwrite=overwrite, steps=1, preset="static", device="cpu")
        endo4d.track(run, points, out="tracks.csv", overwrite=overwrite)
        endo4d.measure(run, points, what="distance", out="length.csv", overwrite=overwrite)
        endo4d.export_as(run, "tum", ".", overwrite=overwrite)
        endo4d.export_as(run, "video", "videos" if is_folder else ".", overwrite=overwrite)
        endo4d.render_frames(run, "renders" if is_folder else ".", time=[1], overwrite=overwrite)
    assert [path.name for path in Path().glob(".*")] == [MANIFEST_NAME]
    assert len(find_footage(source, ReadOptions(), []).images.positions) == 11


@pytest.mark.parametrize(
    "layout",
    [
        *("endonerf", "scared", "scared_preprocessed", "c3vd", "stereomis", "hamlyn", "hamlyn_rectified", "surgt"),
        *("colmap_text", "nerfstudio", "images", "side_by_side"),
    ],
)
def test_every_name_that_a_reader_looks_for_is_guarded(layout, tmp_path, monkeypatch):
    getattr(writers, layout)(root := tmp_path / "clip")
    asked, translate = set(), numbering.translate
    with monkeypatch.context() as patch:
        patch.setattr(numbering, "translate", lambda pattern: asked.add(pattern) or translate(pattern))
        find_footage(root, ReadOptions(), [])
    inputs = Footprint.of([root])
    assert "poses_bounds.npy" in asked
    for name in sorted(pattern.replace("*", "") for pattern in asked - {"0"}):  # COLMAP's 0/ is inside sparse/
        with pytest.raises(endo4d.Endo4dError, match=r"source|input"):
            inputs.refuse([root / name if "." in name else root / name / "0.png"])
    inputs.refuse([root / "results" / "0.png"])


def test_a_batch_keeps_a_table_that_is_not_its_own(tiny_source, tmp_path):
    (tmp_path / "results.csv").write_text("patient,outcome\n")
    for flag in "overwrite", "resume":
        refused(tmp_path, "results.csv: already exists", endo4d.fit_batch, [tiny_source], tmp_path, **{flag: True})


def test_a_run_is_not_replaced_over_a_file_of_the_user_s(tiny_run, tiny_source, tmp_path):
    run = shutil.copytree(tiny_run.folder, tmp_path / "run")
    for name in "report.html", "demo.mp4", "tracks.csv":
        (run / name).write_text("mine")
    refused(run, "report.html: already exists", endo4d.fit_clip, tiny_source, run, overwrite=True)
    refused(run, "demo.mp4: already exists", endo4d.run_demo, run, overwrite=True)
    refused(run, "tracks.csv: already exists", endo4d.run_live, tiny_source, run, overwrite=True)
    fit_tiny(tiny_source, run, steps=1, overwrite=True)
    assert {(run / name).read_text() for name in ("report.html", "demo.mp4", "tracks.csv")} == {"mine"}


def test_an_input_where_the_new_run_is_written_is_refused(tiny_run, tmp_path):
    run = shutil.copytree(tiny_run.folder, tmp_path / "run")
    (ply,) = endo4d.export_as(tiny_run, "ply", run / "replacement.partial", frames=[0])
    refused(run, "is an input", endo4d.import_ply, ply, run, overwrite=True)


def test_a_demo_from_before_the_manifest_is_replaced_whole(run_of, tiny_source):
    run = run_of("phantom").folder
    (run / "report.html").write_text("<title>demo · endo4d</title>", "utf-8")
    (run / "demo.mp4").write_text("of the old model")
    fit_tiny(tiny_source, run, steps=1, overwrite=True)
    assert not (run / "report.html").exists() and not (run / "demo.mp4").exists()


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    with Claim(tmp_path, [path := tmp_path / "a.csv"], overwrite=True):
        with pytest.raises(endo4d.Endo4dError, match="already exists"), write_atomically(path) as partial:
            partial.write_text("ours")
            path.write_text("mine")
        with pytest.raises(RuntimeError, match="not claimed"), write_atomically(tmp_path / "b.csv") as partial:
            partial.write_text("ours")
    assert files_of(tmp_path) == {path: b"mine"}


@given(st.lists(st.tuples(st.sampled_from(["a", 'b "\né']), st.sampled_from(["write", "edit", "delete", "tear"]))))
def test_whatever_happened_before_only_our_own_file_is_replaced(tmp_path_factory, steps):
    folder, is_ours = tmp_path_factory.mktemp("history"), {}
    for number, (name, step) in enumerate(steps):
        path = folder / name
        if step == "write" and is_ours.get(name, True):
            with Claim(folder, [path], overwrite=True), write_atomically(path, sync=False) as partial:
                partial.write_text(f"ours {number}")
            is_ours[name] = True
        elif step == "write":
            refused(folder, "even --overwrite keeps it", Claim, folder, [path], overwrite=True)
        elif step == "edit":
            path.write_text(f"mine {number}")
            is_ours[name] = False
        elif step == "delete":
            path.unlink(missing_ok=True)
            is_ours.pop(name, None)
        else:  # as a kill leaves the manifest
            with (folder / MANIFEST_NAME).open("a") as manifest:
                manifest.write("\n0123")
