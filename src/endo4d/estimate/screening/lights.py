"""Telling a change of light, as to narrow-band imaging, from a view that has left the body.

Both take the red out of the picture. Under another light, the tissue that was red keeps its pattern.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from endo4d.estimate.screening.looks import Thumbnail, is_red, likeness_along
from endo4d.imaging.optical_flow import optical_flow
from endo4d.imaging.sampling import warp


@dataclass(frozen=True)
class LightOptions:
    min_red_share: float = 0.25
    """Of a frame, for it to show tissue under white light beyond doubt."""
    min_recoloured_share: float = 0.15
    """Of the view. A smaller patch can match by chance."""
    min_correlation: float = 0.5
    """Of that patch's detail before and after. Flow brings unrelated views to 0.36 at most."""
    max_blue_share: float = 0.45
    """Of the three colours' sum. Narrow-band light shows tissue as green or brown; deep blue is a drape's."""
    max_chroma_distance: float = 0.08
    """Frames whose shares of red, green and blue are this near to a known light's are under that light."""


class Lights:
    """The lights other than white under which tissue has been seen."""

    def __init__(self, options: LightOptions = LightOptions()) -> None:
        self.options, self._known = options, list[Float[np.ndarray, " 3"]]()

    def explains(self, chroma: Float[np.ndarray, " 3"]) -> bool:
        """Whether a frame of this colour is under one of them."""
        return any(np.linalg.norm(chroma - known) < self.options.max_chroma_distance for known in self._known)

    def learn(self, white: Thumbnail, other: Thumbnail) -> None:
        """Add the light of `other`, if it shows the tissue that is red in `white`."""
        if (chroma := chroma_of(other))[2] > self.options.max_blue_share:
            return
        flow = optical_flow(white, other, "quick")
        recoloured = is_red(white) & ~is_red(warp(other, flow))
        if (
            recoloured.mean() >= self.options.min_recoloured_share
            and likeness_along(white, other, flow, recoloured) >= self.options.min_correlation
        ):
            self._known.append(chroma)


def chroma_of(image: Thumbnail) -> Float[np.ndarray, " 3"]:
    """Return the shares of red, green and blue, which the exposure does not change."""
    totals = image[::2, ::2].sum((0, 1)) + 1.0
    return totals / totals.sum()
