"""One browser tab on a live run."""

from time import monotonic

from endo4d.pipeline.live.engine import Shown
from endo4d.viewer.live import LiveStage, draw_live, find_clicked_pixel, read_live
from endo4d.viewer.messages import Command, Gesture, ViewState
from endo4d.viewer.tab import Tab, TabSession

_MOST_FPS, _MOST_SHARE = 25, 0.3  # of one core's time, so that the tracking comes first
_HINT = "Click the tissue to follow a point, and a second one for their distance."


class LiveSession(TabSession):
    def __init__(self, tab: Tab, stage: LiveStage, picks: list[str]) -> None:
        """`picks` names the points that this tab has clicked."""
        self._stage, self.picks = stage, picks
        self._drawn: object = None
        super().__init__(tab, [self._refresh])

    def apply(self, gesture: Gesture, origin: tuple[Shown, ViewState]) -> None:
        pixel = find_clicked_pixel(*origin, gesture)
        self._stage.add_point(origin[0].answer.frame, pixel, self.picks, lambda words: self._tab.send(refusal=words))

    def obey(self, command: Command) -> None:
        if command.type in ("undo", "clear"):
            self._stage.remove_points(self.picks, lambda: self.picks[-1:] if command.type == "undo" else self.picks)

    def _refresh(self) -> float:
        started, tab, picks = monotonic(), self._tab, self.picks[:]
        shown, view = self._stage.newest, tab.view
        has = {"rows": bool(picks), "clicks": False, "history": bool(picks)}
        lines = (shown and read_live(shown.answer, picks)) or [_HINT]
        tab.update(kind="live", about=[self._stage.status], has=has, reading=lines)
        if shown and view and tab.takes_picture and self._drawn != (now := (shown, view, picks)):
            self._drawn = now
            tab.show(draw_live(shown, view, picks), view, (shown, view))
        took = monotonic() - started
        return min(max(1 / _MOST_FPS, took / _MOST_SHARE) - took, 0.5) if took < 0.5 else 0.1
