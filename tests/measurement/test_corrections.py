"""A second row for a point is a correction: the track passes through it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import endo4d

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def write(path, *rows):
    path.write_text("\n".join(["point,frame,x,y", *(",".join(map(str, row)) for row in rows)]))
    return path


@settings(max_examples=8)
@given(
    st.lists(
        st.tuples(st.integers(0, 10), st.integers(5, 47), st.integers(5, 35)),
        min_size=2,
        max_size=4,
        unique_by=lambda row: row[0],
    )
)
def test_the_track_passes_through_every_row_and_others_are_left_alone(tiny_run, tmp_path_factory, rows):
    path = write(tmp_path_factory.getbasetemp() / "corrected.csv", *(("a", *row) for row in rows), ("b", 4, 30, 10))
    tracks, plain = endo4d.track(tiny_run, path, errors=True), endo4d.track(tiny_run, [[30, 10]], 4, errors=True)
    for frame, x, y in rows:
        np.testing.assert_allclose(tracks.pixels[frame, 0], (x, y), atol=0.11)
    np.testing.assert_allclose(tracks.positions[:, 1], plain.positions[:, 0], atol=1e-4)
    np.testing.assert_allclose(tracks.pixel_errors[:, 1], plain.pixel_errors[:, 0], atol=1e-4)


def test_after_a_correction_the_new_tissue_is_followed_and_bars_cover_both_before_it(tiny_run, tmp_path):
    tracks = endo4d.track(tiny_run, write(tmp_path / "a.csv", ("a", 0, 10, 10), ("a", 6, 20, 12)), errors=True)
    old, new = (endo4d.track(tiny_run, [pixel], frame).pixels for pixel, frame in (((10, 10), 0), ((20, 12), 6)))
    np.testing.assert_allclose(tracks.pixels[6:], new[6:], atol=1e-3)
    nearer = np.minimum(np.abs(tracks.pixels - old), np.abs(tracks.pixels - new))
    assert (nearer[:6] <= tracks.pixel_errors[:6] + 1e-3).all() and tracks.pixel_errors[1:6].max() > 3


def test_a_file_of_tracks_can_be_edited_and_given_back(tiny_run, tmp_path):
    first = endo4d.track(tiny_run, [[10, 10], [0, 20], [40, 30]], [0, 5, 3], errors=True, out=tmp_path / "tracks.csv")
    again = endo4d.track(tiny_run, tmp_path / "tracks.csv")
    np.testing.assert_allclose(again.pixels[first.state == "seen"], first.pixels[first.state == "seen"], atol=0.11)
    lines = (tmp_path / "tracks.csv").read_text().splitlines()
    lines[8] = ",".join(["0", "7", "15", "14", *lines[8].split(",")[4:]])
    (tmp_path / "edited.csv").write_text("\n".join(lines))
    edited = endo4d.track(tiny_run, tmp_path / "edited.csv")
    np.testing.assert_allclose(edited.pixels[:8, 0], [*first.pixels[:7, 0], (15, 14)], atol=0.11)


def test_distances_follow_a_correction_and_what_cannot_is_refused(tiny_run, tmp_path):
    path = write(tmp_path / "a.csv", ("a", 0, 10, 10), ("b", 0, 40, 10), ("c", 0, 30, 30), ("a", 6, 25, 12))
    ends, found = endo4d.track(tiny_run, path).positions, endo4d.measure(tiny_run, path, what="distance", errors=True)
    np.testing.assert_allclose(found.values[:, 0], np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1), rtol=1e-5)
    for what in "strain", "area", "geodesic":
        with pytest.raises(endo4d.Endo4dError, match="point a is corrected"):
            endo4d.measure(tiny_run, path, what=what)


@pytest.mark.parametrize(
    ("row", "cause"), [(("a", 0, 9, 9), "same frame"), (("a", 99, 9, 9), "run lacks"), (("a", 3, 900, 9), "off the")]
)
def test_a_bad_correction_is_named(tiny_run, tmp_path, row, cause):
    with pytest.raises(endo4d.Endo4dError, match=cause):
        endo4d.track(tiny_run, write(tmp_path / "a.csv", ("a", 0, 10, 10), row))
