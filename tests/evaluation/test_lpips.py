"""LPIPS: which weights are used, how it is labelled, and its values against the `lpips` package's."""

import json
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from endo4d import evaluate
from endo4d.api.run import fitted_of
from endo4d.data.phantom import Phantom
from endo4d.evaluation import perceptual, scoring
from endo4d.evaluation.options import EVALUATION

ALEXNET = "hub/checkpoints/alexnet-owt-7be5be79.pth"


def trunk(variant, thinner=1):
    """`features`, as torchvision defines it, with random weights."""
    plan = {
        "alex": [(64, 11, 4, 2), 3, (192, 5, 1, 2), 3, (384, 3, 1, 1), (256, 3, 1, 1), (256, 3, 1, 1), 3],
        "vgg": [
            step
            for width, count in [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]
            for step in [*[(width, 3, 1, 1)] * count, 2]
        ],
    }
    layers, before = [], 3
    for step in plan[variant]:
        if isinstance(step, int):
            layers.append(nn.MaxPool2d(step, 2))
        else:
            layers += [nn.Conv2d(before, before := step[0] // thinner, *step[1:]), nn.ReLU()]
    return nn.ModuleDict({"features": nn.Sequential(*layers)})


@pytest.fixture
def torch_home(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (tmp_path / ALEXNET).parent.mkdir(parents=True)
    torch.manual_seed(0)
    return tmp_path


@pytest.fixture
def downloads(torch_home, monkeypatch):
    """A package and a hub that hold thin random networks. It lists the models that were fetched."""
    (heads := torch_home / "lpips/weights/v0.1").mkdir(parents=True)
    for variant, widths in {"alex": [4, 12, 24, 16, 16], "vgg": [4, 8, 16, 32, 32]}.items():
        weights = {f"lin{k}.model.1.weight": torch.rand(1, width, 1, 1) for k, width in enumerate(widths)}
        torch.save(weights, heads / f"{variant}.pth")
    fetched, file = [], torch_home / "model.safetensors"

    def download(model, name):
        fetched.append(model)
        save_file(trunk("vgg", 16).state_dict(), file)
        return str(file)

    monkeypatch.setattr(perceptual, "find_spec", lambda name: SimpleNamespace(origin=torch_home / name / "__init__.py"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: str(file) if file.exists() else None)
    return fetched


def test_vgg_is_fetched_once_and_labelled(endo4d, tiny_run, tiny_clip, downloads):
    scores, table = json.loads(endo4d("eval", tiny_run.folder, "--json")), endo4d("eval", tiny_run.folder)
    lpips = perceptual.load_lpips()
    run = fitted_of(tiny_run)
    wanted = [lpips(run.draw(k, run.camera(k)), tiny_clip.color[k], tiny_clip.tissue[k]) for k in (1, 9)]
    assert [row["lpips"] for row in scores["per_frame"]] == pytest.approx(wanted, rel=1e-3) and min(wanted) > 0
    assert (scores["lpips"], scores["lpips_variant"]) == (pytest.approx(sum(wanted) / 2, rel=1e-3), "vgg")
    assert "LPIPS, VGG" in table and "LPIPS, AlexNet" not in table and "cannot be compared" in table
    assert downloads == ["timm/vgg16.tv_in1k"]


def test_alexnet_comes_first_and_needs_no_download(endo4d, tiny_run, torch_home, downloads):
    torch.save(trunk("alex", 16).state_dict(), torch_home / ALEXNET)
    table = endo4d("eval", tiny_run.folder)
    assert "LPIPS, AlexNet" in table and "VGG" not in table and not downloads
    assert scoring.evaluate_run(fitted_of(tiny_run))["lpips_variant"] == "alex"


def test_demo_and_batch_do_not_wait_for_vgg(tiny_run, downloads):
    assert scoring.evaluate_run(fitted_of(tiny_run))["lpips"] is None and not downloads


def test_vgg_scores_only_some_of_many_frames(tiny_run, downloads, monkeypatch):
    monkeypatch.setitem(vars(EVALUATION.scoring), "max_vgg_frames", 1)
    scores = evaluate(tiny_run)
    assert [row.get("lpips") for row in scores["per_frame"]] == [scores["lpips"], None]
    assert any("1 of the 2 scored frames" in note for note in scores["notes"])


def left_out(run):
    scores = evaluate(run)
    assert (scores["lpips"], scores["lpips_variant"]) == (None, None) and scores["psnr"] > 20
    return next(note for note in scores["notes"] if note.startswith("LPIPS is left out"))


def test_without_the_extra_the_other_scores_remain(tiny_run):
    assert "endo4d[lpips]" in left_out(tiny_run)


def test_weights_that_cannot_be_had_are_a_note(tiny_run, torch_home, downloads, monkeypatch):
    def offline(*_):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    assert "cannot be downloaded (no route)" in left_out(tiny_run)
    (torch_home / "model.safetensors").write_bytes(b"cut short")
    assert "model.safetensors is damaged" in left_out(tiny_run)
    torch.save(trunk("alex", 16).state_dict() | {"more": Path("than tensors")}, torch_home / ALEXNET)
    assert "7be5be79.pth is damaged, or is not just the weights" in left_out(tiny_run)


@pytest.mark.slow
@pytest.mark.models
@pytest.mark.skipif(not find_spec("lpips"), reason="the lpips package is not installed")
@pytest.mark.parametrize("variant", ["vgg", "alex"])
def test_the_values_are_the_lpips_packages(variant, torch_home, monkeypatch):
    """VGG has its real weights. AlexNet's are not on the hub, so they are random."""
    network = trunk(variant)
    if variant == "alex":
        torch.save(network.state_dict(), torch_home / ALEXNET)
    else:
        stored = load_file(huggingface_hub.hf_hub_download(perceptual.VGG_MODEL, "model.safetensors"))
        network.load_state_dict({name: tensor for name, tensor in stored.items() if name.startswith("features.")})
    # All that the package takes from torchvision, which may not load beside this PyTorch.
    models = SimpleNamespace(vgg16=lambda pretrained: network, alexnet=lambda pretrained: network)
    monkeypatch.setitem(sys.modules, "torchvision", SimpleNamespace(models=models))
    import lpips

    monkeypatch.setattr(lpips.pretrained_networks, "tv", models)
    ours, theirs, clip = perceptual.load_lpips(), lpips.LPIPS(net=variant, verbose=False), Phantom(99, 75, 4).clip()
    assert ours.variant == variant
    for other in 1, 3:
        pair, tissue = clip.color[[0, other]], clip.tissue[other]
        x, y = torch.tensor(pair * tissue[..., None]).permute(0, 3, 1, 2)[:, None] / 255
        wanted = theirs(x, y, normalize=True).item()
        assert wanted > 1e-4 and ours(*pair, tissue) == pytest.approx(wanted, rel=1e-4)
