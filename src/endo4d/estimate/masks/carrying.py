"""Carrying tools from key frames through the frames between. Flow moves each outline, and the refiner mends it."""

import threading
from collections.abc import Mapping
from itertools import pairwise

import cv2
import numpy as np

from endo4d.backends.threads import side_by_side
from endo4d.estimate.masks.options import TOOLS
from endo4d.estimate.masks.refiner import MAP_SIZE, SIZE, Chances, Refiner
from endo4d.imaging.optical_flow import Flow, optical_flow
from endo4d.imaging.sampling import reduced, resize, warp


class ToolCarrier:
    """Holds small copies of a clip's frames, and the flow between neighbours."""

    def __init__(self, colors: np.ndarray) -> None:
        self._colors, self._own = [reduced(color, *SIZE) for color in colors], threading.local()
        self._small = [resize(color, *MAP_SIZE) for color in self._colors]
        self._back: list[Flow] = list(
            side_by_side(lambda pair: optical_flow(pair[1], pair[0], "quick"), pairwise(self._small))
        )

    def choose_keys(self, max_gap: int) -> list[int]:
        """Return the first frame, the last, and enough between them that none is far from a key in time or in looks."""
        loads = []
        for before, now, flow in zip(self._small, self._small[1:], self._back, strict=False):
            unexplained = cv2.absdiff(cv2.blur(warp(before, flow), (3, 3)), cv2.blur(now, (3, 3))).max(2)
            loads.append(
                min(max((unexplained > TOOLS.changed_levels).mean() / TOOLS.max_changed_share, 1 / max_gap), 1)
            )
        total = np.cumsum([0, *loads])
        steps = np.linspace(0, total[-1], int(np.ceil(total[-1] - 1e-6)) + 1)
        return np.unique(np.interp(steps, total, np.arange(len(total))).round().astype(int)).tolist()

    def outline(self, index: int, prior: Chances | None) -> Chances:
        """Run this thread's refiner on a frame."""
        if not hasattr(self._own, "refiner"):
            self._own.refiner = Refiner()
        return self._own.refiner.outline(self._colors[index], prior)

    def move(self, chances: Chances, index: int, to: int) -> Chances:
        """Return a map of frame `index` in the frame just before or after it."""
        if to > index:
            return warp(chances, self._back[index])
        return warp(chances, -warp(self._back[to], -self._back[to]))

    def follow(self, chances: Chances, start: int, stop: int) -> dict[int, Chances]:
        """Return the tools of frame `start` in each frame from there to `stop`, in either direction."""
        found, step = {start: chances}, 1 if stop > start else -1
        for index in range(start + step, stop + step, step):
            found[index] = self.outline(index, self.move(found[index - step], index - step, index))
        return found

    def fill_between(self, keys: Mapping[int, Chances]) -> list[Chances]:
        """Return every frame's tools. Each is outlined from the frame before it and, by flow alone, the next key."""

        def between(first: int, last: int) -> dict[int, Chances]:
            ahead, found = {last: keys[last]}, {first: keys[first]}
            for index in range(last - 1, first, -1):
                ahead[index] = self.move(ahead[index + 1], index + 1, index)
            for index in range(first + 1, last):
                share, moved = 1 / (last - index + 1), self.move(found[index - 1], index - 1, index)
                found[index] = self.outline(index, moved + np.float32(share) * (ahead[index] - moved))
            return found

        found = dict(keys)
        for part in side_by_side(lambda pair: between(*pair), pairwise(sorted(keys))):
            found |= part
        return [found[index] for index in range(len(self._colors))]
