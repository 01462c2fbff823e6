"""The 4D model."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Bool, Float, UInt8
from torch import Tensor

from endo4d.backends.binding import Binding
from endo4d.backends.cpu.backend import CPU
from endo4d.backends.gaussians import (
    APPEARANCE,
    COLOR,
    COLUMNS,
    MEAN,
    Harmonics,
    ImagePlanes,
    RowArray,
    Rows,
)
from endo4d.backends.interface import Backend
from endo4d.backends.replay import Feed, fed
from endo4d.backends.threads import one_torch_thread
from endo4d.geometry.camera import Camera
from endo4d.geometry.similarity import Easing
from endo4d.geometry.timeline import Timeline
from endo4d.model.field import Field
from endo4d.model.lattice import unbound
from endo4d.model.light import Light
from endo4d.model.motion import MotionTable
from endo4d.model.side_look import SideLook
from endo4d.model.skin import Skin

MARK_GREYNESS = 0.6
"""Tissue that no frame showed is drawn this far towards grey. Its pattern stays, and it cannot pass for seen."""
Marked = Bool[np.ndarray, " gaussian"] | None
"""The Gaussians to draw so, if any."""


@dataclass(eq=False)
class Curves:
    """What changes at a piece of tissue without being motion: offsets to its opacity logit and colour."""

    timeline: Timeline
    knots: Float[Tensor, "knot gaussian 4"]


@dataclass(eq=False)
class Scene:
    """Canonical Gaussians, the skin or the field that moves them, and the curves that tint them."""

    rows: Rows
    harmonics: Harmonics
    field: Field | None
    curves: Curves | None
    extent: float
    """Half the diagonal of the start points' box, in the clip's unit."""
    coverage_floor: float
    """See `Backend.render`."""
    light: Light | None = None
    highlights: SideLook | None = None
    motion: MotionTable | None = None
    """What is measured. A field that goes on learning has none until its fit ends."""
    skin: Skin | None = None
    """Only without a field."""
    easing: Easing | None = None
    """It moves the whole scene slowly, so that the correction of a loop leaves no step between two windows."""
    backend: Backend = CPU
    shreds: SideLook | None = None
    _binding: Binding | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def binding(self) -> Binding:
        """The nodes that each Gaussian follows. A field's are as of the last `rebind`."""
        if self.skin:
            return self.skin.binding
        if self._binding is None:
            self._binding = (self.field.bind if self.field else unbound)(self.rows[:, MEAN])
        return self._binding

    @property
    def side_looks(self) -> dict[str, SideLook]:
        """Those that it has, by the names of their attributes."""
        return {name: look for name in ("highlights", "shreds") if (look := getattr(self, name))}

    def rebind(self) -> None:
        """Call after canonical Gaussians have moved, come or gone."""
        self._binding = None

    def tensors(self) -> dict[str, Tensor]:
        """Return what is stored of it beside its `motion`, by name."""
        tensors = {"rows": self.rows, "harmonics": self.harmonics}
        tensors |= {"curves": self.curves.knots} if self.curves else {}
        tensors |= {"skin.corners": self.binding.corners, "skin.weights": self.binding.weights} if self.skin else {}
        tensors |= {
            f"{name}.{part}": each for name, look in self.side_looks.items() for part, each in vars(look).items()
        }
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
            highlights=self.highlights and self.highlights.to(backend.device),
            shreds=self.shreds and self.shreds.to(backend.device),
            skin=self.skin and self.skin.to(backend.device),
            backend=backend,
            _binding=None,
        )

    def snapshot(self) -> "Scene":
        """A copy on the CPU that further training leaves alone."""
        return self.on(CPU, copy=True)

    def time_inputs(self, time: float) -> dict[str, np.ndarray]:
        """An instant, as the arrays that `rows_of` is fed."""
        first, weights = self.curves.timeline.live(time) if self.curves else (0, np.empty(0, np.float32))
        inputs = {"first_knot": np.array([first]), "knot_weights": weights}
        inputs |= {"light": self.light.state_at(time)} if self.light else {}
        if self.easing:
            by = self.easing.at(time)
            inputs["easing"] = np.vstack([by.scale * by.rotation.T, by.motion[:3, 3]]).astype(np.float32)
        timeline = self.field.shape.timeline if self.field else self.skin and self.skin.timeline
        return inputs | ({"time_weights": timeline.matrix([time])} if timeline else {})

    def view_inputs(self, time: float, camera: Camera, marked: Marked = None) -> dict[str, np.ndarray]:
        """The same, for drawing from a camera that need not be the endoscope."""
        shares = {name: look.shares(time, camera.position) for name, look in self.side_looks.items()}
        inputs = self.time_inputs(time) | {name: each for name, each in shares.items() if each is not None}
        return inputs | ({} if marked is None else {"greyness": np.float32(MARK_GREYNESS) * marked[:, None]})

    def changes_of(self, feed: Feed) -> Float[Tensor, "node 16"]:
        """Return the changes of a row at the binding's nodes."""
        if self.field:
            return self.field.blended(self.binding.nodes, feed["time_weights"])
        return self.skin.changes_at(feed["time_weights"][0]) if self.skin else self.rows.new_empty(0, COLUMNS)

    def rows_of(self, feed: Feed, changes: Float[Tensor, "node 16"] | None = None) -> Rows:
        """A caller that has the `changes_of` this instant can pass them."""
        changes = self.changes_of(feed) if changes is None else changes
        knots = self.curves.knots if self.curves else self.rows.new_empty(0, len(self), APPEARANCE)
        rows = self.backend.deform(self.rows, changes, self.binding, knots, feed["first_knot"], feed["knot_weights"])
        if self.light:
            # Unseen by autograd, so colour's gradient stays the knots' too. Adam does not mind the missing factor.
            gains = self.light.gains(rows, feed["light"]).sub_(1)
            rows.detach()[:, COLOR].T.addcmul_(self.rows.detach()[:, COLOR].T, gains)
        for name in self.side_looks.keys() & feed.keys():
            self.side_looks[name].apply(rows, feed[name])
        if "greyness" in feed:
            rows[:, COLOR] = rows[:, COLOR].lerp(rows[:, COLOR].mean(1, keepdim=True), feed["greyness"])
        if self.easing:  # it is too slight to turn or scale a Gaussian visibly
            rows[:, MEAN] = rows[:, MEAN] @ feed["easing"][:3] + feed["easing"][3]
        return rows

    def rows_at(self, time: float, camera: Camera | None = None, marked: Marked = None) -> Rows:
        """Return the rows as the camera sees them; by default, the endoscope's."""
        inputs = self.view_inputs(time, camera, marked) if camera else self.time_inputs(time)
        return self.rows_of(fed(inputs, self.backend.device))

    @torch.no_grad()
    @one_torch_thread()
    def render(self, time: float, camera: Camera) -> ImagePlanes:
        return self.backend.render(
            self.rows_at(time, camera), self.harmonics, camera, coverage_floor=self.coverage_floor
        )

    @torch.no_grad()
    def draw(self, time: float, camera: Camera, marked: Marked = None) -> UInt8[np.ndarray, "row col 3"]:
        return self.backend.draw(
            self.rows_at(time, camera, marked), self.harmonics, camera, coverage_floor=self.coverage_floor
        )

    @torch.no_grad()
    @one_torch_thread()
    def shape_at(self, time: float) -> RowArray:
        """Return `rows_at` as an array."""
        return self.rows_at(time).numpy()
