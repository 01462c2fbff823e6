"""Thresholds of tissue tracking, from a frame's texture to 3D tracks.

A node is a grid point of one of the tracker's keyframes. Sizes in `_px` are in pixels of the tracked frames, and those
in `_samples` are on the coarse depth grid unless another is named. A sigma is a Gaussian's standard deviation. The
pattern is a frame's band-passed texture, and layers are organs that slide over each other.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class TrackerTextureOptions:
    """The band-pass filter and the masks that turn a frame into the tracker's input."""

    fine_sigma_px: float = 0.8
    """The sigma of the blur that removes detail finer than the band that is kept."""
    coarse_sigma_px: float = 5.0
    """The sigma of the local brightness, which is subtracted and divided out."""
    dark_levels: float = 25.0
    """Grey levels added to the local brightness before dividing by it. Below this, contrast is mostly noise."""
    max_contrast_fraction: float = 0.09
    """Contrast saturates at this fraction of the local brightness, so that strong edges do not dominate."""
    glare_margin_px: int = 2
    """Pixels this near glare are masked out of the pattern."""
    tool_margin_px: int = 3
    """Pixels this near a tool are masked out of the pattern."""
    glare_halo_px: int = 4
    """Within this distance of glare, flow and pattern partly follow the glare."""
    tool_halo_px: int = 12
    """Within this distance of a tool, flow and pattern partly follow the tool."""


@dataclass(frozen=True)
class KeyframeMatchingOptions:
    """The alignment of a keyframe with a new frame."""

    max_gradient: float = 2.0
    """Differences between neighbouring nodes are clipped to this before the displacement's gradient is averaged."""
    window_sigma_px: float = 8.0
    """The sigma of the Lucas-Kanade window, and of the smoothing of the map from keyframe to frame."""
    correlation_sigma_px: float = 8.0
    """The sigma of the window over which the correlation and the residual are measured."""
    min_correlation: float = 0.3
    """At or below this correlation, a match has confidence 0."""
    confident_correlation: float = 0.7
    """At or above this correlation, a match has confidence 1. Below it, a node counts as mismatched."""
    broad_sigma_px: float = 16.0
    """Motion on a finer scale than this may be noise."""
    gradient_sigma_px: float = 12.0
    """The sigma over which the gradient of the displacement is averaged."""
    relaxation_fraction: float = 0.6
    """The fraction of the map's roughness that is smoothed away in each frame, before matching."""
    wide_window_weight: float = 0.05
    """The weight of a window five times wider, which decides where the local pattern says little."""
    damping: float = 0.002
    """Added to the diagonal of the Lucas-Kanade normal equations."""
    min_mismatched_fraction: float = 0.02
    """The coarse search runs once more than this fraction of the nodes is mismatched."""
    search_backoff_factor: float = 1.5
    """After a search, its threshold rises by this multiple of the fraction that is still mismatched.

    So tissue that has changed for good is searched for only every few frames.
    """
    search_backoff_decay: float = 0.88
    """That rise of the threshold is multiplied by this at each match."""
    max_flow_failure_fraction: float = 0.15
    """If flow fails to carry the fine pattern on this fraction of the clear tissue, broad shapes replace it there."""


@dataclass(frozen=True)
class KeyframeNodeOptions:
    """The motion and the variance of a keyframe's nodes."""

    min_track_spacing_px: int = 4
    """Where nodes lie closer together than this, only some of them are output as tracks."""
    seen_step_std_px: float = 0.15
    """The error that one frame's flow adds to a visible node. It adds up in variance."""
    seen_step_std_fraction: float = 0.04
    """The further error of that step, as a fraction of its length."""
    hidden_step_std_px: float = 0.08
    """The error that one frame's inpainted motion adds to a hidden node. It adds up in standard deviation."""
    hidden_step_std_fraction: float = 0.08
    """The further error of that step, as a fraction of its length."""
    wound_margin_px: int = 3
    """The lines that mask an open tear are this much thicker than a cell."""
    inpainting_sigma_nodes: int = 2
    """The range over which a hidden node takes its neighbours' motion."""
    fine_noise_fraction: float = 0.12
    """The fraction of a node's variance that lies in fine detail."""
    independent_samples: float = 5.0
    """The number of independent samples of the pattern in one matching window."""
    mismatch_std_px: float = 1.0
    """The error of a match, for each unit by which its correlation falls short of 1."""
    max_std_px: float = 5.0
    """A track with a larger standard deviation says nothing of where its tissue is."""


@dataclass(frozen=True)
class KeyframeSchedulingOptions:
    """When keyframes are added, and which are aligned in each frame."""

    min_cost_images: float = 0.3
    """Aligning even a small keyframe is taken to cost this fraction of aligning a whole image."""
    min_visible_fraction: float = 0.25
    """A keyframe whose tissue in view is less than this fraction of its cost waits a frame or more."""
    new_tissue_fraction: float = 0.06
    """A keyframe is added once this fraction of the tissue has no track."""
    changed_tissue_fraction: float = 0.25
    """A keyframe is added once this fraction of the tissue has changed its appearance or its area."""
    min_gap_frames: int = 3
    """The usual minimum interval before a keyframe for new tissue."""
    min_changed_gap_frames: int = 16
    """The minimum interval before a keyframe for changed tissue."""
    fast_interval_frames: int = 4
    """The fast profile smooths waiting keyframes, and considers a new one, once in this many frames."""
    max_area_ratio: float = 2.2
    """Tissue counts as changed once its area has grown or shrunk by this factor."""


@dataclass(frozen=True)
class DriftOptions:
    """The error that accumulates while no keyframe confirms a node's motion."""

    min_agreement: float = 0.6
    """The mean confidence around a node below which a match confirms nothing. Blank walls reach this by chance."""
    confident_agreement: float = 0.8
    """With this mean confidence, the node is where its keyframe says, and its drift is reset."""
    min_precision: float = 0.02
    """The precision below which a match confirms nothing, since it can slide along streaks.

    It is in 1 / pixels squared, in the direction that the pattern constrains least.
    """
    confident_precision: float = 0.06
    """A match with this precision fixes both directions."""
    confident_correlation: float = 0.9
    """A patch that correlates so well does not do so by chance, even if an occluder leaves it few neighbours."""
    neighbourhood_sigma_nodes: float = 12.0
    """The sigma of a node's neighbourhood, which is wider than a tool."""
    min_confirmed_fraction: float = 0.1
    """Where less of the neighbourhood is confirmed, matches count less, and nodes follow the frame-to-frame flow."""
    std_fraction: float = 0.5
    """The standard deviation, as a fraction of the largest unconfirmed displacement. `benchmarks/bars.py` fits it."""
    unverified_step_fraction: float = 0.011
    """The fraction of the longer side added for each frame that matches neither a keyframe nor the previous frame."""
    max_std_fraction: float = 0.25
    """The cap on the standard deviation, as a fraction of the longer side. Such a point could be anywhere in view."""


@dataclass(frozen=True)
class RedetectionOptions:
    """The search for tissue after an unmasked occluder has dragged its nodes away.

    Beside its position, each node has an undragged one: while the node is unmatched, that moves only as matched nodes
    do. Lost tissue is searched for from there, and is accepted where its neighbours are found too.
    """

    neighbourhood_sigma_px: float = 20.0
    """The sigma of the region whose nodes must agree on a match. One patch can match by chance."""
    min_agreement: float = 0.5
    """The mean confidence that this region needs for a node to count as matched."""
    max_roughness_px: float = 1.0
    """The node must also have moved as its neighbours have, to within this: a dragged node can match along a line."""
    confident_agreement: float = 0.9
    """With this mean confidence, a node counts as matched however it has moved."""
    min_redetected_agreement: float = 0.7
    """The mean confidence that a search's result needs. It is high, since a blank wall half matches anywhere."""
    min_gain: float = 0.2
    """The result's mean confidence must also exceed that at the nodes' current positions by this much."""
    min_jump_fraction: float = 0.01
    """A node that is put back from further than this fraction of the longer side had been dragged."""
    min_lost_fraction: float = 0.01
    """The search runs once this fraction of the nodes is unmatched and that far from its undragged position."""


@dataclass(frozen=True)
class UnmaskedOccluderOptions:
    """The masks, made with hindsight, of occluders that dragged tracks away."""

    min_dragged_fraction: float = 0.02
    """If this fraction of the tracks is put back in one frame, an occluder may be dragging them."""
    min_dragging_frames: int = 4
    """If that happens in this many frames close together, the occluder is masked and the clip is tracked again."""
    max_occlusion_frames: int = 40
    """Tissue that is unmatched for longer than this may just as well have changed."""
    min_riding_fraction: float = 0.3
    """A track is on the occluder if this fraction of its matches lies on top of occluded tissue."""
    margin_fraction: float = 0.02
    """Masks are grown by this fraction of the longer side, since a partly occluded patch still matches."""
    max_masked_fraction: float = 0.7
    """A frame with more of its tissue occluded, as by a flash, has too little left to track, and stays unmasked."""
    grid_side_px: int = 80
    """The longer side of the grid on which occluders are outlined."""
    lost_confidence: float = 0.25
    """A track with less match confidence is lost."""
    matched_confidence: float = 0.75
    """A track with more match confidence is matched."""
    window_frames: int = 12
    """The span in which dragged frames count as one episode, and over which a track is judged before and after."""


@dataclass(frozen=True)
class DepthEdgeOptions:
    """The detection of depth discontinuities between layers of tissue."""

    min_step: float = 0.025
    """The smallest difference in log depth between neighbouring samples that can be an edge."""
    gradient_factor: int = 5
    """An edge must also be this many times the upper quartile of the differences between neighbours."""
    change_factor: int = 3
    """An edge must also be this many times the upper quartile of the changes between frames."""
    min_length_samples: int = 14
    """Shorter edges are dropped."""
    max_edge_fraction: float = 0.45
    """An edge counts only where less than this fraction of the surrounding samples is on edges."""
    min_known_fraction: float = 0.6
    """An edge counts only where more than this fraction of the surrounding samples has measured depth."""
    max_layer_width_fraction: float = 0.5
    """The widest foreground layer behind which depth is inpainted, as a fraction of the longer side."""
    min_sharpness_fraction: float = 0.7
    """A ramp is a blurred edge if this fraction of its rise over 11 samples lies within 5. An even slope has 0.4."""


@dataclass(frozen=True)
class NodeLayerOptions:
    """The assignment of a keyframe's nodes to layers."""

    tear_radius_px: float = 10.0
    """Nodes this near a tear count as being at the tear."""
    min_cut_length_nodes: int = 10
    """Shorter cuts between layers are dropped."""
    edge_radius_samples: int = 3
    """Only this near a depth edge can tissue pass behind a layer."""
    inpainting_sigma_nodes: int = 2
    """The range over which a covered node takes its neighbours' change in depth."""


@dataclass(frozen=True)
class TearDetectionOptions:
    """The detection of incisions and tears from a keyframe's motion."""

    ridge_sigma_px: float = 7.0
    """The sigma at which the strain of a ridge is measured."""
    background_sigma_px: float = 32.0
    """The sigma of the surrounding strain, which is subtracted."""
    min_opening_strain: float = 0.08
    """The strain, above its surroundings, at which a node can be evidence of a tear."""
    min_ridge_strain: float = 0.05
    """The lower strain along which a ridge continues."""
    side_offset_px: float = 22.0
    """The distance from a ridge at which its two sides are checked."""
    min_length_px: float = 20.0
    """The length of a ridge that must show evidence."""
    min_side_correlation: float = 0.8
    """The correlation that both sides of a tear must keep."""
    min_correlation_dip: float = 0.07
    """How much lower than at its sides the correlation on a tear must be."""
    min_frame_fraction: float = 0.3
    """A node shows evidence if it does so in this weighted fraction of the frames."""
    min_evidence_fraction: float = 0.05
    """The fraction of a ridge that must show evidence. The crests of a fold form a wide web, of which less does."""
    max_compression_fraction: float = 0.3
    """Tissue that is compressed by more than this fraction of its strain is not torn."""
    max_mismatch_ratio: float = 0.9
    """A tear is kept if cutting it lowers the mismatch beside it to this fraction."""


@dataclass(frozen=True)
class CoarseSurfaceOptions:
    """The coarse, denoised depth maps that tracks are lifted onto."""

    outlier_stds: int = 4
    """A pixel is an outlier if it is this many standard deviations from its local median."""
    min_outlier_log_depth: float = 0.02
    """An outlier must also differ from that median by this much in log depth."""
    target_noise_fraction: float = 0.15
    """The depth noise that may remain after smoothing, as a fraction of the width of a sample."""
    max_blur_samples: float = 5.0
    """The largest sigma of that smoothing."""
    grid_samples: int = 160 * 128
    """Flow and depth are kept at about this many samples a frame."""
    tool_margin_samples: int = 3
    """Stereo matching spreads a tool's depth this far past its outline."""


@dataclass(frozen=True)
class TrackDepthOptions:
    """The denoising of depth along each track."""

    noise_sigma_samples: float = 3.0
    """The sigma over which a measurement's noise is estimated, on the half-size grid."""
    inpainting_sigma_samples: float = 2.0
    """The sigma over which unreliable depth is inpainted, on the half-size grid."""
    rest_sigmas_samples: tuple[float, ...] = (12.0, 6.0, 4.0, 3.0)
    """For each iteration, the sigma over which tracks agree on their rest positions, on the half-size grid."""
    max_modes: int = 64
    """The number of principal components in time that are filtered. The others are dropped."""
    min_frames: int = 8
    """The change in depth of a shorter clip is not filtered."""
    band_iterations: tuple[int, ...] = (1, 3, 9, 27)
    """The iterations of averaging with neighbours that separate the bands of spatial detail."""
    relief_iterations: int = 6
    """The iterations of averaging with neighbours that separate fine relief from the broad shape."""
    persistent_noise_fraction: float = 0.3
    """The fraction of a frame's variance that follows the tissue, and so survives a mean over time."""
    min_outlier_fraction: float = 0.01
    """A measurement within this fraction of the depth from its neighbours is no outlier."""
    min_peak_fraction: float = 0.015
    """Beside a tool, tissue whose depth has changed by this fraction more than most may be pressed or pulled."""
    peak_ratio: float = 4.0
    """There, a track that goes further by this many times its neighbours' change keeps a quarter of its weight."""
    stereo_noise_factor: float = 2.2
    """The stereo matcher pools its evidence, so its error is this many times the scatter between neighbours."""
    min_power_ratio: float = 4.0
    """Detail counts where its power is this many times the noise's."""


@dataclass(frozen=True)
class HiddenMotionOptions:
    """The motion of tracks that are hidden or out of view."""

    max_depth_ratio: float = 1.25
    """A point this many times deeper than the surface is hidden by it, or was not on it."""
    outside_margin_fraction: float = 0.1
    """Tissue up to this fraction of the image outside it still moves as the image's edge does."""
    tool_margin_samples: int = 6
    """Tracks this near a tool are matched on one side only, so inpainted motion does not rest on them."""
    min_break_fraction: float = 0.1
    """A track is at a break (a tear or a layer's edge) if cut off or covered in over this fraction of the frames."""
    break_radius_links: int = 16
    """Within this many links of a break, inpainting in the image would mix both sides, so the track graph is used."""
    min_links: int = 3
    """A track with fewer links in the graph moves with hardly any neighbour, and is marked as a stray."""
    dragged_frames: int = 7
    """The span of frames around its contact with a depth edge in which a track may be dragged by the other layer."""
    std_fraction: float = 0.12
    """The error of inpainted motion, as a fraction of that motion."""


@dataclass(frozen=True)
class MotionModeOptions:
    """The modes of motion over time, by which a track is followed between two sightings."""

    count: int = 8
    """The number of modes. Weaker ones mostly hold the tracks' noise, and the errors of inpainting."""
    noise_factor: float = 50.0
    """A mode is half trusted at this many times the mean power of the rest, whose errors last for many frames."""
    inpainted_weight: float = 0.01
    """The weight of an inpainted position against a seen one. It decides a mode that acts only while it is hidden."""
    min_seen_fraction: float = 0.5
    """The modes come from the tracks that are seen in more than this fraction of the frames."""
    iterations: int = 2
    """How often the modes are found and the spans filled in, in turn."""
    grid_side: int = 24
    """The longer side, in samples, of the grid on which the rest of the motion is inpainted."""
    min_density_fraction: float = 0.3
    """A sample of that grid is inpainted if it has under this fraction of the usual number of seen tracks."""


@dataclass(frozen=True)
class TrackGraphOptions:
    """The graph that links tracks on the same piece of tissue."""

    neighbours: int = 8
    """The number of nearest tracks that a new track may be linked to."""
    sampled_frames: int = 24
    """The number of frames in which each link is checked."""
    separation_factor: float = 2.5
    """A pair has separated if it moves apart this many times as far as the track's median pair, plus the margin."""
    separation_margin_px: float = 3.0
    """The margin that is added to that distance."""
    max_edge_fraction: float = 0.25
    """A pair is unlinked if a depth edge lies between them in over this fraction of the frames that show both."""
    regularisation: float = 1e-5
    """The weight that holds a track to its own value, which decides only if it is linked to nothing known."""


@dataclass(frozen=True)
class MonocularTrackOptions:
    """The regularisation of tracks whose depth is not measured."""

    prior_std_fraction: float = 0.35
    """The standard deviation of a depth prior, as a fraction of the depth."""
    sheet_side_px: int = 48
    """The longer side of the grid of the smooth surface that tracks on a guessed depth are projected onto."""
    sheet_sigma_px: float = 1.2
    """The sigma of that surface's smoothing, on that grid."""
    depth_sigma_frames: float = 6.0
    """The sigma of the smoothing in time of a depth prior. Quicker changes are lighting, not motion."""
    max_deformation_ratio: float = 2.0
    """Tracks may move this many times as far as the wide-baseline matches show.

    At an edge those see only one direction, and each sees only a part of the clip.
    """
    deformation_iterations: int = 12
    """The iterations of averaging with neighbours before the two are compared."""
    suppressed_std_fraction: float = 0.5
    """This fraction of the motion that was removed as tracking error goes into error bars, since it may be real."""
    along_ray_std_factor: float = 3.0
    """The motion that may pass unseen along the ray, or be taken for parallax, as a multiple of that across it."""


@dataclass(frozen=True)
class ChainedTrackerOptions:
    """The tracker that chains optical flow."""

    spacing_samples: int = 2
    """The distance between new tracks."""
    tool_margin_samples: int = 2
    """Flow this near a tool follows the tool, and is inpainted."""
    patch_radius_px: int = 6
    """The same margin in the frames' pixels. The larger of the two applies."""


@dataclass(frozen=True)
class TissueTrackingOptions:
    """All the thresholds of tissue tracking, grouped by the step that reads them."""

    max_error_fraction: float = 0.008
    """A track is reported as lost once its 90% interval exceeds this fraction of the image's longer side."""
    smoothing_neighbours: int = 12
    """The number of nearest tracks, itself included, that a track is averaged with in one iteration of smoothing."""
    texture: TrackerTextureOptions = field(default_factory=TrackerTextureOptions)
    """The band-pass filter and the masks that turn a frame into the tracker's input."""
    matching: KeyframeMatchingOptions = field(default_factory=KeyframeMatchingOptions)
    """The alignment of a keyframe with a new frame."""
    nodes: KeyframeNodeOptions = field(default_factory=KeyframeNodeOptions)
    """The motion and the variance of a keyframe's nodes."""
    keyframes: KeyframeSchedulingOptions = field(default_factory=KeyframeSchedulingOptions)
    """When keyframes are added, and which are aligned in each frame."""
    drift: DriftOptions = field(default_factory=DriftOptions)
    """The error that accumulates while no keyframe confirms a node's motion."""
    redetection: RedetectionOptions = field(default_factory=RedetectionOptions)
    """The search for tissue after an unmasked occluder has dragged its nodes away."""
    occluders: UnmaskedOccluderOptions = field(default_factory=UnmaskedOccluderOptions)
    """The masks, made with hindsight, of occluders that dragged tracks away."""
    edges: DepthEdgeOptions = field(default_factory=DepthEdgeOptions)
    """The detection of depth discontinuities between layers of tissue."""
    layers: NodeLayerOptions = field(default_factory=NodeLayerOptions)
    """The assignment of a keyframe's nodes to layers."""
    tears: TearDetectionOptions = field(default_factory=TearDetectionOptions)
    """The detection of incisions and tears from a keyframe's motion."""
    surfaces: CoarseSurfaceOptions = field(default_factory=CoarseSurfaceOptions)
    """The coarse, denoised depth maps that tracks are lifted onto."""
    depth: TrackDepthOptions = field(default_factory=TrackDepthOptions)
    """The denoising of depth along each track."""
    hidden: HiddenMotionOptions = field(default_factory=HiddenMotionOptions)
    """The motion of tracks that are hidden or out of view."""
    modes: MotionModeOptions = field(default_factory=MotionModeOptions)
    """The modes of motion by which a track is followed between two sightings."""
    graph: TrackGraphOptions = field(default_factory=TrackGraphOptions)
    """The graph that links tracks on the same piece of tissue."""
    monocular: MonocularTrackOptions = field(default_factory=MonocularTrackOptions)
    """The regularisation of tracks whose depth is not measured."""
    chained: ChainedTrackerOptions = field(default_factory=ChainedTrackerOptions)
    """The tracker that chains optical flow."""


TRACKING = TissueTrackingOptions()
