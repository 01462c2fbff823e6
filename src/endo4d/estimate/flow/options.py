"""Thresholds of the optical flow stage."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FlowStageOptions:
    """Working sizes and thresholds of optical flow."""

    cached_side_px: int = 320
    """The longer side at which most stages compute flow, so that they can share it. Larger flow is never cached."""
    min_prewarp_samples: float = 3.0
    """If the 90th percentile of the camera's flow reaches this many grid samples, that flow is warped out first."""
    inverse_side_px: int = 80
    """The longer side of the grid on which flow is inverted, to warp a map from one frame into the next."""


FLOW = FlowStageOptions()
