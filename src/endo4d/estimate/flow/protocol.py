"""What the other stages ask of optical flow."""

from typing import Protocol

from endo4d.data.clip import DecodedClip
from endo4d.imaging.optical_flow import Flow

SHARED_SIDE = 320
"""Flow with at most this many pixels along its longer side is kept, since several stages ask for it."""


class FlowEstimator(Protocol):
    """One serves all the stages of a window, and works nothing out twice."""

    def between(self, clip: DecodedClip, first: int, second: int, size: tuple[int, int] | None = None) -> Flow:
        """From one index of `clip` to another, in pixels of `size`; by default, of the clip's own."""

    def on_grid(self, clip: DecodedClip, first: int, second: int, expected: Flow) -> Flow:
        """At its best, for the tissue's tracks: on the grid of `expected`, the flow of the camera's motion alone."""

    def forget(self) -> None:
        """Free what was kept."""
