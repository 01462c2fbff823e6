"""Regions, rhythm and the overlay."""

import av
import numpy as np
import pytest
from conftest import TRUTH
from flat_run import FRAMES, flat_run, stretched
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter1d

import endo4d
from endo4d.measurement.rhythm import estimate_amplitude, estimate_cycle_rate

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BOX = [[30, 20], [90, 20], [90, 70], [30, 70]]


def test_a_region_under_an_even_stretch(tiny_run):
    found = endo4d.measure(flat_run(tiny_run, stretched), BOX, 0, what="region", fps=20)
    share, columns = np.linspace(0, 1, FRAMES), {name: values[:, 0] for name, values in found.columns.items()}
    wanted = {"strain_mean": 0.2 * share, "strain_peak": 0.2 * share, "strain_spread": 0, "strain_rate": 0.4}
    for name, values in wanted.items():
        np.testing.assert_allclose(columns[name], values, atol=3e-3)
    np.testing.assert_allclose(columns["area"], 750 * (1 + 0.2 * share) * (1 - 0.1 * share), rtol=1e-3)
    assert np.isnan(columns["rate"]).all() and np.isnan(columns["amplitude"]).all()
    assert [found.units[name] for name in ("strain_rate", "area", "amplitude")] == ["1/s", "mm^2", "mm"]


def test_spread_and_peak_under_an_uneven_stretch(tiny_run):
    def uneven(points, share):
        return points + np.outer(share * 0.002 * (points[:, 0] + 40) ** 2, [1, 0, 0])

    found = endo4d.measure(flat_run(tiny_run, uneven), BOX, 0, what="region").columns
    low, high = 0.004 * (40 + (np.array([30, 90]) - 63.5) / 2)
    wanted = [(low + high) / 2, (high - low) / 12**0.5, high]
    assert [found[f"strain_{name}"][-1, 0] for name in ("mean", "spread", "peak")] == pytest.approx(wanted, abs=6e-3)


@given(st.floats(8, 30), st.floats(0, 7), st.sampled_from([2, 4, 8]), st.floats(-0.01, 0.01))
def test_a_beat_s_rate_and_amplitude(period, phase, sharpness, slope):
    frames = np.arange(200)
    signal = 3 * np.sin(np.pi * frames / period + phase) ** sharpness + slope * frames
    rate = estimate_cycle_rate(signal, frames / 25)
    assert rate == pytest.approx(25 / period, rel=0.01)
    assert estimate_amplitude(signal, frames / 25, rate) == pytest.approx(1.5, rel=0.1)


@given(st.integers(0, 1000))
def test_an_uneven_beat_on_larger_breathing(seed):
    random, seconds = np.random.default_rng(seed), np.arange(300) / 25
    phase = 0.9 * seconds + 0.04 * np.sin(seconds + seed)
    signal = 2 * np.sin(np.pi * phase) ** 6 + 3 * np.sin(seconds + random.uniform(0, 7)) + random.normal(0, 0.05, 300)
    assert estimate_cycle_rate(signal, seconds) == pytest.approx(0.9, rel=0.04)
    assert estimate_amplitude(signal, seconds, 0.9) == pytest.approx(1, rel=0.15)


@pytest.mark.parametrize("count", [2, 10, 60, 300])
@pytest.mark.parametrize("smoothness", [0.1, 3])
def test_wandering_hardly_ever_has_a_rate(count, smoothness):
    walks = gaussian_filter1d(np.random.default_rng(0).standard_normal((200, count)).cumsum(1), smoothness)
    assert sum(np.isfinite(estimate_cycle_rate(walk, np.arange(count, dtype=float))) for walk in walks) <= 2


def frames_of(path):
    with av.open(str(path)) as video:
        return np.array([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)], int)


def test_the_overlay_s_points_move_with_the_tissue_and_are_hollow_where_hidden(endo4d_command, truth_run, tmp_path):
    grid = TRUTH.camera(0).pixel_grid()[30:100:4, 20:140:4].reshape(-1, 2)
    tracks = endo4d.track(truth_run, grid, 0)
    which = np.argmin(np.abs((tracks.state == "hidden").mean(0) - 0.4) + (tracks.state[0] != "seen"))
    (points := tmp_path / "points.csv").write_text("point,frame,x,y\np,0,{},{}\n".format(*grid[which]))
    command = "export", truth_run.folder, "--format", "overlay", "--out", tmp_path
    endo4d_command(*command, fails="nothing to draw")
    endo4d_command(*command, "--points", points)
    video, source = frames_of(tmp_path / "overlay.mp4"), TRUTH.clip().color
    x, y = np.rint(tracks.pixels[:, which]).astype(int).T
    is_cyan = video[np.arange(25), y, x] @ [-1, 0, 1] > 100
    assert is_cyan.tolist() == (tracks.state[:, which] == "seen").tolist() and 0 < is_cyan.sum() < 25
    assert np.median(np.abs(video - source)) < 4
    endo4d_command(*command, "--points", points, fails="already exists")


def test_the_overlay_s_strain_stays_inside_the_region(truth_run, tmp_path):
    rows = [f"{name},0,{x},{y},patch\n" for name, (x, y) in enumerate([[10, 70], [50, 70], [50, 115], [10, 115]])]
    (tmp_path / "points.csv").write_text("point,frame,x,y,group\n" + "".join(rows))
    (path,) = endo4d.export_as(
        truth_run, "overlay", tmp_path, frames=(0, 3), points=tmp_path / "points.csv", strain=True
    )
    change = np.abs(frames_of(path)[2, :128, :160] - TRUTH.view(2).color).mean(2)
    assert np.median(change[80:105, 20:40]) > 15 and np.median(change[30:, 80:]) < 5
