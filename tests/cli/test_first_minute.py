"""What a new user reads first: a fit's summary and replay, `measure`'s answer, and results in a notebook."""

import re

import av
import matplotlib.image
import numpy as np
import pandas as pd
import pytest
from fits import SMALL_FIELD
from flat_run import FRAMES, HEIGHT, WIDTH, flat_run, stretched
from hypothesis import given
from hypothesis import strategies as st
from locations import FIXTURES
from writers import write_video

import endo4d
from endo4d.api.run import fitted_of
from endo4d.data.phantom import Phantom
from endo4d.evaluation.scoring import judge_run
from endo4d.export.overlay import Overlay
from endo4d.imaging.legends import add_hatching
from endo4d.imaging.lettering import write_name
from endo4d.measurement.maps import choose_strain_range
from endo4d.measurement.plot import _build_figure
from endo4d.measurement.points import Points
from endo4d.measurement.rhythm import estimate_cycle_rate
from endo4d.measurement.summary import summarise

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SMALL = ["--steps", 30, "--set", *(f"{key}={value}" for key, value in SMALL_FIELD.items())]
WITH_A_GAP = FIXTURES / "run-v9/windows"  # in frame 13 of 16


def test_a_fit_ends_with_a_replay_every_reason_once_and_the_next_command(endo4d_command, tmp_path):
    video, run = write_video(tmp_path / "clip.mp4", Phantom(96, 80, frames=8).clip().color), tmp_path / "my run"
    said = endo4d_command("fit", video, "--out", run, "--depth-model", "shading", "--tools", "classical", *SMALL)
    reasons = judge_run(fitted_of(endo4d.Run(run))).reasons
    assert len(reasons) > 3 and all(said.count(reason.found) == 1 for reason in reasons)
    assert "warning" not in endo4d_command.err and not re.search(r"and \d+ more", said)
    assert said.count("scale is unknown") == said.count("--focal") == 1
    assert f"Replay: {run / 'replay.mp4'}" in said and said.endswith(f"endo4d view '{run}'\n")
    with av.open(str(run / "replay.mp4")) as replay:
        images = np.array([frame.to_ndarray(format="rgb24") for frame in replay.decode(video=0)], int)
    source, model, side = np.split(images[:, 20:], 3, axis=2)
    assert images.shape == (8, 80, 3 * 96, 3) and 1 < np.abs(source - model).mean() < np.abs(source - side).mean()
    endo4d_command("fit", video, "--out", run, "--overwrite", "--no-report", "--depth-model", "shading", *SMALL)
    assert not (run / "replay.mp4").exists() and "degrees is assumed" in endo4d_command.err


def test_a_fit_that_fails_still_gives_its_warnings(endo4d_command, tiny_source, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("endo4d.export.report.write_report", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        endo4d_command("fit", tiny_source, "--out", tmp_path / "run", *SMALL)
    assert "depth has no stated unit" in capsys.readouterr().err


def test_measure_prints_the_picked_frame_s_answer_with_its_bar(endo4d_command, tiny_run, tmp_path):
    (points := tmp_path / "points.csv").write_text("point,frame,x,y\na,4,10,12\nb,4,24,32\n")
    said = endo4d_command(
        "measure", tiny_run.folder, "--points", points, "--what", "distance", "--out", tmp_path / "d.csv"
    )
    value, bar = map(float, re.match(r"a to b: distance is ([\d.]+) ± ([\d.]+) mm in frame 4\n", said).groups())
    found = endo4d.measure(tiny_run, points, what="distance", errors=True)
    assert (value, bar) == pytest.approx((found.values[4, 0], found.errors["distance"][4, 0]), abs=0.05 * bar)
    assert "error" not in (tmp_path / "d.csv").read_text()


def test_the_printed_range_leaves_out_frames_that_do_not_show_the_points(tiny_run):
    tissue = np.ones((FRAMES, HEIGHT, WIDTH), bool)
    tissue[6:, :, :50] = False
    run = flat_run(tiny_run, stretched, tissue)
    lines = summarise(endo4d.measure(run, [[30, 40], [90, 40]], 0, what="distance"))[0].splitlines()
    assert lines[0] == "0 to 1: distance is 30.00 mm in frame 0"
    assert (
        lines[1].strip()
        == "It runs from 30.00 mm in frame 0 to 33.00 mm in frame 5, in the 6 of 11 frames that show it"
    )
    assert "strain since frame 0 reaches 10.0" in summarise(endo4d.measure(run, [[30, 40]], 0, what="strain"))[0]


def test_a_line_s_length_runs_through_its_points_in_order(tiny_run):
    run, corners = flat_run(tiny_run, stretched), [[30, 20], [90, 20], [90, 60], [10, 10], [10, 30]]
    found = endo4d.measure(run, corners, 0, what="length", groups=[*"aaabb"])
    assert found.names == ["a", "b"] and found.values[[0, 10]] == pytest.approx(np.array([[50, 10], [54, 9]]), rel=1e-3)


@pytest.mark.parametrize(
    "what", ["distance", "geodesic", "length", "area", "displacement", "velocity", "strain", "region"]
)
def test_a_frame_that_is_not_fitted_has_no_figure(what, tmp_path):
    run = endo4d.Run(WITH_A_GAP)
    found = endo4d.measure(run, [[4, 4], [8, 3], [6, 7]], 2, what=what, errors=True, out=tmp_path / "out.csv")
    assert np.flatnonzero(np.isnan(found.values).any(1)).tolist() == [13]
    assert all(np.isnan(column[13]).all() for column in [*found.columns.values(), *found.errors.values()])
    saved = pd.read_csv(tmp_path / "out.csv", dtype={"name": str})
    pd.testing.assert_frame_equal(found.to_dataframe(), saved, check_dtype=False, rtol=5e-3, atol=1e-4)


def test_a_lost_point_s_band_does_not_flatten_the_plot(tiny_run):
    found = endo4d.measure(tiny_run, [[10, 12], [24, 32]], 4, what="distance", errors=True)
    usual = np.ptp(_build_figure(found).axes[0].get_ylim())
    found.errors["distance"][8:], found.evidence[8:] = 1000, "seen at another time"
    low, high = _build_figure(found).axes[0].get_ylim()
    assert low < found.values.min() < found.values.max() < high and high - low < 1.5 * usual


def test_results_show_themselves_in_a_notebook_and_names_stay_text(tiny_run, tmp_path):
    pixels, names = [[10, 12], [24, 32]], ["<script>", "$b$"]
    tracks = endo4d.track(tiny_run, pixels, 4, names=names, errors=True, out=tmp_path / "t.csv")
    pd.testing.assert_frame_equal(
        tracks.to_dataframe(), pd.read_csv(tmp_path / "t.csv"), check_dtype=False, rtol=5e-3, atol=1e-3
    )
    found = endo4d.measure(tiny_run, pixels, 4, names=names, what="distance", errors=True)
    for result in tracks, found:
        assert "<script>" in repr(result) and "&lt;script&gt;" in result._repr_html_() and len(repr(result)) < 1000
        assert "<script>" not in result._repr_html_()
    assert "<svg" in found._repr_html_() and "±" in found._repr_html_()
    shown = tiny_run._repr_html_()
    assert shown.count("<img") == 2 and "Trust it for measuring?" in shown and tiny_run.folder.parent.name not in shown


@pytest.mark.parametrize("names", [("肿瘤", "血管"), ("しゅ", "けっ"), ("종양", "혈관"), ("Жф", "Яю")])
def test_names_in_other_scripts_are_drawn_as_their_own_letters(tiny_run, names, tmp_path):
    """Boxes and question marks would look the same for both."""
    run, overlays, plots = flat_run(tiny_run, stretched), [], []
    for name in names:
        overlay = Overlay(fitted_of(run), Points.from_array([[60, 50]], 0, [name]), False, None)
        overlays.append(overlay.draw_on(np.zeros((HEIGHT, WIDTH, 3), np.uint8), 0))
        endo4d.measure(run, [[60, 50]], 0, names=[name], what="displacement", out=tmp_path / "d.csv", overwrite=True)
        plots.append(matplotlib.image.imread(tmp_path / "d.png"))
    assert (overlays[0] != overlays[1]).any(2).sum() > 40 and (plots[0] != plots[1]).any(2).sum() > 40


@given(st.integers(-50, 200), st.integers(-50, 200))
def test_no_edge_cuts_off_a_name(x, y):
    images = np.zeros((2, 100, 120, 3), np.uint8)
    for image, corner in zip(images, [(x, y), (10, 50)], strict=True):
        write_name(image, "vessel 血管", corner, 12, (0, 255, 255))
    assert images[0].sum() == images[1].sum() > 0


@given(st.tuples(*[st.integers(0, 255)] * 3))
def test_hatching_shows_on_any_colour(color):
    image = np.full((16, 16, 3), color, np.uint8)
    assert np.ptp(add_hatching(image, np.ones((16, 16), bool)).mean(2)) > 60


def test_the_strain_scale_suits_the_bulk_of_the_tissue():
    strains = np.append(np.random.default_rng(0).uniform(0, 0.06, 900), np.full(100, 3.0))
    assert choose_strain_range(strains) == (0, 0.06) and choose_strain_range(np.full(3, np.nan)) == (0, 0.01)


@given(st.floats(12, 40), st.floats(0, 3), st.sampled_from([2, 6]))
def test_two_clear_beats_have_a_rate(period, phase, sharpness):
    frames = np.arange(round(2.1 * period), dtype=float)
    assert estimate_cycle_rate(np.sin(np.pi * frames / period + phase) ** sharpness, frames) == pytest.approx(
        1 / period, rel=0.08
    )
