"""Thresholds of the layout readers. What a user can choose about reading is `ReadOptions`, in `data/options.py`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LayoutReadingOptions:
    gzip_seek_spacing_bytes: int = 8 * 2**20
    """The distance between the points of a .tar.gz at which decompression can restart. Each takes 32 kB of memory."""

    depth_check_frames: int = 5
    """At most this many training frames are compared with COLMAP's sparse points, to tell depth from inverse depth."""
    min_depth_check_points: int = 20
    """A frame in which fewer sparse points have a depth value counts as uncorrelated."""
    min_depth_rank_correlation: float = 0.5
    """Maps clearly hold depth above this rank correlation with the points' depth, and its inverse below minus this."""

    max_hamlyn_depth_mm: int = 300
    """Larger depths in Hamlyn's rectified release become unknown. Its own authors take them for matching noise."""

    lens_check_grid_side: int = 17
    """Per-frame lenses are compared on a grid with this many points along each side of the image."""
    max_lens_difference_px: float = 0.5
    """A warning is given if per-frame lenses project a point further apart than this."""


LAYOUT_READING = LayoutReadingOptions()
