"""A rough figure for the time of a fit. The costs are read off the fits in docs/results.md."""

from collections.abc import Iterable

from endo4d.data.options import WORKING_PIXELS

HARDWARE = "two CPU cores"
FRAME_SECONDS = {"fast": 0.4, "default": 1.0}
"""By preset, for a frame of 640x512 from a still camera."""
TOOL_SECONDS = {"learned": 0.03, "sam": 0.15, "classical": 0.01, "none": 0.0}
"""For a frame, by what finds its tools."""
START_SECONDS = 10
MOVING_FACTOR = 1.6
"""A camera that moves needs poses, and more Gaussians."""
FIXED_SHARE = 0.35
"""Of a frame's cost, which does not follow its pixels."""


def fit_seconds(preset: str, windows: Iterable[tuple[int, bool]], pixels: int, tools: str) -> float:
    """Each window is its number of frames, and whether its camera moves. `pixels` are a frame's, as fitted."""
    frame = FRAME_SECONDS[preset] * (FIXED_SHARE + (1 - FIXED_SHARE) * pixels / WORKING_PIXELS)
    return START_SECONDS + sum(
        count * (frame * (MOVING_FACTOR if moves else 1) + TOOL_SECONDS[tools]) for count, moves in windows
    )
