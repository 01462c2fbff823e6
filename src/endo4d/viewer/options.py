"""Options for the browser viewer: its timing, how gestures are read, and how much it shows.

The server draws a run (a fitted model, or live tracking) and sends the pictures to each browser tab. A session is the
set of threads that serves one tab, each of which repeats one step, such as drawing or measuring.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class ViewerServerOptions:
    """The server, and each tab's connection."""

    ports_to_try: int = 100
    """If the port is busy, this many consecutive ones are tried."""
    fit_refresh_s: float = 1.5
    """A fit in this process hands the viewer a new model at most this often."""
    disk_poll_s: float = 2.0
    """A run that is still being fitted is checked on disk this often."""
    remembered_pictures: int = 32
    """A tab remembers what this many pictures were drawn from. A click on an older one is refused."""
    max_unacknowledged_pictures: int = 2
    """No more pictures are sent until the page has shown these. Over a slow link, more would queue up and lag."""
    stop_timeout_s: float = 3.0
    """A session's threads get this long to stop. Long work is not waited for, since the user may have hit Ctrl-C."""
    final_update_timeout_s: float = 10.0
    """A closing viewer gets this long to bring a page up to date."""
    retry_delay_s: float = 5.0
    """A session's step that raised an error runs again after this delay."""


@dataclass(frozen=True)
class ViewerDrawingOptions:
    """Drawing a fitted run."""

    max_fps: int = 45
    """The highest rate at which a tab is sent pictures."""
    idle_poll_s: float = 0.01
    """The threads that draw and track check for new work this often."""
    panel_poll_s: float = 0.05
    """The threads that measure and update the side panel check this often."""
    colour_range_frames: int = 5
    """A map, such as of strain, takes its colour range from this many frames of the window (the part of the clip)."""
    max_pane_ratio: int = 5
    """The endoscope's image is padded to its pane's aspect ratio, but to at most this many times either side."""
    max_listed_items: int = 6
    """The side panel lists and plots this many points, pairs or regions."""
    max_labels: int = 26
    """If more points than this would be labelled with their names, none is."""
    max_labelled_group_size: int = 7
    """The points of a larger named group are not labelled."""


@dataclass(frozen=True)
class ViewerPickingOptions:
    """Turning clicks, strokes and loaded files into points."""

    fallback_frames: int = 4
    """If the endoscope cannot see the clicked tissue now, this many of the nearest frames that show it are tried."""
    on_surface_fraction: float = 0.01
    """Tissue within this fraction of its depth from the visible surface is not occluded."""
    stroke_step_px: int = 16
    """A stroke that the user draws is resampled at this spacing, in CSS pixels."""
    max_stroke_points: int = 32
    """A longer stroke is sampled more sparsely."""
    max_manual_rows: int = 20
    """A point with more rows in a loaded file is taken as a whole track, and not as a pick with manual corrections."""


@dataclass(frozen=True)
class ViewerLiveOptions:
    """Drawing a live run."""

    max_fps: int = 25
    """The highest rate at which a tab is sent pictures."""
    max_cpu_fraction: float = 0.3
    """Drawing takes at most this fraction of one core's time, so that tracking comes first."""
    max_side_px: int = 640
    """The endoscope's image is drawn with a longer side of at most this."""
    max_markers: int = 1000
    """Of the points that the tab did not click, only this many are marked, since a browser is slow with more."""


@dataclass(frozen=True)
class ViewerOptions:
    """All options of the viewer, by topic."""

    server: ViewerServerOptions = ViewerServerOptions()
    drawing: ViewerDrawingOptions = ViewerDrawingOptions()
    picking: ViewerPickingOptions = ViewerPickingOptions()
    live: ViewerLiveOptions = ViewerLiveOptions()


VIEWER = ViewerOptions()
