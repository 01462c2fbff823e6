"""The reference implementations as a back end, on which a whole fit can run if it is tiny."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from endo4d.backends.gaussians import Harmonics, ImagePlanes, Rows
from endo4d.backends.interface import Backend, ImageLoss
from endo4d.backends.reference.deform import deform_reference
from endo4d.backends.reference.field import field_reference
from endo4d.backends.reference.image_loss import image_loss_reference
from endo4d.backends.reference.optimiser import adam_reference, step_knots_reference
from endo4d.backends.reference.render import render
from endo4d.backends.targets import LossWeights, Target
from endo4d.geometry.camera import Camera


class ReferenceBackend(Backend):
    """The slow back end that the others are checked against. A new back end can subclass it."""

    name = "reference"
    is_emulated = True

    evaluate_field = staticmethod(field_reference)
    deform = staticmethod(deform_reference)
    adam = staticmethod(adam_reference)
    step_knots = staticmethod(step_knots_reference)

    def render(self, rows: Rows, harmonics: Harmonics, camera: Camera, **options: Any) -> ImagePlanes:
        return render(rows, harmonics, camera, **options).to(rows.dtype)

    def image_loss(self, targets: Sequence[Target], weights: LossWeights) -> ImageLoss:
        @torch.enable_grad()
        def compare(image: ImagePlanes, frame: Tensor) -> tuple[Tensor, ImagePlanes]:
            exact = image.detach().double().requires_grad_()
            loss = image_loss_reference(exact, targets[int(frame)], weights)
            return loss.detach().float(), torch.autograd.grad(loss, exact)[0].float()

        return compare
