"""The session of one browser tab on a fitted run: what its gestures and buttons do, and how it is kept up to date."""

from collections.abc import Callable
from time import monotonic

import numpy as np

from endo4d.errors import Endo4dError
from endo4d.evaluation.limits import Use
from endo4d.export.video import frames_to_seconds
from endo4d.viewer.marks import Marks, format_clicks, format_points, guess_measure
from endo4d.viewer.measure_panel import MeasurePanel
from endo4d.viewer.messages import Command, Gesture, Measure, ViewState
from endo4d.viewer.options import VIEWER
from endo4d.viewer.picking import pick_pixel, pick_stroke, pick_tissue
from endo4d.viewer.readings import adapt_warnings
from endo4d.viewer.run_display import RunDisplay
from endo4d.viewer.tab import Tab, TabSession
from endo4d.viewer.trails import Trails


class Session(TabSession):
    """Draws, tracks, measures and updates the side panel for one tab, each on its own thread."""

    def __init__(self, tab: Tab, display: Callable[[], RunDisplay], marks: Marks) -> None:
        """`display` returns the newest model, which changes while a fit is running."""
        self._get_display, self._marks, self._panel = display, marks, MeasurePanel()
        self._saved: object = None
        self._described: RunDisplay | None = None
        self._drawn: object = None
        self._frame: float | None = None
        self._warnings: list[str] = []
        super().__init__(tab, [self._update_panel, self._track_points, self._draw, self._measure])

    def apply(self, gesture: Gesture, origin: tuple[RunDisplay, ViewState]) -> None:
        """Add or move a point, add a mask click, or add a drawn line or region."""
        (display, view), marks, kind = origin, self._marks, gesture.type
        if kind == "point":
            frame, pixel = pick_tissue(display, view, gesture)
            marks.add(frame, pixel[None], (self._tab.view or view).what)
        elif kind == "move":
            marks.move(gesture.name, *pick_pixel(display, view, gesture))
        elif kind in ("tool", "tissue"):
            marks.add_click(*pick_pixel(display, view, gesture), is_tool=kind == "tool")
        else:
            what: Measure = "region" if kind == "region" else "length"
            marks.add(*pick_stroke(display, view, gesture), what, is_whole=True)

    def run_command(self, command: Command) -> None:
        """Carry out a button's command on the tab's marks."""
        marks = self._marks
        match command.type:
            case "undo":
                marks.undo()
            case "clear":
                marks.clear()
            case "group":
                marks.start_group()
            case "remove":
                marks.remove(command.name)
            case "remove click":
                marks.remove_click(command.name)
            case "load":
                marks.load(command.name, command.content, self._get_display().run)
                self._tab.send(what=guess_measure(marks.now.rows))
            case "download":
                for file in self._panel.list_files():
                    self._tab.send(download=file)

    def _get_clamped_view(self, display: RunDisplay) -> ViewState | None:
        """Return the view that the page asks for, with its frame and reference clamped to the run's frames."""
        if not (view := self._tab.view):
            return None
        first, last = display.run.record.frames[0], display.run.record.frames[-1]
        reference = None if view.reference is None else float(np.clip(view.reference, first, last))
        return view.model_copy(update={"frame": float(np.clip(view.frame, first, last)), "reference": reference})

    def _draw(self) -> float:
        """Draw only the newest state, so that slow rendering drops frames and queues none."""
        display, started, asked = self._get_display(), monotonic(), self._tab.view
        view, tracked, clicks = self._get_clamped_view(display), self._panel.tracked, self._marks.now.clicks
        if not (view and asked and self._tab.is_ready_for_picture) or self._drawn == (
            wanted := (display, asked, tracked, clicks)
        ):
            return VIEWER.drawing.idle_poll_s
        self._drawn = wanted
        try:
            picture = display.picture(view, Trails(tracked, clicks, view.what))
        except (Endo4dError, OSError) as error:  # such as a window's file that is gone
            picture = display.blank_picture(view, f"Frame {view.frame:g} cannot be drawn: {error}")
        self._frame, self._warnings = view.frame, picture.warnings
        self._tab.show(picture, asked, (display, view))
        return max(started + 1 / VIEWER.drawing.max_fps - monotonic(), 0)

    def _track_points(self) -> float:
        self._panel.follow(self._get_display(), self._marks.now.rows)
        return VIEWER.drawing.idle_poll_s

    def _measure(self) -> float:
        (display := self._get_display()).find_verdict()
        if view := self._get_clamped_view(display):
            self._panel.measure(view)
        return VIEWER.drawing.panel_poll_s

    def _update_panel(self) -> float:
        display, marks, tab = self._get_display(), self._marks.now, self._tab
        run, verdict = display.run, display.verdict
        if display is not self._described:
            self._described, frames = display, run.frames.tolist()
            gaps = [[gap.start, gap.stop, f"Not fitted: {gap}"] for gap in run.record.gaps]
            tab.update(
                run={"frames": frames, "seconds": frames_to_seconds(run, frames).round(5).tolist(), "gaps": gaps}
            )
        verdict_lines = (
            [f"Trust it for {use}? {verdict.trust(use).words.capitalize()}." for use in Use] if verdict else []
        )
        tab.update(
            kind="run",
            about=[display.status, " ".join(verdict_lines)],
            offers={
                "source": display.source.is_readable,
                "mending": display.source.takes_tool_points,
                "tools": bool(display.tools),
                "meshes": bool(display.meshes),
            },
            has={"rows": bool(marks.rows), "clicks": bool(marks.clicks), "history": self._marks.can_undo},
        )
        if marks is not self._saved:  # the page holds the files, so that they can be saved after the viewer has ended
            self._saved = marks
            tab.update(files={"points.csv": format_points(marks.rows), "tool-points.csv": format_clicks(marks.clicks)})
        asked = tab.view
        if (view := self._get_clamped_view(display)) and asked:
            frame = float(np.clip(view.frame if self._frame is None else self._frame, *run.frames[[0, -1]]))
            notes = display.source.notes + self._warnings
            if asked.reference != view.reference:
                notes.append(f"The run has no frame {asked.reference:g}, so the reference is the nearest that it has.")
            parts = self._panel.describe(view, frame, marks.rows)
            tab.update(notes=adapt_warnings(notes), shotStart=run.stretch_start(frame), **parts)
        return VIEWER.drawing.panel_poll_s
