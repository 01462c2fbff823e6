"""One browser tab on a live run."""

from time import monotonic
from typing import get_args

import viser

from endo4d.viewer.live import LiveLayer, LiveStage, LiveView, reading
from endo4d.viewer.tab import DRAWING, Tab, say

_MOST_FPS, _MOST_SHARE = 25, 0.3  # of one core's time, so that the tracking comes first
_HINT = "Click the tissue to follow a point, and a second one for their distance. Drag to turn the model."


class LiveSession(Tab):
    def __init__(self, client: viser.ClientHandle, stage: LiveStage) -> None:
        self._stage, self._picks, self._clicks = stage, list[str](), list[tuple[float, float]]()
        self._drawn: object = None
        super().__init__(client)

    def close(self) -> None:
        super().close()
        self._client.gui.reset()
        self._client.scene.remove_click_callback()

    def _add_controls(self) -> None:
        gui = self._client.gui
        self._about = gui.add_html("")
        self._layer = gui.add_dropdown("Show", get_args(LiveLayer))
        gui.add_button("Endoscope's view").on_click(lambda _: self._go_home())
        self._reading = gui.add_html("")
        gui.add_button("Clear points").on_click(lambda _: self._picks.clear())
        self._client.scene.on_click()(lambda event: self._clicks.append(event.screen_pos))

    def _keep_drawing(self) -> None:
        pause = 0.0
        while not self._closed.wait(pause):
            started = monotonic()
            self._refresh()
            took = monotonic() - started
            pause = min(max(1 / _MOST_FPS, took / _MOST_SHARE) - took, 0.5) if took < 0.5 else 0.1

    def _refresh(self) -> None:
        stage, view = self._stage, LiveView(self._layer.value, *self._canvas_and_pose())
        if shown := stage.newest:
            with DRAWING:
                while self._clicks:
                    stage.click(view, self._clicks.pop(0), self._picks)
                if self._drawn != (now := (shown, view, self._picks[:])):
                    self._drawn = now
                    self._show(stage.image(shown, view, self._picks))
        say(self._about, [stage.status])
        say(self._reading, (shown and reading(shown.answer, self._picks)) or [_HINT])
