"""The table of motion: how points follow it, how it is stored, and that it is all that measuring needs."""

import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from fits import fit_tiny
from hypothesis import given
from hypothesis import strategies as st
from live_scene import PHANTOM, step, stereo_live
from scipy.spatial.transform import Rotation

import endo4d
from endo4d.api.run import fitted_of
from endo4d.backends.gaussians import COLOR, MEAN
from endo4d.backends.threads import limit_torch_threads
from endo4d.geometry.nearest import build_tree
from endo4d.geometry.similarity import Similarity
from endo4d.geometry.timeline import KeyTimes
from endo4d.measurement.uncertainty import _read_node_variances
from endo4d.model.motion import Deviations, MotionTable, round_weights
from endo4d.model.transforming import transform_scene
from endo4d.runs.compact import compact_arrays
from endo4d.runs.stored import StoredModel, encode_motion, write_arrays

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SHEET = np.column_stack([*np.mgrid[-15:16, -15:16].reshape(2, -1), np.full(31 * 31, 50)]).astype(np.float32)


@pytest.fixture(scope="module")
def live_run(tmp_path_factory):
    with stereo_live(folder := tmp_path_factory.mktemp("live") / "run") as live:
        for frame in range(PHANTOM.frames):
            step(live, frame)
    return endo4d.Run(folder)


@given(st.integers(0, 999))
def test_a_point_follows_a_turn_and_a_stretch_and_is_found_again(seed):
    random = np.random.default_rng(seed)
    linear = Rotation.from_rotvec(random.normal(0, 0.1, 3)).as_matrix() * random.uniform(0.85, 1.2, 3)

    def moved(points):
        return (points - (0, 0, 50)) @ linear.T + (2, -1, 52)

    table = MotionTable(KeyTimes((0, 4)), SHEET, np.float32([0 * SHEET, moved(SHEET) - SHEET]))
    points = random.uniform((-12, -12, 50), (12, 12, 50), (50, 3))
    np.testing.assert_allclose(table.carry(points, [4, 2]), [moved(points), (moved(points) + points) / 2], atol=0.02)
    np.testing.assert_allclose(table.bind(moved(points), 4).canonical, points, atol=0.04)


def test_a_point_follows_the_sure_nodes_beside_it_and_not_those_that_pass_through_unseen():
    offsets = np.zeros((2, 2 * len(SHEET), 3), np.float32)
    offsets[1, len(SHEET) :, 0] = 20
    values = np.repeat(np.float32([0.05, 1.5]), len(SHEET))[None, :, None] * np.ones((2, 1, 3), np.float32)
    deviations = Deviations(np.arange(2 * len(SHEET)), values, 0.1)
    table = MotionTable(KeyTimes((0, 1)), np.vstack([SHEET, SHEET + np.float32([0.5, 0.5, 0])]), offsets, deviations)
    points = np.random.default_rng(0).uniform((-12, -12, 50), (12, 12, 50), (200, 3))
    ties = table.bind(points, 0)
    np.testing.assert_allclose(table.carry(ties.canonical, [1], ties.blend(len(table.places)))[0], points, atol=0.01)


@given(st.integers(1, 6), st.integers(0, 999))
def test_rounded_weights_add_up_to_one(taps, seed):
    weights = np.random.default_rng(seed).normal(0.25, 0.5, (40, taps))
    weights[:, 0] += 1 - weights.sum(1)
    assert (round_weights(weights).sum(1) == 1).all() and np.abs(round_weights(weights) - weights).max() <= 1 / 128


@pytest.mark.parametrize("step", [None, 0.02])
def test_a_stored_table_comes_back_to_within_its_steps(tmp_path, step):
    random = np.random.default_rng(0)
    values = np.exp(random.normal(0, 2, (3, 241, 3))).clip(0.06).astype(np.float32)
    values[0, :, 2] = 0
    offsets = random.normal(0, 2, (3, *SHEET.shape)).astype(np.float32)
    table = MotionTable(KeyTimes((0, 1.5, 4), 0.3), SHEET, offsets, Deviations(np.arange(0, 961, 4), values, 0.1))
    arrays, metadata = encode_motion(table, step)
    arrays = compact_arrays(arrays | {"rows": np.full((1, 16), np.log(0.3), np.float32)}, 1, 1)
    write_arrays(tmp_path / "model", arrays, metadata | {"scene": '{"extent": 1, "field": null}'})
    read = StoredModel(tmp_path / "model").motion()
    assert (read.timeline, read.deviations.pixel) == (table.timeline, 0.1)
    assert np.abs(read.offsets - offsets).max() < 0.03 and np.abs(read.places - SHEET).max() < 0.03
    np.testing.assert_allclose(read.deviations.values, values, rtol=0.091)
    np.testing.assert_allclose(read.deviations.values[..., 2], values[..., 2], rtol=0.022)


@pytest.mark.parametrize("kind", ["tiny_run", "live_run"])
def test_what_is_measured_is_what_is_drawn(request, kind):
    window, by = fitted_of(request.getfixturevalue(kind)).windows[-1], Similarity(np.eye(4)[[1, 2, 0, 3]], 1.7)
    frame = window.frames[2] + 0.5
    drawn = window.scene.shape_at(window.model_time(frame))
    assert window.scene.field is None
    np.testing.assert_allclose(np.delete(window.shape_at(frame), COLOR, 1), np.delete(drawn, COLOR, 1), atol=1e-3)
    misses = np.linalg.norm(window.carry(window.canonical_means, [frame])[0] - drawn[:, MEAN], axis=1)
    assert np.median(misses) < 0.2 * window.motion.deviations.pixel
    elsewhere = transform_scene(window.scene, by).shape_at(window.model_time(frame))
    np.testing.assert_allclose(elsewhere[:, MEAN], by.transform_points(drawn[:, MEAN]), atol=1e-3)


@pytest.mark.parametrize("kind", ["tiny_run", "live_run"])
def test_measuring_loads_no_pytorch(request, kind, tmp_path):
    script = (
        "import sys, endo4d; run, points = endo4d.Run(sys.argv[1]), [[9, 8], [20, 14]];"
        "endo4d.track(run, points, 0, errors=True, out=sys.argv[2]);"
        "[endo4d.measure(run, points, 0, what=what, errors=True) for what in ('distance', 'strain')];"
        "endo4d.render_map(run, 'strain', 3); print('torch' in sys.modules)"
    )
    command = [sys.executable, "-W", "ignore", "-c", script, request.getfixturevalue(kind).folder, tmp_path / "t.csv"]
    assert subprocess.check_output(command, text=True).split()[-1] == "False"


def test_a_field_that_has_not_learnt_leaves_no_motion_out(tiny_source, tiny_run, tmp_path):
    untaught = fit_tiny(tiny_source, tmp_path, settings={"flow.start_steps": 0})
    pixels = np.mgrid[6:26:4, 5:20:4].reshape(2, -1).T
    ours, usual = (endo4d.track(run, pixels, 0).positions for run in (untaught, tiny_run))
    moved, apart = (
        np.linalg.norm(each, axis=2).mean() for each in (usual - usual[0], ours - ours[0] - usual + usual[0])
    )
    assert apart < 0.2 * moved


def test_a_field_that_goes_on_learning_draws_itself_and_is_measured_with_bars(tiny_source, tiny_run, tmp_path):
    run = fit_tiny(tiny_source, tmp_path, settings={"field.bake": False})
    assert fitted_of(run).windows[0].scene.field
    ours, usual = (endo4d.track(each, [[10, 8], [20, 14]], 0, errors=True) for each in (run, tiny_run))
    assert np.abs(ours.pixels - usual.pixels).mean() < 0.2 and np.isfinite(ours.pixel_errors).all()


def test_gaussians_that_name_no_node_are_refused(tiny_run, tmp_path):
    model = StoredModel(tiny_run.folder / "model.safetensors")
    count = len(model.rows())
    arrays = model.stored | {"skin.corners": np.full((count, 4), 10**6, np.int32)}
    folder = shutil.copytree(tiny_run.folder, tmp_path / "run")
    write_arrays(folder / "model.safetensors", arrays, model.metadata)
    for use in lambda run: run.render(0), lambda run: endo4d.track(run, [[5, 6]], 0):
        with pytest.raises(endo4d.Endo4dError, match="do not fit its nodes"):
            use(endo4d.Run(folder))


def test_a_tree_of_points_at_zero_is_built_while_subnormals_count_as_zero():
    points = np.zeros((100, 3))
    points[:20] = np.random.default_rng(0).random((20, 3))
    with limit_torch_threads():
        assert build_tree(points).query(points[:20])[1].tolist() == list(range(20))


def test_a_point_between_sure_and_lost_nodes_has_an_error_bar_between_theirs():
    middle, offsets = SHEET.mean(0), np.zeros((2, *SHEET.shape), np.float32)
    values = np.ones_like(offsets)
    values[1, SHEET[:, 0] > middle[0] + 1e-3] = 41
    table = MotionTable(KeyTimes((0, 1)), SHEET, offsets, Deviations(np.arange(len(SHEET)), values, 1.0))
    window = SimpleNamespace(motion=table, model_time=float, record=SimpleNamespace(working_size=(1000, 1000)))
    line = middle + np.linspace(-4, 4, 161)[:, None] * (table.spacing, 0, 0)
    stds = np.sqrt(_read_node_variances(SimpleNamespace(ties=table.bind(line, 0)), window, [1.0])[0])
    np.testing.assert_allclose(stds[[0, -1]], [[1] * 3, [41] * 3], rtol=1e-5)
    assert np.abs(np.diff(stds, axis=0)).max() < 8  # the nearest node's alone would jump by 40
