"""What a new user does first. `make test-newest` runs it with the newest Python and libraries."""

import csv

import pytest

from endo4d.data.phantom.recording import make_hard_phantom, write_recording

# Libraries often blame the wrong caller, so every deprecation is an error.
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("error::DeprecationWarning", "error::PendingDeprecationWarning", "error::FutureWarning"),
]


def test_a_video_is_fitted_tracked_and_exported_with_nothing_deprecated(endo4d, tmp_path):
    write_recording(make_hard_phantom(128, 96, frames=10), source := tmp_path / "source")
    (points := tmp_path / "points.csv").write_text("point,frame,x,y\na,0,40,30\nb,0,60,70\n")
    endo4d("inspect", source, "--out", tmp_path / "sheet.png")
    endo4d("fit", source, "--out", run := tmp_path / "run", "--preset", "fast", "--steps", 60, "--holdout", 8)
    endo4d("eval", run)
    endo4d("track", run, "--points", points, "--out", tracks := tmp_path / "tracks.csv", "--errors")
    endo4d("measure", run, "--points", points, "--what", "distance", "--out", tmp_path / "distance.csv")
    for kind in "ply", "spz", "mesh", "video", "web":
        endo4d("export", run, "--format", kind, "--out", tmp_path / kind)
        assert any(path.stat().st_size for path in (tmp_path / kind).iterdir())
    endo4d("live", source, "--points", points, "--out", tmp_path / "live")
    for path in tracks, tmp_path / "live" / "tracks.csv":
        with path.open() as file:
            depths = [float(row["Z"]) for row in csv.DictReader(file)]
        assert len(depths) == 20 and min(depths) > 30 and max(depths) < 120
