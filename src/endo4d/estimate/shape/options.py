"""The thresholds and weights of monocular shape from parallax.

A link is a dense match between two keyframes. It and depth are held at nodes, one in each small cell of pixels.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class ShapeKeyframeOptions:
    """Options for choosing keyframes. Motion is a fraction of the image's longer side."""

    spacing_fraction: float = 0.035
    """A frame becomes a keyframe once 30% of the image has moved further than this since the last one."""
    min_spacing_fraction: float = 0.003
    """The spacing is not reduced further once it is below this."""
    max_spacing_fraction: float = 0.08
    """The spacing is not increased further once it is above this."""
    min_keyframes: int = 7
    """With fewer keyframes the spacing is reduced, since two views can hardly tell a camera from deformation."""
    max_keyframes: int = 36
    """With more keyframes the spacing is increased."""


@dataclass(frozen=True)
class LinkMatchingOptions:
    """Options for matching two frames into a link."""

    coarse_side_px: int = 160
    """The longer side at which frames are matched first."""
    fine_side_px: int = 320
    """The longer side at which they are matched for the final adjustment."""
    fine_sigma_px: float = 0.7
    """The smaller sigma of the band-pass filter that gives the texture to match."""
    coarse_sigma_px: float = 4.0
    """The larger sigma of that filter."""
    dark_offset_levels: float = 8.0
    """Grey levels added before the logarithm is taken."""
    highlight_log_ratio: float = 0.25
    """A pixel is a highlight if the log of its darkest channel is this far above the local median."""
    window_sigma_cells: float = 0.8
    """The sigma of the Lucas-Kanade window."""
    correlation_sigma_cells: float = 2.0
    """The sigma over which the two frames' correlation and residuals are measured."""
    zero_confidence_correlation: float = 0.25
    """The correlation at which a match's confidence is 0."""
    full_confidence_correlation: float = 0.7
    """The correlation at which a match's confidence reaches 1."""
    independent_samples_per_cell: float = 3.0
    """The number of independent samples of the band-passed texture in a cell."""
    min_noise_fraction: float = 0.1
    """The floor of the image noise, as a fraction of the texture's typical contrast."""
    occlusion_log_depth: float = 0.2
    """A node is occluded in another keyframe if it lies this far behind that keyframe's surface, in log depth."""


@dataclass(frozen=True)
class ShapeReconstructionOptions:
    """Options for choosing which keyframes to link, and for deciding whether the camera moves."""

    link_gaps: tuple[int, ...] = (1, 2, 4, 8)
    """Each keyframe is linked to those that lie this many keyframes before and after it."""
    max_loop_links: int = 2
    """Each keyframe gets at most this many further links, to keyframes in which its view comes back."""
    max_loop_distance_fraction: float = 0.08
    """A view has come back if its tissue lies within this fraction of the longer side of where it was."""
    min_overlap_fraction: float = 0.25
    """Keyframes that are not neighbours are linked only if this fraction of one is visible in the other."""
    min_confidence: float = 0.3
    """Only matches above this confidence are used to fit a rigid motion, and to measure how far the view moves."""
    motion_fractions: tuple[float, float] = (0.02, 0.11)
    """A small and a large motion, as fractions of the longer side, at which `max_unexplained_fractions` apply."""
    max_unexplained_fractions: tuple[float, float] = (0.05, 0.16)
    """The fraction of those motions that a moving camera may leave unexplained.

    It rises with the motion, since a rigid scene mimics a small deformation well, and no tissue drags the whole view
    far.
    """
    min_motion_fraction: float = 0.002
    """Even the tissue that moves least must move by this fraction of the longer side, or the camera is still."""
    give_up_ratio: float = 2.5
    """Further links will not mend a scene that leaves this many times the allowed fraction unexplained."""
    distance_sample_nodes: int = 40
    """The distance between two views is measured on about this many nodes."""


@dataclass(frozen=True)
class LinkNoiseOptions:
    """The noise model that weighs a link's residuals."""

    correlated_nodes: float = 20.0
    """The number of nodes that one deformation, or one error of the light, affects alike. It inflates the variance."""
    min_flow_std_px: float = 0.03
    """The floor of the flow's standard deviation."""
    min_log_brightness_std: float = 0.01
    """The floor of the standard deviation of log brightness."""
    light_error_fraction: float = 0.05
    """The error of the light's model, as a fraction of the change in log distance."""
    ambient_light: float = 0.2
    """Added to the cosine of incidence, for the scattered light that reaches a steep flank."""
    local_sigma_nodes: float = 3.0
    """The sigma over which residuals are averaged to estimate the local noise."""


@dataclass(frozen=True)
class DepthSmoothnessOptions:
    """Options of the smoothness prior on log depth, relative to the guessed depth."""

    gradient_std: float = 0.2
    """The standard deviation of the first difference between neighbouring nodes."""
    curvature_std: float = 3.0
    """The standard deviation of the second difference, times the number of nodes along the longer side."""
    depth_edge_scale: float = 2.0
    """A larger difference in log depth, times the nodes along the longer side, may be the edge of a fold."""
    brightness_edge_scale: float = 0.03
    """A larger step in log brightness may be the edge of a fold."""


@dataclass(frozen=True)
class ShapeAdjustmentOptions:
    """Options of the Gauss-Newton bundle adjustment."""

    shared_prior_std: tuple[float, float, float, float] = (0.02, 0.05, 0.02, 0.025)
    """The prior's standard deviations of the three powers of the light and the log focal length.

    They are a tenth of what is thought likely, since links share errors but are counted as independent.
    """
    pose_damping: float = 10.0
    """The damping of poses and exposures. It holds what nothing measures, such as the scale."""
    depth_damping: float = 30.0
    """The damping of log depth, divided among a keyframe's nodes."""
    max_log_depth_step: float = 0.5
    """One iteration changes a node's log depth by at most this."""
    max_log_depth_range: float = 4.0
    """Log depth is kept within this of its median."""
    shared_prior_mean: tuple[float, float, float, float] = (0.8, 0.3, 0.2, 0.0)
    """The initial values and prior mean of the light's three powers (of distance, the cosine off the axis and the
    cosine of incidence) and of the log focal ratio.
    """


@dataclass(frozen=True)
class DepthFusionOptions:
    """Options for fusing the keyframes' depth maps."""

    robust_scale: float = 0.08
    """The scale of the robust mean, in log depth. A keyframe that differs by much more sees a fold in front."""
    scale_over_disagreement: float = 2.0
    """The scale rises to this multiple of the keyframes' mean difference around a node, which is noise and no fold."""
    half_detail_scatter: float = 0.08
    """Where the keyframes' log depths scatter this much, half of the fine relief is taken for noise and smoothed."""
    smoothing_sigma_fraction: float = 0.04
    """The sigma of that smoothing, and of the mean difference, as a fraction of the longer side."""
    rounds: int = 2
    """How often the keyframes are fused. After one round, they may still differ enough to seed a second layer."""
    unmeasured_weight: float = 0.02
    """The weight of depth that comes only from the prior, where a typical node has 1."""
    max_keyframes: int = 16
    """Each keyframe is fused with this many of the nearest views, itself included."""


@dataclass(frozen=True)
class ParallaxEvidenceOptions:
    """Options for estimating the result's error, and for accepting it.

    The factors that convert evidence to standard deviations were set on the clips of docs/results.md.
    """

    min_measured_fraction: float = 0.5
    """If parallax measured less of the tissue, it is no better than a guess."""
    max_depth_std_fraction: float = 0.2
    """If the depth's standard deviation is a larger fraction of the depth, parallax is no better than a guess."""
    focal_std_factor: float = 12.0
    """Converts the adjustment's own standard deviation of the focal length to a realistic one."""
    min_focal_std_fraction: float = 0.02
    """The lower limit of the focal length's relative standard deviation."""
    max_focal_std_fraction: float = 0.08
    """An estimated focal length is used only if its relative standard deviation is below this."""
    min_measured_precision: float = 2.0
    """A node counts as measured if the mean precision of log depth around it is above this."""
    rigid_noise_ratio: float = 0.6
    """Residual flow up to this multiple of the match's nominal noise is not deformation.

    Rigid scenes leave 0.3 to 0.5.
    """
    scatter_factor: float = 2.3
    """Converts the scatter of the keyframes' log depths to a standard deviation of depth."""
    relief_std_factor: float = 6.0
    """Converts the uncertainty that the poses leave in the relief to a standard deviation of depth."""
    unexplained_factor: float = 0.7
    """Converts the unexplained fraction of the motion to a standard deviation of depth."""
    base_depth_std_fraction: float = 0.02
    """A relative standard deviation of depth that is always added, in quadrature."""
    fold_blur_nodes: float = 0.5
    """On a slope, depth has a further standard deviation of what it changes over this many nodes.

    This is the most likely value on phantom colons with folds.
    """
    fold_frames: int = 24
    """That slope is averaged over this many frames."""


@dataclass(frozen=True)
class MonocularShapeOptions:
    """All options of monocular shape from parallax."""

    min_side_px: int = 64
    """Clips with a shorter side are not reconstructed."""
    min_frames: int = 3
    """Clips with fewer frames are not reconstructed."""
    lost_confidence: float = 0.02
    """The camera counts as lost where the link between consecutive keyframes has a lower mean confidence."""
    keyframes: ShapeKeyframeOptions = ShapeKeyframeOptions()
    matching: LinkMatchingOptions = LinkMatchingOptions()
    reconstruction: ShapeReconstructionOptions = ShapeReconstructionOptions()
    noise: LinkNoiseOptions = LinkNoiseOptions()
    smoothness: DepthSmoothnessOptions = DepthSmoothnessOptions()
    adjustment: ShapeAdjustmentOptions = ShapeAdjustmentOptions()
    fusion: DepthFusionOptions = DepthFusionOptions()
    evidence: ParallaxEvidenceOptions = ParallaxEvidenceOptions()


SHAPE = MonocularShapeOptions()
