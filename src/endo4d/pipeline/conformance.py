"""Compares a back end's values and gradients with the float64 reference implementations, for `doctor.py`."""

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
from endo4d.backends.threads import limit_torch_threads
from endo4d.data.phantom import Phantom
from endo4d.geometry.camera import Camera
from endo4d.geometry.timeline import Timeline
from endo4d.model.lattice import bind_to_lattice
from endo4d.model.scene import Curves, Scene
from endo4d.pipeline import random_inputs
from endo4d.pipeline.options import PIPELINE
from endo4d.progress import ignore_progress
from endo4d.train.init.start import initialise_state
from endo4d.train.presets import make_config
from endo4d.train.trainer import Trainer
from endo4d.train.views import TrainingViews


@limit_torch_threads()
@torch.enable_grad()
def compare_with_reference(backend: Backend) -> dict[str, float]:
    """Return the largest relative error of each part of the back end, by the part's name."""
    parts = {"renderer": _compare_renderer, "field and curves": _compare_deformation, "image loss": _compare_image_loss}
    if backend != CPU:
        parts["steps"] = _compare_training_steps
    return {name: part(backend) for name, part in parts.items()}


def render_outputs(
    render: Callable[..., spec.ImagePlanes],
    rows: spec.Rows,
    harmonics: spec.Harmonics,
    camera: Camera,
    coverage_floor: float = 1.0,
) -> list[Tensor]:
    """Render and backpropagate, and return the image planes, the gradients by parameter and the usage statistics."""
    rows, harmonics = rows.clone().requires_grad_(), harmonics.clone().requires_grad_()
    usage = rows.new_full((2, len(rows)), torch.nan)
    image = render(rows, harmonics, camera, coverage_floor=coverage_floor, usage=usage)
    d_rows, d_harmonics = _backpropagate(image, [rows, harmonics])
    columns = spec.OPACITY, spec.COLOR, spec.MEAN, spec.LOG_SCALE, spec.ROTATION, slice(spec.USED_COLUMNS, None)
    return [part.cpu() for part in (*image.detach(), *(d_rows[:, part] for part in columns), d_harmonics, *usage)]


def _backpropagate(result: Tensor, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Return the gradients of `result` under a fixed random upstream gradient."""
    return torch.autograd.grad(result, inputs, random_inputs.make_noise(*result.shape).to(result.device, result.dtype))


def _max_relative_error(got: Iterable[Tensor], want: Iterable[Tensor]) -> float:
    """Return the largest relative L2 error over the pairs of tensors, or NaN if any is NaN."""
    pairs = [(one.detach().cpu().double(), other.detach().double()) for one, other in zip(got, want, strict=True)]
    return float(np.max([float((one - other).norm() / other.norm().clamp(min=1e-12)) for one, other in pairs]))


def _compare_renderer(backend: Backend) -> float:
    camera = random_inputs.make_tilted_camera(45, 27)
    rows, harmonics = random_inputs.make_random_gaussians(150, camera)
    rows[:, spec.OPACITY].clamp_(max=4)  # gsplat caps alpha at another value
    got = render_outputs(backend.render, rows.to(backend.device), harmonics.to(backend.device), camera, 0.3)
    return _max_relative_error(got, render_outputs(reference.render, rows, harmonics, camera, 0.3))


def _compare_deformation(backend: Backend) -> float:
    """Return the error of deforming Gaussians by a field and by appearance curves."""
    rows, time, field = random_inputs.make_noise(300, spec.COLUMNS), 4.3, random_inputs.make_random_field()
    curves = Curves(Timeline((2, 9), 6, 3), random_inputs.make_noise(6, len(rows), 4, seed=1))
    scene = Scene(rows, torch.empty(len(rows), 3, 0), field, curves, 1.0, 1.0)
    feed, binding = (
        {name: torch.from_numpy(part) for name, part in scene.time_inputs(time).items()},
        bind_to_lattice(rows[:, spec.MEAN], None),
    )

    def outputs(tested: Scene, deform: Callable[[], Tensor]) -> list[Tensor]:
        assert tested.field
        parameters = [tensor.requires_grad_() for tensor in (tested.rows, *tested.field.tensors.values())]
        result = deform()
        return [result, *_backpropagate(result, parameters)]

    def deform_by_reference() -> Tensor:
        changes = field.reference(binding.nodes, time)
        return deform_reference(rows, changes, binding, curves.knots, feed["first_knot"], feed["knot_weights"])

    on_backend = scene.on(backend)
    return _max_relative_error(
        outputs(on_backend, partial(on_backend.rows_at, time)), outputs(scene, deform_by_reference)
    )


def _compare_image_loss(backend: Backend) -> float:
    image, target = random_inputs.make_image_and_target(27, 45, prior=True)
    weights, exact = (
        LossWeights(ssim=0.2, color_knee=0.1, depth=0.1, depth_knee=0.05, coverage=0.3),
        image.double().requires_grad_(),
    )
    frame = torch.zeros(1, dtype=torch.int64, device=backend.device)
    loss, gradient = backend.image_loss([target], weights)(image.to(backend.device), frame)
    reference_loss = image_loss_reference(exact, target, weights)
    return _max_relative_error([loss, *gradient], [reference_loss, *torch.autograd.grad(reference_loss, exact)[0]])


def _compare_training_steps(backend: Backend) -> float:
    """Return the error of a few training steps' losses against the CPU's, which tests optimisers and graph replay."""
    clip = Phantom(32, 24, frames=4, camera_travel=3).clip()
    settings = {
        "steps": PIPELINE.backend_check.training_steps,
        "density.start": 1,
        "flow.start_steps": 0,
        "field.node_pixels": 40,
    }
    config = make_config("default", settings | {"paired_steps": False, "field.train_every": 1, "field.bake": False})
    losses = []
    for tested in backend, CPU:
        trainer = Trainer(
            TrainingViews.of(clip, config), config, initialise_state(clip, config, ignore_progress).on(tested)
        )
        for _ in range(PIPELINE.backend_check.training_steps):
            trainer.step()
        losses.append(torch.tensor(trainer.state.losses).T)
    return _max_relative_error(*losses)
