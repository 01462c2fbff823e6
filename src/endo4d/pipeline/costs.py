"""A rough estimate of how long a fit takes, for `endo4d inspect`. The costs are read off docs/results.md."""

from collections.abc import Iterable

from endo4d.data.options import WORKING_PIXELS

HARDWARE = "two CPU cores"
"""The machine that the costs hold for."""
FRAME_SECONDS = {"fast": 0.26, "default": 0.7}
"""The seconds to fit one 640x512 frame from a still camera, by preset."""
TOOL_SECONDS = {"learned": 0.03, "sam": 0.15, "classical": 0.01, "none": 0.0}
"""The seconds to find the tools in one frame, by tool finder."""
START_SECONDS = 10
MOVING_CAMERA_FACTOR = 1.6
"""A moving camera costs this many times as much, since it needs poses and more Gaussians."""
FIXED_COST_FRACTION = 0.5
"""The fraction of a frame's cost that does not grow with its number of pixels."""


def estimate_fit_seconds(preset: str, windows: Iterable[tuple[int, bool]], pixels: int, tools: str) -> float:
    """Return the expected duration of a fit.

    Each of `windows` is its number of frames and whether its camera moves. `pixels` counts those of a frame as fitted.
    """
    frame_seconds = FRAME_SECONDS[preset] * (FIXED_COST_FRACTION + (1 - FIXED_COST_FRACTION) * pixels / WORKING_PIXELS)
    return START_SECONDS + sum(
        count * (frame_seconds * (MOVING_CAMERA_FACTOR if moves else 1) + TOOL_SECONDS[tools])
        for count, moves in windows
    )
