"""The deformation field: a HexPlane and an MLP that map (canonical position, time) to a change of a Gaussian.

A Gaussian is a row of 16 floats, and the field's output is added to that row. Training fits the field, and by default
bakes it into a table of motion. The back end supplies the kernel that evaluates it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np
import torch
from jaxtyping import Float, Float32, Int
from torch import Tensor

from endo4d.backends.binding import Binding
from endo4d.backends.cpu.backend import CPU
from endo4d.backends.gaussians import COLUMNS, MEAN
from endo4d.backends.interface import Backend
from endo4d.backends.reference.field import SPACE_PAIRS, LevelTable, Plane
from endo4d.backends.replay import get_device_constant
from endo4d.backends.threads import limit_torch_threads
from endo4d.geometry.timeline import KeyTimes
from endo4d.model.lattice import LatticeSteps, bind_to_lattice


@dataclass(frozen=True)
class FieldShape:
    """The architecture of a field: everything but its learnt values. A run stores it as JSON."""

    box_from_world: tuple[tuple[float, float, float, float], ...]
    """A 3x4 affine map into the planes' unit cube. Points outside the cube take the values on its faces."""
    levels: tuple[tuple[int, int, int], ...]
    """The number of samples along x, y and z, for each level of resolution."""
    timeline: KeyTimes
    """The times at which the time planes have samples, and how those are interpolated."""
    features: int
    """The number of feature channels in each plane."""
    combine: Literal["concatenate", "multiply"]
    """How the samples of a level's six planes are combined."""
    width: int
    """The width of the MLP's hidden layers."""
    hidden_layers: int
    gains: tuple[float, ...]
    """For each column of a Gaussian's row, the change that one unit of the MLP's output causes."""
    lattice_steps: LatticeSteps | None
    """The cell edges of the lattice on which the field is evaluated; None to evaluate it at every point."""
    lattice_origin: tuple[float, float, float] = (0.0, 0.0, 0.0)

    @property
    def layer_widths(self) -> list[int]:
        """The widths of the layers that run per point. With concatenation, the first is folded into the planes."""
        inputs = [len(self.levels) * self.features] if self.combine == "multiply" else []
        return [*inputs, *[self.width] * self.hidden_layers, COLUMNS]

    def tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape of each learnt tensor, by name."""
        shapes: dict[str, tuple[int, ...]] = {
            "space_planes": (sum(self.plane_sizes()), self.features),
            "time_planes": (self.timeline.knots, sum(self.line_sizes()), self.features),
            "mlp": (sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.layer_widths)),),
        }
        if self.combine == "concatenate":
            shapes |= {"first_layer": (2, 3 * len(self.levels), self.features, self.width), "first_bias": (self.width,)}
        return shapes

    def plane_sizes(self) -> list[int]:
        """Return the number of samples in each space plane."""
        return [level[a] * level[b] for level in self.levels for a, b in SPACE_PAIRS]

    def line_sizes(self) -> list[int]:
        """Return the number of samples along the space axis of each time plane."""
        return [size for level in self.levels for size in level]

    @cached_property
    def table(self) -> LevelTable:
        """For the kernels, a row per level: its sizes, then where its three planes and three lines start."""
        starts = [np.cumsum([0, *sizes[:-1]]).reshape(-1, 3) for sizes in (self.plane_sizes(), self.line_sizes())]
        return tuple(map(tuple, np.hstack([self.levels, *starts]).tolist()))

    @cached_property
    def planes(self) -> dict[str, list[Plane]]:
        """Each plane's (start, rows, columns, row stride), by the name of the tensor that holds it."""
        grids = [(level[a], level[b]) for level in self.levels for a, b in SPACE_PAIRS]
        cells = np.cumsum([0, *self.plane_sizes()]).tolist()
        entries = np.cumsum([0, *self.line_sizes()]).tolist()
        return {
            "space_planes": [(cells[k], rows, columns, columns) for k, (rows, columns) in enumerate(grids)],
            "time_planes": [(entries[k], self.timeline.knots, n, entries[-1]) for k, n in enumerate(self.line_sizes())],
        }

    def to_box(self, points: Float[Tensor, "n 3"]) -> Float[Tensor, "n 3"]:
        """Map world points into the planes' unit cube."""
        affine = get_device_constant(self.box_from_world, points.device, points.dtype)
        return torch.addmm(affine[:, 3], points, affine[:, :3].T)


@dataclass(eq=False)
class Field:
    """A deformation field with its learnt tensors.

    Planes are stacked level by level in the order xy, xz, yz and xt, yt, zt, with features last. `mlp` holds each layer
    as an [inputs + 1, outputs] matrix whose last row is the bias. The last layer is the output heads.
    """

    shape: FieldShape
    tensors: dict[str, Tensor]
    backend: Backend = CPU

    @classmethod
    def at_rest(cls, shape: FieldShape, generator: torch.Generator) -> "Field":
        """Initialise a field that moves nothing: its heads are zero, and its planes are constant in time."""
        tensors = {name: torch.zeros(size) for name, size in shape.tensor_shapes().items()}
        multiply = shape.combine == "multiply"
        tensors["space_planes"].uniform_(*(0.4, 0.8) if multiply else (-0.1, 0.1), generator=generator)
        tensors["time_planes"].fill_(float(multiply))
        field = cls(shape, tensors)
        for layer in field.layers()[:-1]:
            layer[:-1].normal_(0, (2 / len(layer)) ** 0.5, generator=generator)
        if not multiply:
            inputs = 6 * len(shape.levels) * shape.features
            tensors["first_layer"].normal_(0, (2 / inputs) ** 0.5, generator=generator)
        return field

    def on(self, backend: Backend, *, copy: bool = False) -> "Field":
        """Return the field on this back end. Without `copy`, tensors that are already on its device are shared."""
        tensors = {name: tensor.detach().to(backend.device, copy=copy) for name, tensor in self.tensors.items()}
        return Field(self.shape, tensors, backend)

    def layers(self) -> list[Float[Tensor, "inputs+1 outputs"]]:
        """Return a view of each layer's matrix in the flat `mlp` tensor."""
        sizes = [(inputs + 1, outputs) for inputs, outputs in pairwise(self.shape.layer_widths)]
        flat = self.tensors["mlp"].split([rows * columns for rows, columns in sizes])
        return [part.view(size) for part, size in zip(flat, sizes, strict=True)]

    def __call__(
        self, points: Float[Tensor, "n 3"], times: Sequence[float], instant: Int[Tensor, " n"] | None = None
    ) -> Float[Tensor, "n 16"]:
        """Return the change of a Gaussian's row at each world point, at `times[instant]` (by default the first time).

        The result is differentiable in the field's tensors, but not in the points.
        """
        weights = torch.from_numpy(self.shape.timeline.matrix(list(times))).to(points.device)
        return self.blended(points, weights, instant)

    def blended(
        self,
        points: Float[Tensor, "n 3"],
        weights: Float[Tensor, "time knot"],
        instant: Int[Tensor, " n"] | None = None,
    ) -> Float[Tensor, "n 16"]:
        """Evaluate the field as `__call__` does, with each time given as weights of the timeline's knots."""
        shape, space, in_time = self.shape, self.tensors["space_planes"], self.tensors["time_planes"]
        if not self.backend.runs_ahead:  # on a GPU, finding the active knots would make the host wait
            active = weights.any(0).nonzero()[:, 0]
            weights, in_time = weights[:, active], in_time.index_select(0, active)
        lines = torch.tensordot(weights, in_time, 1)  # at one instant each time plane is a line
        if shape.combine == "concatenate":
            # The first layer is linear in each plane's sample, so it can act on the planes rather than the points.
            space_weights, time_weights = self.tensors["first_layer"]
            space = torch.cat([p @ w for p, w in zip(space.split(shape.plane_sizes()), space_weights, strict=True)])
            lines = torch.cat([p @ w for p, w in zip(lines.split(shape.line_sizes(), 1), time_weights, strict=True)], 1)
            lines = lines + self.tensors["first_bias"] / len(time_weights)
        *hidden, heads = self.layers()
        layers, multiply = (
            [*hidden, heads * get_device_constant(shape.gains, heads.device)],
            shape.combine == "multiply",
        )
        instant = points.new_zeros(len(points), dtype=torch.int64) if instant is None else instant
        in_box = shape.to_box(points.detach())
        return self.backend.evaluate_field(in_box, instant, space, lines, layers, shape.table, multiply)

    def bind(self, points: Float[Tensor, "n 3"]) -> Binding:
        """Return the nodes at which the field is evaluated for these canonical points, and each point's weights."""
        return bind_to_lattice(points, self.shape.lattice_steps, self.shape.lattice_origin)

    @torch.no_grad()
    @limit_torch_threads()
    def carry(
        self, canonical: Float[np.ndarray, "n 3"], times: "np.ndarray | Sequence[float]"
    ) -> Float32[np.ndarray, "time n 3"]:
        """Return the positions of canonical points at each time. The field must be on the CPU."""
        paths = np.repeat(canonical[None].astype(np.float32), len(times), 0)
        binding = self.bind(torch.tensor(canonical, dtype=torch.float32))
        for path, time in zip(paths, times, strict=True):
            path += binding.matrix @ self(binding.nodes, [time])[:, MEAN].numpy()
        return paths

    def reference(self, points: Float[Tensor, "n 3"], time: float) -> Float[Tensor, "n 16"]:
        """Evaluate the field in plain float64 PyTorch. This is the definition that `__call__` must match."""
        shape, tensors = self.shape, {name: tensor.double() for name, tensor in self.tensors.items()}
        grid = 2 * shape.to_box(points.double()) - 1

        def sample(plane: Float[Tensor, "a b feature"], at: Float[Tensor, "n 2"]) -> Float[Tensor, "n feature"]:
            image, where = plane.permute(2, 1, 0)[None], at[None, None]
            return torch.nn.functional.grid_sample(image, where, padding_mode="border", align_corners=True)[0, :, 0].T

        planes = iter(tensors["space_planes"].split(shape.plane_sizes()))
        space_samples = [
            sample(next(planes).view(level[a], level[b], -1), grid[:, [a, b]])
            for level in shape.levels
            for a, b in SPACE_PAIRS
        ]
        now = torch.tensordot(torch.from_numpy(shape.timeline.matrix([time])[0]).double(), tensors["time_planes"], 1)
        lines = now.split(shape.line_sizes())
        time_samples = [sample(line[:, None], grid[:, [k % 3, 0]]) for k, line in enumerate(lines)]
        if shape.combine == "multiply":
            products = (torch.stack(space_samples) * torch.stack(time_samples)).unflatten(0, (-1, 3)).prod(1)
            hidden = torch.cat(list(products), 1)
        else:
            encoding = torch.cat(space_samples + time_samples, 1)
            hidden = (encoding @ tensors["first_layer"].flatten(0, 2) + tensors["first_bias"]).relu()
        *layers, heads = (layer.double() for layer in self.layers())
        for layer in layers:
            hidden = (hidden @ layer[:-1] + layer[-1]).relu()
        return (hidden @ heads[:-1] + heads[-1]) * hidden.new_tensor(shape.gains)
