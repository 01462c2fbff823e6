"""The abstract `Backend`: the operations that training and playback need from a set of kernels.

`Rows` holds each Gaussian's parameters as 16 floats, and an image's coverage is its accumulated alpha.
The `reference` package defines each operation in plain PyTorch, and `choice` lists the back ends that users can name.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Self, TypeVar

import numpy as np
import torch
from jaxtyping import Bool, Float, Int, UInt8
from torch import Tensor

from endo4d.backends.binding import Binding
from endo4d.backends.gaussians import DEPTH, Harmonics, ImagePlanes, PackedCamera, Rows, Usage
from endo4d.backends.pair_buffer import PairBuffer
from endo4d.backends.reference.field import LevelTable, Plane, plane_variation_reference
from endo4d.backends.rows import find_centre_pixels, to_srgb8_on_device
from endo4d.backends.targets import LossWeights, Target
from endo4d.geometry.camera import Camera

Device = Literal["cpu", "cuda"]
HOST = torch.device("cpu")
ImageLoss = Callable[[ImagePlanes, Int[Tensor, " 1"]], tuple[Float[Tensor, ""], ImagePlanes]]
"""A function from a rendering and its target's index to the loss and its gradient with respect to the rendering."""
Work = TypeVar("Work")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Backend(ABC):
    """A set of kernels, and the device that they run on."""

    name: ClassVar[str]
    """The name that `--backend` takes."""
    runs_on: ClassVar[Device] = "cpu"
    needs_check: ClassVar[bool] = True
    """Whether the back end must be checked against the reference on this machine before its first use."""
    device: torch.device = HOST

    @classmethod
    def start(cls) -> Self:
        """Return the back end, ready to run on this machine, or raise `Unavailable`."""
        return cls()

    def __str__(self) -> str:
        return self.name

    def versions(self) -> list[str]:
        """Return the versions of the libraries, besides PyTorch, whose change calls for a new check."""
        return []

    @property
    def runs_ahead(self) -> bool:
        """Whether the device works asynchronously, so that reading a result makes the host wait."""
        return self.device != HOST

    @property
    def graphed(self) -> bool:
        """Whether the kernels can be captured in a CUDA graph."""
        return False

    @property
    def is_emulated(self) -> bool:
        """Whether the kernels are a slow emulation, which is fit only for tiny inputs."""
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
        """Render the Gaussians to planes of RGB, depth and coverage, differentiably in `rows` and `harmonics`.

        Depth is the blended camera z divided by coverage, and 0 where nothing is drawn. Colour is divided by
        max(coverage, coverage_floor), so 1 is plain compositing over black. Gaussians that are behind the camera or not
        finite are left out, and get no gradient. The backward pass fills `usage` with each Gaussian's absolute
        screen-space gradient, for densification, and the area that it colours.
        """

    def replayable_renderer(self, packed_camera: PackedCamera, buffer: PairBuffer) -> Callable[..., ImagePlanes]:
        """Return a `render` that a CUDA graph can capture: its camera is on the device, and its buffer is fixed."""
        return self.render

    def draw(
        self, rows: Rows, harmonics: Harmonics, camera: Camera, *, coverage_floor: float
    ) -> UInt8[np.ndarray, "row col 3"]:
        """Render colour alone, and return it as an 8-bit image on the host. This may overwrite `rows`."""
        return to_srgb8_on_device(self.render(rows, harmonics, camera, coverage_floor=coverage_floor)).cpu().numpy()

    def map(self, work: Callable[[Work], Result], jobs: Iterable[Work]) -> Iterator[Result]:
        """Yield `work(job)` for each job in order, running as many at once as the kernels allow."""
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
        """Return the deformation field's change to a Gaussian's row at each point, which lies in the unit cube.

        The field is a HexPlane. Each level of resolution in `table` has three spatial planes in `space`, and three
        space-time planes, which `lines` holds sliced at a few times; `instant` picks each point's slice. With
        `multiply`, each level's six samples are multiplied and the levels concatenated; otherwise all samples are
        summed and rectified. The MLP of `layers`, each with its bias as the last row, decodes the result.
        """

    @abstractmethod
    def deform(
        self,
        rows: Rows,
        changes: Float[Tensor, "node 16"],
        binding: Binding,
        knots: Float[Tensor, "knot gaussian 4"],
        first: Int[Tensor, " 1"],
        weights: Float[Tensor, " active"],
    ) -> Rows:
        """Return the Gaussians at one instant, differentiably in `rows` and `changes`.

        The canonical `rows` get the nodes' `changes`, interpolated by `binding`, and the appearance curves' value.
        Those curves are splines of opacity and colour over time: `weights` blends their active knots, which start at
        index `first`.
        """

    @abstractmethod
    def image_loss(self, targets: Sequence[Target], weights: LossWeights) -> ImageLoss:
        """Return a function that scores a rendering against any of `targets`, which it may keep on the device."""

    def add_plane_variation(
        self, values: Tensor, planes: list[Plane], weight: float, gradient: Tensor
    ) -> Float[Tensor, ""]:
        """Return `weight` times the planes' mean total variation, and add its gradient to `gradient`."""
        variation = weight * plane_variation_reference(values, planes)
        gradient += torch.autograd.grad(variation, values)[0]
        return variation.detach()

    def find_hidden(
        self, rows: Rows, view: PackedCamera, image: ImagePlanes, depth_ratio: float
    ) -> Bool[Tensor, " gaussian"]:
        """Return which Gaussians' centres lie at more than `depth_ratio` times the depth that `image` has there."""
        index, depth, _ = find_centre_pixels(rows, view, image.shape[1:])
        return depth > depth_ratio * image.detach()[DEPTH].view(-1)[index]

    @abstractmethod
    def adam(
        self,
        values: list[Tensor],
        gradients: list[Tensor],
        moments: list[Tensor],
        rates: Float[Tensor, "tensor 16"],
        steps_before: Float[Tensor, " tensor"],
    ) -> None:
        """Take a step of `torch.optim.Adam` in place. A tensor of Gaussians' rows has a rate for each column."""

    @abstractmethod
    def step_knots(
        self,
        knots: Float[Tensor, "knot gaussian 4"],
        first: Int[Tensor, " 1"],
        weights: Float[Tensor, " active"],
        gradient: Rows,
        areas: Float[Tensor, " gaussian"],
        rates: Float[Tensor, " 4"],
    ) -> None:
        """Move the appearance curves' active knots, in place, by -rate * weight * gradient / area.

        The image is linear in colour, so this is a step of SIRT, as in tomography. Unlike Adam it takes
        large steps for large errors, which matters when a knot is visited a few dozen times, and it keeps no state.
        """
