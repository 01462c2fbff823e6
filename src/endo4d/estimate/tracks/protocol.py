"""The interface of a 3D tissue tracker, and its result, which initialises and supervises the deformation field."""

from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from jaxtyping import Bool, Float32

from endo4d.data.clip import DecodedClip
from endo4d.estimate.context import Context
from endo4d.estimate.tracks.surfaces import Surfaces


@dataclass(frozen=True, eq=False)
class TissueTracks:
    """The 3D paths of tissue points through a clip, with their uncertainty."""

    points: Float32[np.ndarray, "frame track 3"]
    """World positions. Where a point is not seen, it moves with the tissue around it."""
    seen: Bool[np.ndarray, "frame track"]
    deviations: Float32[np.ndarray, "frame track 2"] | None = None
    """Standard deviations across the ray and along it, in pixels at the median depth; None if the tracker has none."""
    suppressed_std: Float32[np.ndarray, "frame track"] | None = None
    """For error bars: a further standard deviation across the ray, from motion that was removed as tracking error."""
    breaks: Bool[np.ndarray, " track"] | None = None
    """The tracks beside a tear or the edge of a layer, or beneath a layer."""
    strays: Bool[np.ndarray, " track"] | None = None
    """The tracks that move with hardly any of their neighbours."""
    drifts: Float32[np.ndarray, "frame track"] | None = None
    """The standard deviation across the ray, in pixels, that has built up since a keyframe confirmed the track."""


HiddenFill = Literal["plate", "blend"]
"""How motion under tools is inpainted: as a bending plate, or as a smooth blend of the surroundings."""


class Tracker(Protocol):
    """A function that finds a clip's 3D tracks. `stage.py` lists those that users can choose."""

    def __call__(
        self, clip: DecodedClip, surfaces: Surfaces, context: Context, hidden_fill: HiddenFill
    ) -> TissueTracks:
        """Track `clip`, which holds training frames only, with depth and poses."""
