"""The options with which every reader opens a source: the user's flags, checked, and the camera's saved set-up."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool, Int
from pydantic import TypeAdapter, ValidationError

from endo4d.data.clip import is_held_out
from endo4d.errors import Endo4dError, check_choice
from endo4d.source_flags import FLAG_CHOICES, FLAG_TYPES, FrameRange, FrameRanges, SourceFlags

WORKING_PIXELS, KEPT_PIXELS = 640 * 512, 450_000
"""Frames with more than the second number of pixels are scaled to about the first."""


@dataclass(frozen=True)
class ReadOptions(SourceFlags):
    """The user's flags, and three fields that the program sets for itself."""

    skips_other_sizes: bool = False
    """Whether frames of another size than the first are passed on, as in `live`, instead of being refused."""
    rig_check: Literal["passed", "failed", "untested"] | None = None
    """What the frames showed of the stereo calibration. A run keeps it, so that they are checked only once."""
    framing: tuple[float, float, float, float] | None = None
    """The fx, fy, cx and cy that frames are undistorted to. A run keeps it, so that they are always read alike."""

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
        for name, choices in FLAG_CHOICES.items():
            check_choice("--" + name.replace("_", "-"), getattr(self, name), choices)

    def resolved(self) -> "ReadOptions":
        """Return these options with absolute paths, which hold from any working folder."""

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
        """Refuse a `--tool-model` folder without the weights. Only a new fit calls this; a saved run needs none."""
        if self.tool_model and not Path(self.tool_model, "model.safetensors").is_file():
            cause = "has no model.safetensors" if Path(self.tool_model).is_dir() else "is not a folder"
            raise Endo4dError(f"--tool-model {self.tool_model}", cause, "give a copy of facebook/dinov2-small")

    def settled_as(self, other: "ReadOptions") -> "ReadOptions":
        """Return these options with the stereo check's outcome and the pinhole's intrinsics taken from `other`."""
        return replace(self, rig=other.rig, rig_check=other.rig_check, framing=other.framing)

    def positions(self, count: int) -> Int[np.ndarray, " frame"]:
        """Return the positions to read from a source of `count` frames. As in a slice, B may lie past the end."""
        chosen = np.arange(count)[slice(*self.frames or (None, None))]
        if not len(chosen):
            raise Endo4dError("--frames", f"{self._span} lies past the last frame", f"give a range within 0:{count}")
        if is_held_out(chosen, self.holdout).all():
            raise Endo4dError("--holdout", "leaves no frame to train on", "choose more frames with --frames")
        return chosen

    def working_size(self, width: int, height: int) -> tuple[int, int]:
        """Return the width and height, in pixels, at which frames of this size are fitted."""
        if self.size:
            scale = min(self.size / max(width, height), 1)
        else:
            scale = math.sqrt(WORKING_PIXELS / (width * height)) if width * height > KEPT_PIXELS else 1
        return max(round(width * scale), 1), max(round(height * scale), 1)

    @property
    def _span(self) -> str:
        return range_text(self.frames or (None, None))


def range_text(span: FrameRange) -> str:
    """Return a range of frames as it is typed, A:B."""
    return ":".join("" if end is None else str(end) for end in span)


def in_ranges(frames: Int[np.ndarray, " frame"], spans: Iterable[FrameRange]) -> Bool[np.ndarray, " frame"]:
    """Return whether each frame lies in any of the ranges."""
    inside = np.zeros(len(frames), bool)
    for start, stop in spans:
        inside |= (frames >= (start or 0)) & (frames < (stop or math.inf))
    return inside


_TYPE_NAMES: dict[type, str] = {int: "a whole number", float: "a number", str: "text"}


def checked_reading(function: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Check the keywords of a call to the public `function`, and return all but the Nones as `ReadOptions` fields."""
    reading = dict[str, Any]()
    for name, value in given.items():
        if name not in FLAG_TYPES:
            near = "".join(f"; did you mean {match!r}?" for match in get_close_matches(name, FLAG_TYPES, n=1))
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}{near}")
        if value is None:
            continue
        if (kind := FLAG_TYPES[name]) == FrameRanges:
            reading[name] = _parse_ranges(name, value)
        elif kind == FrameRange:
            reading[name] = _parse_range(name, value)
        else:
            reading[name] = _convert(name, value, kind if kind in _TYPE_NAMES else str)
    return reading


def _convert(name: str, value: Any, kind: type) -> Any:
    try:
        return TypeAdapter(kind).validate_python(os.fspath(value) if isinstance(value, os.PathLike) else value)
    except ValidationError:
        raise Endo4dError(name, f"{value!r} is not {_TYPE_NAMES[kind]}", "give one, or leave it out") from None


def _parse_ranges(name: str, given: Any) -> tuple[FrameRange, ...]:
    """Return the ranges of a keyword that takes one range or a list of them."""
    is_list = isinstance(given, tuple | list | np.ndarray) and all(
        isinstance(each, tuple | list | np.ndarray | range | slice) for each in given
    )
    return tuple(_parse_range(name, each) for each in (given if is_list else [given]))


def _parse_range(name: str, given: Any) -> FrameRange:
    is_span = isinstance(given, range | slice) and given.step in (None, 1)
    ends = (given.start, given.stop) if is_span else given
    if not isinstance(ends, tuple | list | np.ndarray) or np.ndim(np.array(ends, object)) != 1 or len(ends) != 2:
        raise Endo4dError(name, f"{given!r} is not a range of frames", "give (A, B), for A up to but not B")
    start, stop = (None if end is None else _convert(name, end, int) for end in ends)
    return start, stop
