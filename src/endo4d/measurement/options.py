"""Thresholds and sample counts for measuring a fitted run. "The image side" means the image's longer side."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MeasurementBindingOptions:
    """How points are handed from one window's table of motion to the next, at their seam."""

    max_distance_fraction: float = 0.15
    """Fraction of the window's extent. A point further from the window's tissue has no known motion, and stays put."""
    settling_frames: int = 12
    """A point takes this long to move from one window's estimate of the surface to the next one's."""
    depth_ratio_side_px: int = 96
    """The image side at which the two windows' depths are compared."""
    depth_ratio_blur_px: int = 24
    """With parallax, the depth ratio is smoothed over this distance, since its detail is noise and reads as strain."""


@dataclass(frozen=True)
class MeasurementVisibilityOptions:
    """The depth test that decides whether a frame shows a point."""

    coarse_side_px: int = 160
    """The image side of the depth map that points are tested against."""
    min_render_side_px: int = 320
    """That map is rendered at least this large and then reduced, since splats grow on a coarse grid."""
    max_depth_ratio: float = 1.03
    """A point that is deeper than this multiple of the surface's depth is occluded by other tissue."""
    cached_windows: int = 64
    """This many windows remember which of their Gaussians were ever seen."""


@dataclass(frozen=True)
class MeasurementCorrectionOptions:
    """When a later row of a point file corrects a track, and when it only confirms it."""

    seen_tolerance_px: float = 0.1
    """A row this near the track only confirms it, so that a file of tracks can be given back unchanged."""
    hidden_tolerance_px: float = 1.0
    """The tolerance for a row that is not `seen`. Picking such a point again would bind it to its occluder."""


@dataclass(frozen=True)
class MeasurementUncertaintyOptions:
    """The error model behind the error bars. Its scales were set on the clips of docs/results.md."""

    seam_variance_fraction: float = 0.4
    """Crossing a seam adds this fraction of both windows' variances. They share a frame, so much noise cancels."""
    live_seam_variance_fraction: float = 0.02
    """The fraction for a live run, where one tracker runs through the seam."""
    extrapolation_std_fraction: float = 0.1
    """Away from tracked tissue, the standard deviation grows by this fraction of the distance."""
    extrapolation_margin_fraction: float = 0.04
    """That growth starts at this distance from tracked tissue, as a fraction of the image side."""
    gap_std_fraction: float = 0.25
    """The minimum standard deviation in a frame that is not fitted, as a fraction of the distance from the camera."""
    other_shot_std_fraction: float = 0.7
    """The same minimum for a frame in another shot. It spans a whole view."""
    interpolation_std_fraction: float = 0.12
    """A frame that did not train adds this fraction of the change of velocity across it to the standard deviation."""
    correlation_length_fractions: tuple[float, float] = (0.035, 0.12)
    """The correlation lengths of the two components of tracking noise, as fractions of the image side."""
    variance_fractions: tuple[float, float] = (0.45, 0.55)
    """The fraction of the variance that each of those components has."""
    prior_correlation_length_fraction: float = 0.5
    """The correlation length of a monocular depth prior's error, as a fraction of the image side."""
    correlation_time_frames: float = 2.0
    """The correlation time of tracking noise."""
    fourier_frequencies: int = 16
    """Each component of the noise is made of this many random frequencies."""
    max_contact_frames: int = 12
    """With a scale from tools, motion since a contact is measured against up to this many frames of contact."""
    rigid_fit_points: int = 200
    """At most this many points give the rigid motion that all tissue shares."""
    rigid_fit_iterations: int = 3
    """That rigid fit is reweighted (IRLS) this many times."""


@dataclass(frozen=True)
class MeasurementSurfaceOptions:
    """The grids that are laid on the surface for geodesics, lengths and areas."""

    spacing_fraction: float = 1 / 64
    """The grid spacing, as a fraction of the image side. A finer grid would add depth noise to every length."""
    geodesic_lanes: int = 65
    """A geodesic is searched on this many lanes, parallel to the straight line between its ends."""
    max_lane_change: int = 8
    """A geodesic may cross this many lanes in one step, or more if it has few steps."""
    max_detour_fraction: float = 0.35
    """The outermost lanes lie this fraction of the line's length to either side."""
    max_depth_error_fraction: float = 0.03
    """A corner of a path or region must lie within this fraction of its depth from the visible surface."""
    cached_frames: int = 2
    """Tracked points keep the rendered surfaces of this many frames."""


@dataclass(frozen=True)
class MeasurementStrainOptions:
    """How strain is sampled, and which values are plausible."""

    radius_fraction: float = 0.025
    """Strain is averaged over a disc of this radius, as a fraction of the image side."""
    max_stretch: float = 1.5
    """Stretching or shrinking by more than this factor is likelier a fold, an incision or a lost track than tissue."""
    region_samples: int = 64
    """A region's strain is sampled at this many evenly spread points."""


@dataclass(frozen=True)
class MeasurementRhythmOptions:
    """The detection of periodic motion by autocorrelation."""

    min_cycles: float = 1.8
    """The signal must hold this many cycles."""
    min_samples_per_cycle: int = 3
    """Shorter periods are not considered."""
    min_correlation: float = 0.35
    """The signal must correlate this well with itself one cycle later."""
    min_z_score: float = 4.3
    """That correlation must also lie this many standard errors above chance."""
    min_peak_fraction: float = 0.75
    """The period is the shortest lag whose correlation reaches this fraction of the best one's."""
    smoothing_sigmas_frames: tuple[float, ...] = (0.7, 2, 6, 18)
    """These Gaussian smoothings are tried in turn, since a slow cycle shows only once the noise is gone."""
    min_spectral_cycles: float = 4.0
    """With fewer cycles, the spectrum's peak is broad and biased, so the autocorrelation's period is used as it is."""
    fft_padding: int = 32
    """The signal is zero-padded to this multiple of its length, to refine the rate."""
    rate_search_fraction: float = 0.12
    """The spectrum's peak is searched within this fraction of the rate that autocorrelation gave."""


@dataclass(frozen=True)
class MeasurementLineOptions:
    """The lines that are drawn on the tissue through a group of points."""

    step_fraction: float = 0.008
    """The distance between samples, which is the length of a dash, as a fraction of the image side."""
    max_curve_angle_deg: float = 65.0
    """A closed line with no sharper corner becomes a spline. One with such a corner, as a box, keeps straight edges."""
    smoothing_samples: float = 2.5
    """Motion is smoothed along the line with this sigma, since neighbours under a tool drift a little apart."""


@dataclass(frozen=True)
class MeasurementMapOptions:
    """Per-pixel maps. Each is computed on a grid with this many samples along the image side, and then enlarged."""

    normal_samples: int = 256
    """The grid for normals."""
    displacement_samples: int = 128
    """The grid for displacement, and for the hatching of tissue that is not seen."""
    strain_samples: int = 64
    """The grid for strain."""
    error_samples: int = 24
    """The grid for error bars."""
    warning_fraction: float = 0.05
    """A map gets a warning if more than this fraction of it is lost, or has implausible strain."""


@dataclass(frozen=True)
class MeasurementMeshOptions:
    """The triangle mesh of the surface."""

    side_vertices: int = 160
    """The number of vertices along the image side."""
    max_edge_ratio: float = 12.0
    """An edge this many times longer than it would be if it faced the camera spans a step in depth, and is dropped."""


@dataclass(frozen=True)
class MeasurementCoverageOptions:
    """The search for surface that a moving camera never saw."""

    max_view_angle_deg: int = 75
    """Surface whose normal is further from the ray is edge-on, and does not count as seen."""
    max_view_angle_with_prior_deg: int = 63
    """The angle for monocular depth, which smooths the step at a fold. It was set on the tube phantom and C3VD."""
    patch_size_fraction: float = 0.03
    """The side of a patch, as a fraction of the median depth."""
    max_samples_per_pixel: int = 40
    """No pixel gives more patch samples than this, however much surface it spans."""
    min_frames: int = 60
    """At least this many frames are sampled, if the shot has them."""
    frames_per_window: int = 12
    """A long recording is sampled at this many frames for each window."""
    tube_segment_depths: float = 2.0
    """A tube is examined in segments of the camera's path that are this many median depths long."""
    max_gap_fraction: float = 0.33
    """A cross-section with a gap of more than this fraction of its perimeter is not a tube."""
    min_gap_patches: int = 6
    """A gap in a cross-section must be wider than this to count as missing wall."""


@dataclass(frozen=True)
class MeasurementKnownLengthOptions:
    """The scale that `--known-length` gives."""

    min_length_px: int = 5
    """The two ends must lie at least this far apart in the image."""
    on_tool_std_fraction: float = 0.12
    """The scale's relative error if the length is on a tool, whose jaws lie a little above the tissue and askew."""


@dataclass(frozen=True)
class MeasurementOptions:
    """All options for measuring, by topic."""

    binding: MeasurementBindingOptions = MeasurementBindingOptions()
    visibility: MeasurementVisibilityOptions = MeasurementVisibilityOptions()
    corrections: MeasurementCorrectionOptions = MeasurementCorrectionOptions()
    uncertainty: MeasurementUncertaintyOptions = MeasurementUncertaintyOptions()
    surface: MeasurementSurfaceOptions = MeasurementSurfaceOptions()
    strain: MeasurementStrainOptions = MeasurementStrainOptions()
    rhythm: MeasurementRhythmOptions = MeasurementRhythmOptions()
    lines: MeasurementLineOptions = MeasurementLineOptions()
    maps: MeasurementMapOptions = MeasurementMapOptions()
    mesh: MeasurementMeshOptions = MeasurementMeshOptions()
    coverage: MeasurementCoverageOptions = MeasurementCoverageOptions()
    known_length: MeasurementKnownLengthOptions = MeasurementKnownLengthOptions()
    max_listed_items: int = 10
    """Summaries, plots and notebooks show only the first this many points, pairs or regions."""


MEASUREMENT = MeasurementOptions()
