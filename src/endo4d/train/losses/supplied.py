"""Run the losses that a caller passes to `fit_clip`, on the rendering or the Gaussians of each training step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from endo4d.backends import gaussians as spec
from endo4d.backends.tensors import Gaussians, RenderedTensors, unpack_gaussians, unpack_image
from endo4d.data.clip import DecodedClip
from endo4d.errors import Endo4dError
from endo4d.geometry.camera import Camera


@dataclass(frozen=True, eq=False)
class Step:
    """One training step, as your own loss gets it. Tensors are on the fit's device, at the working size."""

    rendering: RenderedTensors
    """The rendered colour, depth and coverage, with gradients."""
    gaussians: Gaussians
    """The Gaussians as they are in this frame. Their count changes during the fit."""
    canonical: Gaussians
    """The same Gaussians before the field moves them and the curves change their colour."""
    color: Float[Tensor, "row col 3"]
    """The frame, from 0 to 1."""
    tissue: Bool[Tensor, "row col"]
    """The frame's mask: True on tissue, and False on tools."""
    depth: Float[Tensor, "row col"]
    """The frame's depth, measured or guessed; 0 where unknown."""
    camera: Camera
    frame: int
    """The frame's position in the source."""
    progress: float
    """The fraction of the window's steps that is done."""


StepLoss = Callable[[Step], Tensor]


def check_losses(losses: Sequence[StepLoss] | StepLoss) -> tuple[StepLoss, ...]:
    """Return the losses as a tuple, and refuse any that is not callable. A single function is accepted too."""
    listed = tuple(losses) if isinstance(losses, Sequence) else (losses,)
    if not all(map(callable, listed)):
        raise Endo4dError("losses", "holds something that is not a function", "give functions of an endo4d.Step")
    return listed


def sum_supplied_losses(
    losses: Sequence[StepLoss],
    image: spec.ImagePlanes,
    rows: spec.Rows,
    canonical: spec.Rows,
    clip: DecodedClip,
    index: int,
    camera: Camera,
    progress: float,
) -> Float[Tensor, ""]:
    """Return the sum of the losses for the frame at `index`. Each must give one finite, differentiable number."""
    step = Step(
        rendering=unpack_image(image),
        gaussians=unpack_gaussians(rows),
        canonical=unpack_gaussians(canonical),
        color=torch.tensor(clip.color[index]).to(image.device) / 255,
        tissue=torch.tensor(clip.tissue[index]).to(image.device),
        depth=torch.tensor(clip.depth_at(index)).to(image.device),
        camera=camera,
        frame=int(clip.frames[index]),
        progress=progress,
    )
    total = image.new_zeros(())
    for number, loss in enumerate(losses):
        name, value = f"losses[{number}]", loss(step)
        if not torch.is_tensor(value) or value.numel() != 1:
            description = f"shape {tuple(value.shape)}" if torch.is_tensor(value) else type(value).__name__
            raise Endo4dError(name, f"gave {description}", "return a tensor of one number, such as a mean")
        if not value.requires_grad and value.item() != 0:
            raise Endo4dError(name, "has no gradient", "compute it in PyTorch from the rendering or the Gaussians")
        if not value.isfinite():
            raise Endo4dError(name, f"is {value.item()} on frame {step.frame}", "guard its logarithms and divisions")
        total = total + value.reshape(()).to(total)
    return total
