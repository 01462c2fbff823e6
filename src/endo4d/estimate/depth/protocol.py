"""The interface of a depth estimator, as the depth stage calls it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
from jaxtyping import Float32, UInt8

from endo4d.data.clip import DecodedClip
from endo4d.progress import StageProgress

if TYPE_CHECKING:  # live tracking starts without waiting for PyTorch
    from endo4d.estimate.context import Context


@dataclass(frozen=True, eq=False)
class FoundDepth:
    """The depth maps that an estimator gives for a clip."""

    depth: Float32[np.ndarray, "frame row col"]
    """Depth along z; 0 = unknown. A prior's frames must agree with each other, as `align_disparities` makes them."""
    in_mm: bool
    """Whether the depth is in millimetres. If not, it is a prior without scale."""
    about: str
    """Where the depth came from, in words for the user."""
    confidence: UInt8[np.ndarray, "frame row col"] | None = None
    """The confidence in each pixel's depth, from 0 to 255, if the estimator gives one."""


class DepthEstimator(Protocol):
    """A function that estimates the depth of every frame of a clip."""

    def __call__(self, clip: DecodedClip, context: "Context", done: StageProgress) -> FoundDepth:
        """Estimate depth for `clip`, which holds training frames only, with their masks. May raise `Unavailable`."""
