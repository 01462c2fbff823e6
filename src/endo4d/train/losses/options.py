"""The fixed sample counts and scales of the losses. Their weights are settings, in `train/config.py`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrainingLossOptions:
    field_samples: int = 1024
    """The number of tracks or Gaussians at which a loss on the field is evaluated in one step."""
    stencils_per_step: int = 128
    """The number of finite-difference stencils on which the tissue priors are evaluated in one step."""
    prior_weight: float = 1e-4
    """The priors' settings are in pixels of track error. This is what one such pixel is worth in the training loss."""
    max_shell_points: int = 8192
    """Stencils are centred on at most this many points of the surface."""
    normal_neighbours: int = 16
    """Each point's normal is found by PCA of this many nearest points."""
    bend_scale: float = 0.02
    """The scale of the Cauchy loss on the change of the deformation gradient across a stencil."""
    volume_scale: float = 0.1
    """The scale of the Cauchy loss on the relative change of volume."""
    strain_scale: float = 0.1
    """The scale of the Cauchy loss on log stretch beyond its limit."""
    exposure_grid_side: int = 80
    """The longer side, in samples, of the grid on which the right eye's brightness is matched to the left's."""
    exposure_sigma_samples: float = 2.5
    """The blur on that grid. Exposure, white balance and vignetting vary no faster."""


LOSSES = TrainingLossOptions()
