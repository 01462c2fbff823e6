"""The thresholds and counts for planning, running and joining fits. Those that users set are in `train/config.py`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LoopClosureOptions:
    """How windows that show the same tissue are matched, and how the matches are weighted."""

    views_per_window: int = 6
    """This many evenly spaced training frames of each window are rendered for matching."""
    max_windows_per_view: int = 2
    """Each view is matched to at most this many earlier windows."""
    max_points_per_match: int = 60
    """A match is thinned to at most this many 3D correspondences."""
    max_offset_fraction: float = 0.2
    """Two views are matched only if tissue projects less than this far apart in them, relative to the longer side."""
    min_confidence: float = 0.5
    """A grid node gives a correspondence if the confidence of its flow, from 0 to 1, is above this."""
    min_confident_fraction: float = 0.25
    """A match is rejected if a smaller fraction of its grid nodes give correspondences."""
    seam_weight: float = 20.0
    """The weight of a seam between neighbouring windows. A loop has 1, since its tissue has deformed meanwhile."""
    residual_scale_fraction: float = 0.03
    """The scale of the robust loss, as a fraction of the distance to the tissue."""


@dataclass(frozen=True)
class ClusterOptions:
    """What each job asks of a Ray cluster."""

    max_cores_per_job: int = 8
    """Beyond this, fitting more windows at once gains more than giving each more threads."""
    job_memory_bytes: int = 2 << 30
    """The memory that Ray reserves for each job."""
    connect_timeout_s: int = 10
    """How long the cluster's address may take to accept a connection."""
    max_retries: int = 3
    """How often a job is started again after its worker has died."""


@dataclass(frozen=True)
class BackendCheckOptions:
    """How `endo4d doctor` checks and times a back end."""

    max_relative_error: float = 1e-2
    """Float32 is a hundred times closer than this, but a pixel on a splat's rim can round to either side."""
    training_steps: int = 6
    """The number of steps compared with the CPU's: enough for a CUDA graph to be warmed up, captured and replayed."""
    timed_scene: tuple[int, int, int] = (30_000, 640, 512)
    """The number of Gaussians, and the width and height in pixels, of the render that is timed."""
    emulated_timed_scene: tuple[int, int, int] = (100, 32, 24)
    """The same for a back end whose kernels run in an interpreter."""


@dataclass(frozen=True)
class PipelineOptions:
    """All the choices of `pipeline/`, apart from those of `live/`."""

    min_window_overlaps: int = 4
    """A change of view ends a window only once the window is this many times as long as its overlap."""
    focal_probe_frames: int = 4
    """This many frames are read first, to see whether the focal length needs estimating at all."""
    max_focal_frames: int = 320
    """The focal length is estimated from at most this many frames."""
    flow_tracks_across: int = 46
    """A caller's flow is stored as the tracks of a grid with about this many points along the longer side."""
    flow_track_frames: int = 20
    """A new grid takes over after this many frames, since tools and motion thin the tracks out."""
    lock_timeout_s: int = 60
    """How long a window's job waits for its folder's lock, which a worker that is being stopped may still hold."""
    loss_curve_points: int = 100
    """The run's record keeps the losses averaged into at most this many points."""
    max_listed_in_warning: int = 8
    """A warning names at most this many gaps or shot changes."""

    loops: LoopClosureOptions = LoopClosureOptions()
    cluster: ClusterOptions = ClusterOptions()
    backend_check: BackendCheckOptions = BackendCheckOptions()


PIPELINE = PipelineOptions()
