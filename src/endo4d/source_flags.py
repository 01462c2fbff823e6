"""What a user can say about a source that its files do not, declared once.

The command line makes its flags from these fields, and the library checks its keywords against them. Only the standard
library is imported, so that `--help` stays quick.
"""

from dataclasses import dataclass, field, fields
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

MaskWhite = Literal["tool", "tissue"]
PoseAxes = Literal["opencv", "llff", "opengl"]
Stacking = Literal["none", "side-by-side", "top-bottom", "interleaved"]
RigReading = Literal["as-given", "swapped", "rectified", "resized", "cropped"]
"""How the frames relate to a stereo calibration."""
FrameRange = tuple[int | None, int | None]
"""The frames A:B, by position in the source, from 0 and without B."""
FrameRanges = tuple[FrameRange, ...]

FRAMES, CONVENTIONS, ESTIMATES = "which frames", "what the source's files do not say", "what the source lacks"
"""The headings under which `--help` lists the flags."""


@dataclass(frozen=True)
class FlagHelp:
    """How `--help` shows one flag."""

    heading: str
    metavar: str | None
    meaning: str
    is_for_live: bool
    """False for a flag that needs the whole clip, or seconds for each frame."""


def _flag(heading: str, metavar: str | None, meaning: str, *, default: Any = None, is_for_live: bool = True) -> Any:
    return field(default=default, metadata={"help": FlagHelp(heading, metavar, meaning, is_for_live)})


@dataclass(frozen=True)
class SourceFlags:
    """How a source is read and completed. Each field is a flag, and a keyword of the functions that take a source."""

    frames: FrameRange | None = _flag(FRAMES, "A:B", "read only these positions in the source, from 0 and without B")
    holdout: int = _flag(FRAMES, "N", "learn nothing from frames 1, 1+N, 1+2N, ...; papers use 8", default=0)
    depth_scale: float | None = _flag(
        CONVENTIONS, "MM_PER_UNIT", "the unit of stored depth and camera positions, which makes lengths mm"
    )
    mask_white: MaskWhite | None = _flag(CONVENTIONS, None, "what white means in a mask (default: the format's)")
    pose_axes: PoseAxes | None = _flag(CONVENTIONS, None, "the poses' camera axes (default: those that fit the images)")
    focal: float | None = _flag(CONVENTIONS, "PX", "the focal length, in pixels of the source")
    fps: float | None = _flag(CONVENTIONS, "N", "the frame rate, in place of the source's timestamps")
    calibration: str | None = _flag(
        CONVENTIONS, "FILE", "a lens or a stereo rig, from OpenCV, ROS, Kalibr, MATLAB and others"
    )
    stereo: Stacking | None = _flag(CONVENTIONS, None, "how two eyes share an image (default: as it looks)")
    rig: RigReading | None = _flag(
        CONVENTIONS, None, "how the frames relate to the stereo calibration (default: as they show)"
    )
    topics: str | None = _flag(CONVENTIONS, "LEFT[,RIGHT]", "a ROS bag's image topics (default: by their names)")
    right_lead: float | None = _flag(CONVENTIONS, "FRAMES", "how far the right eye is ahead (default: measured)")
    pose_lag: float | None = _flag(CONVENTIONS, "FRAMES", "how late the source's poses are (default: measured)")
    size: int | None = _flag(FRAMES, "PX", "the longer side to work at (default: about 640x512 for large frames)")
    keep: FrameRanges = _flag(
        FRAMES, "A:B", "fit these frames even if they look unusable", default=(), is_for_live=False
    )
    skip: FrameRanges = _flag(FRAMES, "A:B", "leave these frames out, as a gap", default=(), is_for_live=False)
    tools: str | None = _flag(
        ESTIMATES,
        "NAME",
        "what finds tools: learned (the default), classical (no download), none, or sam (not for live)",
    )
    tool_model: str | None = _flag(ESTIMATES, "DIR", "a folder with DINOv2-small's model.safetensors, for offline use")
    tool_points: str | None = _flag(
        ESTIMATES, "FILE.csv", "frame,x,y of points on missed tools, for SAM to outline", is_for_live=False
    )
    sam_model: str | None = _flag(
        ESTIMATES, "DIR", "a folder with SAM 2.1's weights and config.json, for offline use", is_for_live=False
    )
    depth_model: str | None = _flag(
        ESTIMATES,
        "NAME",
        "Depth Anything's folder or hub name, or `shading` (default: V2 Small if it is available)",
        is_for_live=False,
    )
    poses: str | None = _flag(
        ESTIMATES,
        "NAME",
        "what finds the camera's path: flow (the default), still for a fixed scope, or colmap (not for live)",
    )


def _without_none(annotation: Any) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) in (Union, UnionType) else annotation


FLAG_TYPES: dict[str, Any] = {flag.name: _without_none(flag.type) for flag in fields(SourceFlags)}
"""Each flag's type when it is given: `int`, `float`, `str`, a `Literal`, `FrameRange` or `FrameRanges`."""
FLAG_CHOICES: dict[str, tuple[str, ...]] = {
    name: get_args(kind) for name, kind in FLAG_TYPES.items() if get_origin(kind) is Literal
}
"""The values of the flags that take one of a few words."""
