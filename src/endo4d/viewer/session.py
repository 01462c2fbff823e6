"""One browser tab: its controls, and the thread that draws for it."""

from collections.abc import Callable
from time import monotonic
from typing import Any, get_args

import numpy as np
import viser

from endo4d.export.formats import seconds_of
from endo4d.export.sheets import measurement_lines, track_lines
from endo4d.measurement.evidence import EVIDENCE
from endo4d.measurement.quantities import Measurement, measure_tracked
from endo4d.measurement.tracking import TrackedPoints
from endo4d.viewer.stage import POINT_NAMES, Layer, Pick, Stage, ViewState
from endo4d.viewer.tab import DRAWING, Tab

_MOST_FPS, _PANEL_SECONDS = 45, 0.25
_SPEEDS = ["0.1", "0.25", "0.5", "1", "2", "4"]
_HINT = "Click the tissue to see its trail, and a second point for their distance."


class Session(Tab):
    def __init__(self, client: viser.ClientHandle, stage: Callable[[], Stage], status: Callable[[], str]) -> None:
        self._stage, self._status = stage, status
        self._picks: list[Pick] = []
        self._clicks: list[tuple[float, float] | None] = []
        self._tracked: TrackedPoints | None = None
        self._distance: Measurement | None = None
        self._plot: viser.GuiUplotHandle | None = None
        run = stage().run
        self._frames, self._seconds = run.frames, seconds_of(run, run.frames.tolist())
        self._frame = float(run.frames[0])
        super().__init__(client)

    def _add_controls(self) -> None:
        gui, (first, last) = self._client.gui, self._frames[[0, -1]].tolist()
        self._about = gui.add_html("")
        self._playing = gui.add_checkbox("Play", False)
        self._slider = gui.add_slider("Frame", first, max(last, first + 1), 0.1, first, disabled=first == last)
        self._speed = gui.add_dropdown("Speed", _SPEEDS, initial_value="1")
        self._layer = gui.add_dropdown("Layer", get_args(Layer))
        has_source = self._stage().source is not None
        self._beside = gui.add_checkbox("Source beside", has_source, disabled=not has_source)
        gui.add_button("Endoscope's view").on_click(lambda _: self._go_home())
        with gui.add_folder("Measure") as self._folder:
            self._reading = gui.add_html(_HINT)
            self._download = gui.add_button("Download CSV", disabled=True, order=1e9)
            gui.add_button("Clear points", order=2e9).on_click(lambda _: self._clicks.append(None))
        self._download.on_click(lambda _: self._send_numbers())
        self._slider.on_update(self._scrub)
        self._client.scene.on_click()(lambda event: self._clicks.append(event.screen_pos))

    def _scrub(self, event: viser.GuiEvent[Any]) -> None:
        if event.client is not None:  # else it is playback that moved the slider
            self._playing.value = False  # type: ignore[misc]
            self._frame = float(np.clip(np.nan_to_num(event.target.value), self._frames[0], self._frames[-1]))

    def _keep_drawing(self) -> None:
        """Always the newest state at the clock's time, so a slow image drops frames and none is queued."""
        shown, before, panel_at = None, monotonic(), 0.0
        while not self._closed.wait(max(before + 1 / _MOST_FPS - monotonic(), 0)):
            now, stage = monotonic(), self._stage()
            if self._playing.value and len(self._frames) > 1:
                start, length = self._seconds[0], np.ptp(self._seconds)
                elapsed = np.interp(self._frame, self._frames, self._seconds) - start
                elapsed += (now - before) * float(self._speed.value)
                self._frame = float(np.interp(start + elapsed % length, self._seconds, self._frames))
            before, view_state = now, self._view_state()
            with DRAWING:
                self._take_clicks(stage, view_state)
                if shown != (shown := (stage, view_state, self._tracked)):
                    self._show(stage.image(view_state, self._tracked))
            if now - panel_at > _PANEL_SECONDS:
                panel_at = now
                self._update_panel()

    def _view_state(self) -> ViewState:
        canvas, pose = self._canvas_and_pose()
        beside = self._beside.value and self._stage().source is not None
        return ViewState(self._frame, self._layer.value, canvas, beside, pose)

    def _take_clicks(self, stage: Stage, view_state: ViewState) -> None:
        while self._clicks:
            if (at := self._clicks.pop(0)) is None:
                self._picks = []
            elif pick := stage.pick(view_state, at):
                self._picks = [*self._picks, pick] if len(self._picks) < len(POINT_NAMES) else [pick]
            self._tracked = stage.follow(self._picks) if self._picks else None
            self._distance = (
                measure_tracked(self._tracked, "distance", errors=self._tracked.uncertainty.is_known)
                if self._tracked and self._picks[1:]
                else None
            )
            self._download.disabled = not self._picks
            self._show_plot()

    def _show_plot(self) -> None:
        if self._plot:
            self._plot.remove()
        self._plot = None
        if found := self._distance:
            values, seen = found.values[:, 0], found.evidence[:, 0] == "seen"
            band = [values + sign * found.errors["distance"][:, 0] for sign in (-1, 1)] if found.errors else []
            with self._folder:
                self._plot = self._client.gui.add_uplot(
                    (found.frames.astype(float), values, np.where(seen, values, np.nan), *band),
                    (
                        {"label": "frame"},
                        {"label": "filled in", "stroke": "#999", "dash": (4, 4)},
                        {"label": "seen", "stroke": "#22b8cf", "width": 2},
                        *(viser.uplot.Series(label=end, stroke="#22b8cf55") for end in ("90% from", "to") if band),
                    ),
                    bands=({"series": (4, 3), "fill": "#22b8cf33"},) if band else None,
                    title=f"A to B ({found.unit})",
                    scales={"x": {"time": False}},
                    aspect=1.4,
                )

    def _update_panel(self) -> None:
        if self._playing.value:
            self._slider.value = round(self._frame, 1)  # type: ignore[misc]
        lines = [_HINT]
        if tracked := self._tracked:
            places, evidence = tracked.at(self._frame), EVIDENCE[tracked.evidence[tracked.run.nearest(self._frame)]]
            lines = [f"{name}: {kind}" for name, kind in zip(tracked.points.names, evidence, strict=True)]
            if self._distance:
                length = f"{np.linalg.norm(places[1] - places[0]):.4g}"
                if errors := self._distance.errors:
                    length += f" ± {errors['distance'][tracked.run.nearest(self._frame), 0]:.2g}"
                lines += [f"A to B: {length} {tracked.run.unit}", *self._distance.warnings]
        self._say(self._about, [self._status()])
        self._say(self._reading, lines)

    def _send_numbers(self) -> None:
        if tracked := self._tracked:
            name, lines = f"tracks-{tracked.run.unit}.csv", track_lines(tracked.tracks(tracked.uncertainty.is_known))
            self._client.send_file_download(name, "".join(lines).encode(), save_immediately=True)
        if found := self._distance:
            self._client.send_file_download(
                "distance.csv", "".join(measurement_lines(found)).encode(), save_immediately=True
            )
