"""A back end against the float64 references, in values and gradients."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from endo4d.backends import gaussians as spec
from endo4d.backends.cpu.backend import CPU
from endo4d.backends.interface import Backend
from endo4d.backends.reference import render as reference
from endo4d.backends.reference.deform import deform_reference
from endo4d.backends.reference.image_loss import image_loss_reference
from endo4d.backends.targets import LossWeights
from endo4d.backends.threads import one_torch_thread
from endo4d.data.phantom import Phantom
from endo4d.geometry.camera import Camera
from endo4d.geometry.timeline import Timeline
from endo4d.model.lattice import bind
from endo4d.model.scene import Curves, Scene
from endo4d.pipeline import random_inputs
from endo4d.progress import silently
from endo4d.train.init.start import start_state
from endo4d.train.presets import make_config
from endo4d.train.trainer import Trainer
from endo4d.train.views import TrainingViews

TOLERANCE = 1e-2
"""Of the relative error. Float32 is a hundred times closer, but a pixel on a splat's rim can round to either side."""
_STEPS = 6  # enough for a graph to be rehearsed, captured and replayed


@one_torch_thread()
@torch.enable_grad()
def errors(backend: Backend) -> dict[str, float]:
    """The largest relative error of each part."""
    parts = {"renderer": _renderer, "field and curves": _motion, "image loss": _image_loss}
    if backend != CPU:
        parts["steps"] = _steps
    return {name: part(backend) for name, part in parts.items()}


def render_outputs(
    render: Callable[..., spec.ImagePlanes],
    rows: spec.Rows,
    harmonics: spec.Harmonics,
    camera: Camera,
    coverage_floor: float = 1.0,
) -> list[Tensor]:
    """Each plane, each part of the gradient, and the usage."""
    rows, harmonics = rows.clone().requires_grad_(), harmonics.clone().requires_grad_()
    usage = rows.new_full((2, len(rows)), torch.nan)
    image = render(rows, harmonics, camera, coverage_floor=coverage_floor, usage=usage)
    d_rows, d_harmonics = _gradients(image, [rows, harmonics])
    columns = spec.OPACITY, spec.COLOR, spec.MEAN, spec.LOG_SCALE, spec.ROTATION, slice(spec.USED_COLUMNS, None)
    return [part.cpu() for part in (*image.detach(), *(d_rows[:, part] for part in columns), d_harmonics, *usage)]


def _gradients(result: Tensor, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return torch.autograd.grad(result, inputs, random_inputs.noise(*result.shape).to(result.device, result.dtype))


def _worst(got: Iterable[Tensor], want: Iterable[Tensor]) -> float:
    """NaN stays NaN."""
    pairs = [(one.detach().cpu().double(), other.detach().double()) for one, other in zip(got, want, strict=True)]
    return float(np.max([float((one - other).norm() / other.norm().clamp(min=1e-12)) for one, other in pairs]))


def _renderer(backend: Backend) -> float:
    camera = random_inputs.tilted_camera(45, 27)
    rows, harmonics = random_inputs.random_gaussians(150, camera)
    rows[:, spec.OPACITY].clamp_(max=4)  # gsplat caps alpha elsewhere
    got = render_outputs(backend.render, rows.to(backend.device), harmonics.to(backend.device), camera, 0.3)
    return _worst(got, render_outputs(reference.render, rows, harmonics, camera, 0.3))


def _motion(backend: Backend) -> float:
    rows, time, field = random_inputs.noise(300, spec.COLUMNS), 4.3, random_inputs.random_field()
    curves = Curves(Timeline((2, 9), 6, 3), random_inputs.noise(6, len(rows), 4, seed=1))
    scene = Scene(rows, torch.empty(len(rows), 3, 0), field, curves, 1.0, 1.0)
    feed, binding = (
        {name: torch.from_numpy(part) for name, part in scene.time_inputs(time).items()},
        bind(rows[:, spec.MEAN], None),
    )

    def outputs(of: Scene, moved: Callable[[], Tensor]) -> list[Tensor]:
        assert of.field
        learnt = [tensor.requires_grad_() for tensor in (of.rows, *of.field.tensors.values())]
        result = moved()
        return [result, *_gradients(result, learnt)]

    def plainly() -> Tensor:
        changes = field.reference(binding.nodes, time)
        return deform_reference(rows, changes, binding, curves.knots, feed["first_knot"], feed["knot_weights"])

    there = scene.on(backend)
    return _worst(outputs(there, partial(there.rows_at, time)), outputs(scene, plainly))


def _image_loss(backend: Backend) -> float:
    image, target = random_inputs.image_and_target(27, 45, prior=True)
    weights, exact = (
        LossWeights(ssim=0.2, color_knee=0.1, depth=0.1, depth_knee=0.05, coverage=0.3),
        image.double().requires_grad_(),
    )
    frame = torch.zeros(1, dtype=torch.int64, device=backend.device)
    loss, gradient = backend.image_loss([target], weights)(image.to(backend.device), frame)
    wanted = image_loss_reference(exact, target, weights)
    return _worst([loss, *gradient], [wanted, *torch.autograd.grad(wanted, exact)[0]])


def _steps(backend: Backend) -> float:
    """The optimisers and the replay of graphs, by the losses of a few steps against those of the CPU kernels."""
    clip = Phantom(32, 24, frames=4, camera_travel=3).clip()
    settings = {"steps": _STEPS, "density.start": 1, "flow.start_steps": 0, "field.node_pixels": 40}
    config = make_config("default", settings | {"paired_steps": False, "field.train_every": 1, "field.bake": False})
    losses = []
    for each in backend, CPU:
        trainer = Trainer(TrainingViews.of(clip, config), config, start_state(clip, config, silently).on(each))
        for _ in range(_STEPS):
            trainer.step()
        losses.append(torch.tensor(trainer.state.losses).T)
    return _worst(*losses)
