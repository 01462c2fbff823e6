import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from fits import fit_tiny, model_of
from locations import ROOT
from PIL import Image

import endo4d
from endo4d.data.phantom import Phantom

EXAMPLES = ROOT / "examples"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in "fit_and_render", "track_and_plot", "carry_a_tumour", "own_arrays":
        runpy.run_path(str(EXAMPLES / f"{name}.py"))
    printed = capsys.readouterr().out
    assert float(re.search(r"tissue: ([\d.]+) dB", printed)[1]) > 33
    assert float(re.search(r"at ([\d.]+) mm/s", printed)[1]) == pytest.approx(12.5, rel=0.05)
    assert all(np.asarray(Image.open(f"runs/example/{name}.png")).std() > 20 for name in ("side", "tracks"))
    assert 5 < float(re.search(r"lies ([\d.]+) mm deep", printed)[1]) < 12
    assert Path("runs/arrays/report.html").exists()


def test_arrays_give_the_same_model_as_files(tiny_clip, tiny_source, tmp_path):
    parts = {name: getattr(tiny_clip, name) for name in ("tissue", "depth", "world_from_camera")}
    clip, before = endo4d.Clip(tiny_clip.color, camera=tiny_clip.lens, mm_per_unit=2, **parts), tiny_clip.depth.copy()
    runs = [fit_tiny(source, tmp_path / name, steps=5) for name, source in {"a": clip, "b": tiny_source}.items()]
    assert model_of(runs[0].folder) == model_of(runs[1].folder)
    assert endo4d.evaluate(runs[0])["psnr"] is None
    assert endo4d.evaluate(runs[0], source=clip)["psnr"] == endo4d.evaluate(runs[1])["psnr"]
    assert fit_tiny(clip, tmp_path / "c", steps=1, depth_scale=None).render(0).depth.max() > 100
    assert (tiny_clip.depth == before).all()


def test_depth_without_a_lens_gives_no_plain_millimetres(tiny_clip, tmp_path):
    clip = endo4d.Clip(tiny_clip.color, tissue=tiny_clip.tissue, depth=tiny_clip.depth, mm_per_unit=1)
    with pytest.warns(UserWarning, match="focal length was assumed"):
        assert endo4d.track(fit_tiny(clip, tmp_path, steps=2), [[5, 5]], 0).unit == "approximate mm"


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"color": np.zeros((2, 8, 8, 3))}, "uint8"),
        ({"depth": np.ones((2, 8, 9))}, "depth: has shape"),
        ({"tissue": np.full((2, 8, 8), 255)}, "not boolean"),
        ({"seconds": [1, 1]}, "do not rise"),
        ({"mm_per_unit": 1}, "needs depth"),
        ({"camera": endo4d.Camera(8, 8, 0, 0, 4, 4)}, "focal length"),
    ],
)
def test_wrong_arrays_are_named(parts, cause):
    with pytest.raises(endo4d.Endo4dError, match=cause):
        endo4d.Clip(**{"color": np.zeros((2, 8, 8, 3), np.uint8)} | parts)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_examples_for_researchers_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in "render_tensors", "own_loss", "own_estimators":
        assert len((EXAMPLES / f"{name}.py").read_text().splitlines()) < 40
        runpy.run_path(str(EXAMPLES / f"{name}.py"))
    printed = capsys.readouterr().out
    assert float(re.search(r"matched to ([\d.]+) dB", printed)[1]) > 30
    assert float(re.search(r"losses: ([\d.]+) dB", printed)[1]) > 33
    phantom = Phantom()
    truth = phantom.camera(7).project(phantom.tracks(np.array([[100.0, 60]]), 0)[7, 0])[0]
    ends = np.array([text.split() for text in re.findall(r"ends at \[(.*)\]", printed)], float)
    assert len(ends) == 2 and np.linalg.norm(ends - truth, axis=1).max() < 0.4 * np.linalg.norm(truth - (100, 60))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_challenge_entry_finds_the_truth():
    ended = runpy.run_path(str(EXAMPLES / "stir_entry.py"), run_name="__main__")
    assert ended["pixels"][0] == pytest.approx([101, 90], abs=0.2) and ended["seen"].all()
    assert ended["places"][0] == pytest.approx([-27 / 5, -6 / 5, 50], abs=0.3)
