"""The thresholds and weights of depth estimation."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StereoMatcherOptions:
    """Options of stereo matching. "The grid" is the reduced size at which the eyes are searched."""

    matching_side_px: int = 160
    """Larger frames are searched with this longer side, or at half their size if that is more.

    After refinement on their own pixels, the result is as good.
    """
    range_side_px: int = 96
    """The longer side at which the range of disparities is found, before the search itself."""
    search_interval_frames: int = 4
    """How often the search runs.

    A layer that comes into view has no disparity to refine, and waits for the next one.
    """
    range_interval_frames: int = 24
    """How often the range of disparities is found anew. In between, a search keeps near the last one's range."""
    min_similarity_ratio: float = 0.8
    """If refining alone gives less than this fraction of the last search's similarity, the search runs at once."""
    max_left_right_error_px: float = 1.5
    """The tolerance of the left-right consistency check, on the grid."""
    edge_step_px: float = 1.0
    """Neighbours on the grid whose disparities differ by this are smoothed with half weight, so layers stay apart."""
    pooling_sigma_samples: float = 2.5
    """The sigma, on the grid, over which a Lucas-Kanade step is pooled."""
    wide_pooling_sigma_samples: float = 8.0
    """A wider sigma, which decides where the texture is weak."""
    wide_pooling_weight: float = 0.04
    """The weight of that wider pooling. More would flatten relief where the texture is good."""
    max_step_px: float = 2.0
    """Depth is left unknown where disparity steps by more on the grid, since upsampling would blend two layers."""
    min_confidence: float = 0.1
    """Depth is unknown where the similarity between the eyes is lower."""
    block_size_samples: int = 5
    """The side of SGM's matching block, on the grid."""
    similarity_window_samples: tuple[int, int] = (7, 7)
    """The width and height of the window, on the grid, over which the eyes' similarity is measured."""
    min_matches: int = 12
    """The fewest matched samples from which a range of disparities is taken."""
    max_texture_levels: float = 6.0
    """Fine texture is clipped to this many grey levels, so that glare does not outweigh the tissue."""


@dataclass(frozen=True)
class DisparityStepOptions:
    """Options for sharpening the steps in disparity between layers. Samples and pixels are the matcher's grid's."""

    window_samples: int = 11
    """A sample may join the nearest or the farthest layer in a window of this side, which spans a blurred step."""
    min_step_px: float = 1.0
    """Where disparity varies less in that window, there is no step to sharpen."""
    max_cost_ratio: float = 0.75
    """A layer must lower a sample's matching cost to this fraction, or noise would cut faint slopes into terraces."""
    pooling_sigma_samples: float = 4.0
    """The sigma over which matching costs are pooled where the image has no edge."""
    edge_contrast: float = 0.04
    """Neighbours whose log brightness differs by this are pooled with a quarter of the weight."""
    black_levels: float = 10.0
    """The grey levels added before that logarithm, so that noise in the dark makes no edges."""


@dataclass(frozen=True)
class EyeOffsetOptions:
    """Options for estimating the right eye's row offset and its lead: how many frames it is ahead of the left."""

    side_px: int = 320
    """The longer side at which the eyes are compared."""
    sample_frames: int = 8
    """The offsets are fitted on this many frames: the one that changes most in each part of the clip."""
    sample_stride_px: int = 4
    """The distance between the pixels that are sampled."""
    max_lead_frames: int = 4
    """Leads up to this are tried. The best must lie strictly inside that range."""
    min_lead_frames: float = 0.25
    """A smaller lead is taken to be 0."""
    min_speed_px_per_frame: float = 0.03
    """Slower motion is the noise of the optical flow."""
    max_lead_uncertainty: float = 0.02
    """If each frame of an undetected lead would change depth by more than this fraction, horizontal speeds are compared
    too.

    If they show nothing either, the user is warned.
    """
    max_horizontal_frames: int = 60
    """Horizontal speeds are compared over at most this many frames."""
    min_error_rise: float = 0.01
    """The mismatch must be this much larger one frame to either side of the best lead, or it shows nothing."""
    rough_side_px: int = 160
    """The longer side at which a rough disparity is searched, to bring the eyes together before flow is computed."""
    min_features: int = 12
    """The fewest SIFT matches from which a row offset is fitted."""
    robust_scale_px: float = 0.25
    """The scale of the robust fits, at `side_px`. Larger residuals count less and less."""


@dataclass(frozen=True)
class RightEyeAlignmentOptions:
    """Options for aligning the right eye with the left, and for finding the tissue that both see."""

    max_time_offset_frames: float = 0.15
    """A right frame this near to the left's instant is used as it is."""
    max_offset_px: float = 0.1
    """If the offsets move no pixel this far, the image is not resampled."""
    max_round_trip_px: float = 1.0
    """The tolerance of the forward-backward check that finds tissue hidden from one eye."""
    tool_extra_disparity_ratio: float = 1.2
    """How much more disparity than the tissue a tool in front of it may have, as a multiple of the tissue's."""


@dataclass(frozen=True)
class GivenDepthOptions:
    """Options for checking and correcting a source's own depth maps with its right eye."""

    sample_frames: int = 4
    """The baseline is inferred from this many frames."""
    sample_stride: int = 4
    """One in this many matched pixels is used."""
    min_match_confidence: float = 0.5
    """Only stereo matches above this confidence are used."""
    max_disparity_error_fraction: float = 0.01
    """The median error in disparity, as a fraction of the width, above which depth and eyes do not belong together."""
    baseline_tolerance_fraction: float = 0.1
    """The calibrated baseline is kept if the inferred one is within this fraction of it."""
    correction_sigma_px: float = 4.0
    """The sigma of the Gaussian over which corrections of disparity are averaged."""
    given_depth_weight: float = 0.03
    """The weight of the given depth, where a perfect stereo match has 1."""
    base_confidence: float = 0.5
    """The confidence in given depth that no stereo match supports."""


@dataclass(frozen=True)
class SurfaceFilterOptions:
    """Options of the temporal depth filter. A sample is one cell of its coarse grid."""

    memory_frames: float = 1.5
    """Fine relief is averaged over this many frames' worth of confident measurements. Broad motion is not averaged."""
    broad_sigma_samples: float = 5.0
    """The sigma that separates broad motion from fine relief."""
    forgetting_rate: float = 0.03
    """The fraction by which unmeasured depth moves towards a blend of its surroundings in each frame."""
    prior_update_rate: float = 0.1
    """The fraction by which guessed depth moves towards a new prior in each frame."""
    edge_step_interval_frames: int = 16
    """How often the smallest step in log depth that counts as an edge between layers is estimated again."""
    tool_margin_samples: int = 2
    """Depth this near to a tool's mask is ignored."""
    unseen_std_per_frame: float = 0.003
    """The growth of the standard deviation for each frame without a measurement, as a fraction of the depth."""


@dataclass(frozen=True)
class ShadingDepthOptions:
    """Options of the depth prior from shading. A sample is one cell of its coarse grid."""

    grid_side_samples: int = 80
    """The grid's longer side. Finer changes of brightness are texture, not shape."""
    blur_sigmas_samples: tuple[float, float] = (3.0, 10.0)
    """The darkness is smoothed by the mean of Gaussian blurs with these sigmas."""
    median_size_samples: int = 11
    """The size of the median filter. Dark spots narrower than about half of it are pigment, not pits."""
    max_log_depth: float = 0.9
    """A soft limit on log depth about its median. Tissue darker than this explains is more likely dark than far."""
    gain: float = 1.8
    """The change of log depth for each unit of log darkness, on tissue of one colour."""
    max_gain: float = 1.4
    """The upper limit of the gain, once mottling has reduced it."""
    half_gain_contrast: float = 0.045
    """The fine contrast that halves the gain.

    Pigment shows at every scale, so the broad shading of mottled tissue says less about its shape too.
    """
    off_axis_power: float = 1.3
    """The power of the cosine off the optical axis.

    1 converts distance to z, and the rest is the fall-off of the beam and the lens.
    """


@dataclass(frozen=True)
class PriorAlignmentOptions:
    """Options for aligning a depth prior between frames, and with the poses."""

    side_px: int = 160
    """The longer side of the reduced maps on which consecutive frames are compared."""
    nominal_disparity_range: float = 0.5
    """Each frame's disparity is first scaled so that its 5th to 95th percentile span this fraction of the median."""
    previous_frame_weight: float = 0.9
    """How far a frame is aligned to the one before. The rest stays with the nominal range, which stops drift."""
    correction_grid_cells: int = 12
    """The cells along each side of the grid of scale factors that fits a prior to 3D points."""
    min_points: int = 8
    """A frame needs this many 3D points in view to get its own grid of scale factors."""


@dataclass(frozen=True)
class DepthOptions:
    """All options of depth estimation."""

    min_matched_fraction: float = 0.15
    """Stereo must give depth on this fraction of the tissue, or the right eye is not used."""
    network_short_side_px: int = 364
    """The shorter side of Depth Anything's input.

    It was trained at 518; this size halves the time, and a prior needs no fine detail.
    """
    matcher: StereoMatcherOptions = StereoMatcherOptions()
    steps: DisparityStepOptions = DisparityStepOptions()
    eye_offsets: EyeOffsetOptions = EyeOffsetOptions()
    right_eye: RightEyeAlignmentOptions = RightEyeAlignmentOptions()
    given: GivenDepthOptions = GivenDepthOptions()
    surface: SurfaceFilterOptions = SurfaceFilterOptions()
    shading: ShadingDepthOptions = ShadingDepthOptions()
    alignment: PriorAlignmentOptions = PriorAlignmentOptions()


DEPTH = DepthOptions()
