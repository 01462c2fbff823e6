"""What researchers plug in: the renderer on tensors, losses, and estimators of their own."""

import json
from collections import Counter

import cv2
import numpy as np
import pytest
import torch
from fits import fit_tiny, model_of

import endo4d
from endo4d.api.run import fitted_of
from endo4d.backends.reference.backend import ReferenceBackend
from endo4d.backends.tensors import unpack_gaussians, unpack_image
from endo4d.data.phantom import Phantom
from endo4d.estimate.flow import dis
from endo4d.estimate.masks.protocol import FoundTools
from endo4d.estimate.masks.stage import MASK_ESTIMATORS
from endo4d.pipeline import fitting
from endo4d.pipeline.random_inputs import make_random_gaussians, make_tilted_camera

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PHANTOM = Phantom(64, 48, frames=11)
STEP = np.array([0.7, -0.4])


@pytest.fixture(scope="module")
def clip():
    found = PHANTOM.clip()
    parts = {name: getattr(found, name) for name in ("tissue", "depth", "world_from_camera")}
    return endo4d.Clip(found.color, camera=found.lens, mm_per_unit=1, **parts)


@pytest.fixture(scope="module")
def blank():
    """Nothing in it shows motion, so all that the model has comes from what is supplied."""
    shape = 11, 48, 64
    return endo4d.Clip(
        np.full((*shape, 3), (180, 90, 80), np.uint8) + np.arange(11, dtype=np.uint8)[:, None, None, None] * 6,
        camera=PHANTOM.camera(0),
        tissue=np.ones(shape, bool),
        depth=np.full(shape, 50.0),
        mm_per_unit=1,
        world_from_camera=np.tile(np.eye(4), (11, 1, 1)),
    )


def sliding(frames):
    return np.mgrid[4:56:8, 8:48:8].reshape(2, -1).T + STEP * np.reshape(frames, (-1, 1, 1))


def test_the_renderer_agrees_with_the_reference_in_values_and_gradients():
    camera = make_tilted_camera(40, 30)
    rows, harmonics = make_random_gaussians(200, camera)
    plain = [part.clone().double().requires_grad_() for part in (*unpack_gaussians(rows), harmonics.mT)]
    ours = endo4d.render_gaussians(*plain[:5], camera, harmonics=plain[5])
    theirs = unpack_image(ReferenceBackend().render(rows.requires_grad_(), harmonics.requires_grad_(), camera))
    assert ours.coverage.mean() > 0.1
    for image in ours, theirs:
        (image.color.square().sum() + (image.depth * image.coverage).sum()).backward()
    found = [*ours, *(part.grad.float() for part in plain)]
    for one, other in zip(found, [*theirs, *unpack_gaussians(rows.grad), harmonics.grad.mT], strict=True):
        assert (one - other).norm() <= 2e-3 * other.norm()


def test_the_renderer_takes_no_gaussians_and_names_wrong_tensors():
    camera, none = make_tilted_camera(9, 7), unpack_gaussians(torch.zeros(0, 16))
    assert not endo4d.render_gaussians(*none, camera).color.any()
    some = unpack_gaussians(torch.zeros(3, 16))
    for change, cause in [({"colors": torch.zeros(2, 3)}, "colors: has shape"), ({"means": np.zeros((3, 3))}, "means")]:
        with pytest.raises(endo4d.Endo4dError, match=cause):
            endo4d.render_gaussians(*some._replace(**change), camera)


def test_a_loss_of_zero_changes_nothing_and_sees_only_training_frames(clip, tmp_path):
    seen = set()

    def nothing(step):
        seen.add(step.frame)
        return 0 * step.rendering.color.mean()

    with_it = fit_tiny(clip, tmp_path / "a", losses=[nothing])
    without = fit_tiny(clip, tmp_path / "b", settings={"field.bake": False})
    assert model_of(with_it.folder) == model_of(without.folder)
    assert seen == set(range(11)) - {1, 9}


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_losses_act_on_the_rendering_and_the_gaussians(clip, tmp_path, preset):
    sizes = []

    def no_red(step):
        return 100 * step.rendering.color[..., 0].square().mean()

    def thin(step):
        sizes.append(step.gaussians.log_scales[:, 0].mean().item())
        return 1000 * step.gaussians.log_scales[:, 0].mean()

    color = fit_tiny(clip, tmp_path, preset=preset, steps=150, losses=[no_red, thin]).render(4).color
    assert color[..., 0].mean() < 0.7 * clip.color[4, ..., 0].mean()
    assert sizes[-1] < sizes[0] - 0.4


@pytest.mark.parametrize(
    ("loss", "cause"),
    [
        (lambda step: 1.0, "gave float"),
        (lambda step: step.rendering.color, "gave shape"),
        (lambda step: step.color.mean(), "has no gradient"),
        (lambda step: step.rendering.color.mean() / 0, r"losses\[0\]: is inf"),
        ("mse", "not a function"),
    ],
)
def test_a_wrong_loss_is_named(clip, tmp_path, loss, cause):
    with pytest.raises(endo4d.Endo4dError, match=cause):
        fit_tiny(clip, tmp_path, steps=2, losses=[loss])


@pytest.mark.slow
@pytest.mark.parametrize("prepare", [False, True])
@pytest.mark.parametrize("kind", ["flow", "tracker", "tracks", "file"])
def test_supplied_motion_moves_the_model(blank, tmp_path, kind, prepare):
    asked = []

    def flow(first, second):
        asked.append((first.position, second.position))
        return torch.tensor(STEP * (second.position - first.position)).expand(48, 64, 2)

    def tracker(frames):
        asked.extend((frame.position,) for frame in frames)
        return sliding([frame.position for frame in frames])

    rows = [f"{f};p{k};{x};{y}" for f, now in enumerate(sliding(range(11))) for k, (x, y) in enumerate(now)]
    (tmp_path / "tracks.csv").write_text("My tracks\nFrame;Point;X;Y\n" + "\n".join(rows).replace(".", ","))
    own = {"flow": flow, "tracker": tracker, "tracks": sliding(range(11))}
    own = {"tracks": tmp_path / "tracks.csv"} if kind == "file" else {kind: own[kind]}
    if prepare:
        blank, own = endo4d.prepare_clip(blank, tmp_path / "clip", holdout=8, **own), {}
    run = fit_tiny(blank, tmp_path / "run", steps=120, settings={"windows.screen": False}, **own)
    assert np.abs(endo4d.track(run, [[25, 25]], 0).pixels[10, 0] - 25 - 10 * STEP).max() < 0.5
    assert len(asked) == len(set(asked)) and not {1, 9} & set(np.ravel(asked))
    warned = any("held-out" in text for text in fitted_of(run).record.warnings)
    assert warned == (kind in ("tracks", "file"))


@pytest.mark.parametrize("prepare", [False, True])
def test_supplied_depth_and_masks_replace_the_sources(clip, tmp_path, prepare):
    left, asked = np.indices((48, 64))[1] < 40, []

    def depth(frame):
        asked.append(frame.position)
        return np.full(frame.color.shape[:2], 123.0)

    own = {"depth": depth, "depth_in_mm": True, "masks": lambda frame: left}
    if prepare:
        clip, own = endo4d.prepare_clip(clip, tmp_path / "clip", holdout=8, **own), {}
    run = fit_tiny(clip, tmp_path / "run", **own)
    assert run.unit == "mm" and np.median(run.render(3).depth[left]) == pytest.approx(123, rel=0.01)
    assert (fitted_of(run).windows[0].masks.tissue(3) == left).all() and asked == [0, 2, 3, 4, 5, 6, 7, 8, 10]


def test_supplied_depth_is_no_millimetres_unless_said(clip, tmp_path):
    assert fit_tiny(clip, tmp_path, steps=2, depth=lambda frame: clip.depth[frame.position]).unit == "relative"


@pytest.mark.parametrize(
    ("own", "cause"),
    [
        ({"flow": lambda a, b: np.zeros((2, 48, 64))}, r"flow: gave shape \(2, 48, 64\).*\(48, 64, 2\)"),
        ({"depth": lambda frame: None}, "depth: gave NoneType"),
        ({"depth": lambda frame: -np.ones((48, 64))}, "no depth above 0"),
        ({"depth": np.ones((11, 48, 64))}, "go in a `Clip`"),
        ({"masks": lambda frame: np.full((48, 64), 255)}, "True on tissue"),
        ({"masks": bool, "tools": "sam"}, "contradicts"),
        ({"tracks": sliding(range(5))}, "has 5 frames"),
        ({"tracks": sliding(range(11)) + 500}, "no point on tissue"),
        ({"tracks": sliding(range(11)), "tracker": list}, "contradicts"),
        ({"depth_in_mm": True}, "depth_scale"),
    ],
)
def test_a_wrong_estimator_is_named(clip, tmp_path, own, cause):
    with pytest.raises(endo4d.Endo4dError, match=cause):
        fit_tiny(clip, tmp_path, steps=2, **own)


def test_a_fit_resumes_only_with_the_same_keywords(clip, tmp_path, monkeypatch):
    own = {"tracks": sliding(range(11)), "losses": [lambda step: step.rendering.depth.mean()], "steps": 10}
    with monkeypatch.context() as patched, pytest.raises(TypeError):
        patched.setattr(fitting, "_save", None)
        fit_tiny(clip, tmp_path / "a", **own)
    with pytest.raises(endo4d.Endo4dError, match="started with tracks, losses of the caller's own, not nothing"):
        fit_tiny(clip, tmp_path / "a", steps=10, resume=True)
    fit_tiny(clip, tmp_path / "a", resume=True, **own)
    assert model_of(tmp_path / "a") == model_of(fit_tiny(clip, tmp_path / "b", **own).folder)


def test_no_flow_is_worked_out_twice(tmp_path, monkeypatch):
    found, calls, flow = Phantom(96, 72, frames=8).clip(), Counter(), dis.compute_optical_flow

    def counted(first, second, *effort):
        calls[first.tobytes(), second.tobytes(), effort] += 1
        return flow(first, second, *effort)

    monkeypatch.setattr(dis, "compute_optical_flow", counted)
    fit_tiny(endo4d.Clip(found.color), tmp_path, steps=2, depth_scale=None)
    assert set(calls.values()) == {1}


def test_a_new_estimator_is_one_line(clip, tmp_path, monkeypatch, endo4d_command):
    def everything_red(clip, context, done):
        return FoundTools(clip.color[..., 0] < 100, "by redness")

    monkeypatch.setitem(MASK_ESTIMATORS, "red", everything_red)
    (tmp_path / "frames").mkdir()
    for index, color in enumerate(clip.color[:3]):
        cv2.imwrite(str(tmp_path / "frames" / f"{index}.png"), color[..., ::-1])
    assert "by redness" in endo4d_command("prepare", tmp_path / "frames", "--out", tmp_path / "a", "--tools", "RED")
    endo4d_command(
        "prepare", tmp_path / "frames", "--out", tmp_path / "b", "--tools", "x", fails="sam, classical, red, none"
    )
    assert json.loads((tmp_path / "a" / "clip.json").read_text())["focal_is_assumed"]
