"""The thresholds of screening, which finds unusable and repeated frames, shot changes and the field of view."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FrameAppearanceOptions:
    """Options for judging a frame by its appearance, and for comparing two frames."""

    min_step_correlation: float = 0.45
    """Two frames that correlate less, once flow has aligned them, may lie on two sides of a shot change."""
    thumbnail_side_px: int = 128
    """The longer side of a thumbnail, before its margin is cropped."""
    margin_fraction: float = 0.12
    """The fraction cropped from each side of a thumbnail. It holds borders and text, which outlast a shot change."""
    feature_side_px: int = 320
    """The longer side at which SIFT features are matched."""
    min_features: int = 10
    """The fewest SIFT matches that must agree on a motion."""
    noise_levels: int = 20
    """Below this grey level, detail is mostly noise. It is added to the brightness before contrast is computed."""
    blank_contrast: float = 0.006
    """Detail over brightness, below which a frame is blank if it is also well below the recording's usual contrast."""
    faint_contrast: float = 0.012
    """A looser limit than `blank_contrast`, for frames that are far below the usual contrast or are crimson."""
    max_smoke_saturation: float = 0.35
    """A frame with more saturation is not taken for smoke."""


@dataclass(frozen=True)
class ShotContinuityOptions:
    """Options for finding shot changes, and for tidying the gaps of unusable frames."""

    min_median_correlation: float = 0.7
    """Shot changes are looked for only if the median correlation between consecutive frames is above this."""
    min_shot_frames: int = 4
    """A shot with fewer usable frames is too short to fit."""
    min_clearing_frames: int = 12
    """Fewer usable frames between two gaps may be merged into one gap with them."""
    gap_edge_frames: int = 3
    """The number of half-spoilt frames by which a gap may be widened on each side."""
    median_window_frames: int = 7
    """The window of the running median that says whether the frames round a step are easy to follow."""


@dataclass(frozen=True)
class LightChangeOptions:
    """Options for recognising tissue under a light other than white."""

    min_red_fraction: float = 0.25
    """The fraction of a frame that must be red, for it to show tissue under white light beyond doubt."""
    min_recoloured_fraction: float = 0.15
    """The fraction of the view that must lose its red. A smaller patch can match by chance."""
    min_correlation: float = 0.5
    """The correlation of that patch's texture before and after. Flow brings unrelated views to 0.36 at most."""
    max_blue_fraction: float = 0.45
    """Blue's largest fraction of R + G + B. Narrow-band light shows tissue as green or brown; deep blue is a drape."""
    max_chroma_distance: float = 0.08
    """A frame whose chromaticity is this near to a known light's is under that light."""


@dataclass(frozen=True)
class RepeatOptions:
    """Options for detecting repeated frames. A step is the change from one frame to the next.

    Padding is the regular repeats with which a recorder raises a slower camera's frame rate to its own.
    """

    side_blocks: int = 80
    """Frames are reduced to this many blocks along the longer side, which averages away a codec's noise."""
    shading_sigma_blocks: float = 3.0
    """Changes that are broader than a Gaussian of this sigma are the light's, and not motion."""
    min_flicker_fraction: float = 0.01
    """A step is flicker only if its broad change is above this fraction of the brightness."""
    min_flicker_over_motion: float = 2.0
    """A step is flicker only if its broad change is also this many times its fine change."""
    motion_fraction_in_flicker: float = 0.3
    """The fraction of a flickering step's fine change that is motion.

    Clipped highlights and the codec cause the rest.
    """
    max_lone_change_levels: float = 1.0
    """The largest change, in grey levels, of a repeat that stands alone."""
    max_series_change_levels: float = 8.0
    """The largest change, in grey levels, of a repeat that is one of many. A codec's noise can be large."""
    max_tiny_step_ratio: float = 0.12
    """A step below this fraction of a real one nearby counts as tiny."""
    max_dip_ratio: float = 0.55
    """A step below this fraction of the steps on both sides counts as a dip."""
    max_cycle_frames: int = 15
    """Dips that recur regularly, at most this far apart, are padding even if they are few."""
    min_abruptness: float = 0.75
    """The motion beside padding, over the motion a step further off. Where a beat reverses, it is only 0.5 to 0.7."""
    dark_offset_levels: int = 10
    """Grey levels added before a ratio is taken, so that noise in the dark does not count most."""


@dataclass(frozen=True)
class PaddingOptions:
    """Options for recovering exposure times from a padded frame rate."""

    min_cycles: int = 2
    """A pattern must recur this often. A lone repeat stands for a lost frame, and its times are right."""
    min_regular_fraction: float = 0.7
    """The fraction of cycles that must be regular. The rest may be broken by a lost frame or an unnoticed repeat."""
    max_delay_range_frames: float = 1.1
    """Padding delays an image by 0 to 1 frame. Where the delays span more than this, the pattern has slipped."""


@dataclass(frozen=True)
class ApertureOptions:
    """Options for finding the fixed field of view: black borders and status bars."""

    sample_frames: int = 16
    """The number of frames that are examined, spread evenly over the clip."""
    min_border_fraction: float = 0.002
    """A border that covers less of the image is ignored."""
    margin_fraction: float = 0.008
    """A border is grown by this fraction of the longer side, to cover its blur."""
    max_bar_fraction: float = 0.2
    """A status bar's edge is looked for within this fraction of the image from each side."""
    min_bar_step_levels: int = 10
    """The smallest step in grey level across a bar's edge."""
    min_bar_length_fraction: float = 0.5
    """The edge must run along this fraction of the picture."""


@dataclass(frozen=True)
class RoundViewOptions:
    """Options for tracking a round field of view. Pixels are those of a frame reduced to `side_px`."""

    side_px: int = 320
    """The longer side to which frames are reduced."""
    max_black_levels: int = 30
    """A frame has a black surround only if its darkest corner is at most this grey level."""
    lit_levels: int = 8
    """A pixel is lit if it is this many grey levels above the surround."""
    ransac_trials: int = 64
    """The number of random samples in the ellipse fit."""
    inlier_tolerance_px: float = 2.0
    """An edge point this near to the ellipse is an inlier."""
    min_edge_points: int = 16
    """The fewest rays that must find the edge."""
    min_inlier_fraction: float = 0.4
    """Inliers must cover this fraction of the part of the ellipse that lies in the image."""
    min_black_fraction: float = 0.95
    """The rim is measured only if this fraction of the surround is black. The corners of an octagonal view are lit."""
    max_rim_px: int = 28
    """The greatest width of the dark, blurred rim inside the edge."""
    margin_px: int = 1
    """The view is shrunk by this, in addition to its rim."""
    min_rim_gradient: float = 0.015
    """A rim darkens by more than this in log brightness per pixel, and the light's own fall-off by less."""
    ray_count: int = 240
    """The number of rays from the image's centre along which the edge is searched."""


@dataclass(frozen=True)
class GivenInputCheckOptions:
    """Options of the plausibility checks on a source's own depth."""

    sample_frames: int = 8
    """The number of frames whose depth is checked."""
    min_shading_correlation: float = -0.15
    """Depth whose log correlates less with the shading prior's is probably disparity.

    True depth mostly has 0.2 to 0.9.
    """


@dataclass(frozen=True)
class ScreeningOptions:
    """All options of frame screening."""

    appearance: FrameAppearanceOptions = FrameAppearanceOptions()
    continuity: ShotContinuityOptions = ShotContinuityOptions()
    lights: LightChangeOptions = LightChangeOptions()
    repeats: RepeatOptions = RepeatOptions()
    padding: PaddingOptions = PaddingOptions()
    aperture: ApertureOptions = ApertureOptions()
    round_view: RoundViewOptions = RoundViewOptions()
    checks: GivenInputCheckOptions = GivenInputCheckOptions()


SCREENING = ScreeningOptions()
