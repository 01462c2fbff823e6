"""The fixed thresholds of storing, opening and joining runs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelQuantisationOptions:
    """How a compact model is quantised. The steps of the Gaussians' parameters each cost the images about 0.01 dB."""

    opacity_step: float = 0.1
    """The step of opacity logits."""
    color_step: float = 0.002
    """The step of base colours, which run from 0 to 1."""
    log_scale_step: float = 0.03
    """The step of log-scales."""
    rotation_step: float = 0.015
    """The step of quaternions' components."""
    length_step_fraction: float = 0.06
    """The step of positions and displacements, as a fraction of a small Gaussian's size (the 10th percentile)."""
    diffuse_color_step: float = 0.004
    """The step of the diffuse colours that replace highlights in views from the side."""
    min_drift_px: float = 0.05
    """A smaller drift of a node is stored as none."""
    dead_zone_steps: float = 0.62
    """A coefficient rounds up only from this fraction of a step, since zeros compress far better than ones."""
    pca_samples: int = 60_000
    """Principal axes are estimated from at most about this many values at each time."""


@dataclass(frozen=True)
class LiveStorageOptions:
    """How a window of a live run is quantised."""

    std_node_stride: int = 6
    """One node in this many stores standard deviations, since they vary slowly between nodes."""
    color_step: float = 0.08
    """The step of colours (0 to 1). This is the finest that keeps an hour of wet tissue under 2 GB."""
    coarseness: float = 8.0
    """The Gaussians' steps are this many times a fit's. They were not trained, so their exact values matter less."""
    motion_step: float = 0.55
    """The step of the nodes' displacements, as a fraction of a small Gaussian's size.

    They are rounded directly, because some nodes jump, and a fit's transform coding would smear that in time.
    """


@dataclass(frozen=True)
class RulerOptions:
    """The prior on the error of monocular depth, which contacts with a tool of known width then correct."""

    length_scales_views: tuple[float, ...] = (0.5, 0.1)
    """Errors of a guessed shape are correlated over these distances, in widths of the view: its tilt and its relief."""
    std_fractions: tuple[float, ...] = (0.5, 0.08)
    """The standard deviation at each length scale, as a fraction of the run's relative error of depth."""
    frequencies_per_scale: int = 24
    """The number of random Fourier frequencies at each length scale."""
    seam_std: float = 0.04
    """The standard deviation of log scale from one window to the next."""
    unknown_std: float = 0.7
    """The standard deviation of log scale for a shot in which no tool touches the tissue."""
    unseen_motion: float = 1.0
    """One eye misses motion along its rays. Since a contact, that is about this many times the motion across them."""
    width_tolerance_fraction: float = 0.1
    """Stereo may measure a shaft this much wider or narrower than its nominal width, beyond stereo's own error."""


@dataclass(frozen=True)
class StoredRunOptions:
    replacement_timeout_s: float = 60
    """How long a reader waits while another process exchanges a run for its replacement."""
    max_parallax_scale_ratio: float = 1.5
    """A window's own scale from parallax is not trusted if it differs from its neighbour's by more than this factor."""
    assumed_focal_std_fraction: float = 0.3
    """The standard deviation of an assumed focal length.

    Round the assumed 70 degrees, a 90% error bar then covers fields of view from 40 to 92 degrees.
    """
    thumbnail_side_px: int = 160
    """The longer side of the small renderings on which a run's view is analysed."""
    cached_windows: tuple[tuple[str, int], ...] = (
        ("stored", 3),
        ("scene", 2),
        ("player", 2),
        ("splats", 3),
        ("masks", 3),
        ("motion", 8),
    )
    """How many windows keep each lazily loaded part in memory. Drawing a seam takes two scenes."""
    quantisation: ModelQuantisationOptions = ModelQuantisationOptions()
    live_storage: LiveStorageOptions = LiveStorageOptions()
    ruler: RulerOptions = RulerOptions()


RUNS = StoredRunOptions()
