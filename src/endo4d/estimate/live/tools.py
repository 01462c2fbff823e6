"""Tools by colour and motion, on a small copy of each frame."""

from functools import reduce

import numpy as np

from endo4d.estimate.live.steps import FrameStep
from endo4d.estimate.masks.persistence import Credit, Jaws, credited, possible_tools, with_margin
from endo4d.estimate.masks.shapes import Mask
from endo4d.estimate.masks.tool_features import ToolFeatures
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.sampling import resize, size_within

_SIDE = 160
EVERY = 4
"""Tools are looked for in one frame of so many, and carried by flow through the others."""


class LiveTools:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self._size = size_within(shape, _SIDE)
        self._jaws, self._tools = Jaws(self._size[::-1]), np.zeros(self._size[::-1], np.float32)
        self._credit, self._steps, self._count = self._tools, list[FrameStep](), 0

    def find(self, color: RgbImage, view: Mask, step: FrameStep | None) -> Mask:
        """At the size of `color`."""
        self._steps += [step] if step else []
        inside = resize(view.view(np.uint8), *self._size) > 0
        if self._count % EVERY == 0 and inside.any():
            self._look(ToolFeatures(resize(color, *self._size), inside))
        elif step and self._tools.any():
            # Flow is slow to follow a tool's edge, so where it was counts too.
            self._tools = np.maximum(self._tools, step.carried(self._tools))
        self._count += 1
        return with_margin(self._tools > 0.5, *view.shape[::-1])

    def _look(self, features: ToolFeatures) -> None:
        regions, steps, self._steps = possible_tools(features), self._steps, []

        def carried(credit: Credit) -> Credit:
            return reduce(lambda values, step: step.carried(values), steps, credit) if credit.any() else credit

        self._credit = credited(carried(self._credit), regions, EVERY)
        grey = np.logical_or.reduce([self._credit > EVERY / 2, *(region for region, sure in regions if sure)])
        self._tools = self._jaws.whole(grey, lambda: features, carried).astype(np.float32)
