"""Runs and clips on disk. `fixtures/` holds one of each format version, from `make_fixtures.py`; never rewrite them."""

import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from locations import FIXTURES
from make_fixtures import PHANTOM, layered_views, lens_views, lifted_views, live_views
from safetensors.numpy import load_file

import endo4d
from endo4d.api.run import fitted_of
from endo4d.data.layouts import prepared
from endo4d.data.layouts.endonerf import write_endonerf
from endo4d.data.recording import read_clip
from endo4d.geometry.timeline import Timeline
from endo4d.model.motion import MotionTable
from endo4d.model.scene import Curves, Scene
from endo4d.pipeline.random_inputs import make_noise
from endo4d.runs.compact import compact_arrays
from endo4d.runs.masks import Masks
from endo4d.runs.record import FORMAT_VERSION
from endo4d.runs.saved import encode_scene, read_scene
from endo4d.runs.series import Series, from_byte_planes, to_byte_planes
from endo4d.runs.stored import StoredModel, write_arrays


@pytest.fixture
def canonical_ties(monkeypatch, version):
    """Tie points as when the fixtures' tracks were recorded, so that only what is read differs."""
    if version >= 10:
        return
    tie = MotionTable.bind

    def tie_canonically(table, places, time=None, taps=None):
        ties = tie(table, places, None, taps)
        for _ in range(0 if time is None else 20):
            ties = tie(table, places - ties.blend(len(table.places)) @ table.offsets_at(time), None, taps)
        return ties

    monkeypatch.setattr(MotionTable, "bind", tie_canonically)


@pytest.fixture
def plain_fades(version, monkeypatch):
    """Mix windows as when the fixtures' images were recorded, black included, so that only what is read differs."""
    if version <= 10:
        monkeypatch.setattr("endo4d.runs.fitted._cross_fade", lambda a, b, w: cv2.addWeighted(a, 1 - w, b, w, 0))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("kind", ["default", "paper", "unfinished"])
def test_every_format_version_opens_and_draws_the_same(version, kind):
    folder = FIXTURES / f"run-v{version}"
    run, expected = endo4d.Run(folder / kind), load_file(folder / "expected.safetensors")
    view = run.render(2.5)
    assert np.abs(view.color.astype(int) - expected[f"{kind}.color"]).mean() < 0.05
    assert np.abs(view.depth - expected[f"{kind}.depth"]).mean() < 1e-3
    np.testing.assert_allclose(endo4d.track(run, [[10, 8]], 0).positions, expected[f"{kind}.track"], atol=1e-2)
    assert (run.unit, run.held_out.tolist(), run.finished) == ("mm", [1], kind != "unfinished")
    assert (fitted_of(run).windows[0].masks.tissue(2) == PHANTOM.view(2).tissue).all()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("version", range(2, FORMAT_VERSION + 1))
def test_every_version_of_a_run_with_windows_opens_whole(version, canonical_ties, plain_fades):
    folder = FIXTURES / f"run-v{version}"
    run, expected = endo4d.Run(folder / "windows"), load_file(folder / "expected.safetensors")
    assert (len(fitted_of(run).windows), run.gaps, run.finished) == (2, [(13, 14, "the lens is covered")], True)
    assert np.abs(np.int16(list(run.play(run.frames))) - expected["windows.color"]).mean() < 0.05
    np.testing.assert_allclose(endo4d.track(run, [[10, 8]], 0).positions, expected["windows.track"], atol=1e-2)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("version", range(4, FORMAT_VERSION + 1))
def test_every_version_of_breaks_and_highlights_opens_whole(version):
    run = endo4d.Run(FIXTURES / f"run-v{version}" / "layered")
    scene, expected = fitted_of(run).windows[0].scene, load_file(run.folder.parent / "expected.safetensors")
    assert scene.skin and scene.highlights
    for name, values in layered_views(run).items():
        assert np.abs(values.astype(float) - expected[name]).mean() < 0.02


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("version", range(5, FORMAT_VERSION + 1))
def test_every_version_of_a_live_run_opens_whole(version):
    run = endo4d.Run(FIXTURES / f"run-v{version}" / "live")
    expected = load_file(run.folder.parent / "expected.safetensors")
    assert (len(fitted_of(run).windows), run.gaps, run.unit) == (2, [(13, 14, "the lens is covered")], "mm")
    for name, values in live_views(run).items():
        assert np.abs(values.astype(float) - expected[name]).mean() < 0.02


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("version", range(7, FORMAT_VERSION + 1))
def test_every_version_of_a_run_with_a_lens_opens_whole(version, canonical_ties):
    run = endo4d.Run(FIXTURES / f"run-v{version}" / "lens")
    expected = load_file(run.folder.parent / "expected.safetensors")
    assert np.abs(run.to_camera_pixels([3, 4]) - (3, 4)).max() > 0.1
    for name, values in lens_views(run).items():
        np.testing.assert_allclose(values, expected[name], atol=1e-3)


@pytest.mark.parametrize("version", range(10, FORMAT_VERSION + 1))
def test_every_version_of_shreds_opens_whole(version):
    run = endo4d.Run(FIXTURES / f"run-v{version}" / "lifted")
    expected = load_file(run.folder.parent / "expected.safetensors")["lifted.color"]
    assert (
        fitted_of(run).windows[0].scene.shreds
        and np.abs(lifted_views(run)["lifted.color"] - np.float32(expected)).mean() < 0.02
    )


def test_a_rectified_run_without_its_lens_says_so(tmp_path):
    record = shutil.copytree(FIXTURES / "run-v6" / "default", tmp_path / "run") / "run.json"
    stored = json.loads(record.read_text())
    stored["about"]["camera"] = "from calibration.yaml, rectified"
    record.write_text(json.dumps(stored))
    with pytest.warns(UserWarning, match="saved without its lens"):
        endo4d.track(endo4d.Run(record.parent), [[10, 8]], 0)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stopped_fit_of_every_version_resumes(version, tmp_path):
    write_endonerf(PHANTOM.clip(), tmp_path / "clip")
    folder = shutil.copytree(FIXTURES / f"run-v{version}" / "unfinished", tmp_path / "run")
    run = endo4d.fit_clip(tmp_path / "clip", folder, resume=True, report=False, device="cpu")
    unbroken = load_file(FIXTURES / f"run-v{version}/expected.safetensors")["default.color"]
    assert run.finished and np.abs(run.render(2.5).color - np.float32(unbroken)).mean() < 1


@pytest.mark.parametrize("version", range(1, prepared.FORMAT_VERSION + 1))
def test_every_version_of_a_prepared_clip_opens_whole(version):
    clip, truth = read_clip(FIXTURES / f"clip-v{version}"), PHANTOM.clip()
    assert (clip.unit, clip.seconds.tolist(), clip.lens.cx) == ("mm", [0, 0.04, 0.08, 0.12], 11.5)
    assert (clip.tissue == truth.tissue).all() and np.abs(clip.color.astype(int) - truth.color).mean() < 0.5
    np.testing.assert_allclose(clip.depth, truth.depth, atol=1e-3)
    np.testing.assert_allclose(clip.world_from_camera, truth.world_from_camera, atol=1e-9)


def saved_compactly(scene, path):
    arrays, metadata = encode_scene(scene)
    write_arrays(path, compact_arrays(arrays, 0.01, 0.1), metadata)
    return read_scene(StoredModel(path))


@given(st.integers(1, 40), st.integers(2, 9), st.sampled_from([0, 1e-3, 0.1, 5]))
def test_a_compact_scene_stays_within_its_steps(tmp_path_factory, count, knots, size):
    rows, values = make_noise(count, 16), size * make_noise(knots, count, 4, seed=1)
    rows[:, 14:], rows[:, 7:10] = 0, -3 - rows[:, 7:10].abs()
    scene = Scene(rows, torch.zeros(count, 3, 0), None, Curves(Timeline((0, 9), knots, 1), values), 1.0, 1.0)
    path = tmp_path_factory.getbasetemp() / "compact"
    read = saved_compactly(scene, path)
    steps = torch.tensor([0.1] + [0.002] * 3 + [0.003] * 3 + [0.03] * 3 + [0.015] * 4 + [1e-9] * 2)
    assert ((read.rows - rows) / steps).square().mean() < 0.62**2
    assert ((read.curves.knots - values) / torch.tensor([0.1, 0.01, 0.01, 0.01])).square().mean() < 0.62**2
    assert np.allclose(StoredModel(path).curves(count, colored=False)[1], read.curves.knots[..., :1], atol=1e-5)


@pytest.mark.parametrize(("distance", "tint"), [(80, 0), (500, 0), (25_000, 0), (1e8, 0), (80, float("nan"))])
def test_far_tissue_and_a_stray_value_spoil_nothing_else(tmp_path, distance, tint):
    rows, values = make_noise(20_000, 16), 0.1 * make_noise(3, 20_000, 4, seed=1)
    rows[:, 14:], rows[:, 7:10], values[1, 7, 2] = 0, -3, tint
    rows[:, 6] += distance
    scene = Scene(rows, torch.zeros(len(rows), 3, 0), None, Curves(Timeline((0, 9), 3, 1), values), 1.0, 1.0)
    read = saved_compactly(scene, tmp_path / "model")
    assert (read.rows - rows)[:, 1:7].abs().max() < 0.01
    assert (read.curves.knots - values)[:, 8:, 1:].abs().max() < 0.03


@pytest.mark.parametrize("name", ["run.json", "model.safetensors"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.9])
def test_a_truncated_file_is_named(tiny_run, tmp_path, name, kept):
    path = shutil.copytree(tiny_run.folder, tmp_path / "run") / name
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(endo4d.Endo4dError, match=f"{name}: is damaged"):
        endo4d.Run(path.parent)


@pytest.mark.parametrize("kept", [0, 0.01, 0.9])
def test_truncated_masks_are_named(tmp_path, kept):
    content = (FIXTURES / "run-v10/default/masks.npz").read_bytes()
    (tmp_path / "masks.npz").write_bytes(content[: int(kept * len(content))])
    with pytest.raises(endo4d.Endo4dError, match=r"masks\.npz: is damaged"):
        Masks.read(tmp_path)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [({"clip_format_version": prepared.FORMAT_VERSION + 1}, "upgrade endo4d"), ({"unit": "cm"}, "unit: input should")],
)
def test_a_newer_clip_and_a_wrong_value_in_one_are_refused(tmp_path, edit, cause):
    path = shutil.copytree(FIXTURES / "clip-v4", tmp_path / "clip") / "clip.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | edit))
    with pytest.raises(endo4d.Endo4dError, match=cause):
        read_clip(path.parent)


def test_a_newer_format_and_a_plain_folder_are_refused(tmp_path):
    with pytest.raises(endo4d.Endo4dError, match="is not a run"):
        endo4d.Run(tmp_path)
    (tmp_path / "run.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(endo4d.Endo4dError, match="upgrade endo4d"):
        endo4d.Run(tmp_path)


@given(st.integers(1, 9), st.integers(0, 70), st.integers(0, 5), st.floats(0.01, 3))
def test_a_series_comes_back_to_within_its_steps(times, items, channels, coarseness):
    random = np.random.default_rng(items)
    values, steps = random.normal(3, 10, (times, items, channels)), random.uniform(0.1, 1, channels)
    fineness = np.sort(random.choice([1, 2, 4], items)).astype(np.float32)
    back = Series(values, steps, fineness).decoded(list(range(times)), coarseness)
    assert back.shape == values.shape
    assert (((back - values) * fineness[:, None] / steps / coarseness) ** 2).sum() <= 0.63**2 * values.size
    sparse = Series(values, steps).sparse(coarseness)
    assert np.allclose(sparse.values(), Series(values, steps).decoded(list(range(times)), coarseness), atol=1e-3)


@given(st.lists(st.integers(-(2**31), 2**31 - 1)))
def test_whole_numbers_come_back_from_their_planes(numbers):
    joined = np.frombuffer(b"".join(to_byte_planes(np.array(numbers, int), True)), np.uint8)
    assert from_byte_planes(joined, len(numbers), True).tolist() == numbers
