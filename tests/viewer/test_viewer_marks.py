"""The viewer's points and their file, without a browser."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import endo4d
from endo4d import Endo4dError
from endo4d.api.run import fitted_of
from endo4d.measurement.tracking import TrackedPoints
from endo4d.viewer.marks import MAX_MARKS, Mark, Marks, format_points, to_points

NAMES = st.text("aé #=-'\",;|1.", min_size=1, max_size=5).filter(lambda name: name == name.strip())
PLACES = st.integers(1001, 40_000).map(lambda thousandths: thousandths / 1000)


@given(
    st.lists(
        st.builds(Mark, NAMES, st.sampled_from([0, 2.5, 10]), PLACES, PLACES, NAMES | st.just(""), st.just(True)),
        min_size=1,
        max_size=4,
        unique_by=lambda mark: mark.name,
    )
)
def test_saved_points_are_loaded_as_they_were(tiny_run, rows):
    (loaded := Marks()).load("points.csv", format_points(rows).encode(), fitted_of(tiny_run))
    assert loaded.now.rows == tuple(rows)


def test_a_loaded_track_gives_the_command_s_numbers_and_a_drag_mends_its_rest(tiny_run, tmp_path):
    wanted = endo4d.track(tiny_run, [[10, 12], [40, 20]], 0, out=tmp_path / "tracks.csv")
    (marks := Marks()).load("tracks.csv", (tmp_path / "tracks.csv").read_bytes(), run := fitted_of(tiny_run))
    assert TrackedPoints(run, to_points(marks.now.rows)).paths == pytest.approx(wanted.positions, abs=0.01)
    marks.move("0", 5, np.array([20.0, 15.0]))
    pixels = TrackedPoints(run, to_points(marks.now.rows)).tracks().pixels[:, 0]
    assert pixels[:5] == pytest.approx(wanted.pixels[:5, 0], abs=0.01) and pixels[5] == pytest.approx(
        [20, 15], abs=0.01
    )
    assert np.linalg.norm(pixels[6] - pixels[5]) < 2


def test_a_new_point_with_a_cleared_track_s_name_keeps_its_pick(tiny_run, tmp_path):
    endo4d.track(tiny_run, [[10, 12]], 0, names=["A"], out=tmp_path / "tracks.csv")
    (marks := Marks()).load("tracks.csv", (tmp_path / "tracks.csv").read_bytes(), fitted_of(tiny_run))
    marks.clear()
    marks.add(8, np.array([[5.0, 5.0]]), "distance")
    marks.move("A", 2, np.array([6.0, 6.0]))
    assert [(row.name, row.frame) for row in marks.now.rows] == [("A", 8), ("A", 2)]


def test_a_drag_keeps_the_corrections_of_other_frames():
    (marks := Marks()).add(0, np.array([[5.0, 5.0]]), "distance")
    for frame in 20, 21, 40, 20:
        marks.move("A", frame, np.array([frame + len(marks.now.rows), 5.0]))
    assert [(row.frame, row.x) for row in marks.now.rows] == [(0, 5), (20, 24), (21, 23), (40, 43)]


def test_too_many_points_are_refused(tiny_run):
    text = "point,frame,x,y\n" + "".join(f"{name},0,5,5\n" for name in range(MAX_MARKS + 1))
    with pytest.raises(Endo4dError, match=r"many\.csv: has more than 200 points"):
        Marks().load("many.csv", text.encode(), fitted_of(tiny_run))
