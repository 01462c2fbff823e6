"""Where a clip's parts came from, as far as anything is decided by it. What is only shown stays in words."""

from dataclasses import dataclass
from typing import Literal

PoseAxes = Literal["opencv", "llff", "opengl"]
Unit = Literal["mm", "relative"]
"""Of depth and poses; "mm" only when the scale was measured."""
LengthUnit = Literal["mm", "approximate mm", "relative"]
"""Of lengths in any direction. Across the view they rest on the focal length too."""

UNIT_WORDS: dict[LengthUnit, str] = {
    "mm": "in mm",
    "approximate mm": "in approximate mm: the focal length was assumed",
    "relative": "relative: the scale is unknown",
}
"""To follow "lengths are"."""


@dataclass(frozen=True)
class Provenance:
    focal_is_assumed: bool = False
    pose_axes: PoseAxes | None = None
    """Those that the source's poses were read in."""
    poses_are_steadied: bool = False
    """The source's poses jittered, and were corrected."""

    def length_unit(self, depth_unit: Unit) -> LengthUnit:
        return "approximate mm" if depth_unit == "mm" and self.focal_is_assumed else depth_unit
