"""Tell a change of light, such as to narrow-band imaging, from a view that has left the body.

Both take the red out of the picture, but under another light the tissue that was red keeps its texture. The survey and
live screening use this to keep frames that seem to show no tissue.
"""

import numpy as np
from jaxtyping import Float

from endo4d.estimate.screening.appearance import Thumbnail, correlate_along_flow, is_red
from endo4d.estimate.screening.options import SCREENING, LightChangeOptions
from endo4d.imaging.optical_flow import compute_optical_flow
from endo4d.imaging.sampling import warp


class KnownLights:
    """The lights other than white under which tissue has been seen, each as a chromaticity."""

    def __init__(self, options: LightChangeOptions = SCREENING.lights) -> None:
        self.options, self._known = options, list[Float[np.ndarray, " 3"]]()

    def explains(self, chroma: Float[np.ndarray, " 3"]) -> bool:
        """Return whether a frame of this chromaticity is under one of the known lights."""
        return any(np.linalg.norm(chroma - known) < self.options.max_chroma_distance for known in self._known)

    def learn(self, white: Thumbnail, other: Thumbnail) -> None:
        """Remember the light of `other`, if that frame shows the tissue that is red in the white-lit frame `white`."""
        if (chroma := compute_chromaticity(other))[2] > self.options.max_blue_fraction:
            return
        flow = compute_optical_flow(white, other, "quick")
        recoloured = is_red(white) & ~is_red(warp(other, flow))
        if (
            recoloured.mean() >= self.options.min_recoloured_fraction
            and correlate_along_flow(white, other, flow, recoloured) >= self.options.min_correlation
        ):
            self._known.append(chroma)


def compute_chromaticity(image: Thumbnail) -> Float[np.ndarray, " 3"]:
    """Return the image's fractions of red, green and blue, which do not depend on the exposure."""
    totals = image[::2, ::2].sum((0, 1)) + 1.0
    return totals / totals.sum()
