"""The thresholds, rates and counts of the exports. The web page has its own in `web/options.py`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SplatExportOptions:
    """How a model is converted for standard splat renderers, which do not divide colour by coverage."""

    max_side_px: int = 1920
    """The converted Gaussians are matched to a render whose longer side is at most this."""
    gaussians_per_backing: int = 6
    """One opaque backing Gaussian, which stops the light that the surface lets through, is added for this many."""
    backing_size_factor: float = 1.3
    """A backing Gaussian's size, relative to the spacing of the backing Gaussians."""
    backing_gap_factor: float = 4.0
    """How far a backing Gaussian lies behind the surface, relative to its own size."""
    max_backing_depth_factor: float = 3.0
    """A backing Gaussian is pushed back to at most this many times its original depth."""
    color_rate: float = 0.7
    """The fraction of the mean error under a Gaussian that each iteration takes from its colour, before momentum."""
    log_scale_rate: float = 0.02
    """Adam's learning rate for the log scales."""
    opacity_rate: float = 0.15
    """Adam's learning rate for the opacity logits."""
    max_iterations: int = 40
    """The refinement stops after this many iterations."""
    target_mse: float = 10 ** (-47 / 10)
    """It stops earlier at this mean squared error, which is a PSNR of 47 dB."""
    spz_steps_per_size: int = 64
    """SPZ's fixed-point positions get at least this many steps to a small Gaussian's size, if their range allows."""


@dataclass(frozen=True)
class SolidExportOptions:
    """The files of `--format solid`, and the physics of its MuJoCo scene."""

    max_triangles: int = 20_000
    """Each of the user's meshes is simplified to this many triangles."""
    max_textured_depth_mm: float = 1.5
    """A boundary vertex less deep than this is on the visible surface. The others are darkened."""
    pinned_fraction: float = 0.15
    """This fraction of the vertices, the deepest, is pinned in the scene."""
    stiffness_kpa: float = 5.0
    """The default Young's modulus, of the order of a healthy liver's. Video cannot measure it."""
    poisson_ratio: float = 0.45
    """Nearer to 0.5, linear tetrahedra lock."""
    density_kg_m3: float = 1050.0
    """The tissue's density."""
    time_step_fraction: float = 0.7
    """The time step, as a fraction of the longest that is stable at rest."""
    damping_rate_per_s: float = 60.0
    """The rate at which drag slows the vertices, at the default stiffness."""
    probe_radius_m: float = 0.005
    """The radius of the sphere with which the user can push the tissue."""


@dataclass(frozen=True)
class VideoExportOptions:
    """The viewpoints and the pace of videos."""

    orbit_deg: int = 22
    """How far an orbit swings to either side. It swings half as far up and down."""
    assumed_baseline_fraction: float = 0.05
    """A stereo view's baseline where none was measured, relative to the tissue's distance: about an endoscope's."""
    demo_slowdown: int = 3
    """The demo's video has this many images for each frame of the phantom."""
    replay_span_frames: int = 80
    """The replay video in a run's report covers at most this many frames."""
    replay_images: int = 40
    """The replay shows at most this many of those frames, evenly spaced."""
    replay_min_fps: int = 4
    """The replay's lowest frame rate."""
    replay_max_fps: int = 15
    """The replay's highest frame rate. A clip of a second or two is slowed down, so that it can be followed."""


@dataclass(frozen=True)
class ExportOptions:
    """All the choices of `export/` that are not flags of a command."""

    side_view_deg: int = 25
    """The angle of the side view in the replay, the report, the scoreboard and notebooks."""
    render_scale_views: int = 12
    """The colour scale that all of a render's maps share is taken from at most this many of its views."""
    overlay_scale_frames: int = 8
    """The overlay's colour scale of strain is taken from this many frames."""
    backdrop_min_turn_deg: float = 1.0
    """A view that is turned further than this from the endoscope's has its gaps filled and its outline rounded."""
    backdrop_side_px: int = 64
    """The longer side of the grid on which a side view's gaps are filled."""
    backdrop_depth_fraction: float = 0.85
    """Tissue beyond this fraction of the greatest depth nearby lies behind the organ, and gives the gap its colour."""
    outline_window_fraction: float = 0.035
    """The model's outline is rounded over this fraction of the image's longer side, which spans a few discs."""
    outline_drawn_fractions: tuple[float, float] = (0.55, 0.8)
    """The model fades in as the drawn part of that window grows between these. A straight outline has a half."""
    tool_hold_frames: int = 3
    """A tool is drawn in its nearest known pose for this many frames in which its shaft was not found."""
    drawn_mesh_near_mm: float = 1.0
    """Triangles of a user's mesh that come nearer to the camera than this are not drawn."""
    igtl_connect_timeout_s: float = 2.0
    """How long an OpenIGTLink receiver may take to accept a connection."""
    igtl_write_timeout_s: float = 2.0
    """How long it may take to accept one frame's messages."""
    igtl_depth_stride_px: int = 2
    """The depth image that it is sent has one pixel in this many along each side."""

    splats: SplatExportOptions = SplatExportOptions()
    solid: SolidExportOptions = SolidExportOptions()
    video: VideoExportOptions = VideoExportOptions()


EXPORT = ExportOptions()
