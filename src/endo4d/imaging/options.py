"""The thresholds of the shared image operations: glare, broad shapes and thin-plate filling."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GlareDetectionOptions:
    """How `glare.py` finds specular highlights. Excess is a pixel's white above that of the tissue around it."""

    max_width_fraction: float = 0.04
    """The width of the top-hat filter, and so of the widest highlight, as a fraction of the image's longer side."""
    rim_fraction: float = 0.004
    """The mask is grown by this fraction of the image's longer side."""
    min_core_excess_levels: int = 45
    """A highlight's core has more excess than this many grey levels."""
    min_core_brightness_levels: int = 200
    """A core's brightest channel is also above this grey level."""
    min_halo_excess_levels: int = 14
    """Pixels near a core belong to the highlight if they have more excess than this many grey levels."""


@dataclass(frozen=True)
class BroadOptions:
    """How `broad.py` reduces frames to their low-frequency shapes, and compares them."""

    side_px: int = 80
    """Frames are shrunk to this longer side, which removes sensor noise and a codec's blocks. Neither moves with the
    tissue."""
    shading_std_px: float = 9.6
    """The standard deviation, at that size, of the blur that estimates the lighting, which is then removed."""
    faint_contrast: float = 0.05
    """Contrast above this fraction of the brightness is normalised, or a burnt-out wall would outweigh a dark lumen."""
    min_correlation: float = 0.6
    """Two aligned frames that correlate better show the same scene. Frames of different recordings reach 0.39."""
    min_overlap_fraction: float = 0.4
    """The two frames must also have this fraction of the view in common."""


@dataclass(frozen=True)
class ThinPlateOptions:
    """How `plate.py` fills holes."""

    grid_cells: int = 40
    """The plate is solved on a grid with at most this many cells along the image's longer side."""
    stiffness: float = 1.0
    """The weight of the plate's energy against its fit to the known cells."""
    tension: float = 0.02
    """The weight of first differences against second ones. It levels the plate off about seven cells from any data, so
    that the plate does not run away at a border."""


@dataclass(frozen=True)
class ImagingOptions:
    """The options of each operation in `imaging`."""

    glare: GlareDetectionOptions = GlareDetectionOptions()
    broad: BroadOptions = BroadOptions()
    plate: ThinPlateOptions = ThinPlateOptions()


IMAGING = ImagingOptions()
