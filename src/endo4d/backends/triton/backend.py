"""The Triton back end: the GPU kernels with which training and playback render, deform and optimise Gaussians.

`Backend` documents each operation. The kernels are imported on first use, since Triton may be absent.
"""

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Self

import torch

from endo4d.backends import cuda
from endo4d.backends.gaussians import ImagePlanes, PackedCamera
from endo4d.backends.interface import HOST, Backend, ImageLoss
from endo4d.backends.pair_buffer import PairBuffer
from endo4d.backends.targets import LossWeights, Target


def _import_on_call(module: str, name: str) -> Any:
    """Return a static method that imports the function `name` from this package's `module` when it is called."""

    def call(*args: Any, **options: Any) -> Any:
        return getattr(import_module(f"{__package__}.{module}"), name)(*args, **options)

    return staticmethod(call)


class TritonBackend(Backend):
    """The back end that runs Triton kernels on a CUDA GPU or, without one, in Triton's interpreter if that is on."""

    name = "triton"
    runs_on = "cuda"

    render = _import_on_call("render", "render")
    evaluate_field = _import_on_call("field", "evaluate")
    deform = _import_on_call("deform", "deform")
    adam = _import_on_call("optimiser", "adam")
    step_knots = _import_on_call("optimiser", "step_knots")

    @classmethod
    def start(cls) -> Self:
        """Return the back end on the GPU, or on the CPU (`HOST`) in the interpreter. Raises if neither can run."""
        if not cuda.gpu_is_there() and find_spec("triton") and import_module(f"{__package__}.launch").INTERPRETED:
            return cls(HOST)
        return cls(cuda.require_triton_gpu())

    def __str__(self) -> str:
        if self.device.type == "cuda":
            return f"{self.name} on {torch.cuda.get_device_name(self.device)}"
        return f"{self.name} in Triton's interpreter"

    def versions(self) -> list[str]:
        return [import_module("triton").__version__]

    @property
    def graphed(self) -> bool:
        """Whether a CUDA graph can capture the kernels: true on a GPU, which runs ahead of the host."""
        return self.runs_ahead

    @property
    def is_emulated(self) -> bool:
        return self.device == HOST

    def replayable_renderer(self, packed_camera: PackedCamera, buffer: PairBuffer) -> Callable[..., ImagePlanes]:
        """Return a `render` for a CUDA graph, with its camera on the GPU and a fixed buffer of (splat, tile) pairs."""
        return partial(self.render, view=packed_camera, buffer=buffer) if self.graphed else self.render

    def image_loss(self, targets: Sequence[Target], weights: LossWeights) -> ImageLoss:
        """Return a function that gives a rendering's loss against one of the training images, and its gradient."""
        from endo4d.backends.triton.image_loss import DeviceImageLoss

        return DeviceImageLoss(targets, weights, self.device)
