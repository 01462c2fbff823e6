"""What the user can say about a source that its files do not."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

import numpy as np
from jaxtyping import Int

from endo4d.data.clip import is_held_out
from endo4d.errors import Endo4dError

MaskWhite = Literal["tool", "tissue"]
PoseAxes = Literal["opencv", "llff", "opengl"]
Stacking = Literal["none", "side-by-side", "top-bottom"]
PoseFinder = Literal["flow", "colmap"]
ToolFinder = Literal["sam", "classical", "none"]

WORKING_PIXELS, KEPT_PIXELS = 640 * 512, 450_000
"""Frames with more than the second number of pixels are scaled to about the first."""


@dataclass(frozen=True)
class ReadOptions:
    frames: tuple[int | None, int | None] | None = None
    """A:B by position in the source, from 0, B excluded."""
    holdout: int = 0
    """Hold out one frame in this many; those frames take no part in the reader's decisions."""
    depth_scale: float | None = None
    """Millimetres per stored unit, of depth and of camera positions."""
    mask_white: MaskWhite | None = None
    """What white means in a mask; by default, a tool."""
    pose_axes: PoseAxes | None = None
    """The camera axes of the poses; by default, those that agree with the images."""
    focal: float | None = None
    """In pixels of the images; replaces the source's own."""
    fps: float | None = None
    """Replaces the source's timestamps."""
    calibration: str | None = None
    """A file that replaces the source's own."""
    stereo: Stacking | None = None
    """How two eyes share a picture; by default, as the pictures look."""
    size: int | None = None
    """The longer side of the working size, at most the source's."""
    tools: ToolFinder | None = None
    """What finds tools when there are no masks; by default SAM, if it is there."""
    tool_points: str | None = None
    """A CSV file of points on tools, which prompt SAM."""
    depth_model: str | None = None
    """For one eye without depth: a folder or hub name of a Depth Anything model, or "shading"."""
    poses: PoseFinder | None = None
    """What estimates poses when the source has none; by default, flow."""

    def __post_init__(self) -> None:
        start, stop = self.frames or (None, None)
        if (start or 0) < 0 or (stop is not None and stop <= (start or 0)):
            raise Endo4dError("--frames", f"{self._span} is not a range of frames", "give A:B with 0 <= A < B")
        if self.holdout < 0 or self.holdout == 1 or self.holdout >= 2**31:
            remedy = "give 0 to train on every frame, or N >= 2 to hold out one frame in N"
            raise Endo4dError("--holdout", f"{self.holdout} is out of range", remedy)
        for flag, size in (("--depth-scale", self.depth_scale), ("--focal", self.focal)):
            if size is not None and not (math.isfinite(size) and 1e-9 <= size <= 1e9):
                raise Endo4dError(flag, f"{size:g} is out of range", "give a positive number, from 1e-9 to 1e9")
        if self.fps is not None and not 0.01 <= self.fps <= 1000:
            raise Endo4dError("--fps", f"{self.fps:g} is out of range", "give a rate from 0.01 to 1000")
        if self.size is not None and self.size < 16:
            raise Endo4dError("--size", f"{self.size} is out of range", "give at least 16 pixels")
        if self.tool_points and self.tools not in (None, "sam"):
            raise Endo4dError("--tool-points", f"contradicts --tools {self.tools}", "drop one of them")
        for flag, word, choices in (
            ("--stereo", self.stereo, get_args(Stacking)),
            ("--tools", self.tools, get_args(ToolFinder)),
            ("--poses", self.poses, get_args(PoseFinder)),
            ("--mask-white", self.mask_white, get_args(MaskWhite)),
            ("--pose-axes", self.pose_axes, get_args(PoseAxes)),
        ):
            if word is not None and word not in choices:
                raise Endo4dError(flag, f"{word!r} is not known", f"give one of {', '.join(choices)}")

    def resolved(self) -> "ReadOptions":
        """With paths that hold from any working folder."""

        def full(name: str | None) -> str | None:
            return str(Path(name).resolve()) if name and name != "shading" and Path(name).exists() else name

        return replace(
            self,
            calibration=full(self.calibration),
            tool_points=full(self.tool_points),
            depth_model=full(self.depth_model),
        )

    def positions(self, count: int) -> Int[np.ndarray, " frame"]:
        """The frames to read from a source of `count`. As in a slice, B may lie past the end."""
        chosen = np.arange(count)[slice(*self.frames or (None, None))]
        if not len(chosen):
            raise Endo4dError("--frames", f"{self._span} lies past the last frame", f"give a range within 0:{count}")
        if is_held_out(chosen, self.holdout).all():
            raise Endo4dError("--holdout", "leaves no frame to train on", "choose more frames with --frames")
        return chosen

    def working_size(self, width: int, height: int) -> tuple[int, int]:
        if self.size:
            scale = min(self.size / max(width, height), 1)
        else:
            scale = math.sqrt(WORKING_PIXELS / (width * height)) if width * height > KEPT_PIXELS else 1
        return max(round(width * scale), 1), max(round(height * scale), 1)

    @property
    def _span(self) -> str:
        return ":".join("" if end is None else str(end) for end in self.frames or (None, None))
