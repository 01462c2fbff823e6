"""The 4D model."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from endo4d.backends.binding import Binding
from endo4d.backends.cpu.backend import CPU
from endo4d.backends.gaussians import APPEARANCE, COLOR, COLUMNS, LOG_SCALE, MEAN, Harmonics, ImagePlanes, Rows
from endo4d.backends.interface import Backend
from endo4d.backends.replay import Feed, fed
from endo4d.backends.threads import one_torch_thread
from endo4d.geometry.camera import Camera
from endo4d.geometry.similarity import Easing
from endo4d.geometry.timeline import Timeline
from endo4d.model.breaks import Breaks
from endo4d.model.field import Field
from endo4d.model.highlights import Highlights
from endo4d.model.lattice import bind, unbound
from endo4d.model.light import Light
from endo4d.model.table import MotionTable


@dataclass(eq=False)
class Curves:
    """What changes at a piece of tissue without being motion: offsets to its opacity logit and colour."""

    timeline: Timeline
    knots: Float[Tensor, "knot gaussian 4"]


@dataclass(eq=False)
class Scene:
    """Canonical Gaussians, the field that moves them and the curves that tint them."""

    rows: Rows
    harmonics: Harmonics
    field: Field | None
    curves: Curves | None
    extent: float
    """Half the diagonal of the start points' box, in the clip's unit."""
    coverage_floor: float
    """See `Backend.render`."""
    light: Light | None = None
    breaks: Breaks | None = None
    """Only with a field."""
    highlights: Highlights | None = None
    table: MotionTable | None = None
    """Only without a field."""
    easing: Easing | None = None
    """It moves the whole scene slowly, so that the correction of a loop leaves no step between two windows."""
    backend: Backend = CPU
    _binding: Binding | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def binding(self) -> Binding:
        """Where the field is read for each Gaussian, as of the last `rebind`."""
        if self._binding is None:
            means = self.rows[:, MEAN]
            self._binding = self.bound(means) if self.field else self.table.binding if self.table else unbound(means)
        return self._binding

    def bound(self, points: Float[Tensor, "n 3"], coarseness: int = 1) -> Binding:
        """Any canonical points, to the field's nodes."""
        assert self.field
        steps = self.field.shape.lattice_steps
        steps = steps and tuple((coarseness * x, coarseness * y, coarseness * z) for x, y, z in steps)
        lattice = bind(points, steps, self.field.shape.lattice_origin)
        return self.breaks.joined(lattice, points) if self.breaks else lattice

    def rebind(self) -> None:
        """Call after canonical Gaussians have moved, come or gone."""
        self._binding = None

    def tensors(self) -> dict[str, Tensor]:
        """Everything that is learnt, by name."""
        tensors = {"rows": self.rows, "harmonics": self.harmonics}
        tensors |= {"curves": self.curves.knots} if self.curves else {}
        tensors |= self.breaks.tensors() if self.breaks else {}
        tensors |= self.highlights.tensors() if self.highlights else {}
        return tensors | (self.field.tensors if self.field else {})

    def on(self, backend: Backend, *, copy: bool = False) -> "Scene":
        """Without `copy`, tensors that are already on its device are shared."""

        def moved(tensor: Tensor) -> Tensor:
            return tensor.detach().to(backend.device, copy=copy)

        return replace(
            self,
            rows=moved(self.rows),
            harmonics=moved(self.harmonics),
            field=self.field and self.field.on(backend, copy=copy),
            curves=self.curves and Curves(self.curves.timeline, moved(self.curves.knots)),
            breaks=self.breaks and self.breaks.to(backend.device),
            highlights=self.highlights and self.highlights.to(backend.device),
            table=self.table and self.table.to(backend.device),
            backend=backend,
            _binding=None,
        )

    def snapshot(self) -> "Scene":
        """A copy on the CPU that further training leaves alone."""
        return self.on(CPU, copy=True)

    def thinned(self, count: int) -> "Scene":
        """About the same surface from at most `count` larger Gaussians, on a coarser lattice. Curves are lost."""
        step = max(-(-len(self) // count), 1)
        rows = self.rows.detach()[::step].clone()
        rows[:, LOG_SCALE] += np.log(step) / 2
        thin = Scene(rows, torch.empty(len(rows), 3, 0), self.field, None, self.extent, self.coverage_floor)
        thin.breaks, thin.table, thin.easing = self.breaks, self.table and self.table.of_every(step), self.easing
        if self.field:
            thin._binding = self.bound(rows[:, MEAN], 2)
        return thin

    def time_inputs(self, time: float) -> dict[str, np.ndarray]:
        """An instant, as the arrays that `rows_of` is fed."""
        first, weights = self.curves.timeline.live(time) if self.curves else (0, np.empty(0, np.float32))
        inputs = {"first_knot": np.array([first]), "knot_weights": weights}
        inputs |= {"light": self.light.state_at(time)} if self.light else {}
        if self.easing:
            by = self.easing.at(time)
            inputs["easing"] = np.vstack([by.scale * by.rotation.T, by.motion[:3, 3]]).astype(np.float32)
        timeline = self.field.shape.timeline if self.field else self.table and self.table.timeline
        return inputs | ({"time_weights": timeline.matrix([time])} if timeline else {})

    def view_inputs(self, time: float, camera: Camera) -> dict[str, np.ndarray]:
        """The same, for drawing from a camera that need not be the endoscope."""
        shares = self.highlights.shares(time, camera.position) if self.highlights else None
        return self.time_inputs(time) | ({} if shares is None else {"matte_shares": shares})

    def changes_of(self, feed: Feed, changes: Float[Tensor, "node 16"] | None = None) -> Float[Tensor, "node 16"]:
        """Of a row, at the binding's nodes. A caller that has the field's own `changes` there can pass them."""
        if self.table:
            changes = self.table.changes(feed["time_weights"][0])
        if changes is None:
            changes = (
                self.field.blended(self.binding.nodes, feed["time_weights"])
                if self.field
                else self.rows.new_empty(0, COLUMNS)
            )
        return self.breaks.applied(changes, feed["time_weights"][0]) if self.breaks else changes

    def rows_of(self, feed: Feed, changes: Float[Tensor, "node 16"] | None = None) -> Rows:
        """`changes` are as for `changes_of`."""
        changes = self.changes_of(feed, changes)
        knots = self.curves.knots if self.curves else self.rows.new_empty(0, len(self), APPEARANCE)
        rows = self.backend.deform(self.rows, changes, self.binding, knots, feed["first_knot"], feed["knot_weights"])
        if self.light:
            # Unseen by autograd, so colour's gradient stays the knots' too. Adam does not mind the missing factor.
            gains = self.light.gains(rows, feed["light"]).sub_(1)
            rows.detach()[:, COLOR].T.addcmul_(self.rows.detach()[:, COLOR].T, gains)
        if self.highlights and "matte_shares" in feed:
            self.highlights.remove(rows, feed["matte_shares"])
        if self.easing:  # it is too slight to turn or scale a Gaussian visibly
            rows[:, MEAN] = rows[:, MEAN] @ feed["easing"][:3] + feed["easing"][3]
        return rows

    def rows_at(self, time: float, camera: Camera | None = None) -> Rows:
        """With the highlights that the camera sees; by default, the endoscope's."""
        inputs = self.view_inputs(time, camera) if camera else self.time_inputs(time)
        return self.rows_of(fed(inputs, self.backend.device))

    @torch.no_grad()
    @one_torch_thread()
    def render(self, time: float, camera: Camera) -> ImagePlanes:
        return self.backend.render(
            self.rows_at(time, camera), self.harmonics, camera, coverage_floor=self.coverage_floor
        )

    @torch.no_grad()
    def draw(self, time: float, camera: Camera) -> UInt8[np.ndarray, "row col 3"]:
        return self.backend.draw(self.rows_at(time, camera), self.harmonics, camera, coverage_floor=self.coverage_floor)

    @torch.no_grad()
    @one_torch_thread()
    def carry(
        self, canonical: Float[np.ndarray, "n 3"], times: "np.ndarray | list[float]", binding: Binding | None = None
    ) -> Float[np.ndarray, "time n 3"]:
        """Where the field takes canonical points. A caller that has `bound` them can pass their `binding`."""
        paths = np.repeat(canonical[None].astype(np.float32), len(times), 0)
        if self.field:
            binding = binding or self.bound(torch.tensor(canonical, dtype=torch.float32))
            for path, time in zip(paths, times, strict=True):
                weights = torch.from_numpy(self.field.shape.timeline.matrix([time]))
                changes = self.field.blended(binding.nodes, weights)
                changes = self.breaks.applied(changes, weights[0]) if self.breaks else changes
                path += binding.matrix @ changes[:, MEAN].numpy()
        elif self.table:
            matrix = self.table.bound(torch.tensor(canonical, dtype=torch.float32)).matrix
            for path, weights in zip(paths, torch.from_numpy(self.table.timeline.matrix(times)), strict=True):
                path += matrix @ self.table.changes(weights)[:, MEAN].numpy()
        if self.easing:
            for path, time in zip(paths, times, strict=True):
                path[:] = self.easing.at(time).of_points(path)
        return paths
