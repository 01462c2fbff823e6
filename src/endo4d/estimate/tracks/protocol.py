"""What follows tissue through a clip, for the field to start from and be held to."""

from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from jaxtyping import Bool, Float32

from endo4d.data.clip import DecodedClip
from endo4d.estimate.context import Context
from endo4d.estimate.tracks.surfaces import Surfaces


@dataclass(frozen=True, eq=False)
class TissueTracks:
    points: Float32[np.ndarray, "frame track 3"]
    """In the world. Where a point is not seen, it moves with the tissue around it."""
    seen: Bool[np.ndarray, "frame track"]
    deviations: Float32[np.ndarray, "frame track 2"] | None = None
    """Standard deviations across the ray and along it, in pixels at the median depth; None if the tracker has none."""
    doubts: Float32[np.ndarray, "frame track"] | None = None
    """A further deviation across the ray, from motion that was taken for the tracker's error. It is for error bars."""
    breaks: Bool[np.ndarray, " track"] | None = None
    """Those beside a tear or the edge of a layer, or beneath a layer."""
    strays: Bool[np.ndarray, " track"] | None = None
    """Those that move with none of their neighbours."""
    drifts: Float32[np.ndarray, "frame track"] | None = None
    """The standard deviation across the ray that has gathered since a key frame last confirmed the track."""


HiddenFill = Literal["plate", "blend"]


class Tracker(Protocol):
    def __call__(
        self, clip: DecodedClip, surfaces: Surfaces, context: Context, hidden_fill: HiddenFill
    ) -> TissueTracks:
        """`clip` holds training frames only, with depth and poses."""
