"""Thresholds of live estimation. Pixels are those of the small images that the tracker is given."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class LiveScreeningOptions:
    """The rejection of unusable frames, and the flow between usable ones."""

    reference_frames: int = 64
    """The number of recent good frames that a new frame is compared with."""
    reference_interval_frames: int = 4
    """One good frame in this many becomes a reference."""
    min_detail_levels: float = 0.05
    """A frame with less detail, in grey levels, is unusable too."""
    min_rough_correlation: float = 0.65
    """If the quickest flow leaves a lower correlation than this, better flow is worth its time."""


@dataclass(frozen=True)
class LiveEyeOptions:
    """The running estimate of the right eye's row offset and lead in time."""

    check_interval_frames: int = 12
    """The vertical disparity is measured once in this many frames."""
    initial_check_interval_frames: int = 4
    """The shorter interval that applies until `kept_checks` measurements exist."""
    kept_checks: int = 8
    """The number of recent measurements that are fitted together."""
    sample_spacing_px: int = 9
    """The spacing of the pixels at which the vertical disparity is sampled."""
    row_noise_px: float = 0.25
    """The scale of the robust fit to the vertical disparity."""
    min_lead_change_frames: float = 0.6
    """The lead is updated only if the new estimate differs by more than this."""
    min_speed_std_px: float = 0.25
    """The lead is fitted only if the vertical speeds vary by more than this, in pixels a frame."""


@dataclass(frozen=True)
class LiveBindingOptions:
    """The binding of points to the tracker's nodes."""

    search_radius_cells: float = 1.5
    """A point can bind to a node within this many of the tracker's cells."""
    candidate_nodes: int = 4
    """The number of nearest nodes from which the best is chosen."""
    min_health: float = 0.3
    """A node whose recent mean confidence is below this no longer matches."""
    max_variance: float = 2.0
    """A point leaves a node that no longer matches once that node's variance exceeds this, in pixels squared."""
    unbound_step_std_px: float = 0.15
    """The error that one frame's flow adds to an unbound point."""
    unbound_step_std_fraction: float = 0.06
    """The further error of that step, as a fraction of its length."""
    rebind_interval_frames: int = 4
    """Unbound points, and those on failing nodes, look for a node once in this many frames."""


@dataclass(frozen=True)
class LivePointOptions:
    """The 3D positions and errors of bound points."""

    outside_margin_fraction: float = 0.08
    """Tissue up to this fraction of the image outside it still moves as the image's edge does."""
    max_return_error_fraction: float = 0.03
    """A point that returns to view keeps its node if that is within this fraction of the longer side from it."""
    tracker_std_fraction: float = 0.4
    """The fraction of the tracker's own standard deviation that is reported. It was set on three stereo clips."""
    unseen_std_fraction: float = 0.02
    """The error in depth of a point under other tissue or out of view, as a fraction of the depth."""


@dataclass(frozen=True)
class LivePoseOptions:
    """The decision that the camera moves, and the fit of its pose.

    An unexplained fraction is the median residual of the rigid fit over the size of the motion.
    """

    points_across: int = 18
    """The number of points along the longer side of the grid that the pose is fitted to."""
    iterations: int = 3
    """The Gauss-Newton iterations in each frame. The first fit after a keyframe takes twice as many."""
    max_variance: float = 1.0
    """A track is confident below this variance, in pixels squared."""
    confirmation_frames: int = 6
    """This many frames in a row must look like camera motion. One that certainly does counts three times."""
    start_unexplained_fraction: float = 0.115
    """The camera starts to move with less unexplained than this.

    A beating heart comes down to 0.1 for moments, so this asks more than a fit does of a whole clip.
    """
    continue_unexplained_fraction: float = 0.3
    """The looser limit for a camera that is already moving, or for a guessed depth."""
    unclear_unexplained_fraction: float = 0.45
    """With less unexplained than this, the motion may be the camera's."""
    still_interval_frames: int = 2
    """While the camera is still, its motion is tested once in this many frames."""
    keyframe_interval_frames: int = 32
    """The keyframe is renewed after this many frames."""
    min_warning_motion_fraction: float = 0.02
    """Unclear motion of less than this fraction of the longer side is not worth a warning."""
    catch_up_fraction: float = 0.15
    """A pose that was held still during breathing then closes this fraction of its gap to the path in each frame."""


@dataclass(frozen=True)
class LiveEstimationOptions:
    """All the thresholds of live estimation, grouped by the step that reads them."""

    shading_interval_frames: int = 4
    """Without any other depth, it is guessed from shading once in this many frames."""
    aperture_interval_frames: int = 64
    """The field of view is found again once in this many frames."""
    refiner_interval_frames: int = 3
    """The tool refiner runs once in this many frames, and flow warps its outline through the others."""
    overlay_interval_frames: int = 6
    """The interval between the frames that are sampled to find fixed text on the image."""
    screening: LiveScreeningOptions = field(default_factory=LiveScreeningOptions)
    """The rejection of unusable frames, and the flow between usable ones."""
    eyes: LiveEyeOptions = field(default_factory=LiveEyeOptions)
    """The running estimate of the right eye's row offset and lead in time."""
    binding: LiveBindingOptions = field(default_factory=LiveBindingOptions)
    """The binding of points to the tracker's nodes."""
    points: LivePointOptions = field(default_factory=LivePointOptions)
    """The 3D positions and errors of bound points."""
    pose: LivePoseOptions = field(default_factory=LivePoseOptions)
    """The decision that the camera moves, and the fit of its pose."""


LIVE_ESTIMATION = LiveEstimationOptions()
