"""The thresholds and counts of the live loop. Those of the estimators that it calls are in `estimate/`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LivePipelineOptions:
    """How a live run tracks frames, recovers from bad ones and saves its windows."""

    max_tracking_area_px: int = 320 * 256
    """Frames are reduced to about this many pixels for tracking."""
    max_unmatched_frames: int = 8
    """The view may fail to match the last usable frame this many times before a new shot is started."""
    settled_shot_frames: int = 4
    """Only a shot this long waits for its view to return. The right eye's offsets are recorded at this interval too."""
    max_click_lag_frames: int = 64
    """This many usable frames are kept, so that a point can be started in a frame that the tracker has passed."""
    untracked_std_fraction: float = 0.25
    """The standard deviation of a point that cannot be tracked, as a fraction of its distance from the camera."""
    first_window_frames: int = 8
    """The first window is short, so that there is soon a run to open."""
    window_frames: int = 64
    """Each later window is saved after this many frames of the source. A longer jump between frames is a gap."""
    max_stream_window_s: float = 3.0
    """With a device or a stream, a window is also saved after this much of the source's time."""


LIVE_PIPELINE = LivePipelineOptions()
