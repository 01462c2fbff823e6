"""Fitted models against the phantom's truth, on a seed that no preset was tuned on."""

import numpy as np
import pytest
from conftest import TRUTH as PHANTOM
from fits import fit_tiny

import endo4d
from endo4d.api.run import fitted_of
from endo4d.evaluation.phantom_scores import score_against_phantom


@pytest.fixture(scope="module")
def runs(truth_run):
    folder = truth_run.folder.parent
    # Planes as fine against these pixels as the preset's are against 640x512, to keep the test short.
    scaled = {"field.resolutions": "16,32", "field.features": 32, "field.width": 64, "field.node_pixels": 0}
    return {
        "default": truth_run,
        "paper": fit_tiny(folder / "clip", folder / "paper", preset="paper", steps=3000, settings=scaled),
    }


@pytest.mark.slow
def test_default_pays_nothing_in_geometry(runs):
    depth = {name: endo4d.evaluate(run)["depth"]["rmse"] for name, run in runs.items()}
    assert depth["paper"] <= 0.5
    assert depth["default"] <= min(0.3, depth["paper"])
    default, paper = (score_against_phantom(fitted_of(run), PHANTOM, run.held_out, run.frames) for run in runs.values())
    for key in "track_error_seen_mm", "track_error_hidden_mm", "second_view_depth_rmse_mm":
        assert default[key] <= paper[key], key
    assert default["second_view_psnr"] >= paper["second_view_psnr"]


def test_under_the_tool_there_is_tissue_with_no_ghost_hole_or_flicker(truth_run):
    errors, flicker = [], []
    for frame in range(2, 23):
        hidden, bare = ~PHANTOM.view(frame).tissue, PHANTOM.view(frame, tool=False).color
        before, now, after = (truth_run.render(frame + step) for step in (-1, 0, 1))
        assert (
            np.mean(now.coverage[hidden] < fitted_of(truth_run).windows[0].scene.coverage_floor) < 0.001
        )  # where colour darkens
        errors.append(np.abs(now.color.astype(int) - bare)[hidden].mean())
        flicker.append(np.abs(now.color - (before.color.astype(int) + after.color) / 2)[hidden].mean())
    assert max(errors) < 8  # the tool itself differs by about 50
    assert max(flicker) < 2


def test_rendering_is_smooth_between_frames(truth_run):
    colors = np.array([truth_run.render(time).color for time in np.linspace(10, 12, 17)], float)
    steps = np.abs(np.diff(colors, axis=0)).mean((1, 2, 3))
    assert 0 < steps.max() < min(1.5 * steps.min(), np.abs(colors[8] - colors[0]).mean() / 3)


def test_tracks_pass_through_their_pixels_and_follow_the_tissue(truth_run):
    pixels = np.array([[0, 0], [80.5, 30.25], [120, 100]])
    tracks = endo4d.track(truth_run, pixels, 12).positions
    np.testing.assert_allclose(truth_run.camera(12).project(tracks[12])[0], pixels, atol=1e-3)
    assert np.linalg.norm(tracks - PHANTOM.tracks(pixels, 12), axis=2)[:, 1:].mean() < 0.5
    with pytest.raises(endo4d.Endo4dError, match="point 1"):
        endo4d.track(truth_run, [[3, 3], [160, 3]], 12)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_states_and_measurements_agree_with_the_truth(truth_run):
    pixels = PHANTOM.camera(0).pixel_grid()[4::12, 4::12].reshape(-1, 2)
    tracks, truth = endo4d.track(truth_run, pixels, 0), PHANTOM.tracks(pixels, 0)
    seen, inside = (np.stack([ask(truth[f], f) for f in range(25)]) for ask in (PHANTOM.seen, PHANTOM.in_view))
    assert np.mean(tracks.state == np.where(seen, "seen", np.where(inside, "hidden", "outside"))) > 0.96
    assert np.mean(tracks.state[inside & ~seen] == "seen") < 0.04
    errors = np.linalg.norm(tracks.positions - truth, axis=2)
    assert errors[seen].mean() < 0.2 and errors[inside & ~seen].mean() < 0.6

    corners = np.array([[20, 20], [70, 24], [66, 60], [16, 56]])
    edge = np.linspace(0, 1, 41)[:, None]
    grid = np.linspace(corners[0] + edge * (corners[1] - corners[0]), corners[3] + edge * (corners[2] - corners[3]), 41)
    net = PHANTOM.tracks(grid.reshape(-1, 2), 0).reshape(25, 41, 41, 3)
    diagonals = np.cross(net[:, 1:, 1:] - net[:, :-1, :-1], net[:, 1:, :-1] - net[:, :-1, 1:])
    area = endo4d.measure(truth_run, corners, 0, what="area").values[:, 0]
    np.testing.assert_allclose(area, np.linalg.norm(diagonals, axis=3).sum((1, 2)) / 2, rtol=0.02)
    along = endo4d.measure(truth_run, corners[:2], 0, what="geodesic").values[:, 0]
    np.testing.assert_allclose(along, np.linalg.norm(np.diff(net[:, 0], axis=1), axis=2).sum(1), rtol=0.02)


def test_playback_gives_the_rendered_colours_in_order(truth_run):
    times = np.linspace(24, 0, 19)
    for time, color in zip(times, truth_run.play(times), strict=True):
        assert np.abs(color.astype(int) - truth_run.render(time).color).max() <= 1
