"""The 4D model of one window: canonical Gaussians with their motion, appearance curves and light.

Training optimises a `Scene`, a run stores it, and playback draws it. Each Gaussian is a row of 16 floats: its opacity
logit, colour, mean, log scales and quaternion, and padding.
"""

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
    HIDDEN_LOGIT,
    MEAN,
    OPACITY,
    Harmonics,
    ImagePlanes,
    RowArray,
    Rows,
)
from endo4d.backends.interface import Backend
from endo4d.backends.replay import DeviceInputs, upload_inputs
from endo4d.backends.threads import limit_torch_threads
from endo4d.geometry.camera import Camera
from endo4d.geometry.cutaway import CutawayCamera
from endo4d.geometry.similarity import Easing
from endo4d.geometry.timeline import Timeline
from endo4d.model.field import Field
from endo4d.model.lattice import make_empty_binding
from endo4d.model.light import Light
from endo4d.model.motion import MotionTable
from endo4d.model.options import MODEL
from endo4d.model.side_appearance import SideAppearance
from endo4d.model.skin import Skin

GreyedMask = Bool[np.ndarray, " gaussian"] | None
"""The mask of Gaussians to draw greyed, as tissue that no frame showed; or None."""


@dataclass(eq=False)
class Curves:
    """Splines of what changes at a piece of tissue without being motion: offsets to its opacity logit and colour."""

    timeline: Timeline
    knots: Float[Tensor, "knot gaussian 4"]


@dataclass(eq=False)
class Scene:
    """Canonical Gaussians, the skinning or the field that moves them, and the curves that tint them."""

    rows: Rows
    """The canonical Gaussians."""
    harmonics: Harmonics
    """Their spherical harmonics above degree 0."""
    field: Field | None
    curves: Curves | None
    extent: float
    """Half the diagonal of the initial points' bounding box, in the clip's unit."""
    coverage_floor: float
    """The lower limit of the coverage (accumulated opacity) by which rendered colour is divided."""
    light: Light | None = None
    highlights: SideAppearance | None = None
    """The diffuse colours that replace specular highlights in views from the side."""
    motion: MotionTable | None = None
    """The table that measurements read. A scene whose field goes on learning has none until its fit ends."""
    skin: Skin | None = None
    """The binding of the Gaussians to the table's nodes. Only a scene without a field has one."""
    easing: Easing | None = None
    """A slow motion of the whole scene, so that the correction of a loop leaves no step between two windows."""
    backend: Backend = CPU
    shreds: SideAppearance | None = None
    """The opacities that hide stray Gaussians behind a lifted organ in views from the side."""
    _binding: Binding | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def binding(self) -> Binding:
        """The nodes that each Gaussian follows. With a field, they are cached until `rebind` is called."""
        if self.skin:
            return self.skin.binding
        if self._binding is None:
            self._binding = (self.field.bind if self.field else make_empty_binding)(self.rows[:, MEAN])
        return self._binding

    @property
    def side_appearances(self) -> dict[str, SideAppearance]:
        """The scene's `highlights` and `shreds`, where present, by the names of those attributes."""
        return {name: appearance for name in ("highlights", "shreds") if (appearance := getattr(self, name))}

    def rebind(self) -> None:
        """Discard the cached binding. Call this after canonical Gaussians have been moved, added or removed."""
        self._binding = None

    def tensors(self) -> dict[str, Tensor]:
        """Return the tensors that a run stores in addition to `motion`, by name."""
        tensors = {"rows": self.rows, "harmonics": self.harmonics}
        tensors |= {"curves": self.curves.knots} if self.curves else {}
        tensors |= {"skin.corners": self.binding.corners, "skin.weights": self.binding.weights} if self.skin else {}
        tensors |= {
            f"{name}.{part}": each
            for name, appearance in self.side_appearances.items()
            for part, each in vars(appearance).items()
        }
        return tensors | (self.field.tensors if self.field else {})

    def on(self, backend: Backend, *, copy: bool = False) -> "Scene":
        """Return the scene on this back end. Without `copy`, tensors that are already on its device are shared."""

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
        """Return a copy on the CPU that further training does not change."""
        return self.on(CPU, copy=True)

    def time_inputs(self, time: float) -> dict[str, np.ndarray]:
        """Return the small arrays that describe this time to `rows_of`, such as the splines' weights."""
        first, weights = self.curves.timeline.find_active_knots(time) if self.curves else (0, np.empty(0, np.float32))
        inputs = {"first_knot": np.array([first]), "knot_weights": weights}
        inputs |= {"light": self.light.state_at(time)} if self.light else {}
        if self.easing:
            transform = self.easing.at(time)
            inputs["easing"] = np.vstack([transform.scale * transform.rotation.T, transform.motion[:3, 3]]).astype(
                np.float32
            )
        timeline = self.field.shape.timeline if self.field else self.skin and self.skin.timeline
        return inputs | ({"time_weights": timeline.matrix([time])} if timeline else {})

    def view_inputs(self, time: float, camera: Camera, marked: GreyedMask = None) -> dict[str, np.ndarray]:
        """Return `time_inputs`, with the arrays for greying and for a camera that need not be the endoscope."""
        weights = {
            name: appearance.compute_blend_weights(time, camera.position)
            for name, appearance in self.side_appearances.items()
        }
        inputs = self.time_inputs(time) | {name: each for name, each in weights.items() if each is not None}
        inputs |= {"cut_planes": camera.cut_planes} if isinstance(camera, CutawayCamera) else {}
        return inputs | ({} if marked is None else {"greyness": np.float32(MODEL.unseen_greyness) * marked[:, None]})

    def changes_of(self, feed: DeviceInputs) -> Float[Tensor, "node 16"]:
        """Return the deformation of a Gaussian's row at each node of the binding, at the time that `feed` describes."""
        if self.field:
            return self.field.blended(self.binding.nodes, feed["time_weights"])
        return self.skin.changes_at(feed["time_weights"][0]) if self.skin else self.rows.new_empty(0, COLUMNS)

    def rows_of(self, feed: DeviceInputs, changes: Float[Tensor, "node 16"] | None = None) -> Rows:
        """Return the deformed, tinted and lit Gaussians, for a `feed` of `time_inputs` or `view_inputs` on the device.

        A caller that already has the result of `changes_of` for this feed can pass it as `changes`.
        """
        changes = self.changes_of(feed) if changes is None else changes
        knots = self.curves.knots if self.curves else self.rows.new_empty(0, len(self), APPEARANCE)
        rows = self.backend.deform(self.rows, changes, self.binding, knots, feed["first_knot"], feed["knot_weights"])
        if self.light:
            # Hidden from autograd, so that colour and knots keep the same gradient. Adam ignores the missing factor.
            gains = self.light.gains(rows, feed["light"]).sub_(1)
            rows.detach()[:, COLOR].T.addcmul_(self.rows.detach()[:, COLOR].T, gains)
        for name in self.side_appearances.keys() & feed.keys():
            self.side_appearances[name].apply(rows, feed[name])
        if "greyness" in feed:
            rows[:, COLOR] = rows[:, COLOR].lerp(rows[:, COLOR].mean(1, keepdim=True), feed["greyness"])
        if self.easing:  # easing is too slight to rotate or scale a Gaussian visibly
            rows[:, MEAN] = rows[:, MEAN] @ feed["easing"][:3] + feed["easing"][3]
        if "cut_planes" in feed:
            heights = torch.addmm(feed["cut_planes"][:, 3:], feed["cut_planes"][:, :3], rows[:, MEAN].T)
            rows[:, OPACITY].masked_fill_(heights[:4].amin(0).maximum(heights[4]) < 0, HIDDEN_LOGIT)
        return rows

    def rows_at(self, time: float, camera: Camera | None = None, marked: GreyedMask = None) -> Rows:
        """Return the Gaussians at this time, as `camera` sees them; by default, as the endoscope does."""
        inputs = self.view_inputs(time, camera, marked) if camera else self.time_inputs(time)
        return self.rows_of(upload_inputs(inputs, self.backend.device))

    @torch.no_grad()
    @limit_torch_threads()
    def render(self, time: float, camera: Camera) -> ImagePlanes:
        """Return the image planes (colour, depth and coverage) at this time, without gradients."""
        return self.backend.render(
            self.rows_at(time, camera), self.harmonics, camera, coverage_floor=self.coverage_floor
        )

    @torch.no_grad()
    def draw(self, time: float, camera: Camera, marked: GreyedMask = None) -> UInt8[np.ndarray, "row col 3"]:
        """Return an 8-bit image at this time, with the `marked` Gaussians greyed."""
        return self.backend.draw(
            self.rows_at(time, camera, marked), self.harmonics, camera, coverage_floor=self.coverage_floor
        )

    @torch.no_grad()
    @limit_torch_threads()
    def shape_at(self, time: float) -> RowArray:
        """Return the Gaussians at this time as a NumPy array."""
        return self.rows_at(time).numpy()
