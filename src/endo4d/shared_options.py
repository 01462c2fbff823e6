"""The thresholds that several stages share, because they decide the same thing. Grey levels run from 0 to 255."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SharedOptions:
    """What counts as dark, as glare, as one surface and as a better explanation, in every stage."""

    dark_levels: int = 12
    """Below this grey level, an image shows noise and no tissue."""
    black_levels: int = 22
    """A pixel that never exceeds this grey level is border. Video stored without its range has black at 16."""
    glare_levels: int = 215
    """A pixel is glare if all three of its channels exceed this grey level."""
    clipped_levels: int = 250
    """A channel above this grey level is overexposed, so its brightness is unknown."""
    inpainted_tolerance_factor: float = 3.0
    """Where a frame's depth is only inpainted, as under a tool, a point may lie this many times further from it."""
    same_surface_fraction: float = 0.05
    """Two depths on a ray belong to one surface if they differ by less than this fraction. Stereo errs by less."""
    max_cutaway_fraction: float = 0.45
    """An orbiting camera sees through passed tissue up to this fraction of the way to the tissue that it looks at.

    That clears a tube's wall from a view 25 degrees to the side. From much further round, the tube's outside shows.
    """
    min_distance_mm: int = 3
    """No endoscope works nearer to the tissue than this, so a smaller distance is in another unit."""
    max_distance_mm: int = 400
    """Nor does one work from further than this."""
    usual_fps: float = 25.0
    """The frame rate that is assumed for a source without timestamps."""
    max_error_ratio: float = 0.85
    """Another explanation, such as a delay between the eyes, is preferred if it lowers the error to this fraction."""
    max_names_in_warning: int = 5
    """A warning names this many points, and counts the rest."""


SHARED = SharedOptions()
