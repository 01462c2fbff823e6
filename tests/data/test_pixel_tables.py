"""What holds for every table of pixels: points, true tracks, points on tools and supplied tracks."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from endo4d.errors import Endo4dError
from endo4d.estimate.masks.prompts import read_clicked_frames
from endo4d.estimate.tracks import supplied
from endo4d.evaluation.truth_tracks import TrueTracks
from endo4d.measurement.points import Points

RUN = SimpleNamespace(frames=np.arange(5), has_scale=False)
READERS = {
    "points": Points.read,
    "truth": lambda path: TrueTracks.read(path, RUN, []),
    "tool points": lambda path: read_clicked_frames(path, RUN.frames),
    "tracks": lambda path: supplied._read_track_table(path, 5),
}
MISREAD = [
    ("point,frame,x,y\na,0,0.25,1\nb,1,0,0.5", "within 0 to 1"),
    ("point;frame;x;y\na;0;0,25;0,5", "within 0 to 1"),
    ("point,frame,X,Y,Z\na,0,12,8,60", "X, Y and Z alone|in 3D alone"),
    ("point,frame,x,y,z\na,0,12,8,60", "X, Y and Z alone|in 3D alone"),
    (" ,Area,Mean,Min,Max,X,Y,Slice\n1,0,87,87,87,12.5,8.5,1", "ImageJ's Measure"),
    (" \tLabel\tX\tY\tCh\tFrame\n1\ta.tif:t:1/5\t12.5\t8.5\t1\t1", "ImageJ's Measure"),
    ("Label,X,Y,Frame\na.tif:t:1/5,12.5,8.5,1", "ImageJ's Measure"),
    (" ,X,Y,Frame,point\n1,12.5,8.5,1,a", "ImageJ's Measure"),
    ("point,Area,Mean,X,Y,frame\n1,0,87,12.5,8.5,1", "ImageJ's Measure"),
    (" ,Track n°,Slice n°,X,Y,Distance,Velocity,Pixel Value\n1,1,1,12,8,-1,-1,87", "Manual Tracking"),
    ("Nr\tTID\tPID\tx [pixel]\ty [pixel]\tt [sec]\n1\t1\t1\t12\t8\t0", "MTrackJ"),
    ("MTrackJ 1.5.1 Data File\nAssembly 1\nCluster 1\nTrack 1\nPoint 1 12.0 8.0 1.0 1.0 1.0", "MTrackJ"),
    ("LABEL,ID,TRACK_ID,POSITION_X,POSITION_Y,FRAME\nLabel,Spot ID,Track ID,X,Y,Frame\nID1,1,0,12,8,0", "TrackMate"),
]


@pytest.mark.parametrize("reader", READERS)
def test_a_table_that_means_something_else_is_refused_by_name(tmp_path, reader):
    for text, cause in MISREAD:
        (tmp_path / "a.csv").write_text(text, "cp1252")
        with pytest.raises(Endo4dError, match=cause):
            READERS[reader](tmp_path / "a.csv")


@pytest.mark.parametrize(
    "text",
    [
        "point,frame,x,y\na,1,0.5,8",
        "Name,X,Y,Frame,Area\na,0.5,8,1,3",
        ",point,frame,X,Y\n0,a,1,0.5,8",
        "point,frame,x,y,X,Y,Z\na,1,0.5,8,0.1,0.2,0.3",
        "Picked with MTrackJ\npoint,frame,x,y\na,1,0.5,8",
    ],
)
def test_a_table_that_only_resembles_one_is_read(tmp_path, text):
    (path := tmp_path / "a.csv").write_text(text)
    assert READERS["points"](path).pixels.tolist() == READERS["tracks"](path)[1].tolist() == [[0.5, 8]]
    assert READERS["truth"](path).starts.frames.tolist() == READERS["tool points"](path).tolist() == [1]


@pytest.mark.parametrize("reader", ["truth", "tracks"])
def test_hidden_rows_do_not_make_shares_of_the_image_pixels(tmp_path, reader):
    (tmp_path / "a.csv").write_text("point,frame,x,y,visible\na,0,0.9,0.5,1\na,1,1.2,0.5,0\na,2,,,1")
    with pytest.raises(Endo4dError, match="within 0 to 1"):
        READERS[reader](tmp_path / "a.csv")


@given(
    st.sampled_from([" ", "\xa0", "\u202f", "\u2009", "\u3000", " \u200b"]),
    st.sampled_from(["é", "e\u0301"]),
    st.sampled_from(["", "\xa0", "\ufeff"]),
)
def test_names_that_look_alike_are_one_point(tmp_path_factory, space, accent, end):
    path = tmp_path_factory.getbasetemp() / "names.csv"
    path.write_text(f"point{space}id,frame,x,y\nrand é,0,5,6\nrand{space}{accent}{end},1,7,8", "utf-8")
    assert READERS["truth"](path).starts.names == ["rand é"]
    assert READERS["tracks"](path)[:2].tolist() == [[[5, 6]], [[7, 8]]]


@pytest.mark.parametrize(("last", "names"), [("Total,2,42,32", ["a", "b"]), ("Total,2,40,32", ["a", "b", "Total"])])
def test_a_row_of_sums_is_not_a_point(tmp_path, last, names):
    (path := tmp_path / "a.csv").write_text(f"point,frame,x,y\na,0,30,18\nb,2,12,14\n{last}\n")
    assert Points.read(path).names == names


def test_a_name_in_another_case_is_another_point_only_in_the_same_frame(tmp_path):
    (path := tmp_path / "a.csv").write_text("point,frame,x,y\na,0,30,18\nA,0,12,14\n")
    assert Points.read(path, with_corrections=True).names == ["a", "A"]
    path.write_text("point,frame,x,y\na,0,30,18\nA,3,12,14\n")
    with pytest.raises(Endo4dError, match="only in letter case"):
        Points.read(path, with_corrections=True)
