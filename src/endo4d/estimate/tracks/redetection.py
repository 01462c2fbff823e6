"""Finding a key frame's tissue again after something unmasked has passed over it and dragged its nodes away.

Beside its places, a key frame keeps those that nothing can drag: where a node is not matched, it moves only as matched
nodes do. Lost tissue is searched for from there, and is taken back where its neighbours are found too.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class RedetectionOptions:
    neighbourhood_px: float = 20.0
    """The standard deviation of the region whose nodes must agree on a match. One patch can match by chance."""
    min_agreement: float = 0.5
    """The mean trust in that region for a node to count as matched."""
    max_roughness_px: float = 1.0
    """It must also have moved as its neighbours have, to within this, since a dragged node can match along a line."""
    sure_agreement: float = 0.9
    """With this mean trust it counts as matched, however it has moved."""
    min_refound_agreement: float = 0.7
    """A search's result is taken only where that mean is this high, since a blank wall half matches anywhere."""
    min_gain: float = 0.2
    """It must also be better by this much than it is where the nodes are."""
    min_jump: float = 0.01
    """As a share of the longer side. A node that is taken back from further away had been dragged."""
    min_lost_share: float = 0.01
    """The search runs once this share of a key frame's nodes is unmatched and that far from its undragged place."""
    min_dragged_share: float = 0.02
    """If this share of the tracks is put back in a frame, something may be dragging them."""
    min_dragging_frames: int = 4
    """If that is so in this many frames close together, it is masked, and the clip is tracked again."""
    max_cover_frames: int = 40
    """Tissue that is unmatched for longer than this may just as well have changed."""
    min_riding_share: float = 0.3
    """A track that matches on top of covered tissue in this share of its matches is on the cover."""
    cover_margin: float = 0.02
    """As a share of the longer side. A patch that is partly covered still matches, so covers are grown by this."""
    max_masked_share: float = 0.7
    """A frame that is covered further, as by a flash, has too little left to follow, and stays as it is."""


REDETECTION = RedetectionOptions()
