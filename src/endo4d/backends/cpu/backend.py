"""The CPU back end, which gathers this package's kernels behind the `Backend` interface."""

from collections.abc import Sequence

import torch
from torch import Tensor

from endo4d.backends.cpu.deform import deform
from endo4d.backends.cpu.field import evaluate
from endo4d.backends.cpu.hiding import find_hidden
from endo4d.backends.cpu.image_loss import image_loss
from endo4d.backends.cpu.optimiser import adam, step_knots
from endo4d.backends.cpu.plane_variation import add_plane_variation
from endo4d.backends.cpu.render import draw, render
from endo4d.backends.gaussians import ImagePlanes
from endo4d.backends.interface import Backend, ImageLoss
from endo4d.backends.reference.field import Plane
from endo4d.backends.targets import LossWeights, Target
from endo4d.backends.threads import map_in_parallel


class CpuBackend(Backend):
    """The back end that runs Numba kernels on every core. It works on any machine."""

    name = "cpu"
    needs_check = False

    render = staticmethod(render)
    draw = staticmethod(draw)
    map = staticmethod(map_in_parallel)
    evaluate_field = staticmethod(evaluate)
    deform = staticmethod(deform)
    find_hidden = staticmethod(find_hidden)
    adam = staticmethod(adam)
    step_knots = staticmethod(step_knots)

    def __str__(self) -> str:
        return "the CPU kernels"

    def image_loss(self, targets: Sequence[Target], weights: LossWeights) -> ImageLoss:
        def compare(image: ImagePlanes, frame: Tensor) -> tuple[Tensor, ImagePlanes]:
            loss, gradient = image_loss(image, targets[int(frame)], weights)
            return torch.tensor(loss), gradient

        return compare

    def add_plane_variation(self, values: Tensor, planes: list[Plane], weight: float, gradient: Tensor) -> Tensor:
        return torch.tensor(add_plane_variation(values, planes, weight, gradient))


CPU = CpuBackend()
