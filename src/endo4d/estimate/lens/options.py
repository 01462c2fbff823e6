"""The thresholds and weights of calibration from a board."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LensCalibrationOptions:
    """All options of calibration from a board."""

    min_corners: int = 8
    """The fewest corners from which a view of a ChArUco board is used."""
    marker_size_range: tuple[float, float, float] = (0.45, 0.91, 0.05)
    """The start, stop and step of the ChArUco marker sizes that are tried, as fractions of a square."""
    max_searched_frames: int = 150
    """The board is looked for in at most this many frames, spread evenly over the recording."""
    probe_frames: int = 8
    """The number of frames from which the board's layout and the arrangement of the eyes are inferred."""
    max_views: int = 40
    """At most this many distinct views are kept."""
    min_view_distance_fraction: float = 0.03
    """Two views are distinct if a corner moves by more than this fraction of the image's longer side."""
    min_views: int = 3
    """With fewer distinct views, calibration is refused."""
    warn_below_views: int = 10
    """Fewer distinct views bring a warning."""
    warn_below_coverage_fraction: float = 0.6
    """Corners that cover less of the picture bring a warning, since distortion beyond them is a guess."""
    warn_below_tilt_deg: int = 20
    """Less variation in the board's tilt brings a warning, since the focal length may then be far off."""
    warn_above_error_px: float = 1.0
    """A larger RMS reprojection error brings a warning."""


LENS = LensCalibrationOptions()
