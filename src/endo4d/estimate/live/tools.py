"""Tools while frames arrive: the refiner follows them, and the detector corrects it from another thread."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from endo4d.errors import Unavailable
from endo4d.estimate.flow.step import FrameStep
from endo4d.estimate.masks.options import TOOLS
from endo4d.estimate.masks.overlays import find_overlays
from endo4d.estimate.masks.refiner import SIZE, Chances, Refiner
from endo4d.estimate.masks.shapes import Mask, margin_px, to_mask
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.sampling import grow_mask, reduced

if TYPE_CHECKING:
    from endo4d.estimate.masks.detector import Detector

EVERY = 3
"""The refiner runs in one frame of so many, and flow carries its outline through the others."""
_OVERLAY_EVERY = 6  # frames between those in which fixed text is looked for


class BackgroundDetector:
    """Loads PyTorch and the detector on a thread of its own, and runs it there."""

    def __init__(self, folder: str | None, *, is_awaited: bool) -> None:
        """If it `is_awaited`, each answer is taken after a fixed number of frames, so a file always gives the same."""
        self._folder, self.is_awaited, self._thread = folder, is_awaited, ThreadPoolExecutor(1)
        self._detector: Detector | None = None
        self.failure: Unavailable | None = None

    def submit(self, color: RgbImage) -> "Future[Chances | None]":
        """Start on a frame. The answer is None if the detector cannot be had."""
        return self._thread.submit(self._detect, color)

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _detect(self, color: RgbImage) -> Chances | None:
        from endo4d.backends.interface import HOST
        from endo4d.backends.threads import one_torch_thread
        from endo4d.estimate.masks.detector import Detector

        with one_torch_thread():
            if not (self._detector or self.failure):
                try:
                    self._detector = Detector(self._folder, HOST)
                except Unavailable as error:
                    self.failure = error
            return self._detector.detect(color) if self._detector else None


class LiveTools:
    """Takes the frames of one stretch in order."""

    def __init__(self, detector: BackgroundDetector | None) -> None:
        self._detector, self._refiner, self._count = detector, Refiner(), 0
        self._chances: Chances | None = None
        self._is_detected = False
        self._asked: Future[Chances | None] | None = None
        self._steps, self._since = list[FrameStep](), list[tuple[RgbImage, list[FrameStep]]]()
        self._samples, self._overlays = deque[tuple[RgbImage, Mask]](maxlen=TOOLS.overlay_samples), np.False_

    @property
    def is_rough(self) -> bool:
        """Whether it has looked, and the detector has not yet answered."""
        return self._count > 0 and not self._is_detected

    def find(self, color: RgbImage, view: Mask, step: FrameStep | None) -> Mask:
        """Return the tools and any fixed text, at the size of `color`."""
        self._steps += [step] if step else []
        if self._count % EVERY == 0:
            self._look(color)
        assert self._chances is not None
        # Flow is slow to follow a tool's edge, so where it was counts too.
        tools = to_mask(np.maximum(self._chances, _carry(self._chances, self._steps)), *view.shape[::-1])
        if self._count % _OVERLAY_EVERY == 0:
            self._samples.append((color, view & ~tools))
            if self._count % (3 * _OVERLAY_EVERY) == 0:
                colors, clear = zip(*self._samples, strict=True)
                self._overlays = grow_mask(find_overlays(colors, np.logical_and.reduce(clear)), margin_px(*view.shape))  # type: ignore[assignment]
        self._count += 1
        return tools | self._overlays

    def _look(self, color: RgbImage) -> None:
        small, steps, self._steps, detector = reduced(color, *SIZE), self._steps, [], self._detector
        if detector and not (self._asked or detector.failure) and self._count % TOOLS.live_key_gap == 0:
            self._asked, self._since = detector.submit(color), []
        if detector and self._asked:
            self._since.append((small, steps if self._since else []))
            is_due = EVERY * len(self._since) > TOOLS.live_key_gap // 2
            if is_due if detector.is_awaited else self._asked.done():
                found, self._asked = self._asked.result(), None
                if found is not None:
                    self._chances, self._is_detected = self._catch_up(found), True
                    return
            elif EVERY * len(self._since) > 2 * TOOLS.live_key_gap:  # it is still loading, and its frame is stale
                self._asked.cancel()
                self._asked = None
        # Until the detector has answered, a mistake of the refiner's own is not handed on.
        prior = _carry(self._chances, steps) if self._is_detected and self._chances is not None else None
        self._chances = self._refiner.outline(small, prior)

    def _catch_up(self, chances: Chances) -> Chances:
        """Follow the detector's answer through the frames that have come since it was asked."""
        for color, steps in self._since:
            chances = self._refiner.outline(color, _carry(chances, steps))
        return chances


def _carry(chances: Chances, steps: list[FrameStep]) -> Chances:
    return reduce(lambda values, step: step.carried(values), steps, chances)
