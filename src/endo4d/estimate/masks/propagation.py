"""Propagate tool masks from keyframes, in which the slow detector or SAM has run, through the frames between them.

Optical flow warps a frame's tool probabilities to its neighbour, and the refiner network corrects them there.
"""

import threading
from collections.abc import Mapping
from itertools import pairwise

import cv2
import numpy as np

from endo4d.backends.threads import map_in_parallel
from endo4d.estimate.masks.options import TOOLS
from endo4d.estimate.masks.refiner import PROBABILITY_MAP_SIZE, REFINER_INPUT_SIZE, Refiner, ToolProbabilities
from endo4d.imaging.optical_flow import Flow, compute_optical_flow
from endo4d.imaging.sampling import downsample, resize, warp


class ToolPropagator:
    """Small copies of a clip's frames and the flow between neighbours, along which tool masks are propagated."""

    def __init__(self, colors: np.ndarray) -> None:
        self._colors, self._thread_state = (
            list(map_in_parallel(lambda color: downsample(color, *REFINER_INPUT_SIZE), colors)),
            threading.local(),
        )
        self._small = [resize(color, *PROBABILITY_MAP_SIZE) for color in self._colors]
        self._backward_flows: list[Flow] = list(
            map_in_parallel(lambda pair: compute_optical_flow(pair[1], pair[0], "quick"), pairwise(self._small))
        )

    def choose_keyframes(self, max_gap: int) -> list[int]:
        """Return the first frame, the last, and enough between that no frame is far from one in time or appearance."""
        costs = []
        for before, now, flow in zip(self._small, self._small[1:], self._backward_flows, strict=False):
            unexplained = cv2.absdiff(cv2.blur(warp(before, flow), (3, 3)), cv2.blur(now, (3, 3))).max(2)
            costs.append(
                min(max((unexplained > TOOLS.changed_levels).mean() / TOOLS.max_changed_fraction, 1 / max_gap), 1)
            )
        total = np.cumsum([0, *costs])
        steps = np.linspace(0, total[-1], int(np.ceil(total[-1] - 1e-6)) + 1)
        return np.unique(np.interp(steps, total, np.arange(len(total))).round().astype(int)).tolist()

    def outline(self, index: int, prior: ToolProbabilities | None) -> ToolProbabilities:
        """Return a frame's tool probabilities, refined from `prior`. Each thread uses its own refiner."""
        if not hasattr(self._thread_state, "refiner"):
            self._thread_state.refiner = Refiner()
        return self._thread_state.refiner.outline(self._colors[index], prior)

    def warp_to_neighbour(self, probabilities: ToolProbabilities, index: int, to: int) -> ToolProbabilities:
        """Warp a map of frame `index` to frame `to`, which is just before or after it."""
        if to > index:
            return warp(probabilities, self._backward_flows[index])
        return warp(probabilities, -warp(self._backward_flows[to], -self._backward_flows[to]))

    def propagate(self, probabilities: ToolProbabilities, start: int, stop: int) -> dict[int, ToolProbabilities]:
        """Propagate the tools of frame `start` to each frame up to and including `stop`, in either direction."""
        found, step = {start: probabilities}, 1 if stop > start else -1
        for index in range(start + step, stop + step, step):
            found[index] = self.outline(index, self.warp_to_neighbour(found[index - step], index - step, index))
        return found

    def fill_between(self, keyframes: Mapping[int, ToolProbabilities]) -> list[ToolProbabilities]:
        """Return every frame's tool probabilities, given those of the keyframes.

        The refiner's prior is a blend of the previous frame's result and the next keyframe's, both warped by flow.
        """

        def fill_interval(first: int, last: int) -> dict[int, ToolProbabilities]:
            from_next, found = {last: keyframes[last]}, {first: keyframes[first]}
            for index in range(last - 1, first, -1):
                from_next[index] = self.warp_to_neighbour(from_next[index + 1], index + 1, index)
            for index in range(first + 1, last):
                weight, moved = 1 / (last - index + 1), self.warp_to_neighbour(found[index - 1], index - 1, index)
                found[index] = self.outline(index, moved + np.float32(weight) * (from_next[index] - moved))
            return found

        found = dict(keyframes)
        for part in map_in_parallel(lambda pair: fill_interval(*pair), pairwise(sorted(keyframes))):
            found |= part
        return [found[index] for index in range(len(self._colors))]
