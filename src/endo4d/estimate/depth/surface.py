"""The tissue's depth on a coarse grid, steadied over time and remembered behind tools."""

import cv2
import numpy as np

from endo4d.estimate.flow.step import FrameStep
from endo4d.estimate.masks.shapes import Mask
from endo4d.estimate.tracks.depth_edges import Relief, least_step, sharpened
from endo4d.estimate.tracks.states import GUESSED_DEPTH
from endo4d.estimate.tracks.texture import Plane, blurred
from endo4d.imaging.robust import median
from endo4d.imaging.sampling import fill, resize, shrink_mask

_KNOWN = 0.1  # a confidence
_MEMORY = 1.5  # frames' worth of sure measurements that relief rests on; broad motion is taken as it is measured
_BROAD = 5.0  # samples
_FORGETS, _PRIOR_SHARE = 0.03, 0.1  # of the way to a blend of its surroundings, or to a new guess, in a frame
_LEAST_STEP, _STEP_EVERY = 0.025, 16
_TOOL_BAND, _GHOST = 2, 0.95  # samples; a share of the depth around
_UNSEEN_DRIFT = 0.003  # of the depth, in a frame


class SurfaceFilter:
    """It takes the frames of one stretch in order."""

    def __init__(self) -> None:
        self._step, self._count = np.inf, 0
        self._logs: Plane | None = None
        self._weight = self._unseen = np.zeros((1, 1), np.float32)
        self._measured: Plane | None = None
        self.deviation: Plane = self._weight
        """Of the depth, as a share of it."""

    def guessed(self, prior: Plane | None, tissue: Mask, step: FrameStep | None, approach: float) -> Relief:
        """A `prior` has no scale, and need not come with every frame. The camera has come nearer by `approach`."""
        if self._logs is None or step is None:
            assert prior is not None
            logs = np.log(fill(prior, prior > 0).clip(1e-6))
            logs -= median(logs)
        else:
            depth = np.exp(step.carried(self._logs))
            logs = np.log(np.maximum(depth - np.float32(approach), depth / 2))
            if prior is not None and (known := tissue & (prior > 0)).any():
                change = np.log(prior.clip(1e-6)) - logs
                logs += _PRIOR_SHARE * fill(change - median(change[known]), known)
        self._logs, self.deviation = logs, np.full_like(logs, GUESSED_DEPTH)
        return Relief(np.exp(logs), tissue, np.inf)

    def measured(self, depth: Plane, confidence: Plane, noise: float, step: FrameStep | None) -> Relief:
        """`noise` is that of one sure measurement, as a share of the depth. At first, some depth must be known."""
        known = (confidence > _KNOWN) & (depth > 0)
        weight, found = confidence * known, np.log(np.where(known, depth, 1))
        if self._logs is None or step is None:
            logs, memory, unseen = fill(found, known), np.zeros_like(weight), np.full_like(weight, 10)
        else:
            logs, memory, unseen = cv2.split(step.carried(cv2.merge([self._logs, self._weight, self._unseen])))
            change = found - logs
            # A leap is another layer, or a false match, and says nothing of how the tissue around it moves.
            usual = np.float32(median(change[::4, ::4][known[::4, ::4]]) if known[::4, ::4].any() else 0)
            leaps = np.abs(change - usual) > self._step
            logs += _broadly(change, weight * ~leaps)
            gain = weight / (weight + memory + 1e-6)
            logs += np.where(leaps, weight > memory / 3, gain) * (found - logs)
            memory *= np.where(leaps, np.float32(0.5), 1)
            # What is not measured loses its detail, and slowly its shape.
            remembered = cv2.blur(logs, (3, 3))
            remembered += _FORGETS * known.any() * (_broadly(logs, weight) - remembered)
            logs = np.where(known, logs, remembered)
        self._learn_step(depth := np.exp(logs), known)
        self._logs, self._weight = logs, np.minimum(memory + weight, _MEMORY) * np.float32(0.9)
        around = blurred(weight, 2)
        self._unseen = (unseen + 1) * (1 - 4 * around).clip(0)
        self.deviation = np.minimum(noise / np.sqrt(around + 0.05) + _UNSEEN_DRIFT * self._unseen, GUESSED_DEPTH)
        return Relief(np.where(known, sharpened(depth, self._step), depth), known, self._step)

    def _learn_step(self, depth: Plane, known: Mask) -> None:
        if self._count % _STEP_EVERY <= 1:
            before = depth if self._measured is None else self._measured
            found = max(least_step(np.stack([before, depth]), np.stack([known, known])), _LEAST_STEP)
            self._step = found if self._count <= 1 else 0.7 * self._step + 0.3 * found
        self._measured, self._count = depth, self._count + 1


def without_ghosts(depth: Plane, confidence: Plane, tissue: Mask) -> Plane:
    """Return the confidence, less where depth is a tool's. In the right eye, a tool lies further to the left."""
    confidence, reach = confidence * shrink_mask(tissue, _TOOL_BAND), tissue.shape[1] // 20
    beside = (
        cv2.erode(
            tissue.view(np.uint8), np.ones((4 * _TOOL_BAND + 1, reach + 4 * _TOOL_BAND)), anchor=(2 * _TOOL_BAND,) * 2
        )
        == 0
    )
    if not (beside & tissue).any() or not (sure := confidence * ~beside).any():
        return confidence
    return confidence * ~(beside & (depth < _GHOST * _broadly(depth, sure)))


def _broadly(values: Plane, weight: Plane) -> Plane:
    """A weighted mean over `_BROAD`, and a smooth blend of that where there is no weight."""
    size = max(values.shape[1] // 4, 1), max(len(values) // 4, 1)
    total, share = (cv2.GaussianBlur(resize(each, *size), (0, 0), _BROAD / 4) for each in (values * weight, weight))
    return cv2.resize(fill(total / (share + 1e-9), share > 0.03), values.shape[::-1])
