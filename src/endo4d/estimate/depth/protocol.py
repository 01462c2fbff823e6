"""What gives a clip depth."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
from jaxtyping import Float32, UInt8

from endo4d.data.clip import DecodedClip
from endo4d.progress import Done

if TYPE_CHECKING:  # live tracking starts without waiting for PyTorch
    from endo4d.estimate.context import Context


@dataclass(frozen=True, eq=False)
class FoundDepth:
    depth: Float32[np.ndarray, "frame row col"]
    """Along z; 0 = unknown. A prior's frames must agree with each other, as `aligned` makes them."""
    in_mm: bool
    """If not, it is a prior."""
    about: str
    confidence: UInt8[np.ndarray, "frame row col"] | None = None


class DepthEstimator(Protocol):
    def __call__(self, clip: DecodedClip, context: "Context", done: Done) -> FoundDepth:
        """`clip` holds training frames only, with their masks. May raise `Unavailable`."""
