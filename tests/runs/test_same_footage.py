"""Several runs share `eval`'s truth, masks and source only if they show the same footage."""

import json
import shutil

import pytest

from endo4d.data.arrays import ARRAYS
from endo4d.runs.footage import is_same_footage
from endo4d.runs.record import LIVE, Record


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ({}, {"source": "moved"}, True),
        ({}, {"source_sha256": "at another size"}, True),
        ({}, {"source": "other", "source_sha256": "other"}, False),
        ({"source": ARRAYS}, {"source": ARRAYS}, True),
        ({"source": ARRAYS}, {"source": ARRAYS, "source_sha256": "other"}, False),
        (*[{"source": "rtsp://scope", "source_sha256": "", "preset": LIVE}] * 2, False),
    ],
)
def test_footage_is_known_by_its_content_or_its_place(tiny_run, first, second, is_same):
    record = Record.read(tiny_run.folder)
    assert is_same_footage(record.model_copy(update=first), record.model_copy(update=second)) == is_same


def test_eval_refuses_one_truth_for_different_footage(endo4d, tiny_run, tmp_path):
    (truth := tmp_path / "truth.csv").write_text("point,frame,x,y\na,0,5,6\na,1,5,6\n")
    other = shutil.copytree(tiny_run.folder, tmp_path / "other")
    scores = json.loads(endo4d("eval", tiny_run.folder, other, "--truth-tracks", truth, "--json"))
    assert scores[0]["tracks"] == scores[1]["tracks"] and scores[0]["tracks"]["points"] == 1
    Record.read(other).model_copy(update={"source": "other", "source_sha256": "other"}).write(other)
    for flag in "--truth-tracks", "--truth-depth", "--masks", "--source":
        endo4d("eval", tiny_run.folder, other, flag, truth, fails=f"{flag}: is for one recording")
    assert len(json.loads(endo4d("eval", tiny_run.folder, other, "--json"))) == 2
