"""Every setting of a fit. The defaults are the `paper` preset, and `presets.py` lists what the others change.

`endo4d settings` prints each field's docstring. Lengths are in extents (half the diagonal of the scene's bounding box),
or in pixels at the scene's median depth. Phases of training are fractions of the steps.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from endo4d.estimate.tracks.protocol import HiddenFill
from endo4d.estimate.tracks.stage import TRACKERS

Fraction = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0, le=1e6)]
Positive = Annotated[float, Field(ge=1e-9, le=1e6)]
Width = Annotated[int, Field(ge=16, le=256, multiple_of=16)]
Resolution = Annotated[int, Field(ge=2, le=1024)]
Count = Annotated[int, Field(ge=1, le=5_000_000)]


class Section(BaseModel):
    """A group of settings, which is immutable and refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)


class StartConfig(Section):
    """Where the first Gaussians are placed, and their size and opacity."""

    method: Literal["holistic", "texture", "sparse"] = "holistic"
    """Start from spheres at random pixels (`holistic`), discs that follow texture (`texture`) or COLMAP (`sparse`)."""
    share: Fraction = 0.001
    """This fraction of all training pixels with tissue and depth become initial Gaussians."""
    floor: Fraction = 0.0916
    """Start with at least this many Gaussians per pixel that the camera covers; 0.0916 gives 30,000 at 640x512."""
    opacity: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """Every Gaussian starts with this opacity."""
    size: Positive = 0.6
    """A new Gaussian's standard deviation is this times its spacing (for spheres, the mean to three neighbours)."""
    settle: bool = True
    """With `texture`, move each disc to the surface's mean depth, and fade it out while it is off the surface."""
    texture_bias: Fraction = 0.6
    """With `texture`, this fraction of the discs goes where the image has detail, and the rest is spread evenly."""


class FieldConfig(Section):
    """The deformation field: six feature planes per level (HexPlane), decoded by an MLP."""

    enabled: bool = True
    """Use a deformation field. Without one nothing moves, and the `flow` and `priors` settings do nothing."""
    resolutions: Annotated[tuple[Resolution, ...], Field(min_length=1, max_length=4)] = (64, 128)
    """Each level of the field's feature planes has this many samples along x and y."""
    depth_resolution: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The planes have this fraction as many samples along z as along x."""
    time_resolution: Annotated[int, Field(ge=2, le=4096)] = 75
    """The planes have at most this many samples in time, and at most one per training frame."""
    features: Width = 32
    """Each plane holds this many features per sample."""
    combine: Literal["concatenate", "multiply"] = "multiply"
    """The features from a level's six planes are joined in this way: `concatenate` or `multiply`."""
    width: Width = 64
    """Each hidden layer of the field's MLP has this many units."""
    hidden_layers: Annotated[int, Field(ge=1, le=8)] = 1
    """The field's MLP has this many hidden layers."""
    position_gain: Positive = 0.1
    """The MLP's position output is multiplied by this many extents (half the scene's diagonal)."""
    shape_gain: Weight = 8.0
    """The MLP's rotation, scale and opacity outputs are multiplied by this."""
    bake: bool = False
    """Once fitted to the tracks, bake the field into the table of motion. The images then train only the Gaussians."""
    train_every: Annotated[int, Field(ge=1, le=100)] = 1
    """A field that is not baked learns in one pair of steps out of this many."""
    node_pixels: Weight = 0.0
    """A field that is not baked is evaluated on nodes this many pixels apart at 640x512; 0 means at each Gaussian."""
    node_depth: Annotated[float, Field(ge=0.1, le=100)] = 4.0
    """The field's nodes are this many times further apart along z, where a surface has little to resolve."""


class FlowConfig(Section):
    """How tissue is tracked, and how the tracks supervise the field."""

    enabled: bool = False
    """Fit the field to tracks of the tissue, and hold it to them. Tracks also give the depth of tissue behind tools."""
    tracker: str = "anchored"
    """`anchored` matches each frame against keyframes. `chained` adds up flow, drifts, and gives no error bars."""
    hidden_fill: HiddenFill = "blend"
    """Motion under tools is filled in as a thin `plate`, which continues its gradients, or as a plain `blend`."""
    breaks: bool = True
    """Where layers part or an incision opens, follow the tracks of each side rather than the smooth field."""
    start_steps: Weight = 0.5
    """Before any image is rendered, the field is fitted to the tracks for this fraction of `steps`."""
    start_rate: Positive = 0.012
    """The planes have this learning rate while the field is fitted to the tracks; the MLP has a fifth of it."""
    max_bend: Fraction = 0.9
    """Motion between frames may go this far from linear (0) towards cubic (1), if the tracks favour it."""
    weight: Weight = 1e-4
    """The field's distance from the tracks, in pixels, has this weight in the loss."""
    hidden_weight: Fraction = 0.7
    """A hidden track, whose motion is filled in, has this weight relative to one that is seen."""

    @field_validator("tracker")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in TRACKERS:
            raise ValueError(f"give one of {', '.join(TRACKERS)}")
        return name


class PriorConfig(Section):
    """Regularisers on the deformation gradient F, which keep the motion plausible for tissue."""

    smoothness: Weight = 0.0
    """The squared change of the deformation gradient F over `priors.reach` has this weight."""
    volume: Weight = 0.0
    """The squared change of volume, (det F - 1)^2, has this weight."""
    strain: Weight = 0.0
    """The squared excess of the surface's principal log stretches over `priors.strain_limit` has this weight."""
    strain_limit: Positive = 0.5
    """Tissue may stretch by this fraction, or shrink by the same factor, at no cost."""
    thickness_limit: Weight = 0.3
    """Tissue may become thinner or thicker by this fraction to keep its volume."""
    reach: Annotated[float, Field(ge=1, le=200)] = 16.0
    """F is found by central differences this many pixels (at 640x512) to either side, along the normal too."""

    @property
    def enabled(self) -> bool:
        return bool(self.smoothness or self.volume or self.strain)


class CameraConfig(Section):
    """The light and the poses of a moving camera. Neither setting applies to a camera that is still."""

    light: bool = False
    """Model the light that moves with the camera: its fall-off, its beam and changes in exposure."""
    pose_rate: Weight = 0.0
    """Poses are refined at this learning rate, in pixels, which decays by `rates.decay`; 0 keeps them as they are."""


class CurveConfig(Section):
    """The B-splines in time that change each Gaussian's colour and opacity."""

    enabled: bool = False
    """Give each Gaussian's colour and opacity a curve in time."""
    frames_per_knot: Annotated[float, Field(ge=0.5)] = 1.5
    """The curves' knots are this many frames apart."""
    degree: Annotated[int, Field(ge=1, le=3)] = 3
    """The curves are B-splines of this degree."""
    jerky_bend: Fraction = 0.25
    """If the tracks favour interpolation less cubic than this (0 to 1), curves are linear, with a knot per frame."""
    linear_if_camera_jerks: bool = True
    """Make the curves linear too if the camera's path is jerky, since highlights and shading follow the camera."""
    color_step: Annotated[float, Field(ge=1e-4, le=1)] = 0.012
    """With `compact`, colour curves are rounded to this step along their principal axes."""
    opacity_step: Annotated[float, Field(ge=1e-3, le=10)] = 1.0
    """With `compact`, opacity curves are rounded to this step, in logits."""


class LossConfig(Section):
    """The weights of the losses. The lambdas are those of the published method."""

    ssim: Fraction = 0.2
    """D-SSIM makes up this fraction of the colour loss (lambda 1)."""
    color_knee: Fraction = 0.0
    """Colour errors below this count quadratically (a Huber loss); 0 gives L1."""
    depth: Weight = 0.1
    """The scale-invariant depth loss has this weight (lambda 2)."""
    metric_depth: Weight = 30.0
    """This weight replaces `loss.depth` when depth is in millimetres; 0.1 would leave the surface 2 mm off."""
    prior_depth: Weight = 0.1
    """This weight replaces `loss.depth` when depth is only a monocular guess."""
    depth_knee: Positive = 100.0
    """Errors of log depth above this count linearly (a Huber loss)."""
    coverage: Weight = 0.0
    """Gaps in the rendered tissue, (1 - coverage)^2, have this weight."""
    smoothness: Weight = 0.01
    """The field's squared change over one frame has this weight (lambda 3)."""
    plane_variation: Weight = 0.001
    """The total variation of the field's planes has this weight (lambda 4)."""


class RateConfig(Section):
    """The learning rates, and their decay."""

    mean: Weight = 1.6e-4
    """The Gaussians' positions have this learning rate, in extents (half the scene's diagonal)."""
    scale: Weight = 5e-3
    """The Gaussians' first two log-scales have this learning rate."""
    thickness: Weight = 5e-3
    """The third log-scale, which is a disc's thickness, has this learning rate."""
    rotation: Weight = 1e-3
    """The Gaussians' quaternions have this learning rate."""
    opacity: Weight = 5e-2
    """The Gaussians' opacity logits have this learning rate."""
    color: Weight = 2.5e-3
    """The base colour (the spherical harmonic of degree 0) has this learning rate."""
    harmonics: Weight = 1.25e-4
    """The higher spherical harmonics have this learning rate."""
    planes: Weight = 1.6e-2
    """The field's planes have this learning rate."""
    mlp: Weight = 1.6e-3
    """The field's MLP has this learning rate."""
    color_curves: Weight = 1.5
    """One step of a colour curve removes this fraction of the error under its Gaussian; above 2 it is unstable."""
    opacity_curves: Weight = 100.0
    """The opacity curves have this learning rate, on the same scale as `rates.color_curves`."""
    curve_decay: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The curves' rates decay exponentially to this fraction of their first value."""
    decay: Annotated[float, Field(gt=0, le=1)] = 0.01
    """The rates of positions and field decay exponentially to this fraction over `steps`; the field's after warm-up."""
    other_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The Gaussians' other rates decay exponentially to this fraction over `steps`."""


class DensityConfig(Section):
    """Adaptive density control, which splits, clones and prunes Gaussians. The taus are the published method's."""

    start: Fraction = 1 / 6
    """Density control begins at this fraction of the steps. If that is after `density.stop`, it never runs."""
    stop: Fraction = 5 / 6
    """Density control ends at this fraction of the steps."""
    every: Annotated[float, Field(gt=0, le=1)] = 1 / 30
    """Density control runs at intervals of this fraction of the steps."""
    absgrad: Weight = 4e-4
    """A Gaussian is split or cloned if its mean absolute screen-space gradient, in NDC, is above this (tau g)."""
    split_size: Weight = 0.01
    """Such a Gaussian is split if it is larger than this many extents, and otherwise cloned (tau s)."""
    prune_opacity: Fraction = 0.005
    """A Gaussian is removed if its opacity is below this (tau alpha)."""
    prune_size: Positive = 0.1
    """A Gaussian is removed if it is larger than this many extents (tau max)."""
    budget: Annotated[float, Field(gt=0, le=4)] = 0.2
    """Allow this many Gaussians per pixel that the camera covers; discs may start a little above it, to avoid holes."""
    max_gaussians: Count = 1_000_000
    """Allow at most this many Gaussians, whatever the frame's size."""
    tool_band: Annotated[float, Field(ge=0, le=200)] = 8.0
    """Gaussians centred within this many pixels of a tool gather no gradients for density control."""


class WindowConfig(Section):
    """How a long recording is split into windows, each of which is fitted by itself."""

    frames: Annotated[int, Field(ge=8, le=1_000_000)] = 160
    """A window has at most this many frames. Memory use grows with it."""
    overlap: Annotated[int, Field(ge=4, le=100)] = 8
    """Neighbouring windows share this many frames, over which one fades into the other."""
    new_view: Annotated[float, Field(gt=0, le=1)] = 0.5
    """A window also ends when this fraction of its first view has left the image; 1 turns that off."""
    screen: bool = True
    """Look for shot changes, and leave out frames that show no usable tissue."""


class Config(Section):
    """All the settings of a fit."""

    steps: Annotated[int, Field(ge=1, le=10_000_000)] | None = 3000
    """Train for this many steps, of one frame each. If it is `none`, `passes` sets the number."""
    passes: Positive = 28.0
    """Without `steps`, take this many steps per frame for 55 training frames; the total scales as frames^0.9."""
    warm_up: Fraction = 1 / 3
    """This first fraction of the steps fits the Gaussians to the middle frame alone, without the field."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Every random choice follows from this seed."""
    harmonic_degree: Annotated[int, Field(ge=0, le=3)] = 3
    """View-dependent colour uses spherical harmonics up to this degree."""
    coverage_floor: Annotated[float, Field(ge=0.01, le=1)] = 1.0
    """Colour is divided by coverage, but never by less than this, which closes small gaps; 1 is plain compositing."""
    matte_aside: bool = False
    """Separate specular highlights from the tissue's colour, and draw them only near the endoscope's viewpoint."""
    right_eye_every: Annotated[int, Field(ge=0, le=1000)] = 0
    """The right eye trains once after this many steps on the left; at 0 it neither trains nor corrects given depth."""
    paired_steps: bool = False
    """On the CPU, compute two steps' gradients at once, which keeps two cores busier than sharing each step does."""
    compact: bool = False
    """Save the model quantised, at a tenth of the size or less."""
    checkpoint_seconds: Weight = 20.0
    """Checkpoints are at least this many seconds apart."""
    windows: WindowConfig = WindowConfig()
    start: StartConfig = StartConfig()
    field: FieldConfig = FieldConfig()
    flow: FlowConfig = FlowConfig()
    priors: PriorConfig = PriorConfig()
    camera: CameraConfig = CameraConfig()
    curves: CurveConfig = CurveConfig()
    loss: LossConfig = LossConfig()
    rates: RateConfig = RateConfig()
    density: DensityConfig = DensityConfig()

    @property
    def is_guided(self) -> bool:
        """Whether tracks initialise and supervise the field."""
        return self.flow.enabled and self.field.enabled

    def step_count(self, frames: int) -> int:
        """Return the number of training steps for this many training frames."""
        return self.steps or max(round(self.passes * 55 * (max(frames, 8) / 55) ** 0.9), 1)

    def gaussian_budget(self, pixels: int) -> int:
        """Return the most Gaussians allowed for a scene that covers this many pixels."""
        return min(max(round(self.density.budget * pixels), 64), self.density.max_gaussians)
