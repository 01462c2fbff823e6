"""Calibrations, poses and tables, as people save them."""

import json

import numpy as np
import pytest
import writers
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from endo4d.data.calibration import read_calibration
from endo4d.data.optics import make_calibrated_pinhole
from endo4d.data.table import read_table
from endo4d.data.text import read_number_rows
from endo4d.errors import Endo4dError

MATRIX, DISTORTION = np.array([[500.5, 0, 310], [0, 501, 250.25], [0, 0, 1]]), np.array([[-0.2, 0.05, 1e-3, 0, 0]])
HABITS = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
}


def clean_calibration(path):
    if path.suffix == ".ini":
        return "; lens\n[Camera]\nFX = 500.5\nfy: 501 # px\ncx=310\ncy=250,25\nk1=-0.2\nk2=0.05\np1=0.001\n"
    if path.suffix == ".json":
        return json.dumps({"K": MATRIX.tolist(), "dist": DISTORTION.tolist()}, indent=1)
    if path.suffix == ".txt":
        return "Left camera\n# K\n500.5 0 310\n0\t501\t250.25\n0, 0, 1\n-0.2 0.05 1e-3 0\n"
    return writers.storage(path, camera_matrix=MATRIX, distortion_coefficients=DISTORTION).read_text()


@pytest.mark.parametrize("habit", HABITS)
@pytest.mark.parametrize("suffix", [".yaml", ".xml", ".ini", ".json", ".txt"])
def test_calibrations_give_one_lens(tmp_path, suffix, habit):
    path = tmp_path / f"lens{suffix}"
    path.write_bytes(HABITS[habit](clean_calibration(path)).encode())
    lens = read_calibration(path).left
    assert_allclose(lens.matrix, MATRIX)
    assert_allclose(lens.coefficients[:5], DISTORTION[0])


@given(st.text(max_size=60), st.sampled_from([".yaml", ".xml", ".ini", ".json", ".txt"]))
def test_any_other_text_is_refused_by_name(tmp_path_factory, text, suffix):
    path = tmp_path_factory.getbasetemp() / f"lens{suffix}"
    path.write_bytes(text.encode())
    with pytest.raises(Endo4dError, match=path.name):
        read_calibration(path)


def test_a_calibration_for_another_size_is_scaled_or_refused(tmp_path):
    path = writers.storage(tmp_path / "a.yml", K=MATRIX, image_width=640, image_height=480)
    camera = make_calibrated_pinhole(read_calibration(path), (320, 240), False, None, warnings := []).camera
    assert (camera.fx, camera.cx) == (250.25, 154.75) and "scaled" in warnings[0]
    with pytest.raises(Endo4dError, match="another shape"):
        make_calibrated_pinhole(read_calibration(path), (640, 640), False, None, [])


@pytest.mark.parametrize(
    "text", ["1.5,2,-3\n", "# poses\n\n1.5 2 -3 # first\n", "x;y;z\r\n1,5;2;-3\r\n", "[1.5\t2\t-3]"]
)
def test_rows_of_numbers(tmp_path, text):
    (tmp_path / "a").write_text(text)
    assert read_number_rows(tmp_path / "a") == [[1.5, 2, -3]]


@given(
    st.lists(
        st.tuples(st.from_regex(r'[a-zé=][a-z,;" é]{0,6}[a-z]', fullmatch=True), st.floats(-1e4, 1e4)),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from(",;\t"),
    st.permutations(["point", "x", "note"]),
    st.sampled_from([str.lower, str.upper, str.title]),
    st.sampled_from(["", "\ufeff", "sep=;\n", "My points, trial 3\n\n"]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.booleans(),
)
def test_tables_as_people_save_them(tmp_path_factory, rows, separator, order, case, title, end, commas):
    def line(cells):
        return separator.join('"' + c.replace('"', '""') + '"' if separator in c or '"' in c else c for c in cells)

    cells = [{"point": name, "x": repr(x).replace(".", "," if commas else "."), "note": ""} for name, x in rows]
    lines = [line(map(case, order)), *(line(row[name] for name in order) for row in cells), separator * 2]
    path = tmp_path_factory.getbasetemp() / "points.csv"
    path.write_bytes((title + end.join(lines)).encode())
    assert [(row.cells["point"], row.number("x")) for row in read_table(path, ["point", "x"])] == rows


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"point,x\na,1,5\n", "line 2: has more cells"),
        (b"point,x\n\na,one\n", "line 3: x is 'one'"),
        (b"point,x\na,nan\n", "not a number"),
        (b"point,x\n\xe9,1\n", "UTF-8"),
        ("point,x\na,1\n".encode("utf-16"), "UTF-8"),
        (b"a,1\n", "no header"),
        (b"point,x\n", "no rows"),
        (b"point,x,x\na,1,2\n", "two columns"),
    ],
)
def test_an_ambiguous_table_names_the_cause(tmp_path, content, cause):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(Endo4dError, match=cause):
        [row.number("x") for row in read_table(tmp_path / "a.csv", ["point", "x"])]
