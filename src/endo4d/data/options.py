"""What the user can say about a source that its files do not."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from jaxtyping import Bool, Int
from pydantic import TypeAdapter, ValidationError

from endo4d.data.clip import is_held_out
from endo4d.data.provenance import PoseAxes
from endo4d.errors import Endo4dError, check_choice

MaskWhite = Literal["tool", "tissue"]
Stacking = Literal["none", "side-by-side", "top-bottom", "interleaved"]
RigReading = Literal["as-given", "swapped", "rectified", "resized", "cropped"]
"""How the frames relate to a stereo calibration."""
FrameRange = tuple[int | None, int | None]
"""A:B by position in the source, from 0, B excluded."""

WORKING_PIXELS, KEPT_PIXELS = 640 * 512, 450_000
"""Frames with more than the second number of pixels are scaled to about the first."""


@dataclass(frozen=True)
class ReadOptions:
    frames: FrameRange | None = None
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
    """How two eyes share an image; by default, as the images look."""
    size: int | None = None
    """The longer side of the working size, at most the source's."""
    tools: str | None = None
    """What finds tools when there are no masks; by default the learned finder."""
    tool_points: str | None = None
    """A CSV file of points on tools, which prompt SAM."""
    depth_model: str | None = None
    """For monocular video without depth: a folder or hub name of a Depth Anything model, or "shading"."""
    poses: str | None = None
    """What estimates poses when the source has none; by default, flow."""
    right_lead: float | None = None
    """The frames by which the right eye is ahead of the left; by default, as their motion shows."""
    skips_other_sizes: bool = False
    """Frames of another size than the first are handed on as they are, not refused. Live runs set it; it is no flag."""
    pose_lag: float | None = None
    """The frames by which the source's poses are late; by default, as the images show."""
    keep: tuple[FrameRange, ...] = ()
    """Frames that are fitted, whatever they look like."""
    skip: tuple[FrameRange, ...] = ()
    """Frames that are a gap, whatever they look like."""
    sam_model: str | None = None
    """A folder with SAM's weights; by default, the hub's."""
    tool_model: str | None = None
    """A folder with the weights of DINOv2-small, which the tool finder reads; by default, the hub's."""
    topics: str | None = None
    """Of a ROS bag: the left eye's image topic and, after a comma, the right's; by default, by their names."""
    rig: RigReading | None = None
    """How the frames relate to the stereo calibration; by default, as they show."""
    rig_check: Literal["passed", "failed", "untested"] | None = None
    """What the frames showed of the stereo calibration. It is no flag: a run keeps it, to check them once."""
    framing: tuple[float, float, float, float] | None = None
    """The fx, fy, cx and cy that frames are undistorted to. It is no flag: a run keeps it, to read them alike."""

    def __post_init__(self) -> None:
        for flag, spans in ("--frames", [self.frames or (None, None)]), ("--keep", self.keep), ("--skip", self.skip):
            for start, stop in spans:
                if (start or 0) < 0 or (stop is not None and stop <= (start or 0)):
                    cause = f"{range_text((start, stop))} is not a range of frames"
                    raise Endo4dError(flag, cause, "give A:B with 0 <= A < B")
        for kept, skipped in product(self.keep, self.skip):
            if max(kept[0] or 0, skipped[0] or 0) < min(kept[1] or math.inf, skipped[1] or math.inf):
                cause = f"{range_text(kept)} overlaps --skip {range_text(skipped)}"
                raise Endo4dError("--keep", cause, "give each frame to only one of them")
        if self.holdout < 0 or self.holdout == 1 or self.holdout >= 2**31:
            remedy = "give 0 to train on every frame, or N >= 2 to hold out one frame in N"
            raise Endo4dError("--holdout", f"{self.holdout} is out of range", remedy)
        for flag, size in (("--depth-scale", self.depth_scale), ("--focal", self.focal)):
            if size is not None and not (math.isfinite(size) and 1e-9 <= size <= 1e9):
                raise Endo4dError(flag, f"{size:g} is out of range", "give a positive number, from 1e-9 to 1e9")
        if self.fps is not None and not 0.01 <= self.fps <= 1000:
            raise Endo4dError("--fps", f"{self.fps:g} is out of range", "give a rate from 0.01 to 1000")
        for flag, shift in ("--right-lead", self.right_lead), ("--pose-lag", self.pose_lag):
            if shift is not None and not abs(shift) <= 30:
                raise Endo4dError(flag, f"{shift:g} is out of range", "give from -30 to 30 frames")
        if self.size is not None and self.size < 16:
            raise Endo4dError("--size", f"{self.size} is out of range", "give at least 16 pixels")
        for flag, given in (
            ("--tool-points", self.tool_points),
            ("--sam-model", self.sam_model),
            ("--tool-model", self.tool_model),
        ):
            if given and self.tools not in (None, "learned", "sam"):
                raise Endo4dError(flag, f"contradicts --tools {self.tools}", "drop one of them")
        check_choice("--stereo", self.stereo, get_args(Stacking))
        check_choice("--rig", self.rig, get_args(RigReading))
        check_choice("--mask-white", self.mask_white, get_args(MaskWhite))
        check_choice("--pose-axes", self.pose_axes, get_args(PoseAxes))

    def resolved(self) -> "ReadOptions":
        """With paths that hold from any working folder."""

        def full(name: str | None) -> str | None:
            return str(Path(name).resolve()) if name and name != "shading" and Path(name).exists() else name

        return replace(
            self,
            calibration=full(self.calibration),
            tool_points=full(self.tool_points),
            depth_model=full(self.depth_model),
            sam_model=full(self.sam_model),
            tool_model=full(self.tool_model),
        )

    def check_tool_model(self) -> None:
        """Refuse a folder without the weights. A saved run opens without it, so only a new one asks."""
        if self.tool_model and not Path(self.tool_model, "model.safetensors").is_file():
            cause = "has no model.safetensors" if Path(self.tool_model).is_dir() else "is not a folder"
            raise Endo4dError(f"--tool-model {self.tool_model}", cause, "give a copy of facebook/dinov2-small")

    def settled_as(self, other: "ReadOptions") -> "ReadOptions":
        """Return these options with what the source's frames have settled in `other`."""
        return replace(self, rig=other.rig, rig_check=other.rig_check, framing=other.framing)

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
        return range_text(self.frames or (None, None))


def range_text(span: FrameRange) -> str:
    """As it is typed."""
    return ":".join("" if end is None else str(end) for end in span)


def in_ranges(frames: Int[np.ndarray, " frame"], spans: Iterable[FrameRange]) -> Bool[np.ndarray, " frame"]:
    """Whether each position lies in any of them."""
    inside = np.zeros(len(frames), bool)
    for start, stop in spans:
        inside |= (frames >= (start or 0)) & (frames < (stop or math.inf))
    return inside


_NO_FLAGS = "skips_other_sizes", "rig_check", "framing"
_KINDS: dict[type, str] = {int: "a whole number", float: "a number", str: "text"}
_NUMBERS: dict[str, type] = {"holdout": int, "size": int}
_NUMBERS |= dict.fromkeys(["depth_scale", "focal", "fps", "right_lead", "pose_lag"], float)


def checked_reading(function: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """A caller's keywords as fields of `ReadOptions`, without those that are None."""
    known, reading = [part.name for part in fields(ReadOptions) if part.name not in _NO_FLAGS], dict[str, Any]()
    for name, value in given.items():
        if name not in known:
            near = "".join(f"; did you mean {match!r}?" for match in get_close_matches(name, known, n=1))
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}{near}")
        if value is None:
            continue
        if name in ("keep", "skip"):
            reading[name] = _frame_ranges(name, value)
        elif name == "frames":
            reading[name] = _frame_range(name, value)
        else:
            reading[name] = _of_kind(name, value, _NUMBERS.get(name, str))
    return reading


def _of_kind(name: str, value: Any, kind: type) -> Any:
    try:
        return TypeAdapter(kind).validate_python(os.fspath(value) if isinstance(value, os.PathLike) else value)
    except ValidationError:
        raise Endo4dError(name, f"{value!r} is not {_KINDS[kind]}", "give one, or leave it out") from None


def _frame_ranges(name: str, given: Any) -> tuple[FrameRange, ...]:
    """One range, or a list of them."""
    is_list = isinstance(given, tuple | list | np.ndarray) and all(
        isinstance(each, tuple | list | np.ndarray | range | slice) for each in given
    )
    return tuple(_frame_range(name, each) for each in (given if is_list else [given]))


def _frame_range(name: str, given: Any) -> FrameRange:
    is_span = isinstance(given, range | slice) and given.step in (None, 1)
    ends = (given.start, given.stop) if is_span else given
    if not isinstance(ends, tuple | list | np.ndarray) or np.ndim(np.array(ends, object)) != 1 or len(ends) != 2:
        raise Endo4dError(name, f"{given!r} is not a range of frames", "give (A, B), for A up to but not B")
    start, stop = (None if end is None else _of_kind(name, end, int) for end in ends)
    return start, stop
