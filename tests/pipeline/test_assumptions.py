"""Error bars cover what was assumed: whose motion it was, the path, the focal length and a known length."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from fits import fit_tiny
from hypothesis import given
from hypothesis import strategies as st

import endo4d
from endo4d.api.run import fitted_of
from endo4d.data.layouts.endonerf import write_endonerf
from endo4d.data.phantom import Phantom
from endo4d.estimate.poses.shared_motion import hold_camera_steady, is_breathing
from endo4d.geometry.rotation import twists_to_matrices
from endo4d.pipeline.live.answer import measure_distance
from endo4d.runs.record import Correction, Record

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PHANTOM, COUNT = Phantom(128, 96, frames=2, seed=4, motion="breathe"), 14
LENS, PIXELS = PHANTOM.camera(0), np.array([[30.0, 30], [100, 36], [60, 66]])
GRID = np.array([[x, y] for x in range(16, 116, 12) for y in range(14, 80, 12)], float)
HEAVE = np.outer(np.sin(np.pi * np.arange(COUNT) / (COUNT - 1)) ** 2, [0, 4, -3])
DRIFT = np.outer(np.linspace(0, 1, COUNT), [0, 4, -3])


def fit_quickly(source, out, **flags):
    return endo4d.fit_clip(source, out, preset="fast", report=False, device="cpu", **flags)


def shifts(places):
    return twists_to_matrices(np.column_stack([np.zeros_like(places), places]))


@cache
def heaving(comes_back=True):
    """Tissue that moves as a whole by 5 mm, under a fixed scope. A scope that moved the other way sees the same."""
    views = [PHANTOM.view(0, LENS.moved_to(pose), tool=False) for pose in shifts(-(HEAVE if comes_back else DRIFT))]
    color, depth, tissue = (np.stack([getattr(view, part) for view in views]) for part in ("color", "depth", "tissue"))
    return endo4d.Clip(color, camera=LENS, depth=depth, tissue=tissue, mm_per_unit=1, seconds=np.arange(COUNT) / 5)


def truth(motion, pixels=PIXELS):
    return PHANTOM.tracks(pixels, 0)[0] + motion[:, None]


def assert_covered(run, motion):
    """Positions, displacements and velocities, if the tissue moved so."""
    tracks = endo4d.track(run, GRID, 0, errors=True)
    assert (np.abs(tracks.positions - truth(motion, GRID)) <= tracks.position_errors).mean((0, 1)).min() > 0.9
    for what, wanted in ("displacement", motion), ("velocity", np.gradient(motion, 0.2, axis=0)):
        found = endo4d.measure(run, PIXELS, 0, what=what, errors=True)
        (values, *_), (errors, *_) = found.columns.values(), found.errors.values()
        assert (np.abs(values - np.linalg.norm(wanted, axis=1)[:, None]) <= errors + 1e-6).mean() > 0.9, what


@pytest.mark.parametrize("comes_back", [True, False])
def test_shared_motion_that_comes_back_is_the_tissue_s_and_bars_cover_both_readings(tmp_path, comes_back):
    run, motion = fit_quickly(heaving(comes_back), tmp_path), HEAVE if comes_back else DRIFT
    moved = endo4d.measure(run, PIXELS, 0, what="displacement").values.max(0)
    assert moved == pytest.approx([5 * comes_back] * 3, abs=0.4)
    assert_covered(run, motion)
    assert_covered(run, 0 * motion)
    assert endo4d.measure(run, PIXELS, 0, what="distance", errors=True).errors["distance"].max() < 1


def test_a_scope_stated_to_be_still_leaves_nothing_open_and_a_prepared_clip_keeps_what_is(tmp_path):
    still = fit_quickly(heaving(), tmp_path / "still", poses="still")
    errors = endo4d.measure(still, PIXELS, 0, what="displacement", errors=True).errors["displacement"]
    assert errors.max() < 1 and np.median(errors) < 0.2
    assert_covered(fit_quickly(endo4d.prepare_clip(heaving(), tmp_path / "clip"), tmp_path / "run"), 0 * HEAVE)


@given(st.floats(1, 9), st.floats(1, 6), st.floats(0, 6.3), st.integers(0, 2))
def test_a_breath_of_any_phase_and_direction_is_known_and_a_journey_is_not(size, cycles, phase, axis):
    times = np.linspace(0, 1, 100)
    breath = np.outer(size / 2 * np.sin(2 * np.pi * cycles * times + phase), np.eye(3)[axis])
    assert is_breathing(shifts(breath), 70)
    assert not is_breathing(shifts(breath + np.outer(times, [30, 0, 0])), 70)
    assert not is_breathing(shifts(np.outer(size * times, np.eye(3)[axis])), 70)


def test_of_a_journey_only_the_breath_in_it_is_open():
    seconds = np.arange(300) / 25
    breath = np.outer(3 * np.sin(np.pi * seconds / 2), [0, 1, 0])
    motions = hold_camera_steady(shifts(np.outer(seconds, [8, 0, 0]) + breath), seconds, 70)
    np.testing.assert_allclose(motions[50:-50, :3, 3], -breath[50:-50], atol=0.1)


@pytest.mark.parametrize("zoom", [0.72, 1.24])
def test_bars_cover_an_assumed_focal_length(tmp_path, zoom):
    lens = replace(LENS, fx=91.4 * zoom, fy=91.4 * zoom)
    view = PHANTOM.view(0, lens, tool=False)
    clip = endo4d.Clip(np.stack([view.color] * 2), depth=np.stack([view.depth] * 2), mm_per_unit=1)
    run = fit_quickly(clip, tmp_path, tools="none")
    places = lens.unproject(PIXELS, view.depth[tuple(PIXELS.astype(int).T[::-1])])
    found, tracks = (
        endo4d.measure(run, PIXELS[:2], 0, what="distance", errors=True),
        endo4d.track(run, PIXELS, 0, errors=True),
    )
    miss = abs(found.values[0, 0] - np.linalg.norm(places[0] - places[1]))
    assert found.unit == "approximate mm" and 5 < miss < found.errors["distance"][0, 0] < 3.5 * miss
    assert (np.abs(tracks.positions[0] - places) <= tracks.position_errors[0])[:, :2].all()
    assert tracks.position_errors[0, :, 2].max() < 1  # depth was measured


def test_a_known_length_has_no_error_of_its_own(tmp_path):
    run = fit_quickly(replace(heaving(), depth=None, mm_per_unit=None), tmp_path, poses="still")
    found = endo4d.measure(run, PIXELS, 3, what="distance", known_length=("0", "1", 8), errors=True)
    (known, *others), errors = found.values[3], found.errors["distance"]
    assert known == pytest.approx(8) and errors[3, 0] < 1e-4 < errors[-1, 0]
    assert (errors[3, 1:] > 0.02 * np.array(others)).all()


def test_the_correction_of_a_loop_puts_no_false_velocity_at_a_seam(tmp_path):
    write_endonerf(Phantom(48, 40, frames=28, motion="breathe", camera_travel=6).clip(), tmp_path / "clip")
    plain = fit_tiny(
        tmp_path / "clip", tmp_path / "run", steps=6, settings={"windows.frames": 12, "windows.overlap": 4}
    )
    before, colors = endo4d.track(plain, [[20, 20], [30, 12]], 0), np.int16(list(plain.play(plain.frames)))
    plan = Record.read(plain.folder)
    twists = np.outer(range(len(plan.windows)), [0, 0.01, 0.01, 1, 0, 0.5])
    plan.corrections = [Correction(motion=motion.tolist()) for motion in twists_to_matrices(twists)]
    plan.write(plain.folder)
    run = endo4d.Run(plain.folder)
    after = endo4d.track(run, [[20, 20], [30, 12]], 0)
    moved, step = (
        after.positions - before.positions,
        np.linalg.norm(after.positions[-1] - before.positions[-1], axis=1) / twists[-1, 3],
    )
    assert len(fitted_of(run).seams) >= 2 and step.min() > 1
    assert (np.linalg.norm(np.diff(moved, axis=0), axis=2) < step / 5).all()
    np.testing.assert_allclose(after.pixels, before.pixels, atol=0.02)
    assert np.abs(np.int16(list(run.play(run.frames))) - colors).mean() < 0.2


def follow_live(motion, out=None, **flags):
    """The answers for tissue that moves as a whole, in which the view repeats wherever the motion does."""
    views = {tuple(place): None for place in motion.round(6)}
    views = {place: PHANTOM.view(0, LENS.moved_to(shifts(-np.array([place]))[0]), tool=False) for place in views}
    with endo4d.Live(out, camera=LENS, depth_scale=1, fps=5, **flags) as live:
        live.add_points(PIXELS)
        answers = [live.step((view := views[tuple(place)]).color, depth=view.depth) for place in motion.round(6)]
    return (np.stack([getattr(each, part) for each in answers]) for part in ("positions", "position_errors"))


def test_live_bars_cover_both_readings_and_a_breath_is_the_tissue_s_once_it_has_come_back(tmp_path):
    motion = np.tile(HEAVE[:-1], (3, 1))
    positions, errors = follow_live(motion, tmp_path)
    for reading in motion, 0 * motion:
        assert (np.abs(positions - truth(reading)) <= errors).mean() > 0.9
    assert np.linalg.norm(np.ptp(positions[-13:], axis=0), axis=1) == pytest.approx([5] * 3, abs=0.4)
    tracks = endo4d.track(endo4d.Run(tmp_path), PIXELS, 0, errors=True)
    assert (np.abs(tracks.positions - truth(motion)) <= tracks.position_errors).mean() > 0.9


def test_live_takes_a_still_scope_s_word():
    positions, errors = follow_live(HEAVE, poses="still")
    assert np.abs(positions - truth(HEAVE)).max() < 0.4 and errors.max() < 1


def test_live_follows_a_scope_that_leaves_after_a_breath():
    motion = np.concatenate([HEAVE, np.outer(np.arange(1, 26), [0.8, 0, 0])])
    positions, errors = follow_live(motion)
    assert np.abs(positions[-1, 0] - truth(0 * motion)[-1, 0]).max() < min(1.5, errors[-1, 0].max())


def test_live_bars_cover_an_assumed_focal_length():
    lens = replace(LENS, fx=91.4 * 1.24, fy=91.4 * 1.24)
    view, live = PHANTOM.view(0, lens, tool=False), endo4d.Live(depth_scale=1)
    live.add_points(PIXELS)
    answer = live.step(view.color, depth=view.depth)
    places = lens.unproject(PIXELS, view.depth[tuple(PIXELS.astype(int).T[::-1])])
    assert (np.abs(answer.positions - places) <= answer.position_errors)[:, :2].all()
    length, error = measure_distance(answer, 0, 1)
    assert 5 < abs(length - np.linalg.norm(places[0] - places[1])) < error
