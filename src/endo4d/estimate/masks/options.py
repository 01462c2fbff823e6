"""The thresholds and weights of tool segmentation.

A slow detector finds tools roughly in keyframes, and a small network, the refiner, outlines them in every frame.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class ToolOptions:
    """All options of tool segmentation."""

    min_side_px: int = 64
    """Smaller frames hold no shape that tells a tool from a shadow, so tools are looked for only on request."""
    max_keyframe_gap_frames: int = 14
    """The detector runs at least once in this many frames. One run takes as long as the refiner does for forty."""
    sam_keyframe_gap_frames: int = 6
    """SAM follows a tool that the user pointed at in steps of at most this many frames."""
    min_sam_iou: float = 0.3
    """An outline from SAM with less intersection over union with the expected tool is of something else."""
    live_keyframe_gap_frames: int = 48
    """A live run starts the detector at most once in this many frames. If it waits for answers, they lag by half."""
    changed_levels: float = 30.0
    """A pixel has changed if it differs by this many grey levels from the previous frame, warped by flow."""
    max_changed_fraction: float = 0.5
    """The detector also runs once the fractions of changed pixels add up to this, as under fast motion."""
    tissue_tolerance_lab: float = 11.0
    """Round a point that the user marks as tissue, colours within this CIELAB distance are unmasked.

    The colour of a steel tool lies further from that of tissue.
    """
    lab_weights: tuple[float, float, float] = (0.6, 1.0, 1.0)
    """The weights of L, a and b in that distance. Lightness counts less, since shading changes it across one organ."""
    tissue_seed_radius_px: float = 2.5
    """The radius round such a point from which the unmasked region grows, in pixels of the probability maps."""
    overlay_samples: int = 9
    """Overlays, such as fixed text, are looked for in this many frames."""
    overlay_min_frames: int = 4
    """With fewer frames, overlays are not looked for."""
    overlay_edge_levels: float = 25.0
    """An overlay's edges rise by this many grey levels a pixel, in the same direction in nearly all frames."""
    overlay_tissue_levels: float = 1.5
    """The texture round an overlay must change by this many grey levels, or nothing tells it from tissue at rest."""
    overlay_radius_fraction: float = 0.03
    """The radius within which that change is looked for, as a fraction of the longer side."""
    overlay_letter_gap_fraction: float = 0.012
    """The radius of the closing that joins the letters of a word, as a fraction of the longer side."""
    sam_input_side_px: int = 512
    """The side of SAM's input. Half of what it was trained at takes a quarter of the time, and tools are large."""
    min_component_fraction: float = 0.001
    """Connected components below this fraction of the image are highlights or clips, not tools."""
    margin_fraction: float = 0.008
    """Tools are grown by this fraction of the longer side, which covers their blur and the fringe of their shadow."""


TOOLS = ToolOptions()
