"""What is left to choose in finding tools."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ToolOptions:
    min_side_px: int = 64
    """Smaller frames hold no shape that tells a tool from a shadow, so tools are looked for only on request."""
    max_key_gap: int = 14
    """The detector runs at least once in this many frames. It takes as long as the refiner does for forty."""
    changed_levels: float = 30.0
    """A pixel has changed if flow leaves this many grey levels of it unexplained."""
    max_changed_share: float = 0.5
    """The detector also runs once the shares of changed pixels add up to this, as with large steps between frames."""
    min_part_share: float = 0.001
    """Of the image. Smaller finds are highlights or clips, not tools."""
    margin: float = 0.008
    """Tools are grown by this share of the longer side, which covers their blur and the fringe of their shadow."""
    sam_key_gap: int = 6
    """SAM follows a tool that the user pointed at in steps of this many frames."""
    min_sam_overlap: float = 0.3
    """An outline of SAM's that shares less with the expected tool is of something else."""
    tissue_tolerance: float = 11.0
    """In CIELAB. Round a point that a user calls tissue, what is this near its colour is unmasked. Steel is further."""
    live_key_gap: int = 48
    """A live run starts the detector once in this many frames, and takes its answer half as many later."""

    overlay_samples: int = 9
    """Fixed text is looked for in this many frames."""
    overlay_edge_levels: float = 25.0
    """Its edges rise by this many grey levels a pixel, in the same direction in nearly all of them."""
    overlay_tissue_levels: float = 1.5
    """The pattern round it must change by this many grey levels, or nothing tells it from tissue that lies still."""


TOOLS = ToolOptions()
