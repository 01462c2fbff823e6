"""The interface of a tool mask estimator, as the mask stage calls it."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from jaxtyping import Bool

from endo4d.data.clip import DecodedClip
from endo4d.estimate.context import Context
from endo4d.progress import StageProgress


@dataclass(frozen=True, eq=False)
class FoundTools:
    """The tool masks that an estimator gives for a clip."""

    tools: Bool[np.ndarray, "frame row col"]
    """True on tools."""
    about: str
    """What labelled the tools, in words for the user."""
    is_rough: bool = False
    """Whether a small network found them without the help of the DINOv2 detector, and so may have missed some."""
    warning: str | None = None


class MaskEstimator(Protocol):
    """A function that segments the tools in every frame of a clip."""

    def __call__(self, clip: DecodedClip, context: Context, done: StageProgress) -> FoundTools:
        """Find the tools in `clip`: training frames only, masked to the field of view. May raise `Unavailable`."""
