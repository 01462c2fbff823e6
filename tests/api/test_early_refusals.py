"""Tables and windows past a limit are refused before they are read through, and no row is dropped in silence."""

import pytest
import writers
from hypothesis import given
from hypothesis import strategies as st

from endo4d.data.table import make_point_limit_check, read_table
from endo4d.errors import Endo4dError
from endo4d.export.track_file import format_name_cell
from endo4d.measurement.points import Points
from endo4d.pipeline import planning


def names_in(folder, rows, header="point,frame,x,y"):
    (folder / "points.csv").write_text(f"{header}\n{rows}\n", "utf-8")
    return Points.read(folder / "points.csv").names


@pytest.mark.parametrize(
    ("rows", "names"),
    [
        ("#,0,5,6\n# 1,0,5,6\n#2,0,5,6\ntip,0,5,6", ["#", "# 1", "#2", "tip"]),
        ("# a,0,5,6\n# b,0,5,6", ["# a", "# b"]),
        ('"# tip",0,5,6\nbase,0,5,6', ["# tip", "base"]),
        ("#\n# 1\n#,,,\n#note\n# picked in 3, 4 and 5, by eye, twice\n# name,frame,x,y\ntip,0,5,6", ["tip"]),
    ],
)
def test_a_name_may_start_with_a_hash(tmp_path, rows, names):
    assert names_in(tmp_path, rows) == names


@pytest.mark.parametrize("rows", ["# tip,0,5,6\nbase,0,5,6", "# 1,0,5,6\n2,0,5,6"])
def test_a_row_that_may_be_commented_out_is_named(tmp_path, rows):
    with pytest.raises(Endo4dError, match=r"line 2: .* commented out; put the name in double quotes"):
        names_in(tmp_path, rows)


def test_a_typing_error_does_not_make_a_row_a_comment(tmp_path):
    with pytest.raises(Endo4dError, match="line 2: x is 'n/a'"):
        names_in(tmp_path, "# 1,0,n/a,6\ntip,0,5,6")
    assert names_in(tmp_path, "# picked in 3\ntip 0 5 6", "point frame x y") == ["tip"]


def test_a_hash_before_a_number_s_column_starts_a_comment(tmp_path):
    assert names_in(tmp_path, "# 0,5,6,tip\n0,5,6,# 1", "frame,x,y,point") == ["# 1"]


@given(
    st.lists(st.text("# 1a,", min_size=1, max_size=4).map(str.strip).filter(bool), min_size=1, max_size=4, unique=True)
)
def test_written_names_come_back(tmp_path_factory, names):
    assert (
        names_in(tmp_path_factory.getbasetemp(), "\n".join(f"{format_name_cell(name)},0,5,6" for name in names))
        == names
    )


def test_a_table_is_refused_at_its_first_point_past_the_limit(tmp_path):
    (path := tmp_path / "points.csv").write_text("point,frame,x,y\na,0,1,1\nb,0,1,1\nc,0,1,1\nnever,read,at,all,!\n")
    with pytest.raises(Endo4dError, match="more than 2 points"):
        Points.read(path, 2)
    path.write_text("point,frame\na,0\na,1\nb,0\nb,1\n")
    assert len(read_table(path, ["point", "frame"], check=make_point_limit_check(2))) == 4


def test_a_window_past_the_limit_is_refused_before_the_recording_is_looked_through(tmp_path, monkeypatch):
    writers.save(tmp_path / "clip", "{}.png", [writers.truth().color[0, :16, :20]] * 30)
    monkeypatch.setattr("endo4d.data.images.MAX_CLIP_PIXELS", 12 * 16 * 20)
    monkeypatch.setattr(planning, "survey", None)
    with pytest.raises(Endo4dError, match=r"a window of 20 frames of 20x16 .*windows\.frames=12"):
        planning.plan_fit(planning.Request(tmp_path / "clip", tmp_path / "run", settings={"windows.frames": 20}))
