"""The interface through which every stage gets optical flow. `Context.flow` holds the implementation."""

from typing import Protocol

from endo4d.data.clip import DecodedClip
from endo4d.imaging.optical_flow import Flow


class FlowEstimator(Protocol):
    """A source of optical flow. One instance serves all the stages of a window, and caches what they share."""

    def between(self, clip: DecodedClip, first: int, second: int, size: tuple[int, int] | None = None) -> Flow:
        """Return the flow from one index of `clip` to another, at `size` (by default the clip's) and in its pixels."""

    def on_grid(self, clip: DecodedClip, first: int, second: int, expected: Flow) -> Flow:
        """Return the most accurate flow available, for tracking, on the grid of `expected`.

        `expected` is the flow that the camera's motion alone would cause.
        """

    def forget(self) -> None:
        """Free the cache."""
