"""The viewer's points and their file, without a browser."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from endo4d import Endo4dError
from endo4d.api.run import fitted_of
from endo4d.viewer.marks import MAX_MARKS, Mark, Marks

NAMES = st.text("aé #=-'\",;|1.", min_size=1, max_size=5).filter(lambda name: name == name.strip())
PLACES = st.integers(1001, 40_000).map(lambda thousandths: thousandths / 1000)


@given(
    st.lists(
        st.builds(Mark, NAMES, st.sampled_from([0, 2.5, 10]), PLACES, PLACES, NAMES | st.just("")),
        min_size=1,
        max_size=4,
        unique_by=lambda mark: mark.name,
    )
)
def test_saved_points_are_loaded_as_they_were(tiny_run, rows):
    saved, loaded = Marks(), Marks()
    saved.rows = tuple(rows)
    loaded.load("points.csv", saved.file().encode(), fitted_of(tiny_run))
    assert loaded.rows == saved.rows


def test_too_many_points_are_refused(tiny_run):
    text = "point,frame,x,y\n" + "".join(f"{name},0,5,5\n" for name in range(MAX_MARKS + 1))
    with pytest.raises(Endo4dError, match=r"many\.csv: would show 201 points"):
        Marks().load("many.csv", text.encode(), fitted_of(tiny_run))
