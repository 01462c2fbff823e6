"""The limits of the verdict, and the thresholds and sample sizes of scoring. docs/report.md explains the limits."""

from dataclasses import dataclass


@dataclass(frozen=True)
class VerdictLimitOptions:
    """In each pair, a figure above the first number is rated "with care", and one above the second "no"."""

    unfitted_frames_fraction: tuple[float, float] = (0, 1 / 2)
    """The fraction of the frames that were not fitted."""
    missing_steps_fraction: tuple[float, float] = (1 / 2, 9 / 10)
    """How far the fit falls short of the steps of `fast`, the shortest fit whose accuracy has been measured."""
    bad_tissue_fraction: tuple[float, float] = (0.05, 1 / 3)
    """The fraction of the tissue that is not drawn, that is lost, or that is implausibly stretched."""
    slipped_points_fraction: tuple[float, float] = (1 / 6, 1 / 3)
    """The fraction of the points that are off their tissue. The flow that checks them is wrong on up to an eighth."""
    lost_pattern_fraction: tuple[float, float] = (0.2, 0.4)
    """The fraction of the pattern that is lost in a side view. A thin surface loses a tenth, and a fog a half."""
    depth_error_fraction: tuple[float, float] = (0.03, 0.1)
    """The relative error of the depth, and so of any length."""
    parallax_std_fraction: tuple[float, float] = (0, 0.1)
    """The relative standard deviation of depth from parallax. One eye never passes outright."""
    max_scale_error_fraction: float = 0.2
    """Lengths scaled by a tool's width can be used where the scale's 90% interval is within this."""
    min_frame_points: int = 10
    """A frame in which fewer of the verdict's grid of points can be judged is left out of the checks of tracks."""
    min_matched_fraction: float = 0.2
    """A frame is checked for slip only if this fraction of its seen points can be matched in the footage."""


@dataclass(frozen=True)
class TrackProbeOptions:
    """How the grid of points that the verdict checks is sampled, and matched against the footage."""

    max_windows: int = 6
    """A longer run is checked in this many windows, evenly spread."""
    max_frames: int = 8
    """The grid is followed through this many training frames of each window."""
    grid_side_points: int = 32
    """The number of points along the image's longer side."""
    image_side_px: int = 320
    """Footage and renders are compared with their longer side at most this."""
    min_coverage: float = 0.3
    """A pixel counts as drawn if the render's accumulated opacity is above this."""
    shading_sigma_px: float = 4.0
    """A Gaussian blur of this width estimates the shading, which is removed before matching."""
    pattern_contrast: float = 0.1
    """Detail saturates at about this difference of log intensity, so highlights count no more than vessels."""
    patch_side_px: int = 15
    """The size of the patches whose correlation confirms a match."""
    min_correlation: float = 0.6
    """A match counts only if its patches' normalised cross-correlation is above this."""
    covariance_margin: float = 1e-3
    """The patches' covariance must exceed what `min_correlation` asks for by this, which rejects faint pattern."""


@dataclass(frozen=True)
class SideViewOptions:
    """The check that the model keeps its pattern when it is seen from the side."""

    offset_fraction: float = 0.4
    """The camera is moved to the right by this fraction of the median depth."""
    min_pixels: int = 100
    """A frame with fewer pixels to compare is not judged."""
    frames: int = 3
    """The check is averaged over this many training frames, evenly spread."""


@dataclass(frozen=True)
class ImageScoringOptions:
    """Which frames are scored against the source."""

    playback_frames: int = 60
    """The playback rate is timed over this many frames."""
    max_vgg_frames: int = 32
    """LPIPS with VGG scores at most this many frames, since each takes seconds. The benchmarks hold out up to 20."""
    max_report_pixels: int = 100_000_000
    """With more pixels than this, which is 305 frames of 640x512, the report scores only a sample of the frames."""
    sample_pixels: int = 12_000_000
    """The report's sample has about this many pixels, within the bounds on its frames."""
    min_sample_frames: int = 4
    """The report's sample has at least this many frames."""
    max_sample_frames: int = 20
    """The report's sample has at most this many frames."""
    training_pixel_fractions: tuple[float, float] = (0.03, 0.17)
    """Factors on `max_report_pixels` and `sample_pixels` for training frames, which are no test and get less time."""
    max_shape_frames: int = 8
    """At most this many frames are compared with given depth and, unless they are held out, with the right eye."""
    min_untrained_fraction: float = 0.01
    """Pixels that never trained get a warning from this fraction on. Most clips have a few, by a tool's edge."""
    min_untrained_effect_db: float = 0.1
    """Fewer such pixels still get a warning if they lower the PSNR on tissue by this much."""


@dataclass(frozen=True)
class GroundTruthOptions:
    """Scores against labels, and against the phantom's exact geometry."""

    accuracy_thresholds: tuple[int, ...] = (2, 4, 8, 16, 32)
    """Accuracy and Average Jaccard are averaged over these errors, in pixels or in mm."""
    phantom_grid_columns: int = 24
    """About this many tracks span the phantom's width."""
    min_length_mm: float = 5.0
    """A pair of points is scored as a length only if it is at least about this far apart."""
    max_length_mm: float = 30.0
    """A pair of points is scored as a length only if it is at most about this far apart."""


@dataclass(frozen=True)
class ScoreboardOptions:
    """The scores of `endo4d bench`."""

    max_folder_depth: int = 5
    """Clips are looked for this many folders down. VL-SurgPT's sequences lie four down."""
    label_noise_px: float = 5.0
    """People's labels on real tissue are accurate to about this."""
    baseline_flow_side_px: int = 640
    """The baseline of chained optical flow runs with the image's longer side at most this."""
    max_length_points: int = 500
    """At most this many labelled points are paired up into lengths."""
    max_length_pairs: int = 200
    """At most this many lengths are scored in a clip."""


@dataclass(frozen=True)
class InspectionOptions:
    """The estimates of `endo4d inspect`."""

    sample_frames: int = 6
    """This many frames are examined for depth and poses, and shown side by side on the contact sheet."""
    min_moving_view_fraction: float = 0.3
    """The camera counts as moving if more of the view leaves the image. Moving tissue can seem to take a quarter."""


@dataclass(frozen=True)
class FootagePlaybackOptions:
    """How the source's frames are read ahead for playback."""

    chunk_frames: int = 32
    """Frames are decoded in chunks of this many."""
    max_cached_chunks: int = 6
    """Beyond this many chunks, the least recently used is dropped."""


@dataclass(frozen=True)
class EvaluationOptions:
    limits: VerdictLimitOptions = VerdictLimitOptions()
    probe: TrackProbeOptions = TrackProbeOptions()
    side_view: SideViewOptions = SideViewOptions()
    scoring: ImageScoringOptions = ImageScoringOptions()
    truth: GroundTruthOptions = GroundTruthOptions()
    bench: ScoreboardOptions = ScoreboardOptions()
    inspection: InspectionOptions = InspectionOptions()
    playback: FootagePlaybackOptions = FootagePlaybackOptions()


EVALUATION = EvaluationOptions()
