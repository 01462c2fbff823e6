"""A tab's clock, and the controls that move it."""

from threading import RLock
from time import monotonic
from typing import Any

import numpy as np
import viser

from endo4d.export.formats import seconds_of
from endo4d.runs.fitted import FittedRun
from endo4d.runs.record import Gap
from endo4d.viewer.tab import say, set_html

_SPEEDS = ["0.1", "0.25", "0.5", "1", "2", "4"]
_STEPS = {"Previous": -1, "Next": 1}  # screen.js presses them by these names
_LISTED_GAPS = 4
_SLIDER_SECONDS = 0.2  # in playback; moving it costs the browser more than a picture does


class Playback:
    def __init__(self, client: viser.ClientHandle, run: FittedRun) -> None:
        self._client, gui = client, client.gui
        self._time, self._ticked, self._lock = float(run.frames[0]), monotonic(), RLock()
        self._was_playing = self._slider_is_behind = False
        self._slid_at = 0.0
        self._playing = gui.add_checkbox("Play", False)
        self._slider = gui.add_slider("Frame", self._time, self._time + 1, 0.1, self._time)
        self._gap_marks, self._gap_words = gui.add_html(""), gui.add_html("")
        gui.add_button_group("Step", list(_STEPS)).on_click(self._step)
        self._speed = gui.add_dropdown("Speed", _SPEEDS, initial_value="1")
        self._slider.on_update(self._scrub)
        self.use(run)

    @property
    def is_playing(self) -> bool:
        return self._playing.value

    def use(self, run: FittedRun) -> None:
        """Take the run's frames, and mark its gaps."""
        first, last = map(float, run.frames[[0, -1]])
        with self._lock:
            self._run, self._seconds = run, seconds_of(run, run.frames.tolist())
            if not first <= self._time <= last:
                self._time, self._slider_is_behind = first, True
        self._slider.min, self._slider.max, self._slider.disabled = first, max(last, first + 1), first == last
        gaps, stripes = run.record.gaps, ["none"]
        for gap in gaps:
            start, stop = (f"{(edge - 0.5 - first) / max(last - first, 1):.3%}" for edge in (gap.start, gap.stop))
            stripes.append(f"linear-gradient(90deg, #0000 {start}, #ffd43b 0 max({stop}, {start} + 2px), #0000 0)")
        set_html(self._gap_marks, f"<style>.mantine-Slider-track {{ --gaps: {', '.join(stripes)} }}</style>")
        lines = [f"Not fitted: {_frames_of(gap)}, {gap.reason}" for gap in gaps[:_LISTED_GAPS]]
        say(self._gap_words, lines + [f"and {len(gaps) - _LISTED_GAPS} more"] * (len(gaps) > _LISTED_GAPS), "warning")

    def tick(self) -> float:
        """The frame to draw now, to the slider's tenth. A pause lands on a whole frame."""
        with self._lock:
            now, frames, is_playing = monotonic(), self._run.frames, self.is_playing
            if is_playing and self._was_playing and len(frames) > 1:
                start, length = self._seconds[0], np.ptp(self._seconds)
                elapsed = np.interp(self._time, frames, self._seconds) - start
                elapsed += (now - self._ticked) * float(self._speed.value)
                self._time = float(np.interp(start + elapsed % length, self._seconds, frames))
            elif self._was_playing:
                self._time = float(frames[self._run.nearest(self._time)])
            self._slider_is_behind |= self._was_playing and round(self._time, 1) != self._slider.value
            self._ticked, self._was_playing = now, is_playing
            return round(self._time, 1)

    def shown(self, frame: float) -> None:
        """Bring the slider to the picture, unless the user has moved on meanwhile."""
        if self.is_playing and monotonic() - self._slid_at < _SLIDER_SECONDS:
            return
        with self._lock, self._client.atomic():
            if self._slider_is_behind and frame == round(self._time, 1):
                self._slid_at = monotonic()
                if self._slider.value == frame:  # viser would not send it, though the page may hold another
                    self._slider.value = frame + 0.01  # type: ignore[misc]
                self._slider.value, self._slider_is_behind = frame, False  # type: ignore[misc]

    # As coroutines, viser runs these in the order of their events.
    async def _scrub(self, event: viser.GuiEvent[Any]) -> None:
        if event.client is not None:  # else it is `shown` that moved the slider
            # A value from playback may be on its way to the page, and must not be the last word there.
            self._stop_at(float(np.nan_to_num(event.target.value)), tell_slider=self._was_playing)

    async def _step(self, event: viser.GuiEvent[Any]) -> None:
        frames, index = self._run.frames, self._run.nearest(self._time) + _STEPS[event.target.value]
        self._stop_at(frames[np.clip(index, 0, len(frames) - 1)], tell_slider=True)

    def _stop_at(self, frame: float, *, tell_slider: bool) -> None:
        with self._lock:
            self._playing.value = self._was_playing = False  # type: ignore[misc]
            self._time = float(np.clip(frame, *self._run.frames[[0, -1]]))
            self._slider_is_behind |= tell_slider


def _frames_of(gap: Gap) -> str:
    return f"frame {gap.start}" if gap.stop - gap.start == 1 else f"frames {gap.start} to {gap.stop - 1}"
