"""The fixed thresholds of building the scene that training starts from."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DiscSeedingOptions:
    """Where and in which frames discs (flat Gaussians) are seeded, and when they fade out."""

    min_coverage: float = 0.2
    """New discs are seeded where the old ones' coverage is below this, as it is once tissue has stretched by a half."""
    off_surface_steps: float = 1.5
    """A disc has left a measured surface at this many times the clip's smallest depth step between layers."""
    max_off_surface_log_depth: float = 0.22
    """The upper limit of that distance. Depth that was not measured differs this much between frames."""
    min_solid_area_fraction: float = 0.6
    """Discs form a surface where their projected areas add up to this fraction of the image's. New discs come
    to about 1, and with much less, fading the discs among them would open holes."""
    area_sigma_samples: float = 1.5
    """The sigma over which those areas are summed, on the coarse depth grid."""
    rim_samples: float = 3.0
    """Within this of the view's rim, that sum is incomplete. There and beyond, a disc stays as faded as it last was."""
    front_widening: float = 1.4
    """Discs of a layer in front of another are this much wider, or what shows through would pull its depth back."""
    min_front_log_depth: float = 0.2
    """A layer is widened if it is this far in front of the one behind. Ordinary bumps are lower."""
    max_zoom: float = 1.5
    """A disc that is this many times nearer or further than where it was seeded is too coarse, or needlessly fine."""
    max_views: float = 2.5
    """The most frames' worth of discs. Past this they are seeded more thinly, as memory would grow for little gain."""
    still_camera_frames: int = 24
    """The number of frames that seed discs if the camera is still. As many set the discs' mean depth in any clip."""
    moving_camera_frames: int = 96
    """The number of frames that seed discs if the camera moves."""
    pooled_frames: int = 16
    """Image detail is averaged over this many frames, so that there are discs wherever highlights will pass."""
    pooled_grid_side: int = 80
    """The longer side of the grid for that average, on which each sample has about one node."""
    tissue_only_frames: int = 4
    """This many frames seed before any does under its tools. A disc is better laid in a frame that shows its tissue."""
    trial_discs: int = 2500
    """The discs per frame in the trial that finds how many frames' worth the clip needs."""
    trial_frames: int = 12
    """The number of frames in that trial."""


@dataclass(frozen=True)
class DiscShapeOptions:
    """The shape of the discs, and how their density follows the image's detail."""

    max_elongation: float = 1.6
    """Along an edge in the image, a disc is up to this many times as long as it is wide."""
    max_slope_stretch: float = 8.0
    """On a slope, a disc is up to this many times longer, so that the surface has no gaps when it is seen face on."""
    thickness_fraction: float = 0.25
    """A disc's thickness, as a fraction of its mean width."""
    frame_detail_weight: float = 0.25
    """The weight of a frame's own detail, against its tissue's mean over the clip, in which highlights come and go."""
    detail_exponent: float = 0.5
    """The density of discs follows the local detail energy, raised to this power."""
    max_relative_density: float = 8.0
    """The highest density of discs, as a multiple of the frame's mean."""


@dataclass(frozen=True)
class LightFitOptions:
    """How the model of the endoscope's light is fitted."""

    max_points: int = 2000
    """The brightness of at most this many points is followed through the clip."""
    demeaning_iterations: int = 30
    """How often the means per point and per frame are removed in turn."""
    max_falloff_exponent: float = 1.2
    """The upper limit of k, where brightness goes with distance to the power -k."""
    max_beam_exponent: float = 6.0
    """The upper limit of m, where brightness goes with the cosine off the optical axis to the power m."""
    ridge_weight: float = 1e-4
    """The ridge penalty per observation. It keeps both exponents near 0 where the camera hardly moves."""


@dataclass(frozen=True)
class SceneInitOptions:
    min_pretraining_steps: int = 70
    """Unless `steps` is set, the field is fitted to the tracks for at least this long.

    A short clip's field has as much to learn in space as a long one's.
    """
    box_margin_extents: float = 0.05
    """The margin of the field's box round the tissue, in units of the scene's extent."""
    seeding: DiscSeedingOptions = DiscSeedingOptions()
    discs: DiscShapeOptions = DiscShapeOptions()
    light: LightFitOptions = LightFitOptions()


SCENE_INIT = SceneInitOptions()
