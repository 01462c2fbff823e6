"""Growing the live model, and saving it a window at a time."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from time import perf_counter

import numpy as np

from endo4d.data.feed import FedFrame
from endo4d.data.pixels import resize_tissue
from endo4d.data.source import image_digest
from endo4d.estimate.live.follower import Followed
from endo4d.estimate.masks.shapes import Mask
from endo4d.imaging.sampling import resize
from endo4d.model.growing import GrowingModel, ModelState
from endo4d.runs.live_window import KeptFrame, write_live_window
from endo4d.runs.record import Gap, Record, Spans, window_folder

_FIRST_WINDOW, _WINDOW = 8, 64  # frames of the source; the first is short, so that there is soon a run to open
_STREAM_SECONDS = 3.0


class Keeper:
    """Consecutive windows of a stretch share a frame. run.json is written last, and names only whole windows."""

    def __init__(self, out: Path | None, size: tuple[int, int], *, by_clock: bool) -> None:
        """Without `out` it only models. `by_clock` also ends a window after a few seconds of the source."""
        self._out, self._size, self._by_clock = out, size, by_clock
        self._writer, self._writing = ThreadPoolExecutor(1), Future[None]()
        self._writing.set_result(None)
        self._model: GrowingModel | None = None
        self._kept: list[KeptFrame] = []
        self._windows: list[Spans] = []
        self._gaps: list[Gap] = []
        self._ends: list[tuple[int, float | None]] = []
        self._saved_at: tuple[int, float | None] = (0, None)
        self._started, self._digest, self._in_gap = perf_counter(), "", False
        self._aperture: tuple[Mask, Mask] | None = None
        self._last: tuple[FedFrame, Followed] | None = None
        self.state: ModelState | None = None

    def keep(self, frame: FedFrame, followed: Followed, is_new_stretch: bool, plan: Record) -> None:
        if not self._in_gap and self._ends and frame.position - (last := self._ends[-1][0]) > _WINDOW:
            self._gaps.append(Gap(start=last + 1, stop=frame.position, reason="no frames came"))
        elif self._in_gap:
            self._gaps[-1] = self._gaps[-1].model_copy(update={"stop": frame.position})
        if is_new_stretch or self._model is None:
            if self._kept:
                self._save(plan)
            self._model = GrowingModel(followed)
        self._in_gap, self._last = False, (frame, followed)
        self._add(self._model.advance(followed))
        self._reach(frame, plan, self._model.is_crowded)

    def skip(self, frame: FedFrame, reason: str, plan: Record) -> None:
        """A gap takes in the frames beside it that were held out or dropped."""
        if self._in_gap and self._gaps[-1].reason == reason:
            self._gaps[-1] = self._gaps[-1].model_copy(update={"stop": frame.position + 1})
        else:
            start = self._ends[-1][0] + 1 if self._ends else frame.position
            self._gaps.append(Gap(start=start, stop=frame.position + 1, reason=reason))
        self._in_gap = True
        self._reach(frame, plan, False)

    def close(self, plan: Record | None) -> None:
        try:
            if plan and self._ends:
                self._save(plan)
            self._writing.result()
        finally:
            self._writer.shutdown()

    def _add(self, state: ModelState) -> None:
        assert self._last
        (frame, followed), self.state = self._last, state
        if not self._kept:
            self._digest = image_digest(resize(frame.color, *self._size))
        if not self._aperture or self._aperture[0] is not followed.aperture:
            self._aperture = followed.aperture, resize_tissue(followed.aperture, self._size)
        tissue = np.packbits(resize_tissue(followed.nodes.tissue, self._size), axis=1)
        distance = float(np.median(followed.nodes.relief.depth[::4, ::4]))
        seen = frame.position, frame.seconds, followed.camera.world_from_camera, distance, tissue, self._aperture[1]
        model = state.offsets, state.deviations, state.parents, state.gaussians.colors, state.gaussians.alive
        self._kept.append(KeptFrame(*seen, *model))

    def _reach(self, frame: FedFrame, plan: Record, is_crowded: bool) -> None:
        now = frame.position, frame.seconds
        if not self._ends:
            self._saved_at = now
        self._ends = [self._ends[0] if self._ends else now, now]
        position, seconds = self._saved_at
        is_due = frame.position - position >= (_WINDOW if self._windows or not self._kept else _FIRST_WINDOW)
        if is_due or is_crowded or (self._by_clock and (frame.seconds or 0) - (seconds or 0) >= _STREAM_SECONDS):
            has_news = len(self._kept) > 1 or (bool(self._kept) and not self._windows)
            self._save(plan, with_window=has_news)
            if has_news and self._model and self._last:
                self._add(self._model.sow_anew(self._last[1]))

    def _save(self, plan: Record, *, with_window: bool = True) -> None:
        kept, state, self._saved_at = self._kept if with_window else [], self.state, self._ends[-1]
        frames = np.arange(kept[0].position, kept[-1].position + 1) if kept else np.empty(0, int)
        for gap in self._gaps[-_WINDOW - 1 :]:
            frames = frames[(frames < gap.start) | (frames >= gap.stop)]
        if kept:
            parts = np.split(frames, np.flatnonzero(np.diff(frames) > 1) + 1)
            self._kept, self._windows = [], [*self._windows, [(int(part[0]), int(part[-1]) + 1) for part in parts]]
        (first, start), (last, end) = self._ends
        so_far: dict[str, object] = {"frames": [first, last], "seconds": None if start is None else [start, end]}
        so_far |= {"read_options": replace(plan.read_options, frames=(first, last + 1)), "source_sha256": self._digest}
        plan = plan.model_copy(update=so_far | {"windows": self._windows, "gaps": self._gaps[:]})
        plan.fit_seconds, self._started = round(perf_counter() - self._started, 2), perf_counter()

        def write(out: Path) -> None:
            if kept and state:
                write_live_window(window_folder(out, len(plan.windows) - 1), plan, frames.tolist(), kept, state)
            plan.write(out)

        self._writing.result()
        if self._out:
            self._writing = self._writer.submit(write, self._out)
