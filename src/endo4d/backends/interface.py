"""What a back end supplies. `reference` defines each kernel, and `choice` lists the back ends that users can name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Self, TypeVar

import numpy as np
import torch
from jaxtyping import Float, Int, UInt8
from torch import Tensor

from endo4d.backends.binding import Binding
from endo4d.backends.gaussians import Harmonics, ImagePlanes, PackedCamera, Rows, Usage
from endo4d.backends.pair_buffer import PairBuffer
from endo4d.backends.reference.field import LevelTable, Plane, plane_variation_reference
from endo4d.backends.rows import srgb8_on_device
from endo4d.backends.targets import LossWeights, Target
from endo4d.geometry.camera import Camera

Device = Literal["cpu", "cuda"]
HOST = torch.device("cpu")
ImageLoss = Callable[[ImagePlanes, Int[Tensor, " 1"]], tuple[Float[Tensor, ""], ImagePlanes]]
"""From a rendering and the index of its target, to the loss and its gradient by the rendering."""
Work = TypeVar("Work")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Backend(ABC):
    """A set of kernels, and the device that they run on."""

    name: ClassVar[str]
    runs_on: ClassVar[Device] = "cpu"
    needs_check: ClassVar[bool] = True
    """It must agree with the reference on this machine before its first use."""
    device: torch.device = HOST

    @classmethod
    def start(cls) -> Self:
        """Ready to run on this machine. Raises `Unavailable`."""
        return cls()

    def __str__(self) -> str:
        return self.name

    def versions(self) -> list[str]:
        """Of the libraries whose change calls for a new check, besides PyTorch."""
        return []

    @property
    def runs_ahead(self) -> bool:
        """Its device works while the host goes on, so reading a result means waiting."""
        return self.device != HOST

    @property
    def graphed(self) -> bool:
        """A CUDA graph can hold its work."""
        return False

    @property
    def is_emulated(self) -> bool:
        """It is fit only for tiny inputs."""
        return False

    @abstractmethod
    def render(
        self,
        rows: Rows,
        harmonics: Harmonics,
        camera: Camera,
        *,
        coverage_floor: float = 1.0,
        usage: Usage | None = None,
    ) -> ImagePlanes:
        """Differentiable in `rows` and `harmonics`.

        Depth is camera z divided by coverage, and 0 where nothing is drawn. Colour is divided by
        max(coverage, coverage_floor), so 1 is plain compositing over black. Gaussians that are behind the camera or
        not finite are left out, and get no gradient. The backward pass fills `usage`.
        """

    def replayable_renderer(self, packed_camera: PackedCamera, buffer: PairBuffer) -> Callable[..., ImagePlanes]:
        """`render` as a graph can hold it: with the camera on the device, and a buffer of a fixed size."""
        return self.render

    def draw(
        self, rows: Rows, harmonics: Harmonics, camera: Camera, *, coverage_floor: float
    ) -> UInt8[np.ndarray, "row col 3"]:
        """The colour of `render` in 8 bits."""
        return srgb8_on_device(self.render(rows, harmonics, camera, coverage_floor=coverage_floor)).cpu().numpy()

    def map(self, work: Callable[[Work], Result], jobs: Iterable[Work]) -> Iterator[Result]:
        """`work(job)` in order, with as many at once as its kernels allow."""
        return map(work, jobs)

    @abstractmethod
    def evaluate_field(
        self,
        points: Float[Tensor, "n 3"],
        instant: Int[Tensor, " n"],
        space: Float[Tensor, "cell channel"],
        lines: Float[Tensor, "instant entry channel"],
        layers: list[Float[Tensor, "inputs+1 outputs"]],
        table: LevelTable,
        multiply: bool,
    ) -> Float[Tensor, "n 16"]:
        """Points lie in the unit cube. A level's six samples are multiplied, or else all are summed and rectified."""

    @abstractmethod
    def deform(
        self,
        rows: Rows,
        changes: Float[Tensor, "node 16"],
        binding: Binding,
        knots: Float[Tensor, "knot gaussian 4"],
        first: Int[Tensor, " 1"],
        weights: Float[Tensor, " live"],
    ) -> Rows:
        """`rows` plus the nodes' changes and the knots from `first` on. Differentiable in `rows` and `changes`."""

    @abstractmethod
    def image_loss(self, targets: Sequence[Target], weights: LossWeights) -> ImageLoss:
        """The loss against any of these frames, which it may keep on its device."""

    def add_plane_variation(
        self, values: Tensor, planes: list[Plane], weight: float, gradient: Tensor
    ) -> Float[Tensor, ""]:
        """Returns `weight` times the mean variation of these planes, and adds its gradient to `gradient`."""
        variation = weight * plane_variation_reference(values, planes)
        gradient += torch.autograd.grad(variation, values)[0]
        return variation.detach()

    @abstractmethod
    def adam(
        self,
        values: list[Tensor],
        gradients: list[Tensor],
        moments: list[Tensor],
        rates: Float[Tensor, "tensor 16"],
        steps_before: Float[Tensor, " tensor"],
    ) -> None:
        """`torch.optim.Adam` in place, with a rate for each column of a tensor of rows."""

    @abstractmethod
    def step_knots(
        self,
        knots: Float[Tensor, "knot gaussian 4"],
        first: Int[Tensor, " 1"],
        weights: Float[Tensor, " live"],
        gradient: Rows,
        areas: Float[Tensor, " gaussian"],
        rates: Float[Tensor, " 4"],
    ) -> None:
        """Move the live knots, in place, by rate * weight * gradient / area.

        The image is linear in colour, so this is the simultaneous iterative step of tomography. Unlike Adam it takes
        large steps for large errors, which matters when a knot is visited a few dozen times, and it keeps no state.
        """
