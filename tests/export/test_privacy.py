"""Files that are passed on name neither the source nor the run, since such names are often a patient's."""

import gzip
import shutil
from pathlib import Path
from typing import get_args

import pytest
import trimesh
import writers
from fits import fit_tiny
from hypothesis import given
from hypothesis import strategies as st

import endo4d
from endo4d.export.formats import Format
from endo4d.export.privacy import WITHHELD, redact_names

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PATIENT = "Zyxwv, Qponm 19620314"


def assert_anonymous(paths):
    assert paths
    for path in paths:
        content = path.read_bytes() + (gzip.decompress(path.read_bytes()) if path.suffix == ".spz" else b"")
        assert not [part for part in PATIENT.replace(",", "").split() if part.encode() in content], path


@pytest.fixture
def case(tiny_clip, tmp_path, monkeypatch):
    """Frames, masks and a calibration that all bear the name, and that give warnings."""
    monkeypatch.chdir(tmp_path)
    writers.save(Path(PATIENT, "images"), PATIENT + " {}.png", tiny_clip.color)
    writers.save(Path(PATIENT, "masks"), PATIENT + " {}.png", ~tiny_clip.tissue, first=100)
    shutil.copy(next(Path(PATIENT, "images").iterdir()), Path(PATIENT, "images", "Zyxwv portrait.png"))
    writers.storage(Path(f"{PATIENT}.yaml"), camera_matrix=writers.matrix(tiny_clip.lens))
    return PATIENT, {"calibration": f"{PATIENT}.yaml", "tools": "none"}


@pytest.mark.slow
@pytest.mark.parametrize("is_prepared", [False, True])
def test_nothing_to_pass_on_names_the_patient(case, is_prepared):
    source, options = case
    if is_prepared:  # the clip keeps the words and warnings of a source that the run knows nothing of
        source, options = endo4d.prepare_clip(source, "clip", **options), {}
    run = fit_tiny(source, f"run of {PATIENT}", steps=5, report=True, depth_scale=None, pose_axes=None, **options)
    report = (run.folder / "report.html").read_text("utf-8")
    assert "Zyxwv" in (run.folder / "run.json").read_text() and f"{WITHHELD}: no frame number in the name" in report
    Path("points.csv").write_text("point,frame,x,y\na,0,20,20\nb,0,30,20\n")
    for kind in () if is_prepared else sorted(set(get_args(Format)) - {"tools", "solid"}):  # those need a scale
        endo4d.export_as(run, kind, "out", frames=(2, 4), points="points.csv" if kind == "overlay" else None)
    endo4d.track(run, "points.csv", out="out/tracks.csv")
    endo4d.measure(run, "points.csv", what="distance", out="out/distance.csv")
    assert_anonymous([run.folder / "report.html", *Path("out").iterdir()])


@pytest.mark.slow
def test_tools_and_solids_name_no_patient(truth_run, tmp_path):
    run = endo4d.Run(shutil.copytree(truth_run.folder, tmp_path / PATIENT))
    pixels = [(20, 20), (90, 25), (30, 80)]
    places = endo4d.track(run, pixels, 0).positions[0]
    rows = [",".join(map(str, [k, 0, *pixels[k], *places[k]])) for k in range(3)]
    (landmarks := tmp_path / f"{PATIENT}.csv").write_text("\n".join(["point,frame,x,y,X,Y,Z", *rows]))
    ball = trimesh.creation.icosphere(1, 3).apply_translation(1.15 * places.mean(0))
    ball.export(mesh := tmp_path / f"{PATIENT}.stl")
    for kind, options in {"tools": {"tool_width": 8}, "solid": {}, "web": {}}.items():
        options = options or {"mesh": mesh, "landmarks": landmarks}
        assert_anonymous(endo4d.export_as(run, kind, tmp_path / kind, frames=(2, 4), **options))


def test_live_s_tracks_name_no_patient(case):
    endo4d.run_live(case[0], "run", points=[(20, 20)], frames=(0, 2), **case[1])
    assert "no frame number in the name" in Path("run/tracks.about.json").read_text()
    assert_anonymous(list(Path("run").glob("tracks*")))


@given(
    st.text("Zé7 ,.()'-_", max_size=8).map("Z{}Z".format),
    st.sampled_from(["/data/{}", "C:\\{}", "cases/{}/masks", "{}.mp4", "{} 01.PNG", "/data/1/{}/2"]),
    st.sampled_from(["{}: it is odd", "{} has masks, so", "from {} (ROS)", "white is tool; {} goes", "if it is {}"]),
    st.booleans(),
)
def test_no_part_of_a_name_is_left(name, path, sentence, is_known):
    path = path.format(name)
    assert "Z" not in redact_names(sentence.format(path), [path] if is_known else ["/data", "01.PNG", "cases"])


def test_the_rest_of_a_warning_stays():
    plain = "with flow.enabled off, 1/2 of it moves at 1.5 mm/s; see --set windows.frames=12: that is all."
    assert redact_names(plain, ["it"]) == plain
    assert redact_names("/a: b/c.mp4 has masks, so", ["/a: b/c.mp4"]) == f"{WITHHELD} has masks, so"
