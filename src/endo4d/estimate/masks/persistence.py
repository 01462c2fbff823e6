"""What earlier frames say of a frame's tools."""

from collections.abc import Callable

import cv2
import numpy as np
from jaxtyping import Float32

from endo4d.estimate.masks.outline import Outliner
from endo4d.estimate.masks.shapes import Mask, parts
from endo4d.estimate.masks.tool_features import ToolFeatures
from endo4d.imaging.robust import percentile
from endo4d.imaging.sampling import disc, grow_mask, resize

Credit = Float32[np.ndarray, "row col"]
"""The frames for which each pixel's tool may go unrecognised."""
Regions = list[tuple[Mask, bool]]
"""Each with whether it is plainly a tool."""

_MARGIN = 0.008  # of the longer side: blur and the fringe of a tool's shadow
_PERSISTS = 48  # one false observation earns nothing, and no tool more than this
_JAWS_PERSIST = 24  # frames for which jaws are followed without their shaft


def possible_tools(features: ToolFeatures) -> Regions:
    """By colour and shape."""
    # Pale tissue is greyish wherever the light falls off.
    kinds = [features.grey] if features.is_pale else [features.grey, features.greyish]
    found = [region for pixels in kinds for region in features.regions(pixels)]
    return [(region, features.is_tool(region)) for region in found if features.could_be_tool(region)]


def credited(earlier: Credit, regions: Regions, gap: int) -> Credit:
    """`earlier` is of `gap` frames ago, carried here. A region with over half of `gap` counts as a tool."""
    credit = np.zeros_like(earlier)
    for region, sure in regions:
        inherited = percentile(earlier[region], 60)
        credit[region] = np.maximum(credit[region], min(inherited + (gap if sure else -gap / 2), _PERSISTS))
    return credit


def with_margin(tools: Mask, width: int, height: int) -> Mask:
    """At this size."""
    return grow_mask(resize(tools.astype(np.float32), width, height) > 0.5, margin_px(width, height))


def margin_px(width: int, height: int) -> float:
    """Return the pixels by which found tools are grown in an image of this size."""
    return max(_MARGIN * max(height, width), 1)


class Jaws:
    """It takes frames in order. Jaws that stay in view when the shaft has left are followed for a while."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._outliner, self._credit = Outliner(), np.zeros(shape, np.float32)

    def whole(self, grey: Mask, features: Callable[[], ToolFeatures], carried: Callable[[Credit], Credit]) -> Mask:
        """The tools of which `grey` is a part. `carried` takes a map of the frame before into this one."""
        credit = self._credit = carried(self._credit) if self._credit.any() else self._credit
        if not (grey.any() or credit.any()):
            return grey
        tools = self._outliner.whole(features(), grey, grow_mask(credit > 0.5, 3))
        earlier, self._credit = cv2.dilate(credit, disc(3)), np.zeros_like(credit)
        for part in parts(tools):
            self._credit[part] = _JAWS_PERSIST if grey[part].any() else max(earlier[part].max() - 1, 0)
        return tools
