"""Every setting of a fit. The defaults here are the `paper` preset; `presets` lists what the others change.

Lengths are shares of the scene's extent, or pixels at its median depth. Phases are shares of the steps.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from endo4d.estimate.tracks.protocol import HiddenFill
from endo4d.estimate.tracks.stage import TRACKERS

Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0, le=1e6)]
Positive = Annotated[float, Field(ge=1e-9, le=1e6)]
Width = Annotated[int, Field(ge=16, le=256, multiple_of=16)]
Resolution = Annotated[int, Field(ge=2, le=1024)]
Count = Annotated[int, Field(ge=1, le=5_000_000)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)


class StartConfig(Section):
    method: Literal["holistic", "texture", "sparse"] = "holistic"
    """`holistic`: balls at random tissue pixels. `texture`: discs, denser on texture. `sparse`: COLMAP's points."""
    share: Share = 0.001
    """Of all training pixels with depth, the share that become start points."""
    floor: Share = 0.0916
    """The fewest start points per pixel that the camera covers; 30,000 at 640x512."""
    opacity: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """Of each start point."""
    size: Positive = 0.6
    """Standard deviation, in spacings: for a ball, the mean distance to its three nearest neighbours."""
    settle: bool = True
    """`texture` only: move each disc to the surface's mean over the frames, and fade it out where it strays."""
    texture_bias: Share = 0.6
    """`texture` only: the share of points that follow texture rather than area."""


class FieldConfig(Section):
    enabled: bool = True
    """Without a field, nothing moves, and the `flow` and `priors` settings do nothing."""
    resolutions: Annotated[tuple[Resolution, ...], Field(min_length=1, max_length=4)] = (64, 128)
    """Samples along x and y, per level."""
    depth_resolution: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Samples along z, as a share of those along x."""
    time_resolution: Annotated[int, Field(ge=2, le=4096)] = 75
    """The most samples in time; there is at most one per training frame."""
    features: Width = 32
    """Per plane."""
    combine: Literal["concatenate", "multiply"] = "multiply"
    """How a level's six samples are joined."""
    width: Width = 64
    """Of the MLP."""
    hidden_layers: Annotated[int, Field(ge=1, le=8)] = 1
    """Of the MLP."""
    position_gain: Positive = 0.1
    """Extents of displacement per unit of the position head."""
    shape_gain: Weight = 8.0
    """Change per unit of the rotation, scale and opacity heads."""
    bake: bool = False
    """Once tracks have started it, bake it into the table of motion. The images then train the Gaussians alone."""
    train_every: Annotated[int, Field(ge=1, le=100)] = 1
    """Unless it is baked, the field learns in one pair of steps out of this many."""
    node_pixels: Weight = 0.0
    """Unless it is baked, evaluate it on nodes this many pixels apart (at 640x512); 0 evaluates it everywhere."""
    node_depth: Annotated[float, Field(ge=0.1, le=100)] = 4.0
    """How many times further apart the nodes are along z, where a surface has little to resolve."""


class FlowConfig(Section):
    enabled: bool = False
    """Start the field from tracks, and hold it to them. They also set the depth of start points behind tools."""
    tracker: str = "anchored"
    """`anchored` matches each frame against key frames. `chained` adds up flow, drifts, and gives no error bars."""
    hidden_fill: HiddenFill = "blend"
    """How motion is filled in under tools: as a thin `plate`, which carries slopes on, or as a plain `blend`."""
    breaks: bool = True
    """Where layers part or an incision opens, follow the tracks of each side rather than the smooth field."""
    start_steps: Weight = 0.5
    """Steps that fit the field to the flow's tracks before any image is rendered, as a share of `steps`."""
    start_rate: Positive = 0.012
    """Of the planes in those steps; the MLP's is a fifth of it."""
    max_bend: Share = 0.9
    """How far towards cubic the field may interpolate between frames, if the tracks favour it; 0 is linear."""
    weight: Weight = 1e-4
    """Of the tracks' error in pixels, in the loss."""
    hidden_weight: Share = 0.7
    """Of a track while it is hidden and its motion filled in, against one that is seen."""

    @field_validator("tracker")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in TRACKERS:
            raise ValueError(f"give one of {', '.join(TRACKERS)}")
        return name


class PriorConfig(Section):
    smoothness: Weight = 0.0
    """Of the squared change in the deformation gradient over `reach`."""
    volume: Weight = 0.0
    """Of (det F - 1) squared."""
    strain: Weight = 0.0
    """Of the squared excess of the surface's principal log stretches over `strain_limit`."""
    strain_limit: Positive = 0.5
    """Tissue may stretch by this share, or shrink by the same factor, at no cost."""
    thickness_limit: Weight = 0.3
    """The share by which tissue may thin or thicken to keep its volume."""
    reach: Annotated[float, Field(ge=1, le=200)] = 16.0
    """Of the differences that give F, in pixels at 640x512; also half the shell's thickness."""

    @property
    def enabled(self) -> bool:
        return bool(self.smoothness or self.volume or self.strain)


class CameraConfig(Section):
    """Neither applies to a camera that is still."""

    light: bool = False
    """Model the light that moves with the camera: its fall-off, its beam and changes in exposure."""
    pose_rate: Weight = 0.0
    """Of refining poses, in pixels a visit; it falls as `rates.decay` says. 0 keeps them as they are."""


class CurveConfig(Section):
    enabled: bool = False
    """Give each Gaussian's colour and opacity a curve in time."""
    frames_per_knot: Annotated[float, Field(ge=0.5)] = 1.5
    """Spacing of the curves' knots."""
    degree: Annotated[int, Field(ge=1, le=3)] = 3
    """Of their B-spline."""
    jerky_bend: Share = 0.25
    """If the tracks favour interpolation that is less cubic than this, the curves are linear, with a knot per frame."""
    linear_if_camera_jerks: bool = True
    """So they are if the camera's path is jerky, since highlights and shading follow it."""
    color_step: Annotated[float, Field(ge=1e-4, le=1)] = 0.012
    """With `compact`, the step to which colour curves are rounded, along their principal axes."""
    opacity_step: Annotated[float, Field(ge=1e-3, le=10)] = 1.0
    """The same for opacity curves, in logits."""


class LossConfig(Section):
    ssim: Share = 0.2
    """D-SSIM's share of the appearance loss (lambda 1)."""
    color_knee: Share = 0.0
    """Colour errors below this count quadratically (Huber); 0 is L1."""
    depth: Weight = 0.1
    """Of the scale-invariant depth loss (lambda 2)."""
    metric_depth: Weight = 30.0
    """Takes the place of `depth` when depth is in millimetres; 0.1 leaves the surface 2 mm off."""
    prior_depth: Weight = 0.1
    """Takes the place of `depth` when depth is only a prior."""
    depth_knee: Positive = 100.0
    """Log-depth errors above this count linearly."""
    coverage: Weight = 0.0
    """Of (1 - coverage) squared, on tissue."""
    smoothness: Weight = 0.01
    """Of the field's squared change over one frame (lambda 3)."""
    plane_variation: Weight = 0.001
    """Of the planes' total variation (lambda 4)."""


class RateConfig(Section):
    mean: Weight = 1.6e-4
    """In extents."""
    scale: Weight = 5e-3
    """Of log-scales."""
    thickness: Weight = 5e-3
    """Of the third log-scale, which is a disc's thickness."""
    rotation: Weight = 1e-3
    """Of quaternions."""
    opacity: Weight = 5e-2
    """Of logits."""
    color: Weight = 2.5e-3
    """Of the degree-0 harmonic."""
    harmonics: Weight = 1.25e-4
    """Of the higher harmonics."""
    planes: Weight = 1.6e-2
    """Of the field's planes."""
    mlp: Weight = 1.6e-3
    """Of the field's MLP."""
    color_curves: Weight = 1.5
    """The share of the colour error under a Gaussian that one step of its knots takes away; unstable above 2."""
    opacity_curves: Weight = 100.0
    """Of opacity knots, on the same scale."""
    curve_decay: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The curves' rates fall exponentially to this share of their start."""
    decay: Annotated[float, Field(gt=0, le=1)] = 0.01
    """The rates of means and field fall exponentially, to this share over `steps`; the field's from when it joins."""
    other_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The same for the Gaussians' other rates."""


class DensityConfig(Section):
    start: Share = 1 / 6
    """When density control begins; after `stop`, there is none."""
    stop: Share = 5 / 6
    """When it ends."""
    every: Annotated[float, Field(gt=0, le=1)] = 1 / 30
    """How often it runs."""
    absgrad: Weight = 4e-4
    """Split or clone above this mean absgrad, in NDC units (tau g)."""
    split_size: Weight = 0.01
    """Split above this size in extents, clone below it (tau s)."""
    prune_opacity: Share = 0.005
    """Remove below this opacity (tau alpha)."""
    prune_size: Positive = 0.1
    """Remove above this size in extents (tau max)."""
    budget: Annotated[float, Field(gt=0, le=4)] = 0.2
    """The most Gaussians per pixel that the camera covers; discs may start a little above it, to leave no hole."""
    max_gaussians: Count = 1_000_000
    """The most Gaussians, whatever the frame's size."""
    tool_band: Annotated[float, Field(ge=0, le=200)] = 8.0
    """Gaussians centred within this many pixels of a tool gather no statistics."""


class WindowConfig(Section):
    frames: Annotated[int, Field(ge=8, le=1_000_000)] = 160
    """The most frames in a window. Memory follows it."""
    overlap: Annotated[int, Field(ge=4, le=100)] = 8
    """Frames that two windows share, over which one fades into the other."""
    new_view: Annotated[float, Field(gt=0, le=1)] = 0.5
    """A window also ends when this share of its first view has left the image; 1 is never."""
    screen: bool = True
    """Look for shot changes, and leave out frames that show no usable tissue."""


class Config(Section):
    steps: Annotated[int, Field(ge=1, le=10_000_000)] | None = 3000
    """One frame each; with none, `passes` decides."""
    passes: Positive = 28.0
    """Steps per training frame at 55 frames; for other lengths, steps go with the count to the power 0.9."""
    warm_up: Share = 1 / 3
    """The share of steps that fit the canonical Gaussians to one frame, without the field."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Of every random choice."""
    harmonic_degree: Annotated[int, Field(ge=0, le=3)] = 3
    """Of view-dependent colour."""
    coverage_floor: Annotated[float, Field(ge=0.01, le=1)] = 1.0
    """Colour is divided by coverage down to this, which closes small gaps; 1 is plain compositing."""
    matte_aside: bool = False
    """Set highlights apart, and draw them only from near the endoscope's viewpoint."""
    right_eye_every: Annotated[int, Field(ge=0, le=1000)] = 0
    """After this many steps on the left eye, one is on the right. At 0 it neither trains nor corrects given depth."""
    paired_steps: bool = False
    """On the CPU, work out two steps' gradients at once, which keeps two cores busier than sharing each step does."""
    compact: bool = False
    """Save the model rounded, at a tenth of the size or less."""
    checkpoint_seconds: Weight = 20.0
    """The least time between checkpoints."""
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
        """Whether tracks start the field and hold it."""
        return self.flow.enabled and self.field.enabled

    def step_count(self, frames: int) -> int:
        return self.steps or max(round(self.passes * 55 * (max(frames, 8) / 55) ** 0.9), 1)

    def gaussian_budget(self, pixels: int) -> int:
        return min(max(round(self.density.budget * pixels), 64), self.density.max_gaussians)
