"""Masks tools in a live run: a small refiner network follows them, and a slower detector corrects it from a thread."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from endo4d.errors import Unavailable
from endo4d.estimate.flow.step import FrameStep
from endo4d.estimate.live.options import LIVE_ESTIMATION
from endo4d.estimate.masks.options import TOOLS
from endo4d.estimate.masks.overlays import find_overlays
from endo4d.estimate.masks.refiner import REFINER_INPUT_SIZE, Refiner, ToolProbabilities
from endo4d.estimate.masks.shapes import Mask, compute_margin_px, probabilities_to_mask
from endo4d.imaging.legends import RgbImage
from endo4d.imaging.sampling import downsample, grow_mask

if TYPE_CHECKING:
    from endo4d.estimate.masks.detector import Detector


class BackgroundDetector:
    """Loads PyTorch and the tool detector on a thread of its own, and runs the detector there."""

    def __init__(self, folder: str | None, *, is_awaited: bool) -> None:
        """With `is_awaited`, each result is taken after a fixed number of frames, so a file's masks are repeatable."""
        self._folder, self.is_awaited, self._thread = folder, is_awaited, ThreadPoolExecutor(1)
        self._detector: Detector | None = None
        self.failure: Unavailable | None = None

    def submit(self, color: RgbImage) -> "Future[ToolProbabilities | None]":
        """Start detecting tools in a frame. The result is None if the detector cannot be loaded."""
        return self._thread.submit(self._detect, color)

    def close(self) -> None:
        """Cancel pending detections, and stop the thread without waiting for it."""
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _detect(self, color: RgbImage) -> ToolProbabilities | None:
        from endo4d.backends.interface import HOST
        from endo4d.backends.threads import limit_torch_threads
        from endo4d.estimate.masks.detector import Detector

        with limit_torch_threads():
            if not (self._detector or self.failure):
                try:
                    self._detector = Detector(self._folder, HOST)
                except Unavailable as error:
                    self.failure = error
            return self._detector.detect(color) if self._detector else None


class LiveTools:
    """The tool masks of one unbroken run of frames, which must come in order."""

    def __init__(self, detector: BackgroundDetector | None) -> None:
        self._detector, self._refiner, self._count = detector, Refiner(), 0
        self._probabilities: ToolProbabilities | None = None
        self._is_detected = False
        self._pending: Future[ToolProbabilities | None] | None = None
        self._steps, self._frames_since_request = list[FrameStep](), list[tuple[RgbImage, list[FrameStep]]]()
        self._samples, self._overlays = deque[tuple[RgbImage, Mask]](maxlen=TOOLS.overlay_samples), np.False_

    @property
    def is_rough(self) -> bool:
        """Whether frames have been masked, but the detector has not yet returned a result."""
        return self._count > 0 and not self._is_detected

    def find(self, color: RgbImage, view: Mask, step: FrameStep | None) -> Mask:
        """Return a mask of the tools and any fixed text. `view` masks the field of view; `step` is the latest flow."""
        self._steps += [step] if step else []
        if self._count % LIVE_ESTIMATION.refiner_interval_frames == 0:
            self._update_outline(color)
        assert self._probabilities is not None
        # Flow lags behind a tool's edge, so the tool's previous position is masked too.
        tools = probabilities_to_mask(
            np.maximum(self._probabilities, _warp_through(self._probabilities, self._steps)), *view.shape[::-1]
        )
        if self._count % LIVE_ESTIMATION.overlay_interval_frames == 0:
            self._samples.append((color, view & ~tools))
            if self._count % (3 * LIVE_ESTIMATION.overlay_interval_frames) == 0:
                colors, clear = zip(*self._samples, strict=True)
                self._overlays = grow_mask(
                    find_overlays(colors, np.logical_and.reduce(clear)), compute_margin_px(*view.shape)
                )  # type: ignore[assignment]
        self._count += 1
        return tools | self._overlays

    def _update_outline(self, color: RgbImage) -> None:
        """Run the refiner, start a detection if one is due, and take over the result of one that is ready."""
        small, steps, self._steps, detector = downsample(color, *REFINER_INPUT_SIZE), self._steps, [], self._detector
        if detector and not (self._pending or detector.failure) and self._count % TOOLS.live_keyframe_gap_frames == 0:
            self._pending, self._frames_since_request = detector.submit(color), []
        if detector and self._pending:
            self._frames_since_request.append((small, steps if self._frames_since_request else []))
            is_due = (
                LIVE_ESTIMATION.refiner_interval_frames * len(self._frames_since_request)
                > TOOLS.live_keyframe_gap_frames // 2
            )
            if is_due if detector.is_awaited else self._pending.done():
                found, self._pending = self._pending.result(), None
                if found is not None:
                    self._probabilities, self._is_detected = self._catch_up(found), True
                    return
            elif (
                LIVE_ESTIMATION.refiner_interval_frames * len(self._frames_since_request)
                > 2 * TOOLS.live_keyframe_gap_frames
            ):  # still loading; the frame is stale
                self._pending.cancel()
                self._pending = None
        # Until the detector has answered, a mistake of the refiner's own is not handed on.
        prior = (
            _warp_through(self._probabilities, steps) if self._is_detected and self._probabilities is not None else None
        )
        self._probabilities = self._refiner.outline(small, prior)

    def _catch_up(self, probabilities: ToolProbabilities) -> ToolProbabilities:
        """Propagate the detector's result through the frames that have arrived since it was started."""
        for color, steps in self._frames_since_request:
            probabilities = self._refiner.outline(color, _warp_through(probabilities, steps))
        return probabilities


def _warp_through(probabilities: ToolProbabilities, steps: list[FrameStep]) -> ToolProbabilities:
    return reduce(lambda values, step: step.warp_forward(values), steps, probabilities)
