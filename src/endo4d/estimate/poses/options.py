"""Thresholds of camera pose estimation. Live runs share those of `rigid`, `bundle` and `shared_motion`."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class PoseObservationOptions:
    """The choice of the tracks that poses are estimated from."""

    side_px: int = 320
    """The longer side of the image in whose pixels poses are estimated."""
    tracks_per_frame: int = 900
    """Tracks are subsampled to about this many in a typical frame."""
    max_variance: float = 4.0
    """A track is confident below this variance, in pixels squared at `side_px`."""
    tool_margin_fraction: float = 1 / 64
    """Tissue within this fraction of the width from a tool is pushed by the tool, and has its depth."""


@dataclass(frozen=True)
class RigidMotionOptions:
    """The rigid motion since a keyframe, and the test of whether it is the camera's.

    An unexplained fraction is the rigid fit's median residual over the geometric mean of the median motion and
    the stillest part's.
    """

    min_points: int = 12
    """The fewest points that a pose is fitted to."""
    min_kept_fraction: float = 0.6
    """A new keyframe starts once less than this fraction of the last one's points is seen."""
    max_motion_fraction: float = 0.1
    """A new keyframe starts once the median point has moved this fraction of the longer side."""
    stillest_percentile: int = 10
    """The percentile of the points' motion that stands for the stillest part of the view."""
    min_motion_px: float = 0.5
    """If the camera moves, even the stillest part of the view moves further than this."""
    max_unexplained_fraction: float = 0.17
    """The most that a moving camera leaves. A fit warns of a close call from `certain_unexplained_fraction` to this."""
    min_extent_fraction: float = 0.5
    """Points must cover this fraction of their usual area to show camera motion: any small piece moves rigidly."""
    certain_unexplained_fraction: float = 0.12
    """With less unexplained, the camera certainly moves. Real moving cameras leave up to 0.1."""
    likely_unexplained_fraction: float = 0.145
    """With less unexplained, the camera is taken to move. A beating heart leaves as little as 0.17."""
    possible_unexplained_fraction: float = 0.45
    """With more unexplained, the camera is surely still. One that moves over strong deformation leaves this much."""


@dataclass(frozen=True)
class PoseBundleOptions:
    """The bundle adjustment. The fit of a single pose uses the same noise and depth weight."""

    noise_px: float = 0.15
    """The standard deviation of a tracked pixel."""
    depth_weight: float = 0.6
    """The weight of a residual in measured log depth, which errs more than flow does."""
    prior_depth_weight: float = 0.03
    """The same for a depth prior. A guess that is a fifth off counts as about a pixel."""
    iterations: int = 8
    """The number of Gauss-Newton iterations."""
    max_observations: int = 80_000
    """Points are subsampled until about this many observations remain."""
    max_points: int = 2500
    """The largest number of points that are adjusted."""


@dataclass(frozen=True)
class TrocarPivotOptions:
    """The test that tells tilting tissue from a scope that swings about its trocar."""

    deformation_modes: int = 3
    """The number of principal components of the deformation. A travelling breath has two, and a pull one."""
    min_frames: int = 16
    """The test is skipped for shorter clips."""
    min_points: int = 20
    """The test is skipped with fewer long-lived points."""
    max_swing_ratio: float = 9.0
    """The largest swing, as a multiple of the median deformation: tissue that hardly deforms has not tilted much."""
    max_unexplained_fraction: float = 0.35
    """The largest residual at the pivot that the deformation may leave, as a fraction of the tilt that it explains."""


@dataclass(frozen=True)
class SharedMotionOptions:
    """Whether motion that all the tissue shares is the camera's, and the error bars for the other case."""

    max_excursion_fraction: float = 0.15
    """The furthest that tissue moves as a whole, as a fraction of its distance.

    That is 10 mm at the usual distance, which is how far quiet breathing moves an organ.
    """
    min_return_fraction: float = 0.5
    """Motion comes back if it covers this fraction of its range in each direction."""
    breath_s: float = 4.0
    """A path's linear trend over this long holds nothing of a breath."""
    reading_margin: float = 1.06
    """Error bars add this multiple of how far a point would move under another interpretation of the motion.

    That distance is an estimate too, from a smooth field that falls short of the tracks by a few percent.
    """
    first_pose_std: float = 0.001
    """The error of the first pose, as a fraction of the distance. Training moves each pose by a fraction of a pixel."""
    drift_factor: float = 0.017
    """An estimated path's standard deviation in each axis, over the root of its length times the tissue's distance.

    On the phantom, 100 mm at a distance of 60 mm are found to 1.2 to 2.8 mm.
    """


@dataclass(frozen=True)
class GivenPoseCorrectionOptions:
    """The correction of poses that came with the source."""

    smoothing_frames: int = 11
    """The Savitzky-Golay window that keeps the slow course of jittery poses. Shorter clips are not corrected."""
    max_jerk_ratio: float = 0.4
    """Given poses are corrected only if the path from the images has at most this fraction of their jerk."""
    overlap_frames: int = 4
    """Frames that lack a pose are adjusted together with this span of the frames that have one."""


@dataclass(frozen=True)
class PoseInterpolationOptions:
    """The poses of frames that do not train."""

    max_extrapolation_frames: float = 2.0
    """How far the camera keeps moving past the first or last known pose."""
    max_cubic_fraction: float = 0.9
    """The weight of cubic against linear interpolation on a smooth path."""
    min_smoothness: float = 0.5
    """A path is jerky if, on average, less than this fraction of its acceleration lasts from frame to frame."""


@dataclass(frozen=True)
class PoseEstimationOptions:
    """All the thresholds of camera pose estimation, grouped by the step that reads them."""

    min_colmap_registered_fraction: float = 0.7
    """COLMAP's result is refused if it registers less than this fraction of the frames."""
    max_still_shift_fraction: float = 0.08
    """Without measured depth, a still camera gets a warning if the view moves by this fraction of its longer side."""
    observations: PoseObservationOptions = field(default_factory=PoseObservationOptions)
    """The choice of the tracks that poses are estimated from."""
    rigid: RigidMotionOptions = field(default_factory=RigidMotionOptions)
    """The rigid motion since a keyframe, and the test of whether it is the camera's."""
    bundle: PoseBundleOptions = field(default_factory=PoseBundleOptions)
    """The bundle adjustment. The fit of a single pose uses the same noise and depth weight."""
    pivot: TrocarPivotOptions = field(default_factory=TrocarPivotOptions)
    """The test that tells tilting tissue from a scope that swings about its trocar."""
    shared_motion: SharedMotionOptions = field(default_factory=SharedMotionOptions)
    """Whether motion that all the tissue shares is the camera's, and the error bars for the other case."""
    given: GivenPoseCorrectionOptions = field(default_factory=GivenPoseCorrectionOptions)
    """The correction of poses that came with the source."""
    interpolation: PoseInterpolationOptions = field(default_factory=PoseInterpolationOptions)
    """The poses of frames that do not train."""


POSES = PoseEstimationOptions()
