"""The quality targets and the quantisation steps of the web page's lossy coding."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PageQualityOptions:
    """The search for a window's coarseness, which is one factor on its quantisation steps of appearance and shape."""

    target_psnr_db: float = 38.0
    """The page's images are made as coarse as leaves them this close to the run's, from the endoscope and the side."""
    side_view_deg: int = 20
    """The angle of the side view in which they are compared."""
    psnr_tolerance_db: float = 0.4
    """The search stops once it is less than this far above the target."""
    db_per_octave: float = 4.0
    """The PSNR that the search expects to lose when the coarseness doubles."""
    max_iterations: int = 5
    """The search tries at most this many values."""
    size_allowance_mb: float = 1.0
    """Coding goes below the target only to keep the page within the saved model's size plus this."""
    max_extra_coarseness: float = 2.0
    """To that end, the coarseness is raised until it has grown by this factor."""
    warn_below_psnr_db: float = 35.0
    """The export warns if the page's images are less close to the run's than this."""
    warn_above_mb: int = 25
    """The export warns of a page larger than this, which is too large for most mail."""


@dataclass(frozen=True)
class PageQuantisationOptions:
    """The steps to which values are rounded. A step in pixels is a length: that of so many pixels on near tissue."""

    max_pixel_mm: float = 0.1
    """Where a pixel covers more tissue than this, lengths are rounded as if it did not."""
    node_position_step_px: float = 0.1
    """The step of the nodes' positions at rest."""
    node_motion_step_px: float = 0.2
    """The step of the nodes' displacements."""
    gaussian_position_step_px: float = 0.12
    """The step of the Gaussians' positions. Coarseness does not scale it, since a click's depth rests on it."""
    weight_levels: int = 128
    """The weights that bind a Gaussian to its nodes are multiples of one over this."""
    color_step: float = 0.02
    """The step of colour, from 0 to 1. The steps of opacity, scale and rotation are set to harm the images equally."""
    color_probe_std: float = 0.02
    """That harm is measured by adding noise to one property at a time. This is the noise on colour."""
    opacity_probe_std: float = 0.3
    """The noise on the opacity logit."""
    log_scale_probe_std: float = 0.1
    """The noise on the log scales."""
    rotation_probe_std: float = 0.05
    """The noise on the quaternion."""
    max_step_stds: float = 4.0
    """No step exceeds this many times that noise, since what hardly shows in the sampled views may show in others."""
    depth_sensitivity_bins_px: tuple[float, float, float] = (0.15, 0.6, 2.4)
    """Past each of these changes of depth per opacity logit, a Gaussian's opacity is kept three times as finely."""
    splat_area_px: int = 10
    """The nominal area of a splat, which turns a change of depth summed over the image into one per pixel."""
    std_step_octaves: float = 0.7
    """The step of the tracks' standard deviations, which are coded as base-2 logarithms."""
    depth_ratio_step: float = 0.002
    """The step of the ratios between two windows' depths at their seam."""


@dataclass(frozen=True)
class PageStrainOptions:
    """How the page's strain layer is sampled and rounded."""

    keyframe_interval_frames: int = 8
    """Tissue is sampled in keyframes about this far apart."""
    max_keyframes: int = 16
    """A window has at most this many keyframes."""
    samples_across: int = 48
    """Strain is sampled on a grid with this many points along the image's longer side."""
    max_strain: float = 1.0
    """Strain is clipped to this, since tissue that a fold uncovers reads far higher."""
    strain_step: float = 0.05
    """The quantisation step of strain."""
    error_step: float = 0.05
    """The quantisation step of its error."""
    seen_step: float = 0.7
    """The quantisation step of the fraction of a node's tissue that the reference frame shows."""


@dataclass(frozen=True)
class WebPageOptions:
    """All the choices of `export --format web` that are not its flags."""

    max_mesh_triangles: int = 600
    """Each of the user's meshes is simplified to this many triangles."""
    lens_grid_samples: int = 33
    """The offset from the pinhole's pixels to the stored video's is sampled this many times along each side."""

    quality: PageQualityOptions = PageQualityOptions()
    quantisation: PageQuantisationOptions = PageQuantisationOptions()
    strain: PageStrainOptions = PageStrainOptions()


WEB_PAGE = WebPageOptions()
