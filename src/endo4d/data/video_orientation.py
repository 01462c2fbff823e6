"""The rotation and mirroring that a video's display matrix asks for, so that frames are read as players show them."""

from dataclasses import dataclass

import av
import numpy as np
from jaxtyping import UInt8


@dataclass(frozen=True)
class Orientation:
    """One of the eight combinations of quarter turns and mirroring. The transposition is applied before the flips."""

    transposes: bool = False
    flips_columns: bool = False
    flips_rows: bool = False

    @classmethod
    def from_frame(cls, frame: av.VideoFrame) -> "Orientation":
        """Read the frame's display matrix, to the nearest quarter turn."""
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
            return cls()
        # As in ISO/IEC 14496-12, the stored pixel (x, y) is shown at (a x + c y, b x + d y).
        a, b, _, c, d, *_ = np.frombuffer(bytes(matrix), np.int32).tolist()
        return cls(True, c < 0, b < 0) if abs(b * c) > abs(a * d) else cls(False, a < 0, d < 0)

    def apply(self, stored: UInt8[np.ndarray, "row col 3"]) -> UInt8[np.ndarray, "r c 3"]:
        """Return the image as players show it."""
        image = stored.swapaxes(0, 1) if self.transposes else stored
        return np.ascontiguousarray(image[:: -1 if self.flips_rows else 1, :: -1 if self.flips_columns else 1])

    def describe(self) -> str:
        """Describe `apply` as a counter-clockwise rotation and then a mirroring; "" if it does nothing."""
        is_mirrored = self.transposes ^ self.flips_columns ^ self.flips_rows
        degrees = (90 if self.flips_rows else 270) if self.transposes else 180 * self.flips_rows
        return " and ".join([f"turned by {degrees} degrees"] * bool(degrees) + ["mirrored"] * is_mirrored)
