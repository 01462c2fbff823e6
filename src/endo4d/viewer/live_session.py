"""The session of one browser tab on a live run. It sends the newest picture, and passes clicks to the tracker."""

from time import monotonic

from endo4d.pipeline.live.engine import LiveSnapshot
from endo4d.viewer.live import LiveDisplay, describe_live_points, draw_live, find_clicked_pixel
from endo4d.viewer.messages import Command, Gesture, ViewState
from endo4d.viewer.options import VIEWER
from endo4d.viewer.tab import Tab, TabSession

_HINT = "Click the tissue to follow a point, and a second one for their distance."


class LiveSession(TabSession):
    """Keeps one tab up to date with a live run."""

    def __init__(self, tab: Tab, display: LiveDisplay, picks: list[str]) -> None:
        """`picks` names the points that this tab has clicked."""
        self._display, self.picks = display, picks
        self._drawn: object = None
        super().__init__(tab, [self._refresh])

    def apply(self, gesture: Gesture, origin: tuple[LiveSnapshot, ViewState]) -> None:
        """Start tracking the tissue that was clicked."""
        pixel = find_clicked_pixel(*origin, gesture)
        self._display.add_point(origin[0].answer.frame, pixel, self.picks, lambda words: self._tab.send(refusal=words))

    def run_command(self, command: Command) -> None:
        """Remove the last clicked point for "undo", or all of them for "clear"."""
        if command.type in ("undo", "clear"):
            self._display.remove_points(self.picks, lambda: self.picks[-1:] if command.type == "undo" else self.picks)

    def _refresh(self) -> float:
        """Send the newest readings and picture, and return the seconds to wait before the next."""
        started, tab, picks = monotonic(), self._tab, self.picks[:]
        shown, view = self._display.newest, tab.view
        has = {"rows": bool(picks), "clicks": False, "history": bool(picks)}
        lines = (shown and describe_live_points(shown.answer, picks)) or [_HINT]
        tab.update(kind="live", about=[self._display.status], has=has, reading=lines)
        if shown and view and tab.is_ready_for_picture and self._drawn != (now := (shown, view, picks)):
            self._drawn = now
            tab.show(draw_live(shown, view, picks), view, (shown, view))
        took = monotonic() - started
        return min(max(1 / VIEWER.live.max_fps, took / VIEWER.live.max_cpu_fraction) - took, 0.5) if took < 0.5 else 0.1
