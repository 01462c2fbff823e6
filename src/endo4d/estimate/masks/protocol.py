"""What finds tools."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from jaxtyping import Bool

from endo4d.data.clip import DecodedClip
from endo4d.estimate.context import Context
from endo4d.progress import Done


@dataclass(frozen=True, eq=False)
class FoundTools:
    tools: Bool[np.ndarray, "frame row col"]
    about: str
    """Who labelled them, in words."""
    is_rough: bool = False
    """Whether the small network found them alone, which misses more."""
    warning: str | None = None


class MaskEstimator(Protocol):
    def __call__(self, clip: DecodedClip, context: Context, done: Done) -> FoundTools:
        """`clip` holds training frames only, and its masks only the field of view. May raise `Unavailable`."""
