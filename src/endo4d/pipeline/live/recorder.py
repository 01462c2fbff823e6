"""Grows the live model from the frames that `engine.py` has tracked, and saves it a window at a time.

`plan` is the record of the whole run, to which each save adds the windows and the gaps so far.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from time import perf_counter

import numpy as np

from endo4d.data.feed import FedFrame
from endo4d.data.pixels import resize_tissue
from endo4d.data.source import hash_image
from endo4d.estimate.live.estimator import FrameEstimates
from endo4d.estimate.masks.shapes import Mask
from endo4d.imaging.sampling import resize
from endo4d.model.growing import GrowingModel, ModelState
from endo4d.pipeline.live.options import LIVE_PIPELINE
from endo4d.runs.live_window import KeptFrame, write_live_window
from endo4d.runs.record import Gap, Record, Spans, window_folder


class LiveRecorder:
    """Builds the live model, and writes its windows on a thread of its own.

    Consecutive windows of a shot share a frame. run.json is written last, so it lists only complete windows.
    """

    def __init__(self, out: Path | None, size: tuple[int, int], *, by_clock: bool) -> None:
        """Without `out`, nothing is saved. With `by_clock`, a window also ends after a few seconds of the source."""
        self._out, self._size, self._by_clock = out, size, by_clock
        self._writer, self._writing = ThreadPoolExecutor(1), Future[None]()
        self._writing.set_result(None)
        self._model: GrowingModel | None = None
        self._window_frames: list[KeptFrame] = []
        self._windows: list[Spans] = []
        self._gaps: list[Gap] = []
        self._ends: list[tuple[int, float | None]] = []
        """The position and the timestamp of the run's first frame, and of its latest."""
        self._saved_at: tuple[int, float | None] = (0, None)
        self._started, self._digest, self._in_gap = perf_counter(), "", False
        self._aperture: tuple[Mask, Mask] | None = None
        self._last: tuple[FedFrame, FrameEstimates] | None = None
        self.state: ModelState | None = None

    def add_frame(self, frame: FedFrame, followed: FrameEstimates, is_new_shot: bool, plan: Record) -> None:
        """Add a tracked frame to the model, and save a window if one is due."""
        if (
            not self._in_gap
            and self._ends
            and frame.position - (last := self._ends[-1][0]) > LIVE_PIPELINE.window_frames
        ):
            self._gaps.append(Gap(start=last + 1, stop=frame.position, reason="no frames came"))
        elif self._in_gap:
            self._gaps[-1] = self._gaps[-1].model_copy(update={"stop": frame.position})
        if is_new_shot or self._model is None:
            if self._window_frames:
                self._save(plan)
            self._model = GrowingModel(followed)
        self._in_gap, self._last = False, (frame, followed)
        self._append_state(self._model.advance(followed))
        self._save_if_due(frame, plan, self._model.is_crowded)

    def skip_frame(self, frame: FedFrame, reason: str, plan: Record) -> None:
        """Record an unusable frame as a gap, which also takes in the held-out or dropped frames beside it."""
        if self._in_gap and self._gaps[-1].reason == reason:
            self._gaps[-1] = self._gaps[-1].model_copy(update={"stop": frame.position + 1})
        else:
            start = self._ends[-1][0] + 1 if self._ends else frame.position
            self._gaps.append(Gap(start=start, stop=frame.position + 1, reason=reason))
        self._in_gap = True
        self._save_if_due(frame, plan, False)

    def close(self, plan: Record | None) -> None:
        """Save the last window, unless `plan` is None, and wait until all is written."""
        try:
            if plan and self._ends:
                self._save(plan)
            self._writing.result()
        finally:
            self._writer.shutdown()

    def _append_state(self, state: ModelState) -> None:
        """Append the last frame and this state of the model to the current window."""
        assert self._last
        (frame, followed), self.state = self._last, state
        if not self._window_frames:
            self._digest = hash_image(resize(frame.color, *self._size))
        if not self._aperture or self._aperture[0] is not followed.aperture:
            self._aperture = followed.aperture, resize_tissue(followed.aperture, self._size)
        tissue = np.packbits(resize_tissue(followed.nodes.tissue, self._size), axis=1)
        distance = float(np.median(followed.nodes.relief.depth[::4, ::4]))
        observation = (
            frame.position,
            frame.seconds,
            followed.camera.world_from_camera,
            distance,
            tissue,
            self._aperture[1],
        )
        model = state.offsets, state.deviations, state.parents, state.gaussians.colors, state.gaussians.alive
        self._window_frames.append(KeptFrame(*observation, *model))

    def _save_if_due(self, frame: FedFrame, plan: Record, is_crowded: bool) -> None:
        """Extend the run to this frame, and save the window if it is long enough or the model is crowded."""
        now = frame.position, frame.seconds
        if not self._ends:
            self._saved_at = now
        self._ends = [self._ends[0] if self._ends else now, now]
        position, seconds = self._saved_at
        is_due = frame.position - position >= (
            LIVE_PIPELINE.window_frames
            if self._windows or not self._window_frames
            else LIVE_PIPELINE.first_window_frames
        )
        if (
            is_due
            or is_crowded
            or (self._by_clock and (frame.seconds or 0) - (seconds or 0) >= LIVE_PIPELINE.max_stream_window_s)
        ):
            has_new_frames = len(self._window_frames) > 1 or (bool(self._window_frames) and not self._windows)
            self._save(plan, with_window=has_new_frames)
            if has_new_frames and self._model and self._last:
                self._append_state(self._model.reseed(self._last[1]))

    def _save(self, plan: Record, *, with_window: bool = True) -> None:
        """Write the run's record and, if `with_window`, the current window, on the writer's thread."""
        window_frames, state, self._saved_at = self._window_frames if with_window else [], self.state, self._ends[-1]
        frames = (
            np.arange(window_frames[0].position, window_frames[-1].position + 1) if window_frames else np.empty(0, int)
        )
        for gap in self._gaps[-LIVE_PIPELINE.window_frames - 1 :]:
            frames = frames[(frames < gap.start) | (frames >= gap.stop)]
        if window_frames:
            parts = np.split(frames, np.flatnonzero(np.diff(frames) > 1) + 1)
            self._window_frames, self._windows = (
                [],
                [*self._windows, [(int(part[0]), int(part[-1]) + 1) for part in parts]],
            )
        (first, start), (last, end) = self._ends
        so_far: dict[str, object] = {"frames": [first, last], "seconds": None if start is None else [start, end]}
        so_far |= {"read_options": replace(plan.read_options, frames=(first, last + 1)), "source_sha256": self._digest}
        plan = plan.model_copy(update=so_far | {"windows": self._windows, "gaps": self._gaps[:]})
        plan.fit_seconds, self._started = round(perf_counter() - self._started, 2), perf_counter()

        def write(out: Path) -> None:
            if window_frames and state:
                write_live_window(
                    window_folder(out, len(plan.windows) - 1), plan, frames.tolist(), window_frames, state
                )
            plan.write(out)

        self._writing.result()
        if self._out:
            self._writing = self._writer.submit(write, self._out)
