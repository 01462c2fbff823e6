"""The functions and tracks that a caller of `fit_clip` or `prepare_clip` can supply in place of a built-in stage."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import UInt8
from numpy.typing import ArrayLike

from endo4d.data.clip import DecodedClip
from endo4d.errors import Endo4dError, summarise_error
from endo4d.geometry.camera import Camera


@dataclass(frozen=True, eq=False)
class Frame:
    """A training frame, as your own functions get it: undistorted, rectified, and at the working size."""

    position: int
    """The frame's index in the source, from 0."""
    color: UInt8[np.ndarray, "row col 3"]
    """The image, in sRGB."""
    camera: Camera
    """The image's size and intrinsics. The pose is unused."""
    right: UInt8[np.ndarray, "row col 3"] | None = None
    """The right eye's image, for a depth function on stereo footage."""
    baseline: float | None = None
    """The baseline of calibrated stereo, in mm. It is negative if the eyes were swapped, so `right` is on the left."""


FlowFunction = Callable[[Frame, Frame], ArrayLike]
TrackerFunction = Callable[[list[Frame]], ArrayLike]
DepthFunction = Callable[[Frame], ArrayLike]
MaskFunction = Callable[[Frame], ArrayLike]

_FUNCTION_KEYWORDS = "flow", "tracker", "depth", "masks"


@dataclass(frozen=True, eq=False)
class SuppliedStages:
    """The caller's replacements for built-in stages. Each is a keyword of `fit_clip`, which describes it."""

    flow: FlowFunction | None = None
    tracker: TrackerFunction | None = None
    tracks: str | Path | ArrayLike | None = None
    depth: DepthFunction | None = None
    depth_in_mm: bool = False
    masks: MaskFunction | None = None

    def __post_init__(self) -> None:
        for name in _FUNCTION_KEYWORDS:
            if (given := getattr(self, name)) is not None and not callable(given):
                raise Endo4dError(name, "is not a function", "give one; ready-made depth and masks go in a `Clip`")
        if self.tracker is not None and self.tracks is not None:
            raise Endo4dError("tracker", "contradicts tracks", "give one of them")
        if self.depth_in_mm and self.depth is None:
            raise Endo4dError("depth_in_mm", "is for a depth function", "for the source's own depth, give depth_scale")

    @property
    def names(self) -> list[str]:
        """The names of the keywords that were given."""
        given = [name for name in (*_FUNCTION_KEYWORDS, "tracks") if getattr(self, name) is not None]
        return [*given, "depth_in_mm"] if self.depth_in_mm else given


def make_frame(clip: DecodedClip, index: int) -> Frame:
    """Return one frame of the clip for a caller's function. The images are copies, which the function may change."""
    right = None if clip.right is None else clip.right[index].copy()
    return Frame(int(clip.frames[index]), clip.color[index].copy(), clip.lens, right, clip.baseline)


def to_checked_array(name: str, given: Any, shape: tuple[int | str, ...]) -> np.ndarray:
    """Convert an array or tensor from the caller to a numeric array of `shape`, or raise `Endo4dError`.

    `name` is the keyword that it came from. A string in `shape` stands for any length.
    """
    remedy = f"give an array of shape ({', '.join(map(str, shape))})"
    try:
        values = np.asarray(given.detach().cpu() if torch.is_tensor(given) else given)
    except (ValueError, TypeError) as error:
        raise Endo4dError(name, f"gave no array ({summarise_error(error)})", remedy) from error
    if values.dtype.kind not in "biuf":
        raise Endo4dError(name, f"gave {type(given).__name__}, not an array of numbers", remedy)
    fits = (isinstance(length, str) or length == actual for length, actual in zip(shape, values.shape, strict=False))
    if values.ndim != len(shape) or not all(fits):
        raise Endo4dError(name, f"gave shape {values.shape}", remedy)
    return values
