"""`track`, `measure`, `render --maps` and `eval --truth-tracks`, with files as people save them."""

import csv
import json

import numpy as np
import pytest
import tifffile
from fits import fit_tiny
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from endo4d import measure, render_map, track
from endo4d.export.csv_files import format_tracks
from endo4d.measurement.points import Points

CLEAN = "point,frame,x,y\nleft,0,5.5,6\nrand é,4,20,8.25\n"


def rows_of(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


@pytest.fixture
def points(tmp_path):
    (path := tmp_path / "points.csv").write_text(CLEAN, "utf-8")
    return path


def test_track_writes_every_point_in_every_frame(endo4d, tiny_run, points, tmp_path):
    command = "track", tiny_run.folder, "--points", points, "--out", tmp_path / "new" / "out.csv"
    assert "in mm" in endo4d(*command)
    rows = rows_of(command[-1])
    assert list(rows[0]) == ["point", "frame", "x", "y", "X", "Y", "Z", "state"]
    assert [(row["point"], int(row["frame"])) for row in rows] == [
        (p, f) for p in ("left", "rand é") for f in range(11)
    ]
    for row in rows:
        pixel = tiny_run.camera(int(row["frame"])).project(np.array([float(row[axis]) for axis in "XYZ"]))[0]
        assert pixel == pytest.approx([float(row["x"]), float(row["y"])], abs=1e-3)
    assert (rows[15]["x"], rows[15]["y"], rows[15]["state"]) == ("20.000", "8.250", "seen")
    assert json.loads((tmp_path / "new" / "out.about.json").read_text())["unit"] == "mm"
    endo4d(*command, fails="already exists")
    endo4d(*command[:-1], points, "--overwrite", fails="would be lost")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffPoint;Frame;X;Y\r\nleft;0;5,5;6\r\n;;;\r\n\r\nrand é;4;20;8,25\r\n",
        'My points\n\ny\tx\tname\tframe\tnote\n6\t5.5\tleft\t0\t\n8.25\t20\t"rand é"\t4.0\tfat',
        'ID, frame, x, y\nleft, 0, "5,5", 6\nrand é , 4, 20, 8.25,\n',
    ],
)
def test_point_files_as_people_save_them(points, text):
    clean = Points.read(points)
    points.write_text(text, "utf-8", newline="")
    np.testing.assert_equal(vars(Points.read(points)), vars(clean))


@pytest.mark.parametrize(
    ("x", "y", "wanted"),
    [
        ("1,020.75", "2", 1020.75),
        ("1.020,75", "2", 1020.75),
        ("1\xa0020,75", "2", 1020.75),
        ("1,020", "2.5", 1020),
        ("1,020", "2,5", 1.02),
        ("1.020", "2,5", 1020),
        ("1.020", "2", 1.02),
        ("212,500", "2", 212.5),
    ],
)
def test_thousands_are_told_from_decimals(points, x, y, wanted):
    points.write_text(f"point;frame;x;y\n1.1;0;{x};{y}", "utf-8")
    assert Points.read(points).pixels[0, 0] == wanted


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "far,0,53,3\n", "point far at (53, 3) is off the 53x41 image"),
        (CLEAN + "left,0,3,3\n", "point left is also on line 2"),
        (CLEAN + "a,1,3,5,3,5\n", "separate cells with ;"),
        (CLEAN + ",1,3,3\n", "line 4: the point has no name"),
        ("point;frame;x;y\na;0;1,020;2", "may be a decimal mark or not"),
        ("point,x,y\na,1,2\n", "no header with the columns point, frame, x, y"),
    ],
)
def test_a_bad_point_is_named(endo4d, tiny_run, points, tmp_path, text, cause):
    points.write_text(text, "utf-8")
    endo4d("track", tiny_run.folder, "--points", points, "--out", tmp_path / "out.csv", fails=cause)
    assert not (tmp_path / "out.csv").exists()


@given(st.text("=+-@'\",; a1é", min_size=1, max_size=6).filter(lambda name: name == name.strip()))
def test_names_stay_text_and_come_back(tiny_run, tmp_path_factory, name):
    lines, path = (
        list(format_tracks(track(tiny_run, [[5, 6]], 0, names=[name]))),
        tmp_path_factory.getbasetemp() / "names",
    )
    cell = next(csv.reader(lines[1:]))[0]
    assert cell[0] not in "=+-@" or set(cell[1:]) == {"1"}
    path.write_text("".join(lines[:2]), "utf-8")
    assert Points.read(path).names == [name]


@pytest.mark.parametrize("what", ["distance", "geodesic", "area", "displacement", "velocity", "strain"])
def test_measure_writes_the_library_s_numbers_and_a_plot(endo4d, tiny_run, points, tmp_path, what):
    points.write_text(CLEAN + "$\\frac{ _胃,0,8,16\n", "utf-8")
    endo4d(
        "measure", tiny_run.folder, "--points", points, "--what", what, "--reference", 3, "--out", tmp_path / "m.csv"
    )
    rows, found = rows_of(tmp_path / "m.csv"), measure(tiny_run, points, what=what, reference=3)
    for name, values in found.columns.items():
        np.testing.assert_allclose([float(row[name]) for row in rows], values.T.ravel(), rtol=1e-5)
    assert {row["unit"] for row in rows} == {found.unit} and not endo4d.err
    assert (np.asarray(Image.open(tmp_path / "m.png").convert("RGB")) == (31, 119, 180)).all(2).sum() > 200


def test_a_known_length_works_without_a_focal_length(endo4d, tiny_clip, points, tmp_path):
    (tmp_path / "frames").mkdir()
    for frame, color in enumerate(tiny_clip.color):
        Image.fromarray(color).save(tmp_path / "frames" / f"{frame}.png")
    bare = {"depth_scale": None, "pose_axes": None, "tools": "none", "steps": 10}
    run = fit_tiny(tmp_path / "frames", tmp_path / "b", **bare)
    flags = "--what", "distance", "--known-length", "left", "rand é", "7,5", "--out", tmp_path / "m.csv"
    endo4d("measure", run.folder, "--points", points, *flags)
    first = rows_of(tmp_path / "m.csv")[0]
    assert (first["distance"], first["unit"]) == ("7.5", "approximate mm") and "unvalidated" in endo4d.err


def test_render_writes_maps_with_legends(endo4d, tiny_run, tmp_path):
    kinds = "evidence", "normal", "displacement", "strain"
    endo4d("render", tiny_run.folder, "--out", tmp_path, "--time", 6, "--maps", *kinds, "--reference", 2)
    for kind in kinds:
        wanted = render_map(tiny_run, kind, 6, reference=2)
        np.testing.assert_array_equal(tifffile.imread(tmp_path / kind / "000006.tiff"), wanted)
        image = np.asarray(Image.open(tmp_path / kind / "000006.png"))
        assert wanted.shape[:2] == (41, 53) and image[41:].any() and len(np.unique(image[:41])) > 3


def test_eval_scores_a_user_s_tracks(endo4d, tiny_run, points, tmp_path):
    ours, lines = track(tiny_run, [[5.5, 6]], 2), ["Frame;Pin;x;y;X;Y;Z;Visible"]
    for frame in range(11):
        off = 0 if frame == 2 else 1 if frame < 5 else 2
        numbers = [*ours.pixels[frame, 0] + (0.3 * off, 0.4 * off), *ours.positions[frame, 0] + (0, 0, off)]
        cells = [""] * 5 if frame < 2 else [str(number).replace(".", ",") for number in numbers]
        lines.append(";".join([str(frame), "a", *cells, str(int(frame not in (0, 1, 5)))]))
    points.write_text("\n".join([*lines, "99;a;1;1;1;1;1;1"]))
    result = json.loads(endo4d("eval", tiny_run.folder, "--truth-tracks", points, "--json"))
    wanted = {"mean_px": 6 / 7, "p95_px": 1, "after_occlusion_px": 1, "hidden_px": 1, "seen_mm": 12 / 7, "hidden_mm": 2}
    assert {key: result["tracks"][key] for key in wanted} == pytest.approx(wanted, abs=1e-3)
    assert any("frames that the run lacks" in note for note in result["notes"])
    assert "0.86 / 1.00 px" in endo4d("eval", tiny_run.folder, "--truth-tracks", points)

    points.write_text(
        "point,frame,X,Y,Z\naway,0,900,0,50\n"
        + "".join(f"a,{f},{x},{y},{z}\n" for f, ((x, y, z),) in enumerate(ours.positions))
    )
    assert json.loads(endo4d("eval", tiny_run.folder, "--truth-tracks", points, "--json"))["tracks"]["seen_mm"] < 0.3
