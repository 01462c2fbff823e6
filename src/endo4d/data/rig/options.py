"""The thresholds and priors of the check of a stereo calibration against the footage.

The check (`check.py`) runs before any length is measured. A rig is a stereo endoscope's two cameras, or eyes, with
their calibration. A sample is a frame whose two eyes were matched. A reading is a hypothesis of how the frames relate
to the calibration, such as swapped or cropped, and the one with the lowest cost wins. Costs are negative natural
logarithms of probability, so 2.3 stands for odds of one to ten.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class RigMatchingOptions:
    """Which frames are sampled, and how their eyes are matched."""

    side_px: int = 320
    """The eyes are matched at this longer side, which takes about 30 ms a sample."""
    grid_spacing_px: int = 10
    """The spacing of the matched points at that size; nearer ones would share a patch."""
    min_samples: int = 6
    """Even a short clip is sampled this many times."""
    max_gap_frames: int = 25
    """A long clip is sampled at this interval, so that tissue can still be followed from one sample to the next."""
    max_round_trip_px: float = 0.7
    """A point that is matched to the other image and back must return this close to where it started."""
    min_correlation: float = 0.6
    """Patches with a lower normalised cross-correlation are blank, glaring or wrongly matched."""
    min_matches: int = 30
    """A sample with fewer matches, as under smoke, is dropped."""


@dataclass(frozen=True)
class RigPriorOptions:
    """How likely each reading is before any frame is seen."""

    swapped_cost: float = 3.5
    """About one recording in thirty has its eyes exchanged."""
    rectified_cost: float = 2.3
    """About one recording in ten was rectified, and still comes with the raw calibration."""
    simple_ratio_cost: float = 3.5
    """Frames that are a half, a third, two thirds or a quarter as wide were seldom cropped to that size."""
    simple_ratios: tuple[float, ...] = (1 / 4, 1 / 3, 1 / 2, 2 / 3)
    """The ratios of the frames' size to the calibrated size at which a crop costs `simple_ratio_cost`."""
    resized_cost: float = 5.3
    """One recording in ten was resized, by one of some twenty factors that its principal point can tell apart."""
    centre_std_fraction: float = 0.02
    """How far the eyes' mean principal point lies from the middle of the image, as a fraction of its side."""


@dataclass(frozen=True)
class RigLikelihoodOptions:
    """How the matches are scored under a reading."""

    typical_depth_baselines: float = 16.0
    """Stereo scopes are built for, and used at, a distance of about this many baselines."""
    log_depth_std: float = 0.5
    """The standard deviation of that distance's logarithm. The real clips at hand lie from 7 to 27 baselines away."""
    row_offset_std_rad: float = 0.0025
    """A calibration ages, which moves one eye's rows as a whole by about this much."""
    row_noise_rad: float = 0.0004
    """The vertical disparity that matching noise leaves, once that offset is allowed for."""
    brightness_weight: float = 7.0
    """A reading costs half this for each unit of correlation between brightness and distance.

    The lamp is at the lens, so real clips give -0.3, give or take 0.3, and swapped eyes reverse the sign.
    """
    patch_side_points: int = 6
    """Tissue that comes nearer must look larger. That is tested over squares of this many grid points a side."""
    strain_std: float = 0.008
    """Tissue that does not shear changes its size by about this fraction, matching noise included."""
    max_independent_patches: float = 60.0
    """Patches overlap and share their tissue, so however many there are, they count as this many at most."""


@dataclass(frozen=True)
class RigContradictionOptions:
    """The limits beyond which the footage contradicts a reading."""

    max_beyond_infinity_fraction: float = 0.25
    """The fraction of matches that may have no positive disparity."""
    max_row_error_fraction: float = 0.15
    """The vertical disparity allowed, relative to the horizontal. Every length is likely off by as much."""
    max_row_error_rad: float = 0.012
    """The absolute limit on vertical disparity, which matters for near tissue: about five times what ageing causes."""
    max_lead_frames: float = 2.0
    """Rows may differ by this many frames of the view's vertical motion as well, since one eye can be ahead in time."""
    block_samples: int = 12
    """These limits hold for each block of this many consecutive samples, so that a change part of the way shows."""
    live_samples: int = 4
    """A live run applies the limits to this many latest samples, since a change must show soon."""
    max_growth_fraction: float = 0.06
    """If everything in view grows or shrinks by more than this within two samples, the lens has zoomed."""
    max_unevenness_fraction: float = 0.35
    """Tissue that really grows does so unevenly, by more than this fraction of its growth."""


@dataclass(frozen=True)
class RigCheckOptions:
    """All the options of the check, and the margins by which the best reading must win."""

    matching: RigMatchingOptions = RigMatchingOptions()
    priors: RigPriorOptions = RigPriorOptions()
    likelihood: RigLikelihoodOptions = RigLikelihoodOptions()
    limits: RigContradictionOptions = RigContradictionOptions()

    min_cost_margin: float = 2.0
    """A reading is accepted only if every other costs this much more, which is odds of about seven to one."""
    min_cost_margin_against_prior: float = 4.0
    """The margin over a rival whose prior is at least as good, since real tissue can sway the costs by about 3."""
    rectified_focal_std_fraction: float = 0.08
    """The relative uncertainty of the focal length of frames that someone else rectified, and so framed."""


RIG_CHECK = RigCheckOptions()
