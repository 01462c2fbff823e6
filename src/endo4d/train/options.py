"""The fixed thresholds of training, and of the steps just before and after it.

The settings that users can change are in `config.py`.

A fit first pretrains a deformation field on 3D tracks of the tissue, and then trains the Gaussians on the frames. The
field is baked into a table of motion, which holds the positions of some thousand points (nodes) in each frame. Each
Gaussian's colour and opacity are splines in time (curves), whose control points are knots. "The ray" is the line of
sight from the camera to a point.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class ColorCurveOptions:
    """How each Gaussian's colour and opacity curves are initialised and trained."""

    hidden_depth_ratio: float = 1.06
    """A Gaussian at more than this many times the rendered depth is hidden, so the frame does not train its curve."""
    fade_logits: float = 10.0
    """Fading lowers the opacity logit by this much, which makes even a nearly opaque Gaussian invisible."""
    batch_gaussians: int = 2048
    """Curves are fitted for this many Gaussians at a time. Fitting all at once would take a second copy of them."""
    smoothness_weight: float = 0.02
    """The penalty on differences between neighbouring knots, which keeps knots between frames from ringing."""
    typical_color_error: float = 0.01
    """Stands in for the size of a colour error (0 to 1) under an L1 loss, whose gradient does not depend on it."""


@dataclass(frozen=True)
class TrackGuideOptions:
    """How the deformation field is fitted to the 3D tracks."""

    knee_px: float = 0.5
    """The Charbonnier loss on track errors is quadratic below this, and linear above."""
    std_scale_px: float = 2.0
    """A track's weight is 1 / sqrt(1 + (std / this)²), so less certain tracks count less."""
    cubic_test_frames: int = 48
    """Linear and cubic interpolation in time are compared on at most this many frames."""
    cubic_test_track_stride: int = 3
    """That comparison uses one track in this many."""
    batch_tracks: int = 4096
    """The number of tracks sampled in each pretraining step."""
    batch_stencils: int = 256
    """The number of finite-difference stencils in each pretraining step, at which priors on deformation are taken."""
    batch_times: int = 16
    """The number of frames that a pretraining step's samples are divided among. It must divide both counts above."""


@dataclass(frozen=True)
class SteadyDepthOptions:
    """How per-frame depth is replaced by the surface through the tracks."""

    tool_band_fraction: float = 0.02
    """Stereo matching spreads a tool's depth this far past its mask, as a fraction of the image's longer side."""


@dataclass(frozen=True)
class TableBakingOptions:
    """How the nodes of the table of motion are chosen, and how the tracks correct their motion."""

    spacing_fraction: float = 0.012
    """The distance between nodes, as a fraction of the image's longer side. Tracks lie about as far apart."""
    min_spacing_px: float = 3.0
    """The smallest distance between nodes."""
    max_nodes: int = 8000
    """A travelling camera shows more tissue, and the spacing then grows until no more nodes than this are left."""
    sampled_nodes: int = 16_000
    """The number of nodes for a field that no tracks guided, or one from a run that was saved without a table.

    This many follow the field to a tenth of a pixel.
    """
    std_node_stride: int = 4
    """Away from breaks, one node in this many stores standard deviations, since they vary slowly between nodes."""
    path_frames: int = 6
    """Tracks are neighbours if they lie close together in this many frames, spread over the clip."""
    correction_sigma_spacings: float = 0.45
    """The sigma of the Gaussian weights with which nearby tracks correct a node, in node spacings."""
    smoothing_iterations: int = 4
    """How often values are averaged with neighbours, to find the field's large-scale residual and the depth jitter."""
    half_weight_std_px: float = 4.0
    """A track with this standard deviation corrects half as much as an exact one."""
    max_correction_px: float = 8.0
    """A track that lies further than this from the field is more likely lost than right."""
    jitter_frames: int = 7
    """Motion counts as high-frequency where a parabola through this many frames does not fit it."""
    max_depth_power_ratio: float = 3.0
    """High-frequency motion along the ray is kept up to this many times the power of that across the ray."""


@dataclass(frozen=True)
class TableBreakOptions:
    """Where raw tracks replace the smooth field: near a break, which is a tear or the edge of a sliding layer."""

    min_residual_px: float = 0.75
    """Tracks start to replace the field where its residual exceeds this, and replace it fully at twice this."""
    min_residual_over_median: float = 4.0
    """That threshold is at least this many times the median residual. Less is noise, which the field should ignore."""
    depth_residual_weight: float = 0.3
    """The weight of a residual along the ray, where tracks are less accurate."""
    radius_extents: float = 0.35
    """How far from a break the field can be wrong because of it, in half-diagonals of the scene's bounding box."""
    residual_frames: int = 24
    """Residuals are averaged over this many frames."""
    margin_iterations: int = 3
    """How often the failing region is averaged with neighbouring tracks, which gives it a margin."""


@dataclass(frozen=True)
class NodeStdOptions:
    """How the nodes' standard deviations, and so the error bars, are computed from the tracks.

    The terms across the ray add in quadrature, as do those along it. The factors were set on the clips of
    docs/results.md.
    """

    across_factor: float = 0.25
    """Multiplies the tracker's own standard deviation across the ray."""
    roughness_factor: float = 0.88
    """Multiplies the geometric mean of that standard deviation and the roughness of the motion."""
    along_factor: float = 0.46
    """Multiplies the tracker's own standard deviation along the ray. Stereo's error bars then cover about 90%."""
    residual_factor: float = 0.6
    """Multiplies the distance between the field and the tracks along the ray."""
    min_along_px: float = 0.14
    """The floor of the standard deviation along the ray."""
    roughness_iterations: int = 6
    """Roughness is a track's departure from the motion that has been averaged with neighbours this many times."""


@dataclass(frozen=True)
class HiddenTissueOptions:
    """How tissue is coloured while a tool hides it."""

    visible_margin_px: int = 6
    """A Gaussian centred up to this far inside a tool's mask still shows beside the tool."""
    halo_fraction: float = 0.04
    """A tool's blur and shadow extend this far past its mask, as a fraction of the image's longer side."""
    light_grid_side: int = 24
    """The longer side, in samples, of the grid on which illumination is matched between frames."""
    dark_offset: float = 0.02
    """This is added to two colours (0 to 1) before their ratio is taken as a change of illumination."""
    color_grid_side: int = 64
    """The longer side, in samples, of the grid on which low-frequency colour is inpainted."""
    max_sampled_gaussians: int = 6000
    """This many Gaussians are enough to fill both grids."""
    batch_gaussians: int = 2048
    """This many Gaussians' curves are interpolated at once, so that they stay in the cache."""
    detail_knots: int = 16
    """Tissue that only ever shows beside a tool takes its fine texture from at most this many knots in time."""
    max_detail: float = 0.06
    """Texture with a higher contrast (0 to 1) is more likely a highlight, or the edge of the tool."""
    donor_distance_fractions: tuple[float, ...] = (0.08, 0.16, 0.28, 0.45)
    """Texture is copied from the first of these distances that shows tissue, as fractions of the longer side."""


@dataclass(frozen=True)
class OutOfViewOptions:
    """How tissue is coloured while a moving camera looks elsewhere. Colours run from 0 to 1."""

    fade_fractions: tuple[float, float] = 0.04, 0.12
    """Colour fades to the usual between these distances outside the image, as fractions of its longer side.

    Nearer Gaussians still show in the view, and a sudden change would leave a seam.
    """
    sampled_frames: int = 48
    """Each Gaussian's usual colour is averaged over this many frames."""
    edge_fraction: float = 0.02
    """Colour is doubtful this near the view's edge, as a fraction of its longer side, since lenses are dark there."""
    washed_out_level: float = 0.7
    """A colour whose three channels all exceed this is doubtful too, since it is mostly light."""
    doubtful_weight: float = 0.05
    """A doubtful colour has this weight, so it decides only where there is no other."""
    grid_side: int = 16
    """Pattern that is finer than a grid with this many samples on its longer side is a Gaussian's own."""
    pools: tuple[tuple[int, float], ...] = (8, 1.0), (512, 0.02)
    """Broader colour is pooled round one Gaussian in so many, with this weight. The wider fills a washed-out patch."""
    shared_pools: int = 6
    """Each Gaussian shares in this many of the nearest pools, so that their borders do not show."""


@dataclass(frozen=True)
class HighlightOptions:
    """How specular highlights are separated from diffuse colour. Levels run from 0 to 255."""

    masked_core_fraction: float = 0.012
    """A highlight still counts this far inside a mask, as a fraction of the image's longer side.

    Data sets mask the cores of highlights, where their stereo failed.
    """
    max_clean_levels: int = 30
    """A pixel with no more added white than this shows the tissue, whose own texture varies as much."""
    min_ringing_levels: int = 100
    """Cameras and codecs draw a dark or coloured ring round a highlight that adds this much white."""
    rim_tolerance_levels: int = 30
    """On a highlight's rim, a Gaussian this close to its diffuse colour is not part of the highlight."""
    max_diffuse_change_levels: int = 25
    """A frame's highlight is kept if its diffuse colour is further than this from the mean, as under smoke.

    Fading to the mean colour would leave a blot there.
    """


@dataclass(frozen=True)
class ShredOptions:
    """How shreds are found: discs (flat Gaussians) that lie on no surface, which side views must hide."""

    grid_side: int = 128
    """The longer side, in samples, of the grid on which each frame's layers are told apart."""
    min_lift_log_depth: float = 0.1
    """An organ is lifted if it is this far in front of the tissue behind. Under less, hiding discs only opens holes."""
    max_organ_width_fraction: float = 0.6
    """The back layer is assumed to continue under organs up to this wide, as a fraction of the longer side."""
    color_tolerance: float = 0.07
    """An occluded disc whose colour (0 to 1) is further than this from its visible colour has taken the organ's."""
    island_sigma_samples: float = 2.5
    """An occluded disc is also hidden if most of those within this sigma are, since it would float alone."""
    cell_spacings: float = 1.5
    """Discs touch if they lie in neighbouring cells of a 3D grid. A cell spans this many of their mean spacings."""
    min_cell_samples: float = 1.3
    """A cell spans at least this, since a fine model's discs lie far wider apart than the mean on plain tissue."""
    cell_log_depth_per_sample: float = 0.023
    """A cell's depth for each sample of its width, which keeps a wall that is seen at 70 degrees in one piece."""
    max_island_fraction: float = 0.01
    """Discs that touch no others and cover less than this fraction of the image float alone, and are hidden."""
    sampled_frames: int = 10
    """The discs' visible colours and places are taken from this many frames."""
    min_shred_fraction: float = 0.005
    """If a smaller fraction of the discs are shreds in the sampled frames, the other frames are not searched."""
    min_visible_opacity_logit: float = -5.0
    """A Gaussian with a lower opacity draws hardly anything, and is ignored."""


@dataclass(frozen=True)
class TrainingOptions:
    """The thresholds of the training loop itself, and all the groups above."""

    split_shrink_factor: float = 1.6
    """The two children of a split Gaussian are this many times smaller than their parent."""
    min_statistics_steps: int = 60
    """Absgrad is gathered for this many steps before each round of density control, or one epoch if that is longer.

    Absgrad is a Gaussian's sum of absolute screen-space gradients, by which it is chosen for densification.
    """
    pose_adam_betas: tuple[float, float] = (0.5, 0.9)
    """Adam's decay rates for pose refinement. They are low since each frame is visited only a few dozen times."""
    max_right_eye_frames: int = 40
    """At most this many frames of a stereo clip's right camera are used as training images."""
    curves: ColorCurveOptions = ColorCurveOptions()
    guide: TrackGuideOptions = TrackGuideOptions()
    steady_depth: SteadyDepthOptions = SteadyDepthOptions()
    table: TableBakingOptions = TableBakingOptions()
    breaks: TableBreakOptions = TableBreakOptions()
    node_std: NodeStdOptions = NodeStdOptions()
    hidden_tissue: HiddenTissueOptions = HiddenTissueOptions()
    out_of_view: OutOfViewOptions = OutOfViewOptions()
    highlights: HighlightOptions = HighlightOptions()
    shreds: ShredOptions = ShredOptions()


TRAINING = TrainingOptions()
