"""The thresholds and weights of the 4D model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BindingOptions:
    """Options for binding a point to the nodes of a table of motion. The web player reads these fields by name."""

    asked: int = 8
    """The number of nearest nodes that a point may follow. Fewer would pass their noise on to strain."""
    parted: float = 0.7
    """Nodes whose motions differ by more than this fraction of their distance lie on two sides of a cut."""
    levelling: float = 0.05
    """The ridge term of moving least squares, in node spacings squared.

    It keeps the fit stable where the nodes lie on a line or in a plane.
    """
    lever: float = 1.5
    """The furthest that the nodes' linear fit is extrapolated from their centroid, in node spacings."""
    doubtful_px: float = 0.25
    """A node with this standard deviation counts half, since an occluded one may drift through other tissue."""
    course_keys: int = 8
    """The number of key times at which two nodes' motions are compared."""


@dataclass(frozen=True)
class GrowingModelOptions:
    """Options of the live model, which spawns Gaussians as new tissue comes into view."""

    gaussians_per_view: int = 28000
    """The number of Gaussians that cover one view, unless it has fewer pixels."""
    gaussians_per_cell_side: int = 3
    """The number of Gaussians along each side of a node's cell."""
    size_over_spacing: float = 0.47
    """A Gaussian's standard deviation, as a fraction of the spacing between Gaussians."""
    sharpening: float = 0.5
    """The amount of unsharp masking applied to the frame, which makes up for the Gaussians' blur."""
    kept_views: float = 2.0
    """This many views' worth of out-of-sight Gaussians are kept. Those seen longest ago are dropped first."""
    max_stretch: float = 2.0
    """The largest stretch by the surface's slope that widens Gaussians. A steeper slope is the edge of a layer."""
    max_drift_cells: float = 1.5
    """A Gaussian that is pulled this much further from its node hangs between two layers, and is dropped."""
    max_size_ratio: float = 2.2
    """A Gaussian this many times the size of a new one has come so near that it would blur the rest, and is dropped."""
    floating_depth_steps: float = 2.0
    """A Gaussian this far in front of the measured surface is dropped. The unit is the depth step between layers."""
    hidden_depth_steps: float = 1.5
    """A Gaussian this far behind the surface is hidden, and keeps its colour. The unit is the same."""
    spawn_interval_frames: int = 4
    """Small holes are filled once in this many frames."""
    urgent_hole_samples: int = 16
    """If more samples of the fine grid than this are holes, they are filled at once."""
    coverage_floor: float = 0.005
    """The lower limit of the coverage by which a live model's rendered colour is divided."""
    opacity_logit: float = 2.2
    """The opacity logit of every Gaussian in a live model."""


@dataclass(frozen=True)
class ModelOptions:
    """All options of the 4D model."""

    max_light_log_gain: float = 1.0
    """The light changes a colour by at most this in log, since its model is not trusted further from what was seen."""
    max_cached_graphs: int = 8
    """The CUDA graphs that a GPU player keeps. Each browser has its own size, and may draw both colour and depth."""
    unseen_greyness: float = 0.6
    """Tissue that no frame showed is drawn this far towards grey. Its pattern stays, but it cannot pass for seen."""
    side_fade_start_deg: float = 7.0
    """Highlights, and stray Gaussians behind lifted organs, start to fade this far off the endoscope's line of sight.

    The other eye of a stereo endoscope lies within this angle.
    """
    side_fade_end_deg: float = 14.0
    """At this angle they have faded completely."""
    binding: BindingOptions = BindingOptions()
    growing: GrowingModelOptions = GrowingModelOptions()


MODEL = ModelOptions()
