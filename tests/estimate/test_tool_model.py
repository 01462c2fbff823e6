"""Where the tool finder's backbone comes from, and what happens without it."""

import warnings
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
from fits import fit_tiny
from safetensors.torch import load_file, save_file

import endo4d
from endo4d.data.phantom import Phantom
from endo4d.estimate.masks import detector
from endo4d.estimate.masks.backbone import PATCH_GRID, PATCH_SIDE_PX, Backbone
from endo4d.estimate.networks import to_network_input

PHANTOM = Phantom(160, 128, frames=6, seed=5)
ROUGH = "tools may be in the model"


def fit_bare(out, **options):
    clip = PHANTOM.clip()
    source = endo4d.Clip(clip.color, camera=clip.lens, depth=clip.depth, mm_per_unit=1)
    run = fit_tiny(source, out, steps=5, holdout=None, depth_scale=None, pose_axes=None, **options)
    with warnings.catch_warnings(action="ignore"):
        return run, str(endo4d.evaluate(run, source=source)["verdict"])


def test_without_the_backbone_the_run_and_its_verdict_say_so(tmp_path):
    run, verdict = fit_bare(tmp_path)
    assert ROUGH in verdict and "DINOv2 cannot be downloaded" in (run.folder / "run.json").read_text()


@pytest.mark.models
def test_a_folder_needs_no_hub(backbone, tmp_path, monkeypatch):
    monkeypatch.setattr(detector, "fetch_backbone", lambda: pytest.fail("the hub was asked"))
    monkeypatch.setattr("endo4d.evaluation.perceptual.find_spec", lambda name: None)
    assert ROUGH not in fit_bare(tmp_path, tool_model=str(backbone), depth_model="shading")[1]


@pytest.mark.parametrize("content", [None, b"not weights"])
def test_a_folder_without_the_weights_is_refused(tmp_path, content):
    (folder := tmp_path / "weights").mkdir()
    if content:
        (folder / "model.safetensors").write_bytes(content)
    with pytest.raises(endo4d.Endo4dError, match="--tool-model"):
        fit_bare(tmp_path / "run", tool_model=str(folder))


@pytest.mark.models
def test_other_weights_of_the_same_shape_are_refused(backbone, tmp_path):
    weights = load_file(backbone / "model.safetensors")
    save_file(
        weights | {"embeddings.cls_token": weights["embeddings.cls_token"] + 0.01}, tmp_path / "model.safetensors"
    )
    with pytest.raises(endo4d.Endo4dError, match="other weights"):
        fit_bare(tmp_path / "run", tool_model=str(tmp_path))


@pytest.mark.models
@pytest.mark.parametrize("is_cached", [False, True])
def test_only_a_download_is_announced(tmp_path, monkeypatch, caplog, is_cached):
    asked = []
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: str(tmp_path) if is_cached else None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *name: asked.append(name) or tmp_path)
    assert detector.fetch_backbone() == tmp_path
    assert len(asked) == caplog.text.count("Downloading facebook/dinov2-small") == (not is_cached)


@pytest.mark.slow
@pytest.mark.models
def test_the_backbone_gives_what_transformers_does(backbone):
    network = pytest.importorskip("transformers").AutoModel.from_pretrained(detector.BACKBONE_MODEL).eval()
    color = PHANTOM.view(0).color
    with torch.no_grad():
        states = network(
            to_network_input(color, PATCH_SIDE_PX * PATCH_GRID[0], PATCH_SIDE_PX * PATCH_GRID[1]),
            output_hidden_states=True,
        )
    wanted = torch.cat([torch.layer_norm(states.hidden_states[k][0, 1:], [384]) for k in detector.FEATURE_LAYERS], 1)
    ours = Backbone(backbone / "model.safetensors", torch.device("cpu"), 8).features(color, detector.FEATURE_LAYERS)
    np.testing.assert_allclose(ours.flatten(1).T, wanted, atol=2e-3)


@pytest.mark.slow
@pytest.mark.models
def test_bfloat16_finds_the_same_tools(backbone, monkeypatch):
    found = []
    for dtype in torch.float32, torch.bfloat16:
        monkeypatch.setattr(detector, "choose_matrix_type", lambda device, dtype=dtype: dtype)
        found.append(detector.Detector(str(backbone), torch.device("cpu")).detect(PHANTOM.view(0).color))
    assert found[0].max() > 0.9 and 0 < np.abs(found[0] - found[1]).max() < 0.05


@pytest.mark.slow
@pytest.mark.models
def test_live_takes_the_detector_s_answer_without_a_warning(backbone, tmp_path):
    phantom = Phantom(192, 160, frames=30, seed=5)
    with endo4d.Live(tmp_path / "run", camera=phantom.camera(0), tool_model=str(backbone)) as live:
        for frame in range(phantom.frames):
            answer = live.step((view := phantom.view(frame)).color, depth=view.depth)
    assert (answer.depth[~view.tissue] == 0).mean() > 0.9 and (answer.depth[view.tissue] > 0).mean() > 0.9
    assert '"tools_are_rough": false' in (tmp_path / "run" / "run.json").read_text()


@pytest.mark.models
@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="only Linux lists a process's mapped files")
def test_the_detector_does_not_keep_its_file_in_memory(backbone):
    loaded = detector.Detector(str(backbone), torch.device("cpu"))
    assert loaded and str((backbone / detector.WEIGHTS_FILE).resolve()) not in Path("/proc/self/maps").read_text()
