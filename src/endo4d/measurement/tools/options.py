"""Options for locating tools in 3D by their shafts, and for scaling a run to millimetres by a shaft's known width.

"The image side" is the image's longer side, "widths" are of the shaft, and the port is where a tool enters the body.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class InstrumentSamplingOptions:
    """Which frames are searched for the scale."""

    total_frames: int = 56
    """This many frames are shared among the sampled windows."""
    min_frames_per_window: int = 20
    """Each sampled window gets at least this many frames."""
    max_windows: int = 6
    """A long recording is sampled in this many windows, plus those that `--contact` names."""
    min_mask_fraction: float = 0.002
    """A tool mask that covers less of the image is a speck."""


@dataclass(frozen=True)
class InstrumentOutlineOptions:
    """The search for a shaft's two straight edges in one frame."""

    border_fraction: float = 0.02
    """Fraction of the image side. This near the edge of the view, a mask follows that edge and not a tool."""
    straightness_fraction: float = 0.008
    """Fraction of the image side. A mask's contour counts as straight while it stays this near a line."""
    min_edge_fraction: float = 0.04
    """Fraction of the image side. Shorter straight pieces of a contour belong to jaws."""
    max_taper_deg: float = 40.0
    """The edges of a shaft that points into the scene meet at no more than this angle."""
    search_inward_fraction: float = 0.045
    """Fraction of the image side. The true edge is searched this far inside the mask's, since masks are drawn wide."""
    search_outward_fraction: float = 0.02
    """Fraction of the image side. It is also searched this far outside, since masks round off steps."""
    search_step_px: float = 0.5
    """The distance between samples across an edge."""
    max_entry_gap_widths: float = 1.0
    """The shaft is the part that enters the view. Straight edges that begin further in than this are jaws."""
    piece_length_widths: float = 0.2
    """An edge is located in pieces of this length, which averages out the tissue's texture."""
    samples_per_piece: int = 8
    """Each piece averages this many profiles across the edge."""
    min_pieces: int = 4
    """This many pieces must lie on one line, on each side. A wrist is not straight for as long."""
    max_pieces: int = 16
    """A longer edge gets longer pieces, not more."""
    blur_widths: float = 0.012
    """The expected blur of an edge, and at least about a pixel. A shaft that is near the lens is out of focus."""
    inlier_distance_widths: float = 0.012
    """A piece belongs to the edge if it lies this near the line, or within half a pixel."""
    min_step_levels: float = 6.0
    """An edge with a step of fewer grey levels is noise."""
    noise_levels: float = 2.0
    """The minimum standard deviation of a colour, in grey levels."""
    max_plain_roughness: float = 0.15
    """A shaft ends where its log colour changes by more than this within a quarter of a width."""
    roughness_lag_samples: int = 4
    """Roughness compares samples that are this many sixteenths of a width apart."""
    width_std_fraction: float = 0.0011
    """Fraction of the image side: the error of a width from blur and shadow, which no number of samples removes."""
    max_jaw_offset_widths: float = 1.2
    """Jaws open, and wrists bend, no further than this from the shaft's axis."""


@dataclass(frozen=True)
class InstrumentCylinderOptions:
    """The association of outlines over time, and the cylinder that is fitted to each."""

    max_rotation_deg: float = 35.0
    """A shaft pivots about its port, so an outline that points further from a tool's last one is another tool."""
    max_entry_offset_fraction: float = 0.35
    """Fraction of the image side. An outline that enters the view further from a tool's last one is another tool."""
    min_frames_fraction: float = 0.06
    """A tool must show in this fraction of the searched frames. Straight edges in fewer are chance."""
    max_roughness: float = 0.12
    """A shaft looks the same all along, but for lettering. What is rougher in nine frames of ten is jaws or a wrist."""
    max_dive_deg: float = 72.0
    """Edges that converge so fast that a shaft would point this steeply into the scene are tapering jaws."""
    port_distance_widths: float = 12.0
    """The prior mean, and standard deviation, of the distance back along the shaft to the port."""
    min_port_frames: int = 5
    """Fewer outlines cannot show whether their axes pass through one point."""
    wrist_std_fraction: float = 0.15
    """The standard deviation of the tip's depth, as a fraction of how far the tip lies past the straight shaft."""
    head_length_widths: float = 3.0
    """A tool's head, which is its wrist and jaws, is seldom longer than this."""
    head_length_std_widths: float = 1.25
    """The standard deviation of that length."""


@dataclass(frozen=True)
class InstrumentContactOptions:
    """The test of whether a tip touches tissue, which is whether the tissue moves with it."""

    mask_margin_fraction: float = 0.015
    """Fraction of the image side. Tissue this near a tool's mask may have been tracked with the tool's shadow."""
    nearest_nodes: int = 10
    """The tissue at a tip is judged by this many of the tracked nodes that lie nearest to it in the image."""
    layer_depth_fraction: float = 0.12
    """Nodes that are deeper than the shallowest of those by this fraction belong to another organ."""
    min_tip_motion_fraction: float = 0.012
    """Fraction of the image side. The tip must move this far against the whole view, or its own noise would decide."""
    max_slip_fraction: float = 0.6
    """Tissue touches the tip if it follows all but this fraction of that motion. Tissue beside a grasp lags."""
    flow_radius_widths: float = 1.0
    """The tip's motion is the tool's optical flow within this distance of it, since a mask's end is too unsteady."""
    flow_side_px: int = 320
    """The image side at which that flow is computed."""
    max_flow_frames: int = 6
    """The tip is followed over up to this many of the sampled frames."""
    min_frames: int = 3
    """Contact must show in this many frames. In fewer, breathing may follow a tip by chance."""


@dataclass(frozen=True)
class InstrumentScaleOptions:
    """The fit of a run's scale to the contacts."""

    contact_std_widths: float = 0.15
    """The standard deviation of the tissue's depth from that of a touching tip, which sinks in or lifts it."""
    site_radius_fraction: float = 0.08
    """Fraction of the view's width. Contacts this near each other share their errors, and count as one."""
    max_tip_std_fraction: float = 0.3
    """A tip whose depth has a larger relative error is not used."""
    max_conflict_stds: float = 4.0
    """Tools that disagree by more standard deviations cannot both have the widths that were given."""


@dataclass(frozen=True)
class InstrumentStereoOptions:
    """The measurement of a shaft's width by stereo."""

    max_frames: int = 10
    """The width is measured in this many of a tool's frames."""
    trial_widths: int = 200
    """This many widths are tried, which gives steps of 1.5%."""
    sample_extent_radii: float = 1.15
    """The samples reach past the shaft's edges, which are all that a plain shaft shows."""
    min_correlation: float = 0.5
    """A frame in which the eyes correlate less at every width is left out."""
    min_std_fraction: float = 0.03
    """The width's minimum relative error. Highlights differ between the eyes, and bias every frame's match alike."""


@dataclass(frozen=True)
class InstrumentOptions:
    """All options for measuring instruments, by step."""

    sampling: InstrumentSamplingOptions = InstrumentSamplingOptions()
    outlines: InstrumentOutlineOptions = InstrumentOutlineOptions()
    cylinders: InstrumentCylinderOptions = InstrumentCylinderOptions()
    contacts: InstrumentContactOptions = InstrumentContactOptions()
    scale: InstrumentScaleOptions = InstrumentScaleOptions()
    stereo: InstrumentStereoOptions = InstrumentStereoOptions()
    max_side_angle_deg: int = 70
    """A side that the user names, such as "left", must lie within this angle of where a tool enters the view."""
    tip_std_fraction: float = 0.012
    """Fraction of the image side: the error of a tip across the view, since the end of a mask is known no better."""
    tissue_plane_nodes: int = 12
    """A tip's distance from the tissue is measured to a plane through this many of the nearest tracked nodes."""


INSTRUMENTS = InstrumentOptions()
