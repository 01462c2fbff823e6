"""What is left to choose in the check of a stereo rig."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RigCheckOptions:
    """Costs are negative natural logarithms of probability, so 2.3 stands for odds of one to ten."""

    side_px: int = 320
    """The eyes are matched at this longer side, which takes about 30 ms a moment."""
    grid_px: int = 10
    """The spacing of the matched points at that size; nearer ones would share a patch."""
    min_moments: int = 6
    """A short clip is looked at this often."""
    max_gap_frames: int = 25
    """A long one is looked at this often, so that tissue can still be followed from one moment to the next."""
    max_round_trip_px: float = 0.7
    """A match must lead back to within this of where it started."""
    min_correlation: float = 0.6
    """Patches that are less alike are blank, glaring or wrongly matched."""
    min_matches: int = 30
    """A moment with fewer, as under smoke, says nothing."""

    min_lead: float = 2.0
    """A reading is taken only if every other costs this much more, which is odds of about seven to one."""
    min_lead_to_correct: float = 4.0
    """The same for a reading that was not the likelier before, since real tissue can sway the costs by about 3."""
    swapped_cost: float = 3.5
    """Before the frames are seen: about one recording in thirty has its eyes exchanged."""
    rectified_cost: float = 2.3
    """About one in ten was rectified, and still comes with the raw calibration."""
    simple_ratio_cost: float = 3.5
    """Frames that are a half, a third, two thirds or a quarter as wide were seldom cropped to that."""
    other_size_cost: float = 5.3
    """One in ten was resized, by one of some twenty factors that its principal point can tell apart."""
    centre_std: float = 0.02
    """How far the eyes' mean principal point lies from the middle of the image, as a share of its side."""
    usual_depth_baselines: float = 16.0
    """Stereo scopes are built for, and used at, about this distance."""
    log_depth_std: float = 0.5
    """The real clips at hand lie from 7 to 27 baselines away."""
    row_offset_std: float = 0.0025
    """In radians. A calibration ages, which moves one eye's rows as a whole by about this much."""
    row_noise: float = 0.0004
    """In radians: what matching leaves of the rows' error once that is allowed for."""
    light_weight: float = 7.0
    """The cost for each unit of correlation between brightness and distance. Real clips give -0.3, give or take 0.3."""
    patch_points: int = 6
    """Changes of size are measured over squares of this many grid points a side."""
    strain_std: float = 0.008
    """Tissue that does not shear changes its size by about this share, matching's noise included."""
    independent_patches: float = 60.0
    """Patches overlap and share their tissue, so however many there are, they count as this many at most."""
    rectified_focal_std: float = 0.08
    """The focal length of frames that someone else rectified depends on how they were framed, by about this share."""

    max_behind: float = 0.25
    """The share of matches that may lie beyond infinity before the rig is contradicted."""
    max_row_share: float = 0.15
    """The rows' error as a share of the disparity. Columns are then likely off by as much, and so is every length."""
    max_row_error: float = 0.012
    """The same in radians, for near tissue: about five times what age does."""
    max_lead_frames: float = 2.0
    """Rows may differ by this many frames of the view's motion as well, since an eye can be ahead."""
    block_moments: int = 12
    """Those limits hold for each run of this many moments, so that a change part of the way shows."""
    watched_moments: int = 4
    """A live run holds the limits to its last so many moments, since a change must show soon."""
    max_growth: float = 0.06
    """Everything in view growing or shrinking by more than this share within two moments is a zoom."""
    max_unevenness: float = 0.35
    """Tissue that really grows does so unevenly, by more than this share of its growth."""
