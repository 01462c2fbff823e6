"""SPZ files, read back by the format's own library."""

import gzip
import json
import subprocess

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from locations import ROOT, TESTS
from scipy.spatial.transform import Rotation
from skimage.metrics import peak_signal_noise_ratio as psnr

from endo4d import export_as
from endo4d.backends import gaussians as spec
from endo4d.backends.cpu.backend import CPU
from endo4d.export.ply import read_ply, write_ply
from endo4d.export.spz import write_spz

MODULES = ROOT / ".venv" / "node_modules"


def decoded(path):
    if not (MODULES / "@adobe" / "spz").exists():
        pytest.skip("`make test` installs @adobe/spz, where there is npm")
    cloud = json.loads(subprocess.check_output(["node", TESTS / "read_spz.mjs", MODULES, path]))
    count = len(cloud["alphas"])
    alphas, colors, means, scales, xyzw, higher = (torch.tensor(part).reshape(count, -1) for part in cloud.values())
    rows = torch.cat([alphas, 0.5 + 0.28209479 * colors, means, scales, xyzw.roll(1, 1), torch.zeros(count, 2)], 1)
    return rows, higher.reshape(count, higher.shape[1] // 3, 3).transpose(1, 2).contiguous()


def cloud(unit=1.0, count=300, seed=0):
    """Tissue 30 to 130 mm away, where a millimetre is `unit`."""
    random, rows = np.random.default_rng(seed), np.zeros((count, spec.COLUMNS))
    rows[:, spec.OPACITY], rows[:, spec.COLOR] = random.uniform(-9, 9, count), random.uniform(0, 1, (count, 3))
    rows[:, spec.MEAN] = unit * random.uniform((-50, -50, 30), (50, 50, 130), (count, 3))
    rows[:, spec.LOG_SCALE] = np.log(unit * random.uniform(0.1, 2, (count, 3)))
    rows[:, spec.ROTATION] = random.normal(size=(count, 4))
    rows[::2, spec.ROTATION.start] = 0  # half turns, which the format rounds worst
    return torch.tensor(rows).float(), torch.tensor(random.uniform(-0.9, 0.9, (count, 3, 15))).float()


def test_spz_files_draw_as_the_ply_files_do(endo4d, tiny_run, tmp_path):
    flags = "export", tiny_run.folder, "--format", "SPZ", "--out", tmp_path, "--frames", "5:7"
    endo4d(*flags)
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["000005.spz", "000006.spz"]
    assert "beyond what SPZ holds" not in endo4d.err
    endo4d(*flags, fails="already exists")
    ply, spz = export_as(tiny_run, "ply", tmp_path, frames=[6])[0], tmp_path / "000006.spz"
    *gaussians, comments = read_ply(ply)
    assert spz.read_bytes()[10:].partition(b"\0")[0].decode().splitlines() == comments
    assert "endo4d unit mm" in comments and spz.stat().st_size < ply.stat().st_size / 3.5
    wanted, got = (CPU.render(*each, tiny_run.camera(6))[:3].clamp(0, 1).numpy() for each in (gaussians, decoded(spz)))
    assert psnr(wanted, got, data_range=1) > 45


@pytest.mark.parametrize(("unit", "count"), [(1e-3, 0), (1, 15), (100, 3)])
def test_every_property_survives_in_any_unit(tmp_path, unit, count):
    rows, harmonics = cloud(unit)
    harmonics = harmonics[..., :count]
    assert write_spz(tmp_path / "a.spz", rows, harmonics, ["a comment"]) == 0
    got, higher = decoded(tmp_path / "a.spz")
    for columns, most in (spec.MEAN, 0.01 * unit), (spec.LOG_SCALE, 1 / 31), (spec.COLOR, 1 / 255):
        np.testing.assert_allclose(got[:, columns], rows[:, columns], atol=most)
    np.testing.assert_allclose(got[:, spec.OPACITY].sigmoid(), rows[:, spec.OPACITY].sigmoid(), atol=1 / 255)
    np.testing.assert_allclose(higher, harmonics, atol=1 / 255)
    before, after = (Rotation.from_quat(each[:, spec.ROTATION], scalar_first=True).as_matrix() for each in (rows, got))
    assert np.abs((before * after).sum(1)).min() > np.cos(np.radians(1.6))  # an axis may point either way


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.floats(-3, 2), st.floats(0, 2), st.integers(1, 20))
def test_places_never_wrap_round(tmp_path_factory, unit, further, count):
    (rows, harmonics), path = cloud(10**unit, count), tmp_path_factory.getbasetemp() / "places.spz"
    rows[0, spec.MEAN] *= 10**further
    assert write_spz(path, rows, harmonics, []) == 0
    content = gzip.decompress(path.read_bytes())
    steps = [int.from_bytes(content[k : k + 3], "little", signed=True) for k in range(16, 16 + 9 * count, 3)]
    means = np.reshape(steps, (-1, 3)) * (1, -1, -1) / 2 ** content[13]
    np.testing.assert_allclose(means, rows[:, spec.MEAN], atol=0.02 * 10**unit)


@pytest.mark.parametrize(
    ("columns", "value"), [(spec.LOG_SCALE, 7), (spec.LOG_SCALE, -12), (spec.COLOR, 2), (spec.MEAN, 1e8)]
)
def test_what_the_format_cannot_hold_is_counted(tmp_path, columns, value):
    rows, harmonics = cloud(100)
    rows[:30, columns] = value
    assert write_spz(tmp_path / "a.spz", rows, harmonics, []) == 0.1


def test_what_the_format_cannot_hold_is_said(endo4d, tmp_path):
    rows, harmonics = cloud()
    harmonics[:30] = 1.5
    write_ply(tmp_path / "a.ply", rows, harmonics, [])
    endo4d("import", tmp_path / "a.ply", "--out", tmp_path / "run")
    endo4d("export", tmp_path / "run", "--format", "spz", "--out", tmp_path / "out")
    assert "10.0% of a frame's Gaussians" in endo4d.err
    endo4d("export", tmp_path / "run", "--format", "spz", "--out", tmp_path / "flat", "--degree", 0)
    assert "Gaussians" not in endo4d.err
