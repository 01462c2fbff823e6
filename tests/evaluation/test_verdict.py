"""The verdict passes a good run, fails each kind of bad one, and takes no missing evidence for a pass."""

from functools import cache

import numpy as np
import pytest
from fits import fit_tiny
from hypothesis import given
from hypothesis import strategies as st
from locations import FIXTURES

from endo4d.data.layouts.endonerf import write_endonerf
from endo4d.data.phantom import Phantom
from endo4d.data.provenance import Parallax, Provenance
from endo4d.evaluation.limits import DEPTH_ERROR_LIMIT, Trust, Use
from endo4d.evaluation.options import EVALUATION
from endo4d.evaluation.original import open_original
from endo4d.evaluation.scoring import evaluate_run, score_against_source
from endo4d.evaluation.verdict import compute_verdict
from endo4d.measurement.material import Material
from endo4d.model.motion import MotionTable
from endo4d.runs.fitted import FittedRun
from endo4d.runs.record import Gap

YES, WITH_CARE, UNKNOWN, NO = Trust
EYE = {"median_px": 0.1, "p90_px": 0.3, "depth_share": 0.01, "scale_ratio": 1.0}


@cache
def scores_of(folder):
    run = FittedRun(folder)
    return score_against_source(run, open_original(run, None, []), [], for_report=True)


@pytest.fixture
def judged(truth_run):
    """The verdict of a good run, as if a right eye agreed with it, with some of its evidence replaced."""

    def judge(scores=None, **record):
        run = FittedRun(truth_run.folder)
        run.record = run.windows[0].record = run.record.model_copy(update=record)
        scores = scores_of(truth_run.folder) | {"right_eye": EYE} | (scores or {})
        return compute_verdict(run, open_original(run, None, []), scores)

    return judge


def answers(verdict):
    return tuple(verdict.trust(use) for use in Use)


def doubts(verdict):
    return [finding.key for finding in verdict.doubts(Use.MEASURING)]


def test_a_good_run_passes_whatever_its_psnr(judged):
    verdict = judged({"psnr": 5.0, "psnr_tissue": 5.0})
    assert answers(verdict) == (YES, YES) and not verdict.reasons and not verdict.caveat


@pytest.mark.parametrize(
    ("change", "key", "expected"),
    [
        ({"scores": {"right_eye": None}}, "shape", (YES, WITH_CARE)),
        ({"scores": {"right_eye": None, "source_is_stereo": True}}, "shape", (UNKNOWN, UNKNOWN)),
        ({"scores": {"right_eye": EYE | {"depth_share": 0.2}}}, "shape", (NO, NO)),
        ({"scores": {"right_eye": EYE | {"scale_ratio": 2.0}}}, "scale", (YES, NO)),
        ({"scores": {"depth": {"against": "truth", "abs_rel": 0.2}}}, "truth", (NO, NO)),
        ({"scores": {"source_differs": True}}, "shape", (UNKNOWN, UNKNOWN)),
        ({"depth_is_prior": True}, "shape", (WITH_CARE, NO)),
        ({"depth_is_prior": True, "provenance": Provenance(parallax=Parallax(0.9, 0.05))}, "shape", (YES, WITH_CARE)),
        (
            {"depth_is_prior": True, "provenance": Provenance(True, parallax=Parallax(0.9, 0.05))},
            "focal",
            (WITH_CARE, NO),
        ),
        ({"provenance": Provenance(focal_is_assumed=True)}, "focal", (WITH_CARE, WITH_CARE)),
        ({"unit": "relative"}, "scale", (YES, WITH_CARE)),
        ({"settings": {"steps": 5}}, "fit", (NO, NO)),
        ({"settings": {}}, "fit", (UNKNOWN, UNKNOWN)),
        ({"gaps": [Gap(start=3, stop=5, reason="smoke")]}, "gaps", (WITH_CARE, WITH_CARE)),
    ],
)
def test_each_weakness_is_named_with_a_remedy(judged, change, key, expected):
    verdict = judged(**change)
    assert (answers(verdict), doubts(verdict)[0]) == (expected, key)
    assert all(finding.remedy for finding in verdict.doubts(Use.MEASURING))


def test_points_that_drift_are_caught_by_the_footage(judged, monkeypatch):
    at = Material.at

    def drifting(material, frames):
        paths = at(material, frames)
        paths.T[0] += 0.1 * np.asarray(frames)  # mm a frame
        return paths

    monkeypatch.setattr(Material, "at", drifting)
    verdict = judged()
    assert (answers(verdict), doubts(verdict)[0]) == ((YES, NO), "slips")


def test_points_with_wide_error_bars_are_lost(judged, monkeypatch):
    stored = MotionTable.deviations_at
    monkeypatch.setattr(MotionTable, "deviations_at", lambda table, time: stored(table, time) * (32, 32, 1))
    verdict = judged()
    assert (answers(verdict), doubts(verdict)) == ((YES, NO), ["lost"])


def test_without_the_source_nothing_passes(truth_run):
    verdict = compute_verdict(FittedRun(truth_run.folder))
    assert answers(verdict) == (UNKNOWN, UNKNOWN) and doubts(verdict) == ["shape", "placement", "slips"]


@pytest.mark.parametrize("name", ["v1/default", "v2/windows", "v3/paper", "v4/unfinished", "v5/live"])
def test_stored_runs_get_a_verdict_and_no_pass(name):
    assert min(answers(compute_verdict(FittedRun(FIXTURES / f"run-{name}")))) >= UNKNOWN


@given(st.none() | st.floats())
def test_only_a_number_within_its_limit_passes(value):
    assert (DEPTH_ERROR_LIMIT.trust(value) is YES) == (value is not None and value <= DEPTH_ERROR_LIMIT.care)
    assert (DEPTH_ERROR_LIMIT.trust(value) is UNKNOWN) == (value is None or np.isnan(value))


@pytest.mark.slow
def test_real_fits_with_no_motion_or_the_wrong_unit_fail(tmp_path):
    write_endonerf(Phantom(160, 128, frames=25, seed=7).clip(), tmp_path / "clip")
    fit_tiny(tmp_path / "clip", tmp_path / "run", steps=200, preset="static", depth_scale=100)
    found = {each["key"]: each for each in evaluate_run(FittedRun(tmp_path / "run"))["verdict"]["findings"]}
    assert [found[key]["measuring"] for key in ("scale", "lost", "slips")] == ["no", "unknown", "no"]
    assert found["placement"]["looking"] != "yes"


def test_what_a_long_run_leaves_unchecked_is_said(monkeypatch):
    run = FittedRun(FIXTURES / "run-v5" / "windows")
    assert "seams" in doubts(compute_verdict(run)) and "sampled" not in doubts(compute_verdict(run))
    monkeypatch.setitem(vars(EVALUATION.probe), "max_windows", 1)
    assert "only 1 of 2 windows were checked" in [each.found for each in compute_verdict(run).doubts(Use.LOOKING)]
