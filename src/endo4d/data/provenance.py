"""Typed records of where a clip's inputs came from, for the code whose decisions depend on that. Runs store them.

Descriptions that are only shown to users stay as text, in the clip's `about`.
"""

from dataclasses import dataclass
from typing import Literal

from endo4d.source_flags import PoseAxes

Unit = Literal["mm", "relative"]
"""The unit of depth and poses; "mm" only when the scale was measured."""
LengthUnit = Literal["mm", "approximate mm", "minimum mm", "relative"]
"""The unit of lengths in any direction. Those across the view depend on the focal length as well as on depth."""

UNIT_WORDS: dict[LengthUnit, str] = {
    "mm": "in mm",
    "approximate mm": "in approximate mm: the focal length was assumed",
    "minimum mm": "lower bounds in mm: no tool was seen to touch the tissue",
    "relative": "relative: the scale is unknown",
}
"""The text that follows "lengths are" in messages."""


@dataclass(frozen=True)
class EyeOffsets:
    """How the recorded right eye differs from that of an ideal rectified pair, in time and in the image."""

    lead: float = 0.0
    """The time offset in frames: the right eye's frame t shows the left eye's time t + lead."""
    x: float = 0.0
    """The horizontal offset, as a fraction of the image's width."""
    y: float = 0.0
    """The vertical offset at the middle of the image, as a fraction of its width."""
    y_slopes: tuple[float, float] = (0.0, 0.0)
    """The gradient of the vertical offset along x and y."""


@dataclass(frozen=True)
class Parallax:
    """How well the camera's motion determined the shape in monocular video. It gives no scale."""

    share: float
    """The fraction of the tissue whose depth comes from parallax or the light's fall-off; the rest is filled in."""
    depth_error: float
    """The standard deviation of depth, as a fraction of the depth."""


@dataclass(frozen=True)
class Provenance:
    """How a clip's camera, poses, depth and masks were obtained."""

    focal_is_assumed: bool = False
    pose_axes: PoseAxes | None = None
    """The camera axes in which the source's poses were read."""
    poses_are_steadied: bool = False
    """Whether the source's poses jittered, and were corrected."""
    right_eye: EyeOffsets | None = None
    """The right eye's offsets, if that eye was used."""
    parallax: Parallax | None = None
    """How well parallax determined monocular depth. Without it, a depth prior is only a guess."""
    focal_error: float | None = None
    """The relative standard deviation of an assumed focal length, if parallax or the rig has narrowed it down."""
    pose_lag: float = 0.0
    """By how many frames the source lists each pose late. A clip keeps the poses as listed until it is screened."""
    shared_motion_is_open: bool = False
    """Whether the poses were estimated, and motion that all the tissue shares may as well be the camera's."""
    tools_are_rough: bool = False
    """Whether tools were found by the small network alone, so that some may have ended up in the model."""

    def length_unit(self, depth_unit: Unit) -> LengthUnit:
        """Return the unit of lengths: millimetres are only approximate if the focal length was assumed."""
        return "approximate mm" if depth_unit == "mm" and self.focal_is_assumed else depth_unit
