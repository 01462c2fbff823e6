"""The anchored tracker, on a pattern whose motion is known, and through a fit on the hard phantom and real stereo."""

import cv2
import numpy as np
import pytest
from occluders import paste_rod

import endo4d
from endo4d.data.phantom import Phantom
from endo4d.data.phantom.recording import make_hard_phantom, write_recording
from endo4d.estimate.tracks.anchored import AnchoredTracker
from endo4d.estimate.tracks.steps import find_tissue_step
from endo4d.estimate.tracks.texture import FrameTexture
from endo4d.imaging.broad import has_same_broad_shapes, to_broad

WIDTH, HEIGHT = 128, 96
PATTERN = cv2.GaussianBlur(np.random.default_rng(0).standard_normal((200, 500, 1), np.float32), (0, 0), 1.5)
PIXELS = np.dstack(np.meshgrid(np.arange(WIDTH), np.arange(HEIGHT))).astype(np.float32)
BIAS = np.float32([0.1, -0.05])  # of every step of flow: chained, it gives 4.4 pixels in 40 frames


def followed(shifts, paint=lambda frame, color, tissue: None):
    """Each frame's tracks of a pattern that lies at these shifts."""
    tracker, found, shifts = AnchoredTracker(WIDTH, HEIGHT), [], np.float32(shifts)
    for frame, shift in enumerate(shifts):
        grey = cv2.remap(PATTERN, PIXELS + 50 - shift, None, cv2.INTER_CUBIC)
        color, tissue = (110 + 50 * grey[..., None] * np.ones(3)), np.ones((HEIGHT, WIDTH), bool)
        color += np.random.default_rng(frame).normal(0, 2, color.shape)
        paint(frame, color, tissue)
        step = np.tile(shift - shifts[frame - 1] + BIAS, (HEIGHT // 2, WIDTH // 2, 1)) if frame else None
        found.append(tracker.advance(FrameTexture.of(color.clip(0, 255).astype(np.uint8), tissue), step))
    return found


def swaying(count=40):
    return np.outer(np.sin(np.arange(count) / 2), [4, 2])


def misses(found, shifts, frame=-1):
    """Of the first frame's tracks, and which of them began away from the edge."""
    start = found[0].pixels
    inner = ((start > 12) & (start < (WIDTH - 12, HEIGHT - 12))).all(1)
    return np.linalg.norm(found[frame].pixels[: len(start)] - start - shifts[frame], axis=1), inner


def test_biased_flow_glare_and_exposure_do_not_add_up():
    def paint(frame, color, tissue):
        color *= 1 + 0.3 * np.sin(frame / 5)
        cv2.circle(color, (20 + 2 * frame, 48), 4, (255, 255, 255), -1)

    errors, inner = misses(followed(swaying(), paint), swaying())
    assert np.percentile(errors[inner], 95) < 0.15


@pytest.mark.parametrize("cover", ["a masked tool", "an unmasked tool", "blood", "smoke"])
def test_a_point_is_doubted_while_covered_and_then_picked_up(cover):
    def paint(frame, color, tissue):
        if 10 <= frame < 30:
            bar = np.s_[:, 44:84]
            color[bar] = {"blood": 40, "smoke": 0.01 * color[bar] + 170}.get(cover, 40 * (PIXELS[bar][..., :1] % 5))
            tissue[bar] = cover != "a masked tool"

    found = followed(swaying(), paint)
    errors, inner = misses(found, swaying())
    under, beside = (inner & where for where in (abs(found[0].pixels[:, 0] - 64) < 5, found[0].pixels[:, 0] < 25))
    count = len(under)
    assert found[29].confidence[:count][under].mean() < 0.2 < 0.9 < found[29].confidence[:count][beside].mean()
    assert np.median(found[29].variance[:count][under]) > 10 * np.median(found[29].variance[:count][beside])
    assert found[29].visible[:count][under].any() == (cover != "a masked tool")
    assert np.percentile(errors[under], 90) < 0.2 and found[-1].confidence[:count][under].mean() > 0.9


def test_tissue_that_comes_into_view_gets_tracks_and_old_ones_keep_their_place():
    shifts = np.outer(np.arange(50), [-3, 0])
    found = followed(shifts)
    assert not found[-1].visible[: len(found[0].pixels)].any()
    in_view = found[-1].pixels[found[-1].visible]
    assert np.histogram(in_view[:, 0], 7, (0, WIDTH - 16))[0].min() > 50
    both = np.flatnonzero(found[30].visible & found[-1].visible[: len(found[30].pixels)])
    assert np.median(np.abs(found[-1].pixels[both] - found[30].pixels[both] - (shifts[-1] - shifts[30]))) < 0.1


def test_later_frames_change_nothing_that_was_answered():
    whole, start = followed(swaying(12)), followed(swaying(5))
    np.testing.assert_equal([vars(each) for each in whole[:5]], [vars(each) for each in start])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_on_a_small_hard_phantom_seen_points_keep_what_their_state_and_bars_promise(tmp_path):
    phantom = make_hard_phantom(frames=16, seed=8)
    write_recording(phantom, tmp_path / "source")
    run = endo4d.fit_clip(tmp_path / "source", tmp_path / "run", preset="fast", steps=20, report=False)
    grid = np.s_[14:-14:24, 38:-14:24]
    starts = phantom.camera(0).pixel_grid()[grid][phantom.view(0).tissue[grid]]
    tracks, truth = endo4d.track(run, starts, 0, errors=True), phantom.tracks(starts, 0)
    seen = (tracks.state == "seen") & (run.frames > 0)[:, None]
    pixel_errors = np.abs(tracks.pixels - phantom.camera(0).project(truth)[0])[seen]
    assert seen.mean() > 0.6 and np.percentile(pixel_errors, 90) < 0.008 * phantom.width
    assert (np.abs(tracks.positions - truth) <= tracks.position_errors)[seen].mean() > 0.85


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_hard_phantom_from_its_two_eyes(tmp_path):
    phantom = make_hard_phantom(frames=60, seed=7)
    write_recording(phantom, tmp_path / "source")
    endo4d.prepare_clip(tmp_path / "source", tmp_path / "clip")
    starts = phantom.camera(0).pixel_grid()[14:-14:24, 14:-14:24][phantom.view(0).tissue[14:-14:24, 14:-14:24]]
    truth, material = phantom.tracks(starts, 0), phantom.material_at(starts, 0)
    seen = np.stack([phantom.seen(now, frame) for frame, now in enumerate(truth)])
    runs = {
        name: endo4d.fit_clip(tmp_path / "clip", tmp_path / name, preset="fast", settings={"flow.tracker": name})
        for name in ("anchored", "chained")
    }
    errors = {name: (endo4d.track(run, starts, 0).positions - truth) for name, run in runs.items()}
    assert np.linalg.norm(errors["anchored"], axis=2)[seen].mean() < 0.6  # as docs/results.md states it
    # Both share the depth of the first frame, whose error says nothing of either tracker.
    anchored, chained = (np.linalg.norm(each - each[0], axis=2)[seen].mean() for each in errors.values())
    assert 1.75 * anchored < chained
    bars = endo4d.track(runs["anchored"], starts, 0, errors=True).position_errors
    assert 0.85 < (np.abs(errors["anchored"]) <= bars)[seen].mean() < 0.95
    strain = endo4d.measure(runs["anchored"], starts, 0, what="strain")
    true_strain = np.stack([phantom.strain(material, frame) for frame in range(phantom.frames)])
    assert np.abs(strain.values - true_strain[..., 0])[seen].mean() < 0.03


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_beating_heart_is_followed(real_data, tmp_path):
    run = endo4d.fit_clip(real_data / "heart", tmp_path, preset="fast", frames=(0, 100), tools="none", report=False)
    found = endo4d.evaluate(run, truth_tracks=real_data / "reference" / "heart_landmarks.csv")["tracks"]
    assert found["mean_px"] < 0.6 and 0.85 < found["inside_errors_px"] < 0.995
    beat = endo4d.measure(run, [[130, 100], [230, 100], [230, 200], [130, 200]], 0, what="region")
    assert beat.columns["rate"][0, 0] == pytest.approx(25 / 28.8, rel=0.05)  # frame 288 is ten beats on


def test_motion_that_no_key_frame_confirms_becomes_drift_and_is_forgotten_on_a_match():
    def paint(frame, color, tissue):
        if 5 <= frame < 20:  # streaks, along which a match can slide
            color[:] = 110 + 40 * np.sin(PIXELS[..., 1:] / 2)

    shifts = np.outer(np.minimum(np.arange(26), 20), [0.5, 0])
    found, clean = followed(shifts, paint), followed(shifts)
    inner = misses(found, shifts)[1]
    drifts = [np.median(each.drift[: len(inner)][inner]) for each in (clean[19], found[19], found[-1])]
    assert drifts[0] == 0 and drifts[1] > 3 and drifts[2] < 0.2


def test_a_doubted_point_does_not_become_surer_by_going_under_a_tool():
    def paint(frame, color, tissue):
        if frame >= 5:
            color[:] = 110 + 40 * np.sin(PIXELS[..., 1:] / 2)
        tissue[:, 44:84] = frame < 20

    found = followed(np.outer(np.arange(24), [0.5, 0]), paint)
    count = len(found[0].pixels)
    under = found[19].visible[:count] & ~found[23].visible[:count] & (abs(found[23].pixels[:count, 0] - 64) < 15)
    before, after = (found[frame].drift[:count][under] for frame in (19, 23))
    assert np.median(before) > 3 and (after >= before).all()


def blank_wall(frame, step=14):
    """Broad folds that pass quickly, under a light and a sensor's noise that stay on the screen."""
    folds = cv2.GaussianBlur(np.random.default_rng(1).standard_normal((480, 900), np.float32), (0, 0), 14)
    light = np.exp(-(((np.indices((480, 480)) - 240) / 330) ** 2).sum(0))
    level = 130 * light * np.exp(0.12 * folds[:, step * frame :][:, :480] / folds.std())
    level += 8 * cv2.GaussianBlur(np.random.default_rng(2 + frame).standard_normal((480, 480)), (0, 0), 1.5)
    return (level[..., None] * (1.3, 0.9, 0.8)).clip(0, 255).astype(np.uint8)


def test_broad_shapes_give_the_step_where_flow_carries_no_pattern():
    before, after = (FrameTexture.of(blank_wall(frame), np.ones((480, 480), bool)) for frame in (0, 1))
    step = find_tissue_step(np.zeros((120, 120, 2), np.float32), before, after)[0]
    assert np.median(np.linalg.norm(step - (-14, 0), axis=2)) < 3


def test_broad_shapes_tell_a_large_step_from_another_place():
    first, second, elsewhere = (to_broad(blank_wall(frame)) for frame in (0, 3, 29))
    assert has_same_broad_shapes(first, second) and not has_same_broad_shapes(first, elsewhere)


def test_large_steps_in_an_airway_are_no_shot_change(real_data, tmp_path):
    assert "in 1 window" in str(endo4d.inspect_source(real_data / "wild" / "airway_phantom_1", tmp_path / "a.png"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_unmasked_rod_drags_neither_the_points_nor_the_camera(tmp_path):
    phantom = Phantom(frames=40, seed=9, motion="breathe")
    views = [phantom.view(frame, tool=False) for frame in range(phantom.frames)]
    color, depth = np.stack([view.color for view in views]), np.stack([view.depth for view in views])
    for frame in range(phantom.frames):
        color[frame], rod = paste_rod(color[frame], views[0].color[::-1].copy(), (frame - 5) / 24)
        depth[frame][rod] *= 0.8
    source = endo4d.Clip(color, camera=phantom.camera(0), depth=depth, mm_per_unit=1)
    run = endo4d.fit_clip(source, tmp_path, preset="fast", tools="none", report=False)
    pixels = phantom.camera(0).pixel_grid()[30:-30:20, 30:-30:20].reshape(-1, 2)
    pixels = pixels[phantom.view(0).tissue[tuple(pixels.astype(int).T[::-1])]]
    tracks, truth = endo4d.track(run, pixels, 0), phantom.camera(0).project(phantom.tracks(pixels, 0))[0]
    errors = np.linalg.norm(tracks.pixels - truth, axis=2)
    assert errors[-1].mean() < 1 and errors[tracks.state == "seen"].max() < 20
    assert np.linalg.norm(run.camera(39).position) < 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_no_point_in_an_airway_is_seen_far_from_its_label(real_data, tmp_path):
    row = endo4d.run_bench(real_data / "wild" / "airway_phantom_0", tmp_path, preset="fast", report=False)[0]
    assert (row["worst_seen_px"] or 0) < 20 and row["inside_bars_with_noise"] >= 0.8


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.models
def test_a_fold_that_a_tool_pulls_up_is_not_torn(real_data, backbone, tmp_path):
    source, labels = (real_data / "super_trial3" / name for name in ("left.mp4", "pins.csv"))
    run = endo4d.fit_clip(source, tmp_path, preset="fast", depth_model="shading", report=False)
    rows = np.genfromtxt(labels, delimiter=",", names=True)
    truth = np.column_stack([rows["x"], rows["y"]])[rows["pin"] == 20]
    assert np.nanmax(np.linalg.norm(endo4d.track(run, truth[:1], 0).pixels[:, 0] - truth, axis=1)) < 8


def test_a_camera_that_whips_round_is_no_shot_change(real_data, tmp_path):
    assert "in 1 window" in str(endo4d.inspect_source(real_data / "wild" / "airway_lung_1", tmp_path / "a.png"))


def test_tissue_that_comes_out_from_under_a_tool_with_another_look_stays_in_doubt():
    def paint(frame, color, tissue):
        tissue[30:66, 46:82] = not 5 <= frame < 25
        if frame >= 25:
            color[36:60, 52:76] = 220 - color[36:60, 52:76]

    found = followed(swaying(), paint)
    changed = (np.abs(found[0].pixels - (64, 48)) < 4).all(1)
    hidden, after = (np.median(found[frame].variance[: len(changed)][changed]) for frame in (24, 30))
    assert after > hidden > 4
