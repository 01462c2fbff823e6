"""Error bars, and the warnings that come with or without them."""

import csv
import shutil
import warnings

import numpy as np
import pytest
from conftest import TRUTH
from fits import fit_tiny
from flat_run import flat_run, stretched
from locations import FIXTURES
from PIL import Image

import endo4d
from endo4d.api.run import fitted_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CORNERS = "point,frame,x,y\na,0,20,20\nb,0,70,24\nc,0,66,60\n"


def warned(call):
    with warnings.catch_warnings(record=True, action="always") as caught:
        call()
    return " / ".join(str(each.message) for each in caught)


def table(path):
    return list(csv.reader(path.read_text("utf-8").splitlines()))


def test_bars_hold_the_truth_and_widen_under_the_tool(truth_run):
    pixels = TRUTH.camera(0).pixel_grid()[8:-8:10, 8:-8:10][TRUTH.view(0).tissue[8:-8:10, 8:-8:10]]
    tracks = endo4d.track(truth_run, pixels, 0, errors=True)
    errors, seen = np.abs(tracks.positions - TRUTH.tracks(pixels, 0)), tracks.state == "seen"
    assert (errors <= tracks.position_errors).mean() > 0.85
    assert np.median(tracks.position_errors[seen]) < 8 * np.median(errors[seen])
    assert not tracks.pixel_errors[0].any() and tracks.pixel_errors[1:].all()
    assert np.median(tracks.pixel_errors[tracks.state == "hidden"]) > 1.5 * np.median(tracks.pixel_errors[seen])


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", ["track", "distance", "geodesic", "area", "displacement", "velocity", "strain", "region"]
)
def test_the_flag_adds_a_column_for_each_figure_and_changes_no_other(endo4d_command, truth_run, tmp_path, command):
    (points := tmp_path / "points.csv").write_text(CORNERS)
    words = ["track"] if command == "track" else ["measure", "--what", command]
    for name, flags in {"plain": [], "bars": ["--errors"]}.items():
        endo4d_command(*words, truth_run.folder, "--points", points, "--out", tmp_path / f"{name}.csv", *flags)
    plain, bars = table(tmp_path / "plain.csv"), table(tmp_path / "bars.csv")
    figures = [
        name for name in plain[0] if name not in ["point", "name", "frame", "seconds", "state", "unit", "evidence"]
    ]
    assert [row[: len(plain[0])] for row in bars] == plain
    assert bars[0][len(plain[0]) :] == [f"{name}_error" for name in figures]
    assert 0 < float(bars[-1][len(plain[0])]) < np.inf
    if command != "track":
        images = [np.asarray(Image.open(tmp_path / f"{name}.png").convert("RGB")) for name in ("plain", "bars")]
        without, within = ((np.ptp(image, axis=2) > 15).sum() for image in images)
        assert within > without + 1000


def test_an_error_follows_the_unit_and_the_frame_rate(truth_run):
    slow, quick = (endo4d.measure(truth_run, [[40, 40]], 0, what="velocity", errors=True, fps=fps) for fps in (10, 30))
    assert quick.unit == "mm/s" and quick.seconds[-1] == pytest.approx(24 / 30)
    np.testing.assert_allclose(quick.values, 3 * slow.values, rtol=1e-5)
    np.testing.assert_allclose(quick.errors["speed"], 3 * slow.errors["speed"], rtol=1e-5)
    with pytest.raises(endo4d.Endo4dError, match="--fps"):
        endo4d.measure(truth_run, [[40, 40]], 0, what="velocity", fps=0)


def test_a_run_without_anchored_tracks_warns_and_gives_no_bars(tiny_source, tiny_run, tmp_path):
    shutil.copytree(tiny_run.folder, tmp_path / "run")
    run = fit_tiny(tiny_source, tmp_path / "run", overwrite=True, steps=10, settings={"flow.tracker": "chained"})
    assert "may drift unnoticed" in warned(lambda: endo4d.track(run, [[5, 6]], 0))
    assert "may drift unnoticed" in warned(lambda: endo4d.render_map(run, "strain", 5))
    with pytest.raises(endo4d.Endo4dError, match="has no error bars"):
        endo4d.track(run, [[5, 6]], 0, errors=True)


@pytest.mark.slow
@pytest.mark.parametrize("cover", ["noise", "blood"])
def test_tissue_that_cannot_be_followed_is_called_lost(tmp_path, cover):
    clip = TRUTH.clip()
    noise = np.random.default_rng(0).integers(60, 200, clip.color[8:, :, :80].shape)
    clip.color[8:, :, :80] = noise if cover == "noise" else (120, 20, 20)
    source = endo4d.Clip(clip.color, camera=clip.lens, depth=clip.depth, mm_per_unit=1)
    run = fit_tiny(source, tmp_path, tools="none", depth_scale=None, pose_axes=None)
    assert "point 0 is lost in some frames" in warned(lambda: endo4d.track(run, [[30, 60], [120, 110]], 0))
    assert "lost on the way" in warned(lambda: endo4d.render_map(run, "strain", 24))


@pytest.mark.parametrize("stretch", [1.3, 1.7, 0.6])
def test_strain_beyond_what_tissue_does_is_warned_of(tiny_run, stretch):
    run, corners = (
        flat_run(tiny_run, lambda points, share: points * (stretch**share, 1, 1)),
        [[50, 30], [70, 30], [60, 50]],
    )
    for call in (
        lambda: endo4d.measure(run, corners, 0, what="strain"),
        lambda: endo4d.measure(run, corners, 0, what="region"),
        lambda: endo4d.render_map(run, "strain", 10),
    ):
        assert ("beyond what tissue does" in warned(call)) == (stretch != 1.3)
    assert "beyond" not in warned(lambda: endo4d.measure(flat_run(tiny_run, stretched), corners, 0, what="strain"))


def test_a_map_is_grey_where_strain_is_within_its_error(truth_run, tmp_path):
    endo4d.render_frames(truth_run, tmp_path, time=[0.1, 20], maps=["strain"])
    early, late = (np.asarray(Image.open(path))[20:128] for path in sorted((tmp_path / "strain").glob("*.png")))
    assert (early == 110).all(2).mean() > 0.9 > 0.7 > (late == 110).all(2).mean()
    view = TRUTH.view(20)
    true = TRUTH.strain(view.material.reshape(-1, 2), 20)[:, 0].reshape(view.tissue.shape)
    is_clear = ((np.abs(true) > 0.1) & view.tissue)[20:]  # five times the error in strain that docs/results.md states
    assert is_clear.mean() > 0.05 and (late == 110).all(2)[is_clear].mean() < 0.1


@pytest.mark.parametrize("kept", [0, 0.5])
def test_an_old_run_s_damaged_evidence_is_named(tmp_path, kept):
    path = shutil.copytree(FIXTURES / "run-v7/default", tmp_path / "run") / "anchoring.npz"
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(endo4d.Endo4dError, match=r"anchoring\.npz: is damaged"):
        endo4d.track(endo4d.Run(path.parent), [[5, 6]], 0)


def test_the_field_s_scores_of_known_misses(tiny_run, tmp_path):
    ours = endo4d.track(tiny_run, [[5.5, 6]], 0)
    assert (ours.state == "seen").all() and fitted_of(tiny_run).windows[0].is_anchored
    off = [0, 0, 0, 0, 0, 3, 3, 10, 40, 0, 0]  # and the last two are hidden, though we say seen
    rows = [f"a,{f},{x + off[f]},{y},{int(f < 9)}\n" for f, ((x, y),) in enumerate(ours.pixels)]
    (tmp_path / "truth.csv").write_text("point,frame,x,y,visible\n" + "".join(rows))
    found, near = endo4d.evaluate(tiny_run, truth_tracks=tmp_path / "truth.csv")["tracks"], np.array([4, 6, 6, 7, 7])
    assert found["accuracy_px"] == pytest.approx(near.mean() / 8)
    assert found["average_jaccard_px"] == pytest.approx((near / (8 + 10 - near)).mean())
    assert found["inside_errors_px"] == pytest.approx(12 / 16) and found["accuracy_mm"] is None
